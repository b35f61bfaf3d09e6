"""FILE URL: dlt's JSON Lines reader and its COPY-based CSV load, into a table of its own."""

import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

with TemporaryDirectory() as state:
    os.environ.update(RUNTIME__DLTHUB_TELEMETRY="false", DLT_DATA_DIR=state)

    import dlt
    from dlt.sources.filesystem import filesystem, read_jsonl

    path, url = Path(sys.argv[1]), sys.argv[2]
    pipeline = dlt.pipeline("bench", destination=dlt.destinations.postgres(url), dataset_name="dlt")
    rows = filesystem(bucket_url=str(path.parent), file_glob=path.name) | read_jsonl()
    pipeline.run(rows.with_name("orders"), loader_file_format="csv")
