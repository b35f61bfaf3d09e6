//! Database settings that name a secret.

use filedge_tests::{Moto, Run, ScriptedAws, binary};

use super::*;

/// Not the functions' own.
const REGION: &str = "eu-north-1";
const SECRET: &str = "arn:aws:secretsmanager:eu-north-1:123456789012:secret:db-a1b2c3";

fn settings(audit: &str, destination: &str, services: Vec<(String, String)>) -> Vec<(String, String)> {
    [vec![("FILEDGE_AUDIT_DB_URL".into(), audit.into()), ("ORDERS_DB_URL".into(), destination.into())], services]
        .concat()
}

#[tokio::test]
async fn secrets_are_cached_and_read_again_after_a_rotation() {
    let (site, moto) = tokio::join!(Deployment::start(&[]), Moto::start());
    let (aws, role, port) = (moto.aws(), site.db.name(), site.db.port());
    let call = async |service, target, request| aws.call(service, Some(REGION), target, &request).await.unwrap();
    site.db.execute(&format!("CREATE ROLE {role} LOGIN; GRANT ALL ON SCHEMA public TO {role}")).await;
    let secret = call("secretsmanager", "secretsmanager.CreateSecret", json!({"Name": "rds!db"})).await["ARN"].take();
    let publish = async |password: &str| {
        let text = json!({"username": role, "password": password}).to_string();
        call("secretsmanager", "secretsmanager.PutSecretValue", json!({"SecretId": secret, "SecretString": text}))
            .await;
        let url =
            format!("postgresql://{role}:{}@127.0.0.1:{port}/{role}", utf8_percent_encode(password, NON_ALPHANUMERIC));
        let request = json!({"Name": "/shop/db", "Value": url, "Type": "SecureString", "Overwrite": true});
        call("ssm", "AmazonSSM.PutParameter", request).await;
    };
    let require = async |password: &str| site.db.execute(&format!("ALTER ROLE {role} PASSWORD $${password}$$")).await;
    let audit = format!("{}?host=127.0.0.1&port={port}&dbname={role}", secret.as_str().unwrap());
    let env = settings(&audit, &format!("arn:aws:ssm:{REGION}:123456789012:parameter/shop/db"), moto.service_env());
    let run = site.function(RUN, env.clone()).await;
    let load = async |file| {
        site.end_connections().await;
        run.invoke(site.land(HOUR_0, file..file + 1).await).await
    };

    let first = r"hunter-1 @/?&=%'\é";
    tokio::join!(publish(first), require(first));
    load(0).await.unwrap();
    // The server does not know this one yet, so only the cached one can connect.
    publish("hunter-2").await;
    load(1).await.unwrap();
    require("hunter-2").await;
    load(2).await.unwrap();
    site.assert_loaded(3).await;

    require("hunter-3").await;
    assert_error(load(3).await, "AccessDenied", "password authentication failed");
    publish("hunter-3").await;
    let mut cli = binary("filedge");
    cli.args(["run", "--log-level", "debug", "--config", &site.bucket.uri("pipelines/orders.yaml")]);
    let output = cli.args(["--dir", &site.bucket.uri(&format!("orders/{HOUR_0}"))]).envs(env).run().await.success();
    site.assert_loaded(4).await;
    assert!(!format!("{output}{}", run.logs()).contains("hunter"), "{output}{}", run.logs());
}

#[tokio::test]
async fn both_databases_share_one_read_of_rds_json() {
    let site = Deployment::start(&[]).await;
    let fields = json!({"engine": "postgres", "username": "filedge", "password": site.db.password(),
        "host": "127.0.0.1", "port": site.db.port(), "dbname": "absent"});
    let aws = ScriptedAws::start(move |_| (200, json!({"SecretString": fields.to_string()}))).await;
    let reference = format!("{SECRET}?dbname={}", site.db.name());
    let run = site.function(RUN, settings(&reference, &reference, aws.service_env())).await;
    run.invoke(site.land(HOUR_0, 0..2).await).await.unwrap();
    site.assert_loaded(2).await;

    let [(head, request)] = &aws.take_requests()[..] else { panic!("expected one read") };
    assert!(head.contains(&format!("/{REGION}/secretsmanager/aws4_request")), "{head}");
    assert_eq!(request, &json!({"SecretId": SECRET}));
}

#[tokio::test]
async fn a_reference_that_leads_nowhere_is_named_and_what_it_holds_is_not() {
    let holds = |text: &str| (200, json!({"SecretString": text}));
    let refusal = |code: &str| (400, json!({"__type": code, "Message": "No."}));
    let with_typo = format!("{SECRET}?password=hunter2&sslmode");
    for (reference, answer, kind, words) in [
        (SECRET, holds("hunter2"), "ConfigError", "secret:db-a1b2c3: holds neither"),
        (SECRET, holds(r#"{"password": "hunter2"}"#), "ConfigError", "`username`"),
        (SECRET, holds(r#"{"username": "a", "password": "hunter2"#), "ConfigError", "holds neither"),
        (SECRET, holds("hunter2=hunter2"), "ConfigError", "malformed"),
        (SECRET, (200, json!({"SecretBinary": "hunter2"})), "ConfigError", "store it as text"),
        (SECRET, refusal("ResourceNotFoundException"), "ConfigError", "check the ARN"),
        (SECRET, refusal("AccessDeniedException"), "AccessDenied", "Audit DB: arn:aws:secretsmanager:"),
        (&with_typo, holds("host=127.0.0.1"), "ConfigError", "expected options such as"),
        ("arn:aws:rds:eu-north-1:123456789012:db:shop", holds(""), "ConfigError", "expected arn:aws:secretsmanager:"),
    ] {
        let aws = ScriptedAws::start(move |_| answer.clone()).await;
        let status = Function::start(STATUS, settings(reference, "", aws.service_env())).await;
        assert_error(status.invoke(json!({})).await, kind, words);
        assert!(status.logs().contains("invocation.failed") && !status.logs().contains("hunter2"), "{}", status.logs());
    }
}
