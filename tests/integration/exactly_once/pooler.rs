//! Databases as an operator runs them: behind PgBouncer, with restricted roles, and beside other sessions.

use filedge_tests::PgBouncer;

use super::*;

struct Pooled {
    scenario: Scenario,
    audit: PgBouncer,
    destination: PgBouncer,
}

impl Pooled {
    async fn start() -> Self {
        let scenario = Scenario::on_servers().await;
        let audit = PgBouncer::start(scenario.audit.postgres()).await;
        let destination = PgBouncer::start(scenario.destination.postgres()).await;
        Self { scenario, audit, destination }
    }

    fn load(&self, settings: &str) -> Command {
        let pipeline = self.scenario.pipeline().replace(&self.scenario.destination.url(), &self.destination.url());
        let mut command = load_under(&self.scenario, "in", &(pipeline + settings));
        command.env("FILEDGE_AUDIT_DB_URL", self.audit.url());
        command
    }
}

#[tokio::test]
async fn workers_race_through_a_transaction_pooler() {
    let pooled = Pooled::start().await;
    let (scenario, files) = (&pooled.scenario, 2 * GROUP + 1);
    scenario.land_orders("in", 0..files).await;
    let committed = each_count((0..3).map(|_| Worker::start(&mut pooled.load(""))), "committed").await;
    assert_eq!(committed.iter().sum::<u64>(), files);
    let status = scenario.filedge("status --json").env("FILEDGE_AUDIT_DB_URL", pooled.audit.url()).run().await;
    assert_eq!(status.success().json()["COMMITTED"], files);

    // By another address it is still the same table.
    assert_has(&scenario.load("in").run().await.success().json(), json!({"new_files": 0, "already_loaded": files}));
    assert_settled(scenario, 0..files).await;
    assert_blameless(scenario).await;
}

#[tokio::test]
async fn a_paused_worker_is_taken_over_through_a_transaction_pooler() {
    let pooled = Pooled::start().await;
    pauses::take_over_from_a_worker_that_holds_keys(&pooled.scenario, |settings| pooled.load(settings)).await;
}

#[tokio::test]
async fn status_works_for_a_read_only_role_and_a_load_works_beside_an_open_transaction() {
    let scenario = Scenario::on_servers().await;
    scenario.land_orders("in", 0..2).await;
    scenario.load("in").run().await.success();
    let audit = scenario.audit.postgres();
    let role = audit.name();
    let create_role = format!(
        "CREATE ROLE {role} LOGIN PASSWORD '{}'; ALTER ROLE {role} SET default_transaction_read_only = on;
         GRANT SELECT ON ALL TABLES IN SCHEMA public TO {role}",
        audit.password()
    );
    audit.execute(&create_role).await;

    // Their locks would block any DDL, CREATE INDEX IF NOT EXISTS included.
    let (on_audit, on_destination) = (audit.connect().await, scenario.destination.postgres().connect().await);
    let lock = "BEGIN; LOCK etl_file_audit, filedge_totals, filedge_partitions IN ROW EXCLUSIVE MODE;
                SELECT FROM etl_file_audit FOR UPDATE";
    on_audit.batch_execute(lock).await.unwrap();
    on_destination.batch_execute("BEGIN; UPDATE orders SET note = note; SELECT FROM _filedge_receipts").await.unwrap();

    scenario.land_orders("in", [2]).await;
    assert_eq!(scenario.load("in").run().await.success().json()["committed"], 1);
    let reader = audit.url().replacen("filedge", role, 1);
    let status = scenario.filedge("status --json").env("FILEDGE_AUDIT_DB_URL", reader).run().await;
    assert_eq!(status.success().json()["COMMITTED"], 3);
    assert_settled(&scenario, 0..3).await;
}
