//! The harness itself: a fault that is never injected would let the other tests pass for nothing.

use filedge_tests::{Bucket, Database, Moto, orders};

#[tokio::test]
async fn csv_and_ndjson_orders_hold_the_same_values() {
    let db = Database::new().await;
    db.execute(
        "CREATE TABLE orders (order_id bigint, quantity bigint, customer text, note text, amount float8, paid bool,
                              order_date date, created_at timestamptz)",
    )
    .await;
    let mut copy = std::pin::pin!(db.client().copy_in("COPY orders FROM STDIN CSV HEADER").await.unwrap());
    futures::SinkExt::send(&mut copy, bytes::Bytes::from(orders::csv(0..100))).await.unwrap();
    assert_eq!(copy.finish().await.unwrap(), 100);

    let lines = orders::ndjson(0..100);
    let array = lines.trim_end().replace('\n', ",");
    let both = format!("TABLE orders INTERSECT SELECT * FROM json_populate_recordset(NULL::orders, '[{array}]')");
    assert_eq!(db.count(&format!("SELECT count(*) FROM ({both}) AS same")).await, 100);
    assert!((200..220).contains(&(lines.len() / 100)), "{} bytes", lines.len());
}

#[tokio::test]
async fn a_bucket_keeps_keys_as_written_and_lists_past_one_page() {
    let bucket = Bucket::new().await;
    let odd = "in/dt=1/a b+c%25 café[1]&?#.json";
    bucket.put(odd, "odd").await;
    bucket.put("in/folder/", "").await;
    bucket.put_many((0..1001).map(|n| (format!("many/{n:04}"), n.to_string()))).await;

    assert_eq!(bucket.keys("in/").await, [odd, "in/folder/"]);
    assert_eq!(bucket.get(odd).await, b"odd");
    assert_eq!(bucket.keys("many/").await.len(), 1001);
    bucket.delete(odd).await;
    assert_eq!(bucket.keys("in/").await, ["in/folder/"]);
}

#[tokio::test]
async fn moto_keeps_a_key_with_an_empty_segment() {
    let moto = Moto::start().await;
    let bucket = moto.bucket().await;
    bucket.put("a//b", "bytes").await;
    assert_eq!(bucket.keys("").await, ["a//b"]);
    assert_eq!(bucket.get("a//b").await, b"bytes");
}
