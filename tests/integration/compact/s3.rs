//! The same protocol against an S3 server.

use filedge_tests::{Bucket, Fault, S3Proxy, S3Request, s3_env, wait_until};

use super::*;
use crate::store::stores_with;

async fn landed(count: u64) -> (Bucket, CompactJob) {
    let bucket = Bucket::new().await;
    bucket.put_many((1..=count).map(|id| (format!("in/{id:04}.json"), rows([id])))).await;
    let job = CompactJob { compress: true, ..job(&bucket.uri("")) };
    (bucket, job)
}

async fn attempt(env: Vec<(String, String)>, job: &CompactJob) -> Outcome<CompactSummary> {
    checked(compact(&(Arc::new(stores_with(env)) as Arc<dyn Store>), job, &Control::default()).await)
}

/// The text of every batch, in the order of their records. No `.tmp` may be left.
async fn text(bucket: &Bucket) -> String {
    let mut keys = bucket.keys("out/").await;
    assert!(!keys.iter().any(|key| key.ends_with(".tmp")), "{keys:?}");
    keys.retain(|key| !key.starts_with("out/.filedge/"));
    keys.sort_by_key(|key| key.split_once('_').unwrap().1.to_owned());
    let mut text = String::new();
    for key in keys {
        text += &unpack(&bucket.get(&key).await);
    }
    text
}

#[tokio::test]
async fn takes_odd_keys_and_reads_no_source_a_second_time() {
    let (bucket, job) = landed(1).await;
    bucket.put_many([("in/a b+c%.json", rows([2])), ("in/café[1].json", rows([3])), ("in/_SUCCESS", rows([]))]).await;
    let proxy = S3Proxy::start().await;
    assert_eq!(succeeded(attempt(proxy.env(), &job).await).files_compacted, 3);
    proxy.take_requests();
    assert_eq!(succeeded(attempt(proxy.env(), &job).await).already_compacted, 3);
    let mut asked: Vec<_> = proxy.requests().iter().map(|sent| format!("{} {}", sent.method, sent.key())).collect();
    asked.sort();
    assert_eq!(asked, ["GET ", "GET ", &format!("GET {MANIFEST}")]);
    assert_eq!(text(&bucket).await, rows(1..=3));
}

#[tokio::test(flavor = "multi_thread")]
async fn three_rivals_all_succeed() {
    let (bucket, job) = landed(60).await;
    let jobs = [7, 8, 9].map(|max_files| CompactJob { max_files, delete_source: true, ..job.clone() });
    let outcomes = futures::future::join_all(jobs.iter().map(|job| attempt(s3_env(), job))).await;
    let summaries: Vec<_> = outcomes.into_iter().map(succeeded).collect();
    assert_eq!(summaries.iter().map(|summary| summary.files_compacted).sum::<u64>(), 60);
    assert!(summaries.iter().all(|summary| summary.missing + summary.failed + summary.deletes_failed == 0));
    assert_eq!((text(&bucket).await, bucket.keys("in/").await.len()), (rows(1..=60), 0));
}

#[tokio::test]
async fn lost_answers_repeat_nothing() {
    let (bucket, job) = landed(3).await;
    let proxy = S3Proxy::start().await;
    for ending in [".tmp", "0000000001.json", ".ndjson.gz"] {
        proxy.inject_times(1, Fault::LoseAnswer, move |sent| sent.method == "PUT" && sent.key().ends_with(ending));
    }
    proxy.inject_times(1, Fault::LoseAnswer, S3Request::is_delete);
    let summary = succeeded(attempt(proxy.env(), &CompactJob { delete_source: true, ..job }).await);
    assert_eq!((summary.batches_written, summary.deleted, text(&bucket).await), (1, 3, rows(1..=3)));
}

#[tokio::test]
async fn fetches_overlap_and_go_on_while_a_batch_is_committed() {
    let (bucket, job) = landed(200).await;
    let (proxy, job) = (S3Proxy::start().await, CompactJob { max_files: 50, ..job });
    let is_fetch = |sent: &S3Request| sent.is_read() && sent.key().starts_with("in/");
    let fetches = || proxy.requests().into_iter().filter(is_fetch).count();
    proxy.inject(Fault::Hold, is_fetch);
    let watch = async {
        wait_until("the first fetches", async || fetches() >= 128).await;
        assert_eq!(fetches(), 128);
        proxy.heal();
        proxy.inject(Fault::Hold, |sent| sent.method == "PUT");
        wait_until("the other fetches", async || fetches() >= 200).await;
        proxy.heal();
    };
    let (outcome, ()) = tokio::join!(attempt(proxy.env(), &job), watch);
    assert_eq!((succeeded(outcome).batches_written, text(&bucket).await), (4, rows(1..=200)));
}

#[tokio::test]
async fn a_missing_bucket_is_an_error() {
    let error = failed(attempt(s3_env(), &job("s3://no-such-bucket")).await, ErrorKind::Config);
    assert!(error.to_string().contains("does not exist"), "{error}");
}
