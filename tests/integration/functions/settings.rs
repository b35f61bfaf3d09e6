//! Environment variables, and pipeline files that are wrong or that change.

use std::collections::HashMap;

use filedge_base::ErrorKind;
use filedge_engine::Control;
use filedge_host::{Handler, Metrics, PartitionHandler, Settings};
use filedge_tests::{Run, binary};

use super::*;

#[tokio::test]
async fn a_wrong_setting_is_named_in_every_reply() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name).to_str().unwrap().to_owned();
    std::fs::create_dir(path("empty")).unwrap();
    std::fs::write(path("secret.yaml"), orders::pipeline("postgres", "${ORDERS_DB_URL}")).unwrap();
    let audit = ("FILEDGE_AUDIT_DB_URL", format!("sqlite:///{}", path("audit.db")));
    let config = |name| vec![audit.clone(), ("FILEDGE_CONFIG", path(name))];
    let with_queue = |url: &str| [config("empty"), vec![("FILEDGE_QUEUE_URL", url.into())]].concat();
    for (name, env, words) in [
        (STATUS, vec![], "FILEDGE_AUDIT_DB_URL is not set"),
        (STATUS, vec![audit.clone(), ("FILEDGE_LOG_LEVEL", "loud".into())], "FILEDGE_LOG_LEVEL is 'loud'"),
        (COMPACT, vec![audit.clone()], "FILEDGE_CONFIG is not set"),
        (COMPACT, with_queue("arn:aws:sqs:us-east-1:123456789012:work"), "FILEDGE_QUEUE_URL: expected a URL"),
        (RUN, with_queue("http://127.0.0.1/123456789012/work.fifo"), "FILEDGE_QUEUE_URL: names a FIFO queue"),
        (COMPACT, config("absent.yaml"), "absent.yaml: no such pipeline file"),
        (COMPACT, config("empty"), "empty: no pipeline file found"),
        (COMPACT, config("secret.yaml"), "source"),
        (RUN, config("secret.yaml"), "ORDERS_DB_URL is not set"),
    ] {
        let function = Function::start(name, env).await;
        for _ in 0..2 {
            assert_error(function.invoke(json!({})).await, "ConfigError", words);
        }
    }
}

#[tokio::test]
async fn outside_lambda_a_function_says_how_to_run_it() {
    let output = binary(STATUS).run().await.exits(1);
    assert!(output.stderr.contains("cargo lambda watch") && output.stderr.lines().count() == 1, "{output}");
}

#[tokio::test]
async fn one_bad_file_in_a_folder_stops_no_other() {
    let site = Deployment::start(&[]).await;
    site.bucket
        .put_many([
            ("pipelines/broken.yaml", pipeline(&site.bucket, "broken", &["  lookbak_hours: 1\n"])),
            ("pipelines/refunds.yml", pipeline(&site.bucket, "refunds", &[])),
            ("pipelines/second-orders.yaml", pipeline(&site.bucket, "orders", &[])),
            ("pipelines/README.md", "Not a pipeline.".into()),
            ("pipelines/.draft.yaml", "Not yet a pipeline.".into()),
        ])
        .await;
    let refund = format!("refunds/{HOUR_0}/a.ndjson");
    site.bucket.put(&refund, orders::ndjson([7])).await;
    site.run.invoke(site.notification([refund])).await.unwrap();
    let reply = site.run.invoke(site.land(HOUR_0, 0..2).await).await.unwrap();

    site.assert_loaded(2).await;
    assert_eq!(site.db.count("SELECT sum(order_id) FROM refunds").await, 7);
    let errors: Vec<String> = serde_json::from_value(reply["config_errors"].clone()).unwrap();
    let [broken, second] = &errors[..] else { panic!("{errors:?}") };
    assert!(broken.contains("broken.yaml: line") && broken.contains("did you mean 'lookback_hours'"), "{broken}");
    assert!(second.contains("second-orders.yaml"), "{second}");
    assert_eq!(log_lines(&site.run).iter().filter(|line| line["event"] == "config.refused").count(), 2);
}

/// In this process, whose clock a test can move.
#[tokio::test]
async fn pipeline_files_are_read_again_after_a_minute() {
    let (bucket, db, s3) = tokio::join!(Bucket::new(), Database::new(), S3Proxy::start());
    let mut env: HashMap<_, _> = s3.env().into_iter().collect();
    env.extend([("FILEDGE_CONFIG".into(), bucket.uri("pipelines")), ("FILEDGE_AUDIT_DB_URL".into(), db.url())]);
    let handler = PartitionHandler::loading(&Settings::with_env(move |name| env.get(name).cloned())).unwrap();

    let publish = async |table: &str| {
        let url = format!("{}?application_name={table}", db.url());
        let text = pipeline(&bucket, table, &[]).replace("${ORDERS_DB_URL}", &url);
        bucket.put(&format!("pipelines/{table}.yaml"), text).await;
    };
    let load = async |table: &str, id| {
        let key = format!("{table}/{HOUR_0}/{id}.ndjson");
        bucket.put(&key, orders::ndjson([id])).await;
        let payload = json!({"objects": [bucket.uri(&key)]});
        let reply = handler.handle(&payload, &Control::default(), &mut Metrics::default()).await;
        reply.map(|reply| total(&reply, "run", "committed")).map_err(|error| error.kind())
    };
    let a_minute_passes = async || {
        tokio::time::pause();
        tokio::time::advance(Duration::from_secs(60)).await;
        tokio::time::resume();
    };
    let first_connection = async || {
        let ours = "datname = current_database() AND application_name = 'orders'";
        db.count(&format!("SELECT pid FROM pg_stat_activity WHERE {ours} ORDER BY backend_start LIMIT 1")).await
    };

    assert_eq!(load("orders", 1).await, Err(ErrorKind::Config));
    publish("orders").await;
    assert_eq!(load("orders", 1).await, Ok(1));
    let connection = first_connection().await;

    publish("refunds").await;
    assert_eq!(load("refunds", 1).await, Ok(0));
    a_minute_passes().await;
    assert_eq!([load("refunds", 1).await, load("orders", 2).await], [Ok(1), Ok(1)]);
    assert_eq!(first_connection().await, connection);

    s3.inject(Fault::Unavailable, |request: &S3Request| request.key().starts_with("pipelines/"));
    a_minute_passes().await;
    assert_eq!(load("orders", 3).await, Ok(1));

    s3.heal();
    bucket.delete("pipelines/refunds.yaml").await;
    a_minute_passes().await;
    assert_eq!(load("refunds", 2).await, Ok(0));
}
