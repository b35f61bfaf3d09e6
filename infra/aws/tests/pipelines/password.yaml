format: csv
dest_table: refunds
connector: {type: postgres, url: "postgresql://loader:hunter2@db.example.com/shop"}
columns:
  - {source: id, dest: id, type: integer}
source:
  landing: s3://landing/refunds/
