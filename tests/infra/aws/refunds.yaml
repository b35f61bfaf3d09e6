format: csv
dest_table: refunds
connector: {type: postgres}
columns:
  - {source: order_id, dest: order_id, type: integer}
source:
  landing: s3://shared/team=finance/refunds/
  partition: "dt=%Y-%m-%d"
