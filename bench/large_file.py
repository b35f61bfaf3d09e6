"""500,000 rows into PostgreSQL, against psql's binary COPY of the same rows, ready-encoded, into the same table."""

import subprocess
from functools import partial
from pathlib import Path

from bench import orders
from bench.measure import PEER_PROGRAMS, PEER_SCRIPTS, Bench, Contender, Sample, timed
from bench.services import Database, psql

ROWS = 500_000
FIELDS = f"{', '.join(orders.COLUMNS)}, _source_file_hash, _ingested_at"
#: The default `concurrency`.
CONNECTIONS = 4


def run(bench: Bench) -> None:
    ndjson = orders.write(bench.folder / "ndjson/orders.ndjson", range(ROWS))
    csv = orders.write(bench.folder / "csv/orders.csv", range(ROWS))
    gzip = gzipped(ndjson, bench.folder / "gzip")
    for start in range(0, ROWS, ROWS // 8):
        orders.write(bench.folder / f"eight/{start}.ndjson", range(start, start + ROWS // 8))
    with Database(bench) as database:
        database.load(ndjson.parent)
        whole, parts = encode(database, 1), encode(database, CONNECTIONS)

    def copy(statements: Path) -> Sample:
        with Database(bench) as database:
            at_once = ["xargs", f"--arg-file={statements}", "--delimiter=\\n", "--max-args=1", "--max-procs=0"]
            return database.holding(ROWS, timed(*at_once, "psql", database.url, "--no-psqlrc", "--command"))

    def ours(folder: Path, file_format: str = "ndjson") -> Sample:
        with Database(bench, file_format) as database:
            return database.holding(ROWS, database.load(folder))

    def script(name: str, file: Path, table: str = "orders") -> Sample:
        with Database(bench) as database:
            return database.holding(
                ROWS, timed(PEER_PROGRAMS / "python", PEER_SCRIPTS / name, file, database.url), table
            )

    def python_filedge() -> Sample:
        with Database(bench, is_prepared=False) as database:
            return database.holding(ROWS, timed(PEER_PROGRAMS / "filedge", *database.run_arguments(ndjson.parent)))

    bench.compare(
        "500,000 rows",
        [
            Contender("psql binary COPY", partial(copy, whole)),
            Contender("filedge-rs, NDJSON", partial(ours, ndjson.parent), goal=1.15),
            Contender("filedge-rs, gzip", partial(ours, gzip.parent), goal=1.15),
            Contender("filedge-rs, CSV", partial(ours, csv.parent, "csv"), goal=1.15),
            Contender("filedge-rs, 8 files", partial(ours, bench.folder / "eight"), goal=0.8),
            Contender(f"psql binary COPY, {CONNECTIONS} at once", partial(copy, parts)),
            Contender("Arrow script, NDJSON", partial(script, "arrow_load.py", ndjson)),
            Contender("Arrow script, gzip", partial(script, "arrow_load.py", gzip)),
            Contender("Arrow script, CSV", partial(script, "arrow_load.py", csv)),
            Contender("dlt, NDJSON", partial(script, "dlt_load.py", ndjson, "dlt.orders"), is_slow=True),
            Contender("Python Filedge, NDJSON", python_filedge, is_slow=True),
        ],
    )


def encode(database: Database, parts: int) -> Path:
    """Exports the table in parts, and returns a file of the statements that load them."""
    statements = database.bench.folder / f"{parts}.sql"
    with statements.open("w") as listed:
        for part in range(parts):
            file = database.bench.folder / f"{part}-of-{parts}.copy"
            rows = f"SELECT {FIELDS} FROM orders WHERE order_id % {parts} = {part}"
            psql(database.url, f"\\copy ({rows}) TO '{file}' (FORMAT binary)")
            print(f"\\copy orders ({FIELDS}) FROM '{file}' (FORMAT binary)", file=listed)
    return statements


def gzipped(file: Path, folder: Path) -> Path:
    folder.mkdir()
    with (folder / f"{file.name}.gz").open("wb") as packed:
        subprocess.run(["gzip", "--fast", "--stdout", file], stdout=packed, check=True)
    return Path(packed.name)
