//! Fan-out through a function's own queue.

use std::collections::{BTreeSet, HashSet};

use filedge_tests::{Moto, ScriptedAws};
use futures::future::join_all;

use super::*;

const QUEUE_URL: &str = "https://sqs.eu-north-1.amazonaws.com/123456789012/work";

/// One file in each of so many tenants' partitions.
async fn tenants(count: u64, rules: &[&str]) -> Deployment {
    let site = Deployment::partitioned("tenant=*", rules).await;
    site.bucket.put_many((0..count).map(|file| (format!("orders/tenant={file}/a.ndjson"), rows_of(file)))).await;
    site
}

async fn with_scripted_queue(site: &Deployment, name: &str, sqs: &ScriptedAws) -> Function {
    site.function(name, [sqs.service_env(), vec![("FILEDGE_QUEUE_URL".into(), QUEUE_URL.into())]].concat()).await
}

#[tokio::test]
async fn four_processes_drain_two_hundred_partitions() {
    let (site, moto) = tokio::join!(tenants(200, &[]), Moto::start());
    let queue = moto.queue().await;
    let functions = join_all((0..4).map(|_| site.function(RUN, queue.env()))).await;
    let reply = functions[0].invoke(schedule()).await.unwrap();
    assert_eq!((&reply["queued"], &reply["partitions"]), (&json!(200), &json!([])));

    let drained = join_all(functions.iter().map(|function| queue.drain(function, Duration::from_secs(900)))).await;
    let shares: Vec<u64> =
        drained.iter().map(|replies| replies.iter().map(|reply| total(reply, "run", "committed")).sum()).collect();
    assert!(!shares.contains(&0) && shares.iter().sum::<u64>() == 200, "{shares:?}");
    site.assert_loaded(200).await;
    assert_eq!(site.take_data_reads().len(), 200);
    assert_eq!(site.status().await["partition_counts"]["LOADED"], 200);
}

#[tokio::test]
async fn messages_go_in_tens_and_only_failed_entries_go_again() {
    let site = tenants(23, &[COMPACTED]).await;
    let mut met = HashSet::new();
    let sqs = ScriptedAws::start(move |request| {
        let (mut successful, mut failed) = (Vec::new(), Vec::new());
        for Entry { id, body } in entries(request) {
            let is_first_try = met.insert(body.clone());
            if body.contains("tenant=7/") {
                failed.push(json!({"Id": id, "SenderFault": true, "Code": "InvalidMessageContents"}));
            } else if body.contains("tenant=12/") && is_first_try {
                failed.push(json!({"Id": id, "SenderFault": false, "Code": "InternalError"}));
            } else {
                successful.push(json!({"Id": id}));
            }
        }
        (200, json!({"Successful": successful, "Failed": failed}))
    })
    .await;
    let compact = with_scripted_queue(&site, COMPACT, &sqs).await;
    let reply = compact.invoke(batch([message("tick", schedule())])).await.unwrap();
    assert_eq!((&reply["queued"], failed_messages(&reply)), (&json!(22), vec!["tick"]));
    let lost = logged(&compact, "partition.not_queued");
    assert!(lost.len() == 1 && lost[0]["partition"] == "tenant=7", "{lost:?}");

    let requests = sqs.take_requests();
    let is_for_the_queue =
        |(head, body): &(String, Value)| head.contains("/eu-north-1/sqs/") && body["QueueUrl"] == QUEUE_URL;
    assert!(requests.iter().all(is_for_the_queue), "{requests:?}");
    let mut sizes: Vec<_> = requests.iter().map(|(_, request)| entries(request).len()).collect();
    sizes.sort_unstable();
    assert_eq!(sizes, [1, 3, 10, 10]);

    let bodies: BTreeSet<_> =
        requests.iter().flat_map(|(_, request)| entries(request)).map(|entry| entry.body).collect();
    let reply = compact.invoke(batch(bodies.iter().map(|body| message(body, body)))).await.unwrap();
    assert_eq!(total(&reply, "compact", "files_compacted"), 23);
}

#[tokio::test]
async fn a_missing_queue_fails_the_sweep_and_its_partitions_stay_due() {
    let site = tenants(2, &[]).await;
    let sqs = ScriptedAws::start(|_| (400, json!({"__type": "com.amazonaws.sqs#QueueDoesNotExist"}))).await;
    let run = with_scripted_queue(&site, RUN, &sqs).await;
    assert_error(run.invoke(schedule()).await, "ConfigError", "QueueDoesNotExist; check FILEDGE_QUEUE_URL");
    site.run.invoke(schedule()).await.unwrap();
    site.assert_loaded(2).await;
}

struct Entry {
    id: String,
    body: String,
}

fn entries(request: &Value) -> Vec<Entry> {
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let entry = |entry: &Value| Entry { id: text(&entry["Id"]), body: text(&entry["MessageBody"]) };
    request["Entries"].as_array().unwrap().iter().map(entry).collect()
}
