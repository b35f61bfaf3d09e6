//! A file that fails after some of its rows were sent leaves none of them, and takes no other file with it.

use super::*;

#[tokio::test]
async fn a_file_whose_last_line_is_bad_is_rolled_back() {
    // The smaller one shares its transaction with the tiny files, and the larger one is streamed.
    let files = [("in/000001x.ndjson", 1500), ("in/large.ndjson", LARGE_ROWS)];
    for scenario in Scenario::each().await {
        scenario.land_orders("in", 0..4).await;
        for (key, rows) in files {
            scenario.put(key, wide_orders(1000..1000 + rows) + &bad_orders()).await;
        }
        let output = scenario.load("in").run().await.exits(1);

        let summary = output.json();
        assert_has(&summary, json!({"committed": 4, "failed": 2, "rows_committed": 4}));
        for (index, (key, rows)) in files.into_iter().enumerate() {
            let error = summary["failures"][index]["error"].as_str().unwrap();
            assert_mentions(error, &[key, &format!("line {}, column 'quantity'", rows + 3)]);
            let is_progress = |line: &str| line.contains("pipeline.loading.rows") && line.contains(key);
            assert!(output.stderr.lines().any(is_progress), "no row of {key} was sent; {output}");
        }
        assert_settled(&scenario, 0..4).await;
    }
}

#[tokio::test]
async fn rows_that_a_constraint_refuses_are_named_by_line_and_the_rest_of_their_group_loads() {
    for scenario in Scenario::each().await {
        scenario.land_orders("in", [0, 1]).await;
        scenario.load("in").run().await.success();
        scenario.destination.rows("CREATE UNIQUE INDEX one_order ON orders (order_id)").await;
        scenario.land_orders("in", 2..20).await;
        // Blank lines set the line apart from the row's number.
        scenario.put("in/000005x.ndjson", orders::ndjson([50]) + "\n\n" + &orders::ndjson([51, 0, 52])).await;
        scenario.put("in/000015x.ndjson", orders::ndjson([60, 1])).await;

        let summary = scenario.load("in").run().await.exits(1).json();
        assert_has(&summary, json!({"committed": 18, "failed": 2}));
        for (index, place) in ["000005x.ndjson: line 5: ", "000015x.ndjson: line 2: "].into_iter().enumerate() {
            assert_mentions(summary["failures"][index]["error"].as_str().unwrap(), &[place, "refused the row"]);
        }
        assert_eq!(count(&scenario.audit, "SELECT sum(attempt_count) FROM etl_file_audit").await, 2);
        assert_settled(&scenario, 0..20).await;
    }
}
