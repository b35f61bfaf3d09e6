format: ndjson
dest_table: ${STAGE}_orders
connector: {type: postgres, url: "arn:aws:ssm:us-east-1:123456789012:parameter/${STAGE}/orders?host=${ORDERS_HOST}"}
columns:
  - {source: "$${id}", dest: id, type: integer}
source:
  landing: s3://landing/team=a b/orders
  partition: "dt=%Y-%m-%d"
  close: {after_minutes: 65}
  compact:
    output: s3://batches/orders/
