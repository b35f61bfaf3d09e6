format: csv
dest_table: refunds
connector: {type: postgres}
columns:
  - {source: id, dest: id, type: integer}
source:
  landing: ${REFUNDS_LANDING}
  compact:
