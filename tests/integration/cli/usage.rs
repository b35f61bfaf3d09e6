use filedge_tests::{Run, Scenario};

use super::{assert_mentions, assert_refused};

#[tokio::test]
async fn prints_its_version() {
    let output = Scenario::local().filedge("--version").run().await.success();
    assert_eq!(output.stdout, format!("filedge {}\n", env!("CARGO_PKG_VERSION")));
}

#[tokio::test]
async fn help_has_examples_and_never_the_audit_url() {
    let scenario = Scenario::local();
    for command in ["", "inspect", "preview", "validate", "compact", "run", "sweep", "status", "healthcheck"] {
        let help = scenario.filedge(command).arg("--help").run().await.success().stdout;
        assert_mentions(help.split_once("Examples:").unwrap().1, &[&format!("  filedge {command}")]);
        assert!(!help.contains(&scenario.audit.url()), "{help}");
    }
}

#[tokio::test]
async fn a_wrong_command_line_exits_with_2() {
    let scenario = Scenario::local();
    for (arguments, named) in [
        ("", "Usage:"),
        ("stauts", "status"),
        ("run --dir . --config pipeline.yaml --jsno", "--json"),
        ("run --dir . --config pipeline.yaml --log-level loud", "--log-level"),
        ("run --dir . --config absent.yaml", "absent.yaml"),
        ("compact --watched-dir .", "--output"),
        ("compact --watched-dir absent --output out", "absent"),
        ("compact --watched-dir . --output out --max-files 0", "--max-files"),
        ("compact --watched-dir . --output out --config absent.yaml", "absent.yaml"),
        ("healthcheck", "--config"),
        ("healthcheck --config absent.yaml", "absent.yaml"),
    ] {
        assert_mentions(&scenario.filedge(arguments).run().await.exits(2).stderr, &[named]);
    }
}

#[tokio::test]
async fn a_missing_setting_is_named_with_the_exit_code_of_python_filedge() {
    let scenario = Scenario::local();
    for (arguments, code, named) in [
        ("run --config pipeline.yaml", 1, "--dir"),
        ("run --dir .", 1, "--config"),
        ("run --dir . --config pipeline.yaml", 1, "FILEDGE_AUDIT_DB_URL"),
        ("status", 1, "FILEDGE_AUDIT_DB_URL"),
        ("healthcheck --config pipeline.yaml", 2, "FILEDGE_AUDIT_DB_URL"),
    ] {
        assert_refused(&scenario.filedge(arguments).env("FILEDGE_AUDIT_DB_URL", "").run().await, code, &[named]);
    }
}
