//! Logs, the progress bar, and streams that cannot be written.

use std::io::pipe;

use filedge_tests::{Run, Scenario, Terminal, wait_until};
use serde_json::json;

use super::{assert_has, assert_mentions, bad_orders, holding_proxy, keys, logs};

async fn with_a_bad_file(scenario: Scenario) -> Scenario {
    scenario.land_orders("in", 0..2).await;
    scenario.put("in/bad.ndjson", bad_orders()).await;
    scenario
}

#[tokio::test]
async fn logs_are_json_away_from_a_terminal_and_name_a_failure_once() {
    let scenario = with_a_bad_file(Scenario::local()).await;
    let output = scenario.load("in").run().await.exits(1);
    let (logs, run_id) = (logs(&output), &output.json()["run_id"]);
    for log in &logs {
        assert_eq!(keys(log)[..4], ["ts", "level", "logger", "event"]);
        chrono::DateTime::parse_from_rfc3339(log["ts"].as_str().unwrap()).unwrap();
        let event = format!("pipeline.{}.{}", log["phase"].as_str().unwrap(), log["action"].as_str().unwrap());
        assert_has(log, json!({"logger": "filedge.pipeline", "run_id": run_id, "event": event}));
    }
    assert_mentions(&output.stderr, &["pipeline.loading.start", "pipeline.loading.finish"]);
    let problems: Vec<_> = logs.iter().filter(|log| log["level"] != "INFO").collect();
    let [problem] = problems[..] else { panic!("{output}") };
    assert_has(problem, json!({"level": "ERROR", "action": "file_finish", "path": scenario.uri("in/bad.ndjson")}));
    assert_mentions(problem["error"].as_str().unwrap(), &["line 3"]);
}

#[tokio::test]
async fn the_log_flags_choose_the_form_and_the_level() {
    let scenario = with_a_bad_file(Scenario::local()).await;
    let output = scenario.load("in").args(["--log-format", "text", "--log-level", "WARNING"]).run().await.exits(1);
    assert_eq!([output.stderr.lines().count(), output.stderr.matches("bad.ndjson").count()], [1, 1], "{output}");
    assert_mentions(&output.stderr, &[" ERROR ", "bad.ndjson", "line 3"]);
}

#[tokio::test]
async fn a_terminal_shows_a_bar_that_leaves_only_whole_log_lines() {
    let scenario = with_a_bad_file(Scenario::on_servers().await).await;
    let mut compact = scenario.compact("in", "out");
    compact.args(["--config", "pipeline.yaml"]);
    for (mut command, activity) in [(scenario.load("in"), "Loading"), (compact, "Compacting")] {
        let proxy = holding_proxy().await;
        command.envs(proxy.env());
        let terminal = Terminal::start(command);
        wait_until("the bar", async || terminal.written().contains("0/3 files")).await;
        assert_mentions(&terminal.written(), &[activity]);
        proxy.heal();

        let output = terminal.finish().await.exits(1);
        assert_eq!(output.json()["failed"], 1);
        assert!(output.stderr.lines().count() == 1 && !output.stderr.contains(activity), "{output}");
        assert_mentions(&output.stderr, &[" ERROR ", "bad.ndjson", "line 3"]);
    }
}

#[tokio::test]
async fn a_terminal_without_the_bar_gets_info_logs_as_text() {
    let scenario = Scenario::local();
    scenario.land_orders("in", [1]).await;
    let command = scenario.filedge("run --dir in --config pipeline.yaml --progress --no-progress");
    assert_mentions(&Terminal::start(command).finish().await.success().stderr, &[" INFO pipeline.loading.start"]);
}

#[tokio::test]
async fn closed_pipes_change_neither_the_work_nor_the_exit_code() {
    let scenario = Scenario::local();
    scenario.land_orders("in", 0..2).await;
    let closed = || pipe().unwrap().1;
    for mut command in [scenario.load("in"), scenario.filedge("status"), scenario.filedge("--help")] {
        command.stdout(closed()).stderr(closed()).run().await.success();
    }
    scenario.assert_orders(0..2).await;
}
