//! Work that does not fit in an invocation. The proxies make it slow, so that a faster machine changes nothing.

use std::time::Instant;

use filedge_tests::{Moto, Run, TcpProxy, binary, wait_until};

use super::*;

const FOUR_SECONDS: Duration = Duration::from_secs(4);

#[tokio::test]
async fn four_seconds_are_kept_even_if_the_database_falls_silent() {
    // A busy machine can make one try late, or too slow to reach the trap. A fault in the product spoils them all.
    for _ in 0..5 {
        let site = Deployment::start(&[]).await;
        let db = TcpProxy::start(&site.db).await;
        let run =
            site.function(RUN, ["FILEDGE_AUDIT_DB_URL", "ORDERS_DB_URL"].map(|name| (name.into(), db.url()))).await;
        run.invoke(site.land("dt=2026-05-23/hour=00", 0..1).await).await.unwrap();
        site.land(HOUR_0, 1..2).await;
        site.bucket.put(&format!("orders/{HOUR_1}/a.ndjson"), rows_of(2).replace("customer-", "the trap ")).await;
        db.stall_after(b"the trap");

        let range = json!({"from": "2026-05-24", "to": "2026-05-25"});
        let began = Instant::now();
        let reply = run.invoke_within(range.clone(), FOUR_SECONDS).await;
        if began.elapsed() >= FOUR_SECONDS || !db.triggered() {
            continue;
        }
        let reply = reply.unwrap();
        assert_eq!([&entry(&reply, HOUR_0)["result"], &entry(&reply, HOUR_1)["result"]], ["done", "unfinished"]);
        site.assert_loaded(2).await;

        db.resume();
        let held = "SELECT count(*) FROM filedge_partitions WHERE load_lease_until > now()";
        wait_until("the lease to end", async || site.db.count(held).await == 0).await;
        wait_until("a sweep", async || run.invoke(schedule()).await.is_ok() && site.state(HOUR_1).await == "LOADED")
            .await;
        return site.assert_loaded(3).await;
    }
    panic!("no invocation returned in time");
}

/// Both stages at once, since they mostly wait.
#[tokio::test]
async fn a_partition_ten_times_too_large_goes_on_through_the_queue() {
    let moto = Moto::start().await;
    // Work stops after about 3.1 s, which is time for one batch, or for one round of reads.
    let slowly = Fault::Latency(Duration::from_millis(1600));
    let finish = async |site: &Deployment, name, stage, key| {
        let queue = moto.queue().await;
        let function = site.function(name, queue.env()).await;
        function.invoke(json!({"from": "2026-05-24", "to": "2026-05-25"})).await.unwrap();
        let replies = queue.drain(&function, FOUR_SECONDS).await;
        let shares: Vec<_> = replies.iter().map(|reply| total(reply, stage, key)).collect();
        assert!(shares.len() >= 10 && replies.iter().any(|reply| reply["queued"] == 1), "{name}: {shares:?}");
    };
    let compacting = async {
        let site = Deployment::start(&["  compact: {output: 's3://BUCKET/compacted/', max_files: 1}\n"]).await;
        site.land(HOUR_0, 0..10).await;
        site.s3.inject(slowly, |request| request.method == "PUT" && request.key().ends_with(".tmp"));
        finish(&site, COMPACT, "compact", "files_compacted").await;
        site.load_batches().await;
        site.assert_loaded(10).await;
        assert_eq!(site.state(HOUR_0).await, "LOADED");
    };
    let loading = async {
        // Three groups are under way at once, and under this deadline a file of this size is a group of its own.
        let site = Deployment::start(&["concurrency: 1\n"]).await;
        let padded = |file| (format!("orders/{HOUR_0}/{file}.ndjson"), rows_of(file) + &" ".repeat(130 << 10));
        site.bucket.put_many((0..30).map(padded)).await;
        site.s3.inject(slowly, |request| is_data(request.key()));
        finish(&site, RUN, "run", "committed").await;
        site.assert_loaded(30).await;
        assert_eq!(site.state(HOUR_0).await, "LOADED");
    };
    tokio::join!(compacting, loading);
}

#[tokio::test]
async fn a_partition_that_fills_every_invocation_does_not_starve_its_batch() {
    let site = Deployment::start(&[]).await;
    let delivery =
        batch([message("slow", site.land(HOUR_0, 1..2).await), message("quick", site.land(HOUR_1, 0..1).await)]);
    site.s3.inject(Fault::Hold, |request| request.key().contains(HOUR_0));
    wait_until("the second partition", async || {
        let reply = site.run.invoke_within(delivery.clone(), Duration::from_secs(2)).await;
        reply.is_ok() && site.state(HOUR_1).await == "LOADED"
    })
    .await;
    site.assert_loaded(1).await;
}

#[tokio::test]
async fn a_file_that_twice_runs_out_of_time_alone_is_left_to_the_cli() {
    const ROWS: i64 = 12_000;
    let site = Deployment::start(&[]).await;
    let one_column = pipeline(&site.bucket, "orders", &[]);
    let one_column = one_column.lines().filter(|line| !line.contains("{ source:") || line.contains("order_id"));
    site.bucket.put("pipelines/orders.yaml", one_column.collect::<Vec<_>>().join("\n")).await;
    let key = format!("orders/{HOUR_0}/large.ndjson");
    site.bucket.put(&key, (0..ROWS).map(|id| format!("{{\"order_id\":{id}}}\n")).collect::<String>()).await;
    let db = TcpProxy::start(&site.db).await;
    db.throttle(100_000);
    let run = site.function(RUN, [("ORDERS_DB_URL".into(), db.url())]).await;

    wait_until("the file to fail", async || {
        let _stopped_or_done = run.invoke_within(site.notification([key.clone()]), FOUR_SECONDS).await;
        site.status().await["FAILED"] == 1
    })
    .await;
    assert_eq!(site.db.count("SELECT timeout_count FROM etl_file_audit").await, 2);
    let status = site.status().await;
    for advice in [&status["recent_failures"][0]["error_message"], &entry(&status, HOUR_0)["error"]] {
        assert!(advice.as_str().unwrap().contains("load its folder with `filedge run`"), "{status:#}");
    }
    assert_eq!(site.db.count("SELECT count(*) FROM orders").await, 0);

    let mut cli = binary("filedge");
    cli.args(["run", "--config", &site.bucket.uri("pipelines/orders.yaml")]);
    cli.args(["--dir", &site.bucket.uri(&format!("orders/{HOUR_0}"))]);
    cli.envs(["FILEDGE_AUDIT_DB_URL", "ORDERS_DB_URL"].map(|name| (name, site.db.url()))).run().await.success();
    wait_until("a sweep", async || run.invoke(schedule()).await.is_ok() && site.state(HOUR_0).await == "LOADED").await;
    assert_eq!(
        site.db.rows("SELECT count(*), count(DISTINCT order_id) FROM orders").await,
        [vec![Some(ROWS.to_string()); 2]]
    );
}
