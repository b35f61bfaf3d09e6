//! `encrypt` and `hash` columns.

use super::*;

const KEY: &str = "0123456789abcdef0123456789abcdef";
const KEY_IN_BASE64: &str = "MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3ODlhYmNkZWY=";
const HASHED: &str = "source: v, dest: hashed, type: integer, hash: {algorithm: hmac-sha256, key: 'env:KEY'}";

#[tokio::test]
async fn only_the_loader_needs_the_keys() {
    for scenario in Scenario::each().await {
        let file = scenario.folder().join("key");
        let encrypt = format!("encrypt: {{algorithm: aes-256-gcm, key: 'secrets:{}'}}", file.display());
        declare(&scenario, &[HASHED, &format!("source: v, dest: sealed, type: string, {encrypt}")], "");
        scenario.put("in/a.ndjson", "{\"v\":\"007\"}\n{\"v\":null}\n").await;
        scenario.compact("in", "out").args(["--config", "pipeline.yaml"]).run().await.success();

        for mut command in [scenario.load("out"), scenario.filedge("healthcheck --config pipeline.yaml")] {
            assert_says(&command.run().await.exits(1).stderr, &["column 'hashed'", "variable KEY, is not set"]);
            let output = command.env("KEY", KEY_IN_BASE64).run().await.exits(1);
            assert_says(&output.stderr, &["column 'sealed'", "cannot be read"]);
        }
        scenario.write("key", format!("{KEY}\n"));
        let output = scenario.load("out").env("KEY", KEY_IN_BASE64).args(["--log-level", "DEBUG"]).run().await;
        let said = output.success().stderr;
        assert!(!said.contains(KEY) && !said.contains(KEY_IN_BASE64), "{said}");
        // Python Filedge 0.6.0 stored this hash.
        let stored = ["llf02wN4pDnQozjVtzbQzpU+DfNU7NsSyA6cVa3uxFQ=|44", "NULL|NULL"];
        assert_eq!(rows(&scenario, "SELECT hashed, length(sealed) FROM t ORDER BY _id").await, stored);
    }
}

#[tokio::test]
async fn no_refusal_shows_a_protected_value() {
    const POSTGRES: [&str; 2] = [
        "CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS
         $$ BEGIN RAISE 'not %', NEW.clear USING ERRCODE = 'check_violation'; END $$",
        "CREATE TRIGGER refuse BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION refuse()",
    ];
    const SQLITE: [&str; 1] =
        ["CREATE TRIGGER refuse BEFORE INSERT ON t BEGIN SELECT RAISE(ABORT, 'not ' || NEW.clear); END"];
    for scenario in Scenario::each().await {
        create_by_hand(&scenario, "hashed text, clear integer").await;
        for statement in if is_postgres(&scenario) { &POSTGRES[..] } else { &SQLITE } {
            rows(&scenario, statement).await;
        }
        declare(&scenario, &[HASHED, "source: v, dest: clear, type: integer"], "");
        for (index, value) in ["987654321", "9876543210000", "987654321.5"].into_iter().enumerate() {
            scenario.put(&format!("in/{index}.ndjson"), format!("{{\"v\":{value}}}")).await;
        }
        let output = scenario.load("in").env("KEY", KEY_IN_BASE64).run().await.exits(1);
        assert_eq!(output.json()["failed"], 3);
        let said = format!("{}{}{}", output.stdout, output.stderr, scenario.status().await);
        assert_says(&said, &["the protected value is not an integer", "its words are left out"]);
        assert!(!said.contains("987654321"), "{said}");
    }
}

#[tokio::test]
async fn a_quarantined_row_keeps_no_protected_value() {
    let scenario = Scenario::local();
    let quarantine = "quarantine: {enabled: true, dir: bad, max_invalid_rows: 9}";
    declare(&scenario, &[HASHED, &column("id", "integer")], quarantine);
    let lines = [r#"{"id":1,"v":1}"#, r#"{"id":"x","v":987654321}"#, r#"{"v":987654321.5}"#, r#"{"v":987654321,}"#];
    scenario.put("in/a.ndjson", lines.join("\n")).await;
    let output = scenario.load("in").env("KEY", KEY_IN_BASE64).run().await.success();
    let sidecar = scenario.get(&format!("bad/{}", scenario.names("bad").await[0])).await;
    let sidecar = String::from_utf8(sidecar).unwrap();
    assert_eq!(sidecar.lines().count(), 3);
    assert!(!sidecar.contains("987654321") && !output.stderr.contains("987654321"), "{sidecar}");
}
