//! Tables that differ from their pipeline.

use futures::future::join_all;

use super::*;
use crate::backend::{Backend, Postgres};

const HEALTHCHECK: &str = "healthcheck --config pipeline.yaml";
const ADD: &str = "schema_evolution: add_columns";

#[tokio::test]
async fn rivals_add_new_columns_and_only_when_told_to() {
    let long = "é".repeat(40);
    let names = [("id", "integer"), ("order", "json"), ("Unit Price $", "decimal(9,2)"), (&long, "date")];
    let columns = names.map(|(name, kind)| column(name, kind));
    for scenario in Scenario::each().await {
        declare(&scenario, &columns[..1], "");
        scenario.put("in/a.ndjson", r#"{"id":0}"#).await;
        scenario.load("in").run().await.success();

        declare(&scenario, &columns, "");
        assert_says(&scenario.load("in").run().await.exits(1).stderr, &["column 'order'", ADD]);
        declare(&scenario, &columns, ADD);
        scenario.filedge(HEALTHCHECK).run().await.success();
        assert_eq!(scenario.destination.rows("SELECT * FROM t").await[0].len(), 4);

        let rival = async |id: u32| {
            scenario.put(&format!("{id}/a.ndjson"), format!(r#"{{"id":{id},"order":[],"Unit Price $":1.5}}"#)).await;
            scenario.load(&id.to_string()).run().await.success();
        };
        join_all((1..=6).map(rival)).await;
        let found = rows(&scenario, r#"SELECT "order", "Unit Price $" FROM t ORDER BY id"#).await;
        assert_eq!(found, [&["NULL|NULL"][..], &["[]|1.50"; 6]].concat());
        assert_eq!(scenario.destination.rows("SELECT * FROM t").await[0].len(), 7);
    }
}

#[tokio::test]
async fn nothing_is_added_to_a_table_that_would_still_not_match() {
    for scenario in Scenario::each().await {
        create_by_hand(&scenario, "price numeric(9,1), total real").await;
        let columns = [column("price", "decimal(9,2)"), column("total", "decimal(9,2)"), column("new", "string")];
        declare(&scenario, &columns, ADD);
        scenario.put("in/a.ndjson", r#"{"price":1.25}"#).await;
        assert_says(&scenario.load("in").run().await.exits(1).stderr, &["column 'price' is", "column 'total' is"]);
        rows(&scenario, "ALTER TABLE t ADD new text").await;
    }
}

#[tokio::test]
async fn healthcheck_says_that_only_the_owner_can_add_columns() {
    let (scenario, db) = (Scenario::local(), Postgres::new().await);
    db.sql("CREATE TABLE t (_source_file_hash text, _ingested_at timestamptz)").await;
    let (_, url) = db.role().await;
    let start = format!("format: ndjson\ndest_table: t\nconnector: {{type: postgres, url: '{url}'}}");
    scenario.write("pipeline.yaml", format!("{start}\ncolumns: [{{{}}}]\n{ADD}", column("id", "integer")));
    assert_says(&scenario.filedge(HEALTHCHECK).run().await.exits(1).stderr, &["\"id\" bigint", "does not own"]);
}

#[tokio::test]
async fn a_wider_column_gets_the_same_value() {
    let (least, json) = ("-9223372036854775808", r#"{"b":1e3, "a":1}"#);
    // The declared type, the table's, the file's value and the table's. SQLite takes the first six.
    let cases = [
        ("integer", "numeric", least, least),
        ("integer", "text", least, least),
        ("decimal(5,2)", "varchar(9)", "-0.5", "-0.50"),
        ("json", "text", json, json),
        ("string", "varchar", "1.10", "1.10"),
        ("integer", "decimal(30,0)", "10000", "10000"),
        ("integer", "numeric(30,2)", "0", "0.00"),
        ("decimal(5,2)", "numeric", "1.5", "1.50"),
        ("decimal(5,2)", "numeric(40,5)", "-0.01", "-0.01000"),
        ("json", "json", json, json),
        ("date", "timestamp", r#""1999-12-31""#, "1999-12-31 00:00:00"),
    ];
    for scenario in Scenario::each().await {
        let cases = if is_postgres(&scenario) { &cases[..] } else { &cases[..6] };
        let each = |spell: &dyn Fn(usize) -> String| (0..cases.len()).map(spell).collect::<Vec<_>>();
        let table = each(&|n| format!("c{n} {}", cases[n].1)).join(", ");
        create_by_hand(&scenario, &format!("extra text, {table}")).await;
        declare(&scenario, &each(&|n| column(&format!("c{n}"), cases[n].0)), "");
        let row = each(&|n| format!("\"c{n}\":{}", cases[n].2)).join(",");
        scenario.put("in/a.ndjson", format!("{{{row}}}")).await;
        scenario.load("in").run().await.success();
        let select = format!("SELECT {} FROM t", each(&|n| format!("c{n}")).join(", "));
        assert_eq!(rows(&scenario, &select).await, [each(&|n| cases[n].3.to_owned()).join("|")]);
    }
}
