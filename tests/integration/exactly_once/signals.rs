//! SIGTERM and Ctrl-C with a transaction or an upload open.

use filedge_tests::{Fault, S3Proxy, S3Request, Signal};

use super::*;

#[tokio::test]
async fn a_signal_keeps_what_was_committed_and_rolls_back_the_rest() {
    for sent in [Signal::TERM, Signal::INT] {
        let scenario = Scenario::on_servers().await;
        scenario.load("in").run().await.success();
        scenario.destination.rows("CREATE UNIQUE INDEX ON orders (order_id)").await;
        scenario.land_orders("in", 0..GROUP + 3).await;
        // The second group writes two rows, and then waits to see whether this one is committed.
        let blocker = scenario.destination.postgres().connect().await;
        let row = format!("(order_id, _source_file_hash, _ingested_at) VALUES ({}, '', now())", GROUP + 2);
        blocker.batch_execute(&format!("BEGIN; INSERT INTO orders {row}")).await.unwrap();

        let worker = Worker::start(&mut scenario.load("in"));
        let waiting = "SELECT count(*) FROM pg_stat_activity
                       WHERE datname = current_database() AND wait_event = 'transactionid'";
        wait_until("the second group", async || count(&scenario.destination, waiting).await == 1).await;
        wait_until("the first group", async || scenario.status().await["COMMITTED"] == GROUP).await;
        worker.signal(sent);
        let output = worker.end().await.exits(1);
        assert_has(&output.json(), json!({"committed": GROUP, "failed": 0, "remaining": 3}));
        assert_mentions(&output.stderr, &["Error: interrupted"]);
        assert_blameless(&scenario).await;

        blocker.batch_execute("ROLLBACK").await.unwrap();
        assert_has(&scenario.load("in").run().await.success().json(), json!({"committed": 3, "reclaimed": 0}));
        assert_settled(&scenario, 0..GROUP + 3).await;
    }
}

#[tokio::test]
async fn a_signal_between_commit_and_its_answer_repeats_nothing() {
    let scenario = Scenario::on_servers().await;
    scenario.land_orders("in", 0..2).await;
    let (worker, _proxy) = stalled_after(b"COMMIT\0", &scenario, "").await;
    wait_until("the commit", async || count(&scenario.destination, "SELECT count(*) FROM orders").await == 2).await;
    worker.signal(Signal::TERM);
    assert_has(&worker.end().await.exits(1).json(), json!({"failed": 0, "remaining": 2}));
    assert_blameless(&scenario).await;

    assert_has(&scenario.load("in").run().await.success().json(), json!({"committed": 0, "already_loaded": 2}));
    assert_settled(&scenario, 0..2).await;
}

#[tokio::test]
async fn an_interrupted_compaction_keeps_its_first_batch_and_leaves_no_tmp() {
    let (scenario, proxy) = tokio::join!(Scenario::on_servers(), S3Proxy::start());
    scenario.land_orders("in", 0..4).await;
    let compact = || {
        let mut command = scenario.compact("in", "out");
        command.args(["--max-files", "2", "--delete-source"]);
        command
    };
    let is_second_upload = |request: &S3Request| request.method == "PUT" && request.key().contains("/0000000002-");
    proxy.inject(Fault::Hold, is_second_upload);
    let worker = Worker::start(compact().envs(proxy.env()));
    wait_until("the second upload", async || proxy.requests().iter().any(is_second_upload)).await;
    worker.signal(Signal::TERM);

    assert_has(&worker.end().await.exits(1).json(), json!({"files_compacted": 2, "deleted": 2, "remaining": 2}));
    assert_compacted(&scenario, "in", "out", 0..2).await;
    compact().run().await.success();
    assert_compacted(&scenario, "in", "out", 0..4).await;
}
