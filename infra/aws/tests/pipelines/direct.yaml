format: csv
dest_table: refunds
connector: {type: postgres}
columns:
  - {source: id, dest: id, type: integer}
source:
  landing: ${REFUNDS_LANDING}
  compact:
quarantine: {enabled: true, dir: "s3://batches/bad-rows", max_invalid_rows: 10}
