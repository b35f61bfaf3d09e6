format: ndjson
dest_table: clicks
connector: {type: postgres}
columns:
  - {source: id, dest: id, type: integer}
source:
  landing: s3://landing/clicks/
  compact:
    output: ${CLICKS_OUTPUT}
    delete_source: ${CLICKS_DELETE}
