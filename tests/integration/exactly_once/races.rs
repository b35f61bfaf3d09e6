//! Workers that start together on empty databases.

use filedge_tests::{Fault, S3Proxy, S3Request};

use super::*;

const WORKERS: u64 = 8;

#[tokio::test]
async fn eight_workers_share_one_prefix() {
    let scenario = Scenario::on_servers().await;
    scenario.land_orders("in", 0..WORKERS * GROUP).await;
    // Each hangs in its first COPY until all have one, so how the work is shared does not depend on their speed.
    let starts = (0..WORKERS).map(|_| stalled_after(b"COPY ", &scenario, "concurrency: 1"));
    let (workers, proxies): (Vec<_>, Vec<_>) = futures::future::join_all(starts).await.into_iter().unzip();
    proxies.iter().for_each(TcpProxy::resume);

    assert_eq!(each_count(workers, "committed").await, [GROUP; WORKERS as usize]);
    assert_settled(&scenario, 0..WORKERS * GROUP).await;
    assert_blameless(&scenario).await;
}

#[tokio::test]
async fn eight_workers_by_prefix_or_by_file_pattern_load_a_file_that_all_have_once() {
    for by_prefix in [true, false] {
        let scenario = Scenario::on_servers().await;
        let start_of_name = |shard| if by_prefix { format!("in/{shard}/") } else { format!("in/{shard}-") };
        for shard in 0..WORKERS {
            scenario.put(&format!("{}own.ndjson", start_of_name(shard)), orders::ndjson([shard])).await;
            scenario.put(&format!("{}common.ndjson", start_of_name(shard)), orders::ndjson([WORKERS])).await;
        }
        let start = |shard| match by_prefix {
            true => Worker::start(&mut scenario.load(&start_of_name(shard))),
            false => Worker::start(&mut load_with(&scenario, "in", &format!("file_pattern: '{shard}-*'"))),
        };
        let mut committed = each_count((0..WORKERS).map(start), "committed").await;

        committed.sort_unstable();
        assert_eq!(committed, [1, 1, 1, 1, 1, 1, 1, 2]);
        assert_settled(&scenario, 0..=WORKERS).await;
        assert_blameless(&scenario).await;
    }
}

#[tokio::test]
async fn three_compactors_at_once_write_each_line_once() {
    let scenario = Scenario::on_servers().await;
    for (flag, ids) in [("--no-progress", 0..24), ("--delete-source", 24..48)] {
        let (source, output) = (format!("in{flag}"), format!("out{flag}"));
        scenario.land_orders(&source, ids.clone()).await;
        // All three have a first batch written before any may commit.
        let proxy = S3Proxy::start().await;
        let is_commit = |request: &S3Request| request.method == "PUT" && request.key().ends_with(".json");
        proxy.inject(Fault::Hold, is_commit);
        let start = |max_files| {
            Worker::start(scenario.compact(&source, &output).args([flag, "--max-files", max_files]).envs(proxy.env()))
        };
        let compactors = ["3", "4", "5"].map(start);
        wait_until("three commits", async || proxy.requests().into_iter().filter(is_commit).count() >= 3).await;
        proxy.heal();

        assert_eq!(each_count(compactors, "files_compacted").await.iter().sum::<u64>(), 24);
        assert_compacted(&scenario, &source, &output, ids.clone()).await;
        assert_eq!(scenario.names(&source).await.is_empty(), flag == "--delete-source");
        scenario.load(&output).run().await.success();
        assert_settled(&scenario, 0..ids.end).await;
    }
}

#[tokio::test]
async fn four_workers_take_turns_on_sqlite() {
    let scenario = Scenario::local();
    scenario.land_orders("in", 0..4 * GROUP).await;
    let committed = each_count((0..4).map(|_| Worker::start(&mut scenario.load("in"))), "committed").await;
    assert_eq!(committed.iter().sum::<u64>(), 4 * GROUP);
    assert_settled(&scenario, 0..4 * GROUP).await;
}

#[tokio::test]
async fn a_second_worker_on_sqlite_waits_for_the_first() {
    let scenario = Scenario::local();
    scenario.land_orders("first", [0]).await;
    scenario.land_orders("second", [1]).await;
    let first = Worker::paused_at("load-copied", &mut scenario.load("first")).await;
    let second = Worker::start(&mut scenario.load("second"));
    wait_until("the second claim", async || scenario.status().await["PROCESSING"] == 2).await;
    scenario.assert_orders([]).await;
    assert!(!second.has_ended(), "{}", second.end().await);

    first.wake().await.success();
    second.end().await.success();
    assert_settled(&scenario, 0..2).await;
    assert_blameless(&scenario).await;
}
