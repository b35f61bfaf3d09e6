//! Workers that fall silent and come back, and workers that are only slow.

use super::*;

#[tokio::test]
async fn a_worker_paused_at_any_gap_loses_its_file_and_adds_nothing_when_woken() {
    let scenario = Scenario::on_servers().await;
    let gaps = crashes::RUN_GAPS.into_iter().filter(|gap| *gap != "run-failed");
    for (gap, case) in gaps.zip(0..) {
        let ids = case * WIDE_ROWS..(case + 1) * WIDE_ROWS;
        scenario.put(&format!("{gap}/a.ndjson"), wide_orders(ids.clone())).await;
        let paused = Worker::paused_at(gap, &mut load_with(&scenario, gap, SHORT_LEASE)).await;
        until_claims_lapse(&scenario).await;
        let rival = scenario.load(gap).run().await.success().json();
        scenario.assert_orders(0..ids.end).await;

        let woken = paused.wake().await.success().json();
        assert_eq!([&rival, &woken].iter().filter(|summary| summary["committed"] == 1).count(), 1, "{gap}");
        assert_settled(&scenario, 0..ids.end).await;
    }
}

/// The paused worker's rows hold their keys, so its rival could not go on without ending that transaction.
pub async fn take_over_from_a_worker_that_holds_keys(scenario: &Scenario, load: impl Fn(&str) -> Command) {
    load("").run().await.success();
    scenario.destination.rows("CREATE UNIQUE INDEX ON orders (order_id)").await;
    scenario.put("in/a.ndjson", wide_orders(1000..1000 + WIDE_ROWS)).await;
    let paused = Worker::paused_at("load-copied", &mut load(SHORT_LEASE)).await;
    until_claims_lapse(scenario).await;

    let rival = load("").run().await.success();
    assert_has(&rival.json(), json!({"reclaimed": 1, "committed": 1}));
    assert_eq!(rival.stderr.matches("pipeline.loading.file_start").count(), 1, "it waited out a lock; {rival}");
    assert_has(&paused.wake().await.success().json(), json!({"committed": 0, "failed": 0, "remaining": 0}));
    assert_settled(scenario, 1000..1000 + WIDE_ROWS).await;
}

#[tokio::test]
async fn a_paused_workers_locks_hold_up_nobody() {
    let scenario = Scenario::on_servers().await;
    take_over_from_a_worker_that_holds_keys(&scenario, |settings| load_with(&scenario, "in", settings)).await;
}

/// A rival with another Audit DB knows of no claim and ends no transaction, so only the receipt stands in the way.
#[tokio::test]
async fn a_woken_worker_whose_transaction_survived_is_stopped_by_the_receipt() {
    let scenario = Scenario::on_servers().await;
    scenario.put("in/a.ndjson", wide_orders(0..WIDE_ROWS)).await;
    let paused = Worker::paused_at("load-mid-copy", &mut scenario.load("in")).await;
    let rival = scenario.load("in").env("FILEDGE_AUDIT_DB_URL", "sqlite:///other.db").run().await;
    assert_eq!(rival.success().json()["committed"], 1);

    assert_has(&paused.wake().await.success().json(), json!({"committed": 0, "already_loaded": 1}));
    assert_eq!(count(&scenario.destination, "SELECT last_value FROM orders__id_seq").await, 2 * WIDE_ROWS);
    assert_settled(&scenario, 0..WIDE_ROWS).await;
    assert_blameless(&scenario).await;
}

#[tokio::test]
async fn a_slow_worker_keeps_its_claim_past_the_timeout() {
    let scenario = Scenario::on_servers().await;
    scenario.add_settings("stale_timeout_minutes: 0.1");
    scenario.land_orders("in", [1]).await;
    let (slow, proxy) = stalled_after(b"COPY ", &scenario, "").await;
    let overdue = "SELECT count(*) FROM etl_file_audit WHERE claimed_at < now() - interval '6 seconds'";
    wait_until("the timeout to pass", async || count(&scenario.audit, overdue).await == 1).await;

    assert_has(&scenario.load("in").run().await.success().json(), json!({"held": 1, "reclaimed": 0}));
    proxy.resume();
    assert_eq!(slow.end().await.success().json()["committed"], 1);
    assert_settled(&scenario, [1]).await;
    assert_blameless(&scenario).await;
}
