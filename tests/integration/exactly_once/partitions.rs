//! The functions: killed at each gap of their own, and told of one file many times.

use filedge_tests::{Fault, Function, S3Proxy, s3_env};

use super::*;

pub const GAPS: [&str; 3] = ["partition-asked", "partition-taken", "partition-looked"];

const COMPACT: &str = "compact-on-prefix-close";
const RUN: &str = "run-per-partition";

/// Its partitions are long past, so a sweep comes to one only if the Audit DB says that it is due.
async fn served(compacts: bool) -> Scenario {
    let scenario = Scenario::on_servers().await;
    scenario
        .add_settings(&format!("{SHORT_LEASE}source:\n  landing: {}\n  partition: dt=%Y-%m-%d", scenario.uri("in/")));
    if compacts {
        scenario.add_settings(&format!("  compact: {{output: '{}'}}", scenario.uri("out/")));
    }
    scenario
}

async fn start(name: &str, scenario: &Scenario, mut env: Vec<(String, String)>) -> Function {
    env.push(("FILEDGE_CONFIG".into(), scenario.folder().join("pipeline.yaml").display().to_string()));
    env.push(("FILEDGE_AUDIT_DB_URL".into(), scenario.audit.url()));
    Function::start(name, env).await
}

fn notification(scenario: &Scenario, folder: &str, ids: impl IntoIterator<Item = u64>) -> Value {
    let record = |id: u64| {
        let key = format!("{folder}/{id:06}.ndjson").replace('=', "%3D");
        json!({"eventVersion": "2.1", "eventSource": "aws:s3", "eventName": "ObjectCreated:Put",
            "s3": {"bucket": {"name": scenario.bucket().name()}, "object": {"key": key}}})
    };
    json!({"Records": ids.into_iter().map(record).collect::<Vec<_>>()})
}

#[tokio::test]
async fn sweeps_alone_finish_a_partition_whose_function_was_killed_at_any_gap() {
    for victim in [COMPACT, RUN] {
        let scenario = served(victim == COMPACT).await;
        let mut sweepers = vec![start(victim, &scenario, s3_env()).await];
        if victim == COMPACT {
            sweepers.push(start(RUN, &scenario, s3_env()).await);
        }
        for (gap, case) in GAPS.into_iter().zip(0..) {
            let (folder, first) = (format!("in/dt=2020-01-0{}", case + 1), case * 3);
            scenario.land_orders(&folder, first..first + 2).await;
            let armed = [s3_env(), vec![("FILEDGE_FAILPOINT".into(), format!("{gap}:kill"))]].concat();
            let doomed = start(victim, &scenario, armed).await;
            let error = doomed.invoke(notification(&scenario, &folder, [first])).await.unwrap_err();
            assert_mentions(error["errorMessage"].as_str().unwrap(), &["SIGKILL"]);

            scenario.land_orders(&folder, [first + 2]).await;
            let is_loaded = async || {
                for sweeper in &sweepers {
                    sweeper.invoke(json!({})).await.unwrap();
                }
                scenario.status().await["partition_counts"]["LOADED"] == case + 1
            };
            wait_until(&format!("sweeps to mend {victim} at {gap}"), is_loaded).await;
            assert_settled(&scenario, 0..first + 3).await;
        }
    }
}

#[tokio::test]
async fn an_event_twice_in_a_batch_in_two_invocations_and_again_later_loads_once() {
    let (scenario, folder) = (served(false).await, "in/dt=2020-01-01");
    scenario.land_orders(folder, 0..3).await;
    let event = notification(&scenario, folder, [0, 1, 2, 0]);
    let (one, other) = tokio::join!(start(RUN, &scenario, s3_env()), start(RUN, &scenario, s3_env()));
    tokio::try_join!(one.invoke(event.clone()), other.invoke(event.clone())).unwrap();
    one.invoke(event).await.unwrap();
    assert_settled(&scenario, 0..3).await;
}

#[tokio::test]
async fn a_message_returns_for_a_file_that_was_unavailable_and_not_for_one_that_is_gone() {
    let (scenario, folder, proxy) = (served(false).await, "in/dt=2020-01-01", S3Proxy::start().await);
    scenario.land_orders(folder, 0..2).await;
    let body = notification(&scenario, folder, 0..3).to_string();
    let batch = json!({"Records": [{"eventSource": "aws:sqs", "messageId": "m", "body": body}]});
    let run = start(RUN, &scenario, proxy.env()).await;

    proxy.inject(Fault::Unavailable, |request| request.key().ends_with("000001.ndjson"));
    assert_eq!(run.invoke(batch.clone()).await.unwrap()["batchItemFailures"], json!([{"itemIdentifier": "m"}]));
    scenario.assert_orders([0]).await;
    proxy.heal();
    assert_eq!(run.invoke(batch).await.unwrap()["batchItemFailures"], json!([]));
    assert_settled(&scenario, 0..2).await;
    assert_has(&scenario.status().await, json!({"missing_files": 1, "FAILED": 0}));
}
