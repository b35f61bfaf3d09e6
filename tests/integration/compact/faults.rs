//! Outages, rivals and stops.

use std::future::pending;
use std::time::Duration;

use filedge_base::ErrorKind::{AlreadyExists, Stopped, Unavailable};
use filedge_tests::{Run, binary};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::meddler::{Act, at, meddling};
use super::*;

const WRITES: [&str; 6] = ["upload", "create", "rename", "delete", "delete_version", "put"];

#[track_caller]
fn assert_complete(site: &Site, ids: impl IntoIterator<Item = u64>) {
    assert_eq!((site.text(), site.tmps()), (rows(ids), Vec::new()));
    let records = 1..site.names("out/.filedge").len() as u64;
    assert_eq!(site.read(MANIFEST), records.map(|number| site.read(&record_path(number))).collect::<String>());
    assert_eq!(site.names("in").is_empty(), site.job.delete_source);
}

fn two_batches(delete_source: bool) -> Site {
    let site = Site::new().with(|job| (job.max_files, job.delete_source) = (2, delete_source));
    site.land(1..=3);
    site
}

/// The number of writes that [`two_batches`] takes.
fn writes(delete_source: bool) -> usize {
    if delete_source { 10 } else { 7 }
}

#[tokio::test(start_paused = true)]
async fn an_outage_from_any_write_onward_is_mended_by_the_next_run() {
    for (delete_source, takes_effect) in [(false, false), (false, true), (true, false), (true, true)] {
        for nth in 1..=writes(delete_source) {
            let site = two_batches(delete_source);
            let mut seen = 0;
            let store = meddling(move |method, _| {
                let was_down = seen >= nth;
                seen += usize::from(WRITES.contains(&method));
                let act = if takes_effect && !was_down { Act::LoseAnswer } else { Act::Fail };
                (seen >= nth).then_some(act(Unavailable))
            });
            let outcome = site.attempt(store, Control::default()).await;
            assert!(outcome.error.is_some() || !outcome.summary.warnings.is_empty(), "write {nth} was not reached");
            site.land([4]);
            site.compact().await;
            assert_complete(&site, 1..=4);
        }
    }
}

#[tokio::test]
async fn a_kill_at_any_gap_is_mended_by_the_next_run() {
    let gaps = ["mid-upload", "after-upload", "after-commit", "after-publish", "after-discard", "after-delete"];
    let kills = gaps.into_iter().chain(["before-manifest"]).map(|gap| format!("compact-{gap}:kill"));
    // The store's own writes: a batch, a record, and the manifest after two of each.
    for kill in kills.chain([1, 2, 5].map(|nth| format!("store.mid_write:kill:{nth}"))) {
        let site = two_batches(true);
        site.write("out/.filedge/0000000001-orphan.tmp", rows([1]));
        let mut command = binary("filedge");
        command.current_dir(site.path("")).env("FILEDGE_FAILPOINT", kill);
        command.args("compact --watched-dir in --output out --max-files 2 --delete-source".split(' '));
        command.run().await.exits(137);
        site.land([4]);
        site.compact().await;
        assert_complete(&site, 1..=4);
    }
}

#[tokio::test]
async fn a_compactor_that_pauses_before_any_write_while_a_rival_works_adds_nothing() {
    for delete_source in [false, true] {
        for nth in 1..=writes(delete_source) {
            let site = two_batches(delete_source);
            let rival = site.with(|job| job.max_files = 3);
            let mut act = Some(Act::first(async move {
                rival.land([4]);
                rival.compact().await
            }));
            let mut seen = 0;
            let store = meddling(move |method, _| {
                seen += usize::from(WRITES.contains(&method));
                act.take_if(|_| seen == nth)
            });
            assert_eq!(site.compact_on(store).await.missing, 0);
            assert_complete(&site, 1..=4);
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn three_rivals_all_succeed() {
    for delete_source in [false, true] {
        let site = Site::new().with(|job| job.delete_source = delete_source);
        site.land(1..=60);
        let rivals = [3, 4, 5].map(|max_files| site.with(|job| job.max_files = max_files));
        let summaries = futures::future::join_all(rivals.iter().map(Site::compact)).await;
        assert_eq!(summaries.iter().map(|summary| summary.files_compacted).sum::<u64>(), 60);
        assert!(summaries.iter().all(|summary| summary.missing + summary.failed + summary.deletes_failed == 0));
        assert_complete(&site, 1..=60);
    }
}

#[tokio::test]
async fn a_source_that_a_rival_deleted_is_not_missing() {
    let site = Site::new().deleting();
    site.land([1]);
    let rival = site.clone();
    let summary = site.compact_on(at(1, "read", "", Act::first(async move { rival.compact().await }))).await;
    assert_eq!((summary.already_compacted, summary.missing), (1, 0));
}

#[tokio::test]
async fn a_slow_publisher_does_not_bring_back_a_batch() {
    let site = Site::new();
    site.land([1]);
    let rival = site.clone();
    let publish_and_consume = Act::first(async move {
        rival.compact().await;
        fs::remove_file(rival.path("out").join(&rival.batches()[0])).unwrap();
    });
    site.compact_on(at(1, "rename", "", publish_and_consume)).await;
    assert_complete(&site, []);
}

#[tokio::test(start_paused = true)]
async fn a_commit_that_fails_once_still_counts_once() {
    for act in [Act::LoseAnswer(AlreadyExists), Act::LoseAnswer(Unavailable), Act::Fail(AlreadyExists)] {
        let site = two_batches(true);
        assert_eq!(site.compact_on(at(1, "create", "", act)).await.files_compacted, 3);
        assert_complete(&site, 1..=3);
    }
}

#[tokio::test(start_paused = true)]
async fn a_commit_that_keeps_failing_leaves_a_tmp_that_an_idle_run_fences() {
    let site = Site::new().deleting();
    site.land([1]);
    let store = meddling(|method, _| (method == "create").then_some(Act::Fail(AlreadyExists)));
    failed(site.attempt(store, Control::default()).await, Unavailable);
    assert_eq!((site.tmps().len(), site.names("in").len(), site.batches().len()), (1, 1, 0));

    fs::remove_file(site.path("in/0001.json")).unwrap();
    site.compact().await;
    assert!(site.record(1)["tmp"].is_null());
    assert_complete(&site, []);
}

#[tokio::test]
async fn a_live_compactor_that_is_fenced_writes_its_batch_again() {
    let site = two_batches(true);
    let idle = site.reading("empty");
    site.compact_on(at(1, "create", "", Act::first(async move { idle.compact().await }))).await;
    assert!(site.record(1)["batch"].is_null());
    assert_complete(&site, 1..=3);
}

#[tokio::test]
async fn an_unavailable_source_leaves_nothing_visible_and_nothing_deleted() {
    for (nth, method, ending) in [(1, "read", "in/c"), (3, "stream", "in/b")] {
        let site = Site::new().deleting();
        site.write("in/a", rows([1]));
        site.write("in/b", large(2));
        site.write("in/c", rows([3]));
        let outcome = site.attempt(at(nth, method, ending, Act::Fail(Unavailable)), Control::default()).await;
        assert_eq!((outcome.summary.remaining, outcome.summary.failed), (3, 0));
        failed(outcome, Unavailable);
        assert_eq!((site.names("in").len(), site.batches().len(), site.names("out/.filedge").len()), (3, 0, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn near_the_deadline_it_commits_what_it_has() {
    let site = Site::new().deleting();
    site.land(1..=4);
    let deadline = Instant::now() + Duration::from_secs(60);
    let store = at(1, "read", "0003.json", Act::first(pending::<()>()));
    let outcome = site.attempt(store, Control::default().with_deadline(deadline)).await;
    assert!(Instant::now() < deadline);
    assert_eq!((outcome.summary.deleted, outcome.summary.remaining, site.text()), (2, 2, rows(1..=2)));
    failed(outcome, Stopped);
    site.compact().await;
    assert_complete(&site, 1..=4);
}

#[tokio::test(start_paused = true)]
async fn it_returns_before_the_deadline_whichever_call_hangs() {
    for method in ["list", "get", "upload", "create", "rename", "delete_version", "put"] {
        let site = two_batches(true);
        let deadline = Instant::now() + Duration::from_secs(60);
        let store = at(1, method, "", Act::first(pending::<()>()));
        let error = site.attempt(store, Control::default().with_deadline(deadline)).await.error;
        assert!(Instant::now() < deadline);
        assert_eq!(error.map(|error| error.kind()), (method != "put").then_some(Stopped));
        site.compact().await;
        assert_complete(&site, 1..=3);
    }
}

#[tokio::test]
async fn cancelling_rolls_back_the_open_batch() {
    let site = Site::new().deleting();
    site.write("in/a", large(1));
    site.write("in/b", rows([2]));
    let cancel = CancellationToken::new();
    let control = Control::default().with_cancellation(cancel.clone());
    let outcome = site.attempt(at(1, "read", "in/b", Act::first(async move { cancel.cancel() })), control).await;
    assert_eq!(outcome.summary.remaining, 2);
    failed(outcome, Stopped);
    assert_eq!((site.names("in").len(), site.batches().len(), site.names("out/.filedge").len()), (2, 0, 0));
}
