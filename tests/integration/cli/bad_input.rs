use filedge_tests::{Run, Scenario, orders};
use serde_json::json;

use super::{assert_has, assert_mentions, assert_refused, bad_orders};

#[tokio::test]
async fn a_config_mistake_is_refused_before_any_work() {
    let mistakes: [(&str, &[&str]); 5] = [
        ("bacth_size: 5", &["'bacth_size'", "did you mean 'batch_size'"]),
        ("batch_size: many", &["batch_size", "'many'"]),
        ("  - { source: x, dest: x, type: integr }", &["'integr'", "'integer'"]),
        ("  - { source: x, dest: note, type: string }", &["dest", "'note'"]),
        ("file_pattern: ${NOT_SET}", &["file_pattern", "NOT_SET"]),
    ];
    for (mistake, parts) in mistakes {
        let scenario = Scenario::local();
        scenario.land_orders("in", [1]).await;
        scenario.add_settings(mistake);
        for command in ["run --dir in", "compact --watched-dir in --output out", "healthcheck"] {
            let output = scenario.filedge(&format!("{command} --config pipeline.yaml --json")).run().await;
            assert_refused(&output, 1, &[&["pipeline.yaml", "line 15"], parts].concat());
        }
        assert_eq!(scenario.names(".").await, ["pipeline.yaml"], "no database was created");
        assert!(!scenario.folder().join("out").exists());
    }
}

#[tokio::test]
async fn a_bad_row_fails_its_file_alone_and_is_named() {
    for scenario in Scenario::each().await {
        scenario.land_orders("in", 0..4).await;
        scenario.put("in/000001x.ndjson", bad_orders()).await;
        let output = scenario.load("in").run().await.exits(1);

        let (summary, path) = (output.json(), scenario.uri("in/000001x.ndjson"));
        assert_has(&summary, json!({"committed": 4, "failed": 1, "rows_committed": 4}));
        assert_eq!(summary["failures"][0]["path"], path);
        for text in [&output.stderr, summary["failures"][0]["error"].as_str().unwrap()] {
            assert_mentions(text, &[&path, "line 3", "'quantity'", "'3.7'"]);
        }
        scenario.assert_orders(0..4).await;
    }
}

#[tokio::test]
async fn a_row_that_the_table_refuses_fails_its_file_alone() {
    let scenario = Scenario::on_servers().await;
    scenario.land_orders("in", [0]).await;
    scenario.load("in").run().await.success();
    scenario.destination.rows("ALTER TABLE orders ADD CONSTRAINT not_fifty CHECK (order_id <> 50)").await;
    scenario.land_orders("in", 1..6).await;
    scenario.put("in/000002x.ndjson", orders::ndjson(49..52)).await;

    let output = scenario.load("in").run().await.exits(1);
    assert_mentions(&output.stderr, &["000002x.ndjson", "not_fifty"]);
    scenario.assert_orders(0..6).await;
}

#[tokio::test]
async fn a_table_that_does_not_match_is_refused_with_the_difference() {
    for scenario in Scenario::each().await {
        scenario.land_orders("in", [1]).await;
        scenario.destination.rows("CREATE TABLE orders (order_id BIGINT, amount BOOLEAN)").await;
        let output = scenario.load("in").run().await;
        assert_refused(&output, 1, &["'orders'", "'customer' (", "is missing", "'amount' is"]);
        assert_eq!(scenario.status().await["FAILED"], 0);

        scenario.destination.rows("DROP TABLE orders").await;
        scenario.load("in").run().await.success();
        scenario.assert_orders([1]).await;
    }
}

#[tokio::test]
async fn a_missing_bucket_is_one_line() {
    let scenario = Scenario::on_servers().await;
    scenario.land_orders("in", [1]).await;
    let (present, absent) = (scenario.uri("in/"), format!("s3://{}-absent/in/", scenario.bucket().name()));
    for command in [
        format!("run --dir {absent} --config pipeline.yaml"),
        format!("compact --watched-dir {absent} --output {present}"),
        format!("compact --watched-dir {present} --output {absent}"),
    ] {
        assert_refused(&scenario.filedge(&command).arg("--json").run().await, 1, &["-absent", "bucket"]);
    }
}

#[tokio::test]
async fn an_unreachable_database_is_one_line_without_its_password() {
    let scenario = Scenario::on_servers().await;
    scenario.land_orders("in", [1]).await;
    // Bound and not listening, so that the port is ours and refuses connections.
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let address = closed.local_addr().unwrap().to_string();
    let url = format!("postgresql://loader:hunter2@{address}/orders");
    scenario.write("unreachable.yaml", orders::pipeline("postgres", &url));

    let run = format!("run --json --dir {}", scenario.uri("in"));
    let commands = [
        ("Audit DB", format!("{run} --config pipeline.yaml --audit-db-url {url}")),
        ("Audit DB", format!("status --json --audit-db-url {url}")),
        ("destination", format!("{run} --config unreachable.yaml")),
    ];
    for (role, child) in commands.map(|(role, command)| (role, scenario.filedge(&command).spawn().unwrap())) {
        let output = child.run().await;
        assert_refused(&output, 1, &[role, &address]);
        assert!(!output.stderr.contains("hunter2"), "{output}");
    }
}

#[tokio::test]
async fn the_parent_of_the_partitions_gets_a_warning() {
    for scenario in Scenario::each().await {
        scenario.land_orders("orders/dt=2026-05-24", [1]).await;
        for mut command in [scenario.load("orders"), scenario.compact("orders", "out")] {
            let output = command.run().await.success();
            assert_eq!(output.stderr.matches("holds only folders").count(), 1, "{output}");
            assert_mentions(output.json()["warnings"][0].as_str().unwrap(), &[&scenario.uri("orders/dt=2026-05-24/")]);
        }
    }
}

#[tokio::test]
async fn a_location_that_is_no_folder_is_refused() {
    let scenario = Scenario::local();
    scenario.land_orders("in", [1]).await;
    assert_refused(&scenario.load("in/000001.ndjson").run().await, 1, &["000001.ndjson", "folder"]);
    let output = scenario.filedge("run --config pipeline.yaml --dir s4://bucket/in").run().await;
    assert_refused(&output, 1, &["--dir", "'s4://'"]);
}
