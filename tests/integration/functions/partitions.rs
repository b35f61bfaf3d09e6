//! A partition's way from landed files to rows.

use super::*;

const BY_TIME: &str = "  close: {after_minutes: 5}\n  lookback_hours: 6\n";

#[tokio::test]
async fn compacts_once_the_marker_lands_and_loads_on_the_batch() {
    let site = Deployment::start(&[BY_MARKER, COMPACTED]).await;
    let landed = site.land(HOUR_0, 0..20).await;
    let reply = site.compact.invoke(landed).await.unwrap();
    assert_eq!(entry(&reply, HOUR_0)["result"], "open");
    site.compact.invoke(schedule()).await.unwrap();
    site.run.invoke(schedule()).await.unwrap();
    assert_eq!(site.state(HOUR_0).await, "OPEN");
    assert_eq!(site.bucket.keys("compacted/").await, [""; 0]);

    let reply = site.compact.invoke(site.land_marker(HOUR_0).await).await.unwrap();
    let summary = entry(&reply, HOUR_0);
    assert_eq!([&summary["pipeline"], &summary["result"], &summary["state"]], ["orders", "done", "COMPACTED"]);
    assert_eq!([&summary["compact"]["files_compacted"], &summary["compact"]["batches_written"]], [20, 1]);
    assert_eq!(site.state(HOUR_0).await, "COMPACTED");

    let reply = site.load_batches().await;
    let summary = entry(&reply, HOUR_0);
    assert_eq!([&summary["result"], &summary["state"]], ["done", "LOADED"]);
    assert_eq!([&summary["run"]["committed"], &summary["run"]["rows_committed"]], [1, 60]);
    site.assert_loaded(20).await;

    let status = site.status().await;
    assert_eq!([&status["PENDING"], &status["COMMITTED"], &status["partition_counts"]["LOADED"]], [0, 1, 1]);
    assert_eq!(entry(&status, HOUR_0)["rows"], 60);
}

#[tokio::test]
async fn compacts_once_the_time_has_passed() {
    let site = Deployment::start(&[BY_TIME, COMPACTED]).await;
    let (past, current) = (hours_ago(2), hours_ago(0));
    let reply = site.compact.invoke(site.land(&current, 5..9).await).await.unwrap();
    assert_eq!(entry(&reply, &current)["result"], "open");
    let reply = site.compact.invoke(site.land(&past, 0..5).await).await.unwrap();
    assert_eq!(entry(&reply, &past)["compact"]["files_compacted"], 5);

    site.load_batches().await;
    site.assert_loaded(5).await;
    assert_eq!([site.state(&past).await, site.state(&current).await], ["LOADED", "OPEN"]);
}

#[tokio::test]
async fn schedules_alone_load_what_has_closed() {
    let site = Deployment::start(&[BY_TIME, COMPACTED]).await;
    let partitions = [hours_ago(3), hours_ago(2), hours_ago(0)];
    for (partition, files) in partitions.iter().zip([0..4, 4..6, 6..9]) {
        site.land(partition, files).await;
    }
    let reply = site.compact.invoke(schedule()).await.unwrap();
    assert_eq!(total(&reply, "compact", "files_compacted"), 6);
    let reply = site.run.invoke(schedule()).await.unwrap();
    assert_eq!(entry(&reply, &partitions[0])["run"]["rows_committed"], 12);
    site.assert_loaded(6).await;

    site.land(&partitions[0], 6..7).await;
    site.compact.invoke(json!({})).await.unwrap();
    site.run.invoke(json!({})).await.unwrap();
    site.assert_loaded(7).await;
}

#[tokio::test]
async fn a_second_pass_adds_nothing_and_reads_no_data() {
    let site = Deployment::start(&[BY_MARKER, COMPACTED]).await;
    let prefix = json!({"prefix": site.bucket.uri(&format!("orders/{HOUR_0}/"))});
    let events = [site.land(HOUR_0, 0..30).await, site.land_marker(HOUR_0).await, schedule(), prefix];
    let pass = async || {
        for event in &events {
            site.compact.invoke(event.clone()).await.unwrap();
            site.load_batches().await;
            site.run.invoke(event.clone()).await.unwrap();
        }
        site.assert_loaded(30).await;
        assert_eq!(site.batches().await.len(), 1);
        assert_eq!(site.state(HOUR_0).await, "LOADED");
    };
    pass().await;
    assert_eq!(site.take_data_reads().len(), 31);
    pass().await;
    assert_eq!(site.take_data_reads(), [""; 0]);
}

#[tokio::test]
async fn a_partition_longer_than_a_listing_page_becomes_exactly_its_rows() {
    let site = Deployment::start(&[BY_MARKER, COMPACTED]).await;
    site.land(HOUR_0, 0..1_001).await;
    let marker = site.land_marker(HOUR_0).await;
    // Straight to the server: the proxy's connection for each request would take most of the time.
    let env = [("FILEDGE_CONFIG", site.bucket.uri("pipelines/")), ("FILEDGE_AUDIT_DB_URL", site.db.url())];
    let compact = Function::start(COMPACT, env).await;
    for batches in [2, 0] {
        assert_eq!(total(&compact.invoke(marker.clone()).await.unwrap(), "compact", "batches_written"), batches);
        assert_eq!(total(&site.load_batches().await, "run", "committed"), batches);
        site.assert_loaded(1_001).await;
    }
}

#[tokio::test]
async fn a_late_file_reopens_its_partition() {
    let site = Deployment::start(&[BY_MARKER, COMPACTED]).await;
    site.land(HOUR_0, 0..5).await;
    site.compact.invoke(site.land_marker(HOUR_0).await).await.unwrap();
    site.load_batches().await;
    site.take_data_reads();

    let reply = site.compact.invoke(site.land(HOUR_0, 5..6).await).await.unwrap();
    assert_eq!(total(&reply, "compact", "files_compacted"), 1);
    assert_eq!(site.state(HOUR_0).await, "COMPACTED");
    assert_eq!(total(&site.load_batches().await, "run", "rows_committed"), ROWS_PER_FILE);
    site.assert_loaded(6).await;
    assert_eq!(site.take_data_reads().len(), 2);
    assert_eq!(entry(&site.status().await, HOUR_0)["rows"], 18);
    assert_eq!(site.state(HOUR_0).await, "LOADED");
}

#[tokio::test]
async fn without_compaction_the_loader_waits_for_the_marker() {
    let site = Deployment::start(&[BY_MARKER]).await;
    let reply = site.run.invoke(site.land(HOUR_0, 0..8).await).await.unwrap();
    assert_eq!(entry(&reply, HOUR_0)["result"], "open");

    let marker = site.land_marker(HOUR_0).await;
    let reply = site.compact.invoke(marker.clone()).await.unwrap();
    assert_eq!((&reply["partitions"], &reply["ignored"]), (&json!([]), &json!(1)));
    assert_eq!(total(&site.run.invoke(marker).await.unwrap(), "run", "committed"), 8);
    assert_eq!(total(&site.run.invoke(site.land(HOUR_0, 8..9).await).await.unwrap(), "run", "committed"), 1);
    site.assert_loaded(9).await;
    assert_eq!(site.state(HOUR_0).await, "LOADED");
}

#[tokio::test]
async fn without_a_closing_rule_files_load_as_they_arrive() {
    let site = Deployment::start(&[]).await;
    for file in 0..2 {
        site.run.invoke(site.land(HOUR_0, file..file + 1).await).await.unwrap();
        site.assert_loaded(file + 1).await;
    }
}

#[tokio::test]
async fn a_bad_file_fails_its_partition_and_not_the_invocation() {
    let site = Deployment::start(&[BY_MARKER, COMPACTED]).await;
    let bad = format!("orders/{HOUR_0}/bad.ndjson");
    site.bucket.put(&bad, orders::ndjson([12]).replace(":12,", ":1.5,")).await;
    site.land(HOUR_0, 0..4).await;
    let reply = site.compact.invoke(site.land_marker(HOUR_0).await).await.unwrap();
    assert_eq!(entry(&reply, HOUR_0)["compact"]["failures"][0]["path"], site.bucket.uri(&bad));
    site.load_batches().await;
    site.assert_loaded(4).await;
    let status = site.status().await;
    let failed = entry(&status, HOUR_0);
    assert_eq!(failed["state"], "FAILED");
    let error = failed["error"].as_str().unwrap();
    assert!(error.contains("bad.ndjson") && error.contains("line 1") && error.contains("order_id"), "{error}");

    site.bucket.put(&bad, orders::ndjson(12..15)).await;
    site.compact.invoke(site.notification([bad])).await.unwrap();
    site.load_batches().await;
    site.assert_loaded(5).await;
    assert_eq!(site.state(HOUR_0).await, "LOADED");
}
