//! Work that no event announces.

use super::*;

fn days_ago(days: i64) -> String {
    (Utc::now() - TimeDelta::days(days)).format("dt=%Y-%m-%d").to_string()
}

#[tokio::test]
async fn a_sweep_alone_gives_the_table_that_events_give() {
    let rules = ["  close: {marker: _SUCCESS, after_minutes: 5}\n  lookback_hours: 96\n", COMPACTED];
    let start = || Deployment::partitioned("tenant=*/region=*/dt=%Y-%m-%d", &rules);
    let (told, untold) = tokio::join!(start(), start());
    let [old, marked, open] =
        [("a", 2), ("b", -1), ("c", -1)].map(|(name, age)| format!("tenant={name}/region=eu/{}", days_ago(age)));
    let other_region = old.replace("=eu", "=us");
    for site in [&told, &untold] {
        for (partition, files) in [(&old, 0..3), (&other_region, 3..4), (&marked, 4..6), (&open, 6..7)] {
            site.land(partition, files).await;
        }
        site.land_marker(&marked).await;
    }
    told.compact.invoke(told.notification(told.bucket.keys("orders/").await)).await.unwrap();
    told.load_batches().await;
    untold.sweep().await;

    untold.assert_loaded(6).await;
    let table = "SELECT to_jsonb(orders) - '_id' - '_ingested_at' FROM orders ORDER BY order_id";
    assert_eq!(untold.db.rows(table).await, told.db.rows(table).await);
    for site in [&told, &untold] {
        assert_eq!(
            [site.state(&old).await, site.state(&marked).await, site.state(&open).await],
            ["LOADED", "LOADED", "OPEN"]
        );
    }
}

#[tokio::test]
async fn sweeps_catch_up_after_two_days_of_downtime() {
    let site = Deployment::start(&["  close: {after_minutes: 5}\n  lookback_hours: 2\n", COMPACTED]).await;
    site.sweep().await;
    for (file, age) in (0..).zip([49, 30, 3, 60]) {
        site.land(&hours_ago(age), file..file + 1).await;
    }
    site.db.execute("UPDATE filedge_sweeps SET swept_at = swept_at - interval '48 hours'").await;

    // A walk that fails must not count as having covered the downtime.
    site.s3.inject(Fault::Deny, |request| request.query.contains("orders%2Fdt"));
    assert_error(site.compact.invoke(schedule()).await, "AccessDenied", "pipeline 'orders'");
    site.s3.heal();
    site.sweep().await;
    site.assert_loaded(3).await;

    let time = |hours| (Utc::now() - TimeDelta::hours(hours)).to_rfc3339();
    let range = json!({"from": time(72), "to": time(48)});
    site.compact.invoke(range.clone()).await.unwrap();
    site.run.invoke(range).await.unwrap();
    site.assert_loaded(4).await;
}

#[tokio::test]
async fn a_range_takes_each_day_that_it_touches_for_every_tenant() {
    let site = Deployment::partitioned("dt=%Y-%m-%d/tenant=*", &["  close: {after_minutes: 5}\n"]).await;
    for (file, (day, tenant)) in (0..).zip([(24, "a"), (24, "b"), (25, "a"), (23, "a"), (26, "b")]) {
        site.land(&format!("dt=2025-05-{day}/tenant={tenant}"), file..file + 1).await;
    }
    site.run.invoke(json!({"from": "2025-05-24T18:00:00Z", "to": "2025-05-26"})).await.unwrap();
    site.assert_loaded(3).await;
}

#[tokio::test]
async fn one_tenants_error_starves_no_other() {
    let site = Deployment::partitioned("tenant=*/dt=%Y-%m-%d", &["  lookback_hours: 96\n"]).await;
    let [unlisted, unread, sound] = ["a", "b", "c"].map(|name| format!("tenant={name}/{}", days_ago(2)));
    for (file, partition) in (0..).zip([&sound, &unread, &unlisted]) {
        site.land(partition, file..file + 1).await;
    }
    site.s3.inject(Fault::Deny, |request| lists(request, "orders/tenant=a/") || request.key().contains("tenant=b"));
    assert_error(site.run.invoke(schedule()).await, "AccessDenied", "tenant=a");
    site.assert_loaded(1).await;
    assert_eq!([site.state(&unread).await, site.state(&sound).await], ["FAILED", "LOADED"]);
    assert_eq!(logged(&site.run, "sweep.failed").len(), 1);

    site.s3.heal();
    site.run.invoke(schedule()).await.unwrap();
    site.assert_loaded(3).await;
}

#[tokio::test]
async fn each_pipeline_of_a_folder_takes_its_own_prefix_and_fails_alone() {
    let site = Deployment::start(&[]).await;
    for table in ["broken", "orders_eu"] {
        site.bucket.put(&format!("pipelines/{table}.yaml"), pipeline(&site.bucket, table, &[])).await;
        site.bucket.put(&format!("{table}/{}/a.ndjson", hours_ago(1)), orders::ndjson([700])).await;
    }
    site.db.execute("CREATE TABLE broken (other text)").await;
    let reply = site.run.invoke(site.land(&hours_ago(1), 0..1).await).await.unwrap();
    assert_eq!(
        (reply["partitions"].as_array().unwrap().len(), &reply["partitions"][0]["pipeline"]),
        (1, &json!("orders"))
    );

    site.land(&hours_ago(1), 1..2).await;
    assert_error(site.run.invoke(schedule()).await, "SchemaMismatch", "broken");
    site.assert_loaded(2).await;
    assert_eq!(site.db.count("SELECT sum(order_id) FROM orders_eu").await, 700);
}
