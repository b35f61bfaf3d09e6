use filedge_tests::{Fault, Run, S3Proxy, S3Request, Scenario, orders};
use serde_json::json;

use super::{assert_has, assert_mentions, assert_refused, bad_orders, keys};

#[tokio::test]
async fn writes_gzipped_batches_of_max_files_and_deletes_the_sources() {
    for scenario in Scenario::each().await {
        scenario.land_orders("in", 0..5).await;
        scenario.put("in/_SUCCESS", "").await;
        let flags = ["--max-files", "2", "--compress", "--delete-source"];
        let summary = scenario.compact("in", "out").args(flags).run().await.success().json();

        let promised = "batches_written files_compacted lines_written files_scanned already_compacted duplicates \
                        failed overwritten missing ignored remaining deleted deletes_failed batches failures \
                        failed_deletes warnings duration_s";
        assert_eq!(keys(&summary).join(" "), promised);
        assert_has(&summary, json!({"batches_written": 3, "files_compacted": 5, "deleted": 5, "ignored": 1}));
        assert_eq!(scenario.names("in").await, ["_SUCCESS"]);
        for name in scenario.names("out").await {
            assert!(name.ends_with(".ndjson.gz"), "{name}");
            assert!(scenario.get(&format!("out/{name}")).await.starts_with(&[0x1f, 0x8b]));
        }
        assert_eq!(scenario.compact("in", "out").args(flags).run().await.success().json()["batches_written"], 0);
        assert_eq!(scenario.load("out").run().await.success().json()["committed"], 3);
        scenario.assert_orders(0..5).await;
    }
}

#[tokio::test]
async fn a_bad_source_is_named_each_time_and_holds_back_no_other() {
    for scenario in Scenario::each().await {
        scenario.land_orders("in", 0..2).await;
        scenario.put("in/000000x.ndjson", "{\"a\":1}\n{\"a\":\n").await;
        for files_compacted in [2, 0] {
            let output = scenario.compact("in", "out").arg("--delete-source").run().await.exits(1);
            assert_has(&output.json(), json!({"files_compacted": files_compacted, "failed": 1}));
            assert_mentions(&output.stderr, &[&scenario.uri("in/000000x.ndjson")]);
            assert_eq!(output.stderr.matches("line 2").count(), 1, "{output}");
        }
        assert_eq!(scenario.names("in").await, ["000000x.ndjson"]);
        scenario.load("out").run().await.success();
        scenario.assert_orders(0..2).await;
    }
}

#[tokio::test]
async fn with_a_config_it_leaves_out_what_would_not_load_and_needs_no_database() {
    let scenario = Scenario::local();
    scenario.add_settings("file_pattern: '*.ndjson'");
    scenario.write("compact.yaml", scenario.pipeline().replace(&scenario.destination.url(), "${UNSET_URL}"));
    scenario.land_orders("in", 0..2).await;
    scenario.put("in/bad.ndjson", bad_orders()).await;
    scenario.put("in/other.json", orders::ndjson([7])).await;

    let mut command = scenario.compact("in", "out");
    let output = command.args(["--config", "compact.yaml"]).env_remove("FILEDGE_AUDIT_DB_URL").run().await.exits(1);
    assert_has(&output.json(), json!({"files_compacted": 2, "failed": 1, "ignored": 1}));
    assert_mentions(&output.stderr, &["bad.ndjson", "line 3", "'quantity'", "'3.7'"]);
    scenario.load("out").run().await.success();
    scenario.assert_orders(0..2).await;
}

#[tokio::test]
async fn a_refused_delete_is_reported_and_blocks_nothing() {
    let scenario = Scenario::on_servers().await;
    scenario.land_orders("in", 0..2).await;
    let proxy = S3Proxy::start().await;
    proxy.inject(Fault::Deny, |request: &S3Request| request.is_delete() && request.key().starts_with("in/"));
    let compact = async || scenario.compact("in", "out").arg("--delete-source").envs(proxy.env()).run().await.success();

    let output = compact().await;
    assert_has(&output.json(), json!({"files_compacted": 2, "deleted": 0, "deletes_failed": 2}));
    assert_mentions(&output.stderr, &[&scenario.uri("in/000000.ndjson")]);
    proxy.heal();
    assert_has(&compact().await.json(), json!({"files_compacted": 0, "deleted": 2, "failed_deletes": []}));
    scenario.load("out").run().await.success();
    scenario.assert_orders(0..2).await;
}

#[tokio::test]
async fn an_output_that_is_the_source_is_refused() {
    let scenario = Scenario::local();
    scenario.land_orders("in", [1]).await;
    assert_refused(&scenario.compact("in", "in/").run().await, 1, &["output"]);
    assert_eq!(scenario.names("in").await, ["000001.ndjson"]);
}
