"""FILE URL: pyarrow's reader, then ADBC's binary COPY into the table that filedge made. It keeps no audit trail."""

import hashlib
import sys
from datetime import UTC, datetime

import adbc_driver_postgresql.dbapi
import pyarrow as pa
import pyarrow.csv
import pyarrow.json

path, url = sys.argv[1:]
moment = pa.timestamp("us", "UTC")
schema = pa.schema(
    {
        "order_id": pa.int64(),
        "quantity": pa.int64(),
        "customer": pa.string(),
        "note": pa.string(),
        "amount": pa.float64(),
        "paid": pa.bool_(),
        "order_date": pa.date32(),
        "created_at": moment,
    }
)
if path.endswith(".csv"):
    table = pyarrow.csv.read_csv(path, convert_options=pyarrow.csv.ConvertOptions(column_types=schema))
else:
    # The JSON reader has no dates.
    readable = schema.set(schema.get_field_index("order_date"), pa.field("order_date", pa.timestamp("s")))
    table = pyarrow.json.read_json(path, parse_options=pyarrow.json.ParseOptions(explicit_schema=readable)).cast(schema)

with open(path, "rb") as file:
    digest = hashlib.file_digest(file, "sha256").hexdigest()
table = table.append_column("_source_file_hash", pa.repeat(digest, table.num_rows))
table = table.append_column("_ingested_at", pa.repeat(pa.scalar(datetime.now(UTC), moment), table.num_rows))
with adbc_driver_postgresql.dbapi.connect(url) as connection, connection.cursor() as cursor:
    cursor.adbc_ingest("orders", table, mode="append")
    connection.commit()
