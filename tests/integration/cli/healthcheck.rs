use filedge_tests::{Run, Scenario};
use serde_json::json;

use super::{assert_has, assert_mentions, keys};

const HEALTHCHECK: &str = "healthcheck --config pipeline.yaml";

#[tokio::test]
async fn passes_on_empty_databases_and_creates_no_table() {
    for scenario in Scenario::each().await {
        let health = scenario.filedge(HEALTHCHECK).arg("--json").run().await.success().json();
        assert_eq!(keys(&health), ["healthy", "checks"]);
        assert_eq!(health["healthy"], true);
        for (position, name) in ["audit_db", "destination"].into_iter().enumerate() {
            assert_eq!(keys(&health["checks"][position]), ["name", "ok", "error", "latency_ms"]);
            assert_has(&health["checks"][position], json!({"name": name, "ok": true, "error": null}));
        }
        let output = scenario.filedge(HEALTHCHECK).run().await.success();
        assert_mentions(&output.stdout, &["audit_db: ok (", "destination: ok ("]);
        scenario.destination.rows("CREATE TABLE orders (id INTEGER)").await;
    }
}

#[tokio::test]
async fn notices_a_read_only_destination() {
    let scenario = Scenario::on_servers().await;
    let destination = scenario.destination.postgres();
    destination.execute(&format!("ALTER DATABASE {} SET default_transaction_read_only = on", destination.name())).await;

    let output = scenario.filedge(HEALTHCHECK).arg("--json").run().await.exits(1);
    let health = output.json();
    assert_eq!([&health["healthy"], &health["checks"][0]["ok"], &health["checks"][1]["ok"]], [false, true, false]);
    assert_mentions(health["checks"][1]["error"].as_str().unwrap(), &["read-only"]);
    let output = scenario.filedge(HEALTHCHECK).run().await.exits(1);
    assert_mentions(&output.stdout, &["audit_db: ok", "destination: failed"]);
    assert_mentions(&output.stderr, &["Error: ", "destination", "read-only"]);
}

#[tokio::test]
async fn reports_both_checks_when_both_fail() {
    let scenario = Scenario::local();
    scenario.destination.rows("CREATE TABLE orders (order_id INTEGER)").await;
    let flags = ["--json", "--audit-db-url", "sqlite:///no/such/folder.db"];
    let health = scenario.filedge(HEALTHCHECK).args(flags).run().await.exits(1).json();
    assert_mentions(health["checks"][0]["error"].as_str().unwrap(), &["no/such/folder.db"]);
    assert_mentions(health["checks"][1]["error"].as_str().unwrap(), &["does not match"]);
}
