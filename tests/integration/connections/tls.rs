//! `sslmode` and `sslrootcert`. What `outcomes` should give is what psql 15 does with the same strings.

use std::path::{Path, PathBuf};

use filedge_tests::{PgBouncer, PrivatePostgres, postgres_ca};
use tempfile::TempDir;
use tokio::process::Command;

use super::*;

const MODES: [&str; 6] = ["disable", "allow", "prefer", "require", "verify-ca", "verify-full"];

/// The server is at 127.0.0.1 whatever `host` says.
fn connection_string(url: &str, host: &str, mode: &str, root: &Path) -> String {
    format!("{url}?host={host}&hostaddr=127.0.0.1&sslmode={mode}&sslrootcert={}", root.display())
}

/// `tls`, `plain` or `-` for a refusal, under each of the modes.
async fn outcomes(url: &str, host: &str, root: &Path) -> String {
    let mut outcomes = Vec::new();
    for mode in MODES {
        let encrypted = is_encrypted(&pool(&connection_string(url, host, mode, root))).await;
        outcomes.push(encrypted.map_or("-", |encrypted| if encrypted { "tls" } else { "plain" }));
    }
    outcomes.join(" ")
}

const VERIFIED: &str = "plain plain tls tls tls tls";
const OTHER_NAME: &str = "plain plain tls tls tls -";
const UNVERIFIED: &str = "plain plain tls tls - -";
/// A root file that exists is checked in every mode, and `prefer` then falls back.
const UNTRUSTED: &str = "plain plain plain - - -";

async fn refusal(url: &str, host: &str, mode: &str, root: &Path, phrases: &[&str]) {
    assert_fails(is_encrypted(&pool(&connection_string(url, host, mode, root))).await, ErrorKind::Config, phrases);
}

async fn openssl(folder: &Path, arguments: &str) {
    let mut command = Command::new("openssl");
    let output = command.args(arguments.split(' ')).env("OPENSSL_CONF", "/dev/null").current_dir(folder).output().await;
    filedge_tests::Output::from(output.unwrap()).success();
}

/// It has the name of the harness's CA, and another key.
async fn other_ca(folder: &Path) -> PathBuf {
    openssl(folder, "genpkey -algorithm ec -pkeyopt ec_paramgen_curve:P-256 -out other.key").await;
    openssl(folder, &format!("x509 -in {} -signkey other.key -out other.crt", postgres_ca().display())).await;
    folder.join("other.crt")
}

#[tokio::test]
async fn each_mode_checks_what_libpq_checks() {
    let (db, folder) = (Database::new().await, TempDir::new().unwrap());
    let (url, ca, other, absent) =
        (db.url(), postgres_ca(), other_ca(folder.path()).await, folder.path().join("absent"));
    assert_eq!(outcomes(&url, "localhost", &ca).await, VERIFIED);
    assert_eq!(outcomes(&url, "127.0.0.1", &ca).await, OTHER_NAME);
    assert_eq!(outcomes(&url, "", &ca).await, OTHER_NAME);
    assert_eq!(outcomes(&url, "localhost", &absent).await, UNVERIFIED);
    assert_eq!(outcomes(&url, "localhost", Path::new("")).await, UNVERIFIED);
    assert_eq!(outcomes(&url, "localhost", &other).await, UNTRUSTED);
    assert!(is_encrypted(&pool(&url)).await.unwrap(), "the default is prefer");
    assert!(is_encrypted(&pool(&format!("{url}?channel_binding=require"))).await.unwrap());

    let (bundle, junk) = (folder.path().join("bundle"), folder.path().join("junk"));
    std::fs::write(&bundle, [&other, &ca].map(|path| std::fs::read(path).unwrap()).concat()).unwrap();
    std::fs::write(&junk, "not a certificate").unwrap();
    assert!(is_encrypted(&pool(&connection_string(&url, "localhost", "verify-full", &bundle))).await.unwrap());

    let system = Path::new("system");
    refusal(&url, "db.invalid", "verify-full", &ca, &["certificate is for another host"]).await;
    refusal(&url, "localhost", "verify-ca", &other, &["not signed by a CA in sslrootcert"]).await;
    refusal(&url, "localhost", "verify-full", system, &["not signed by a CA in sslrootcert"]).await;
    refusal(&url, "localhost", "require", system, &["needs sslmode=verify-full"]).await;
    refusal(&url, "localhost", "verify-ca", &absent, &["absent does not exist"]).await;
    refusal(&url, "localhost", "require", &junk, &["junk holds no readable PEM certificate"]).await;
    for mode in ["verify_full", ""] {
        refusal(&url, "localhost", mode, &ca, &["is not one of disable"]).await;
    }
}

#[tokio::test]
async fn a_server_without_tls_is_refused_from_require_up() {
    let db = Database::new().await;
    let pooler = PgBouncer::start(&db).await;
    assert_eq!(outcomes(&pooler.url(), "localhost", &postgres_ca()).await, "plain plain plain - - -");
    let required = pool(&format!("{}?sslmode=require", pooler.url()));
    assert_fails(is_encrypted(&required).await, ErrorKind::Unavailable, &["server does not support TLS"]);
}

/// A private server, the URL of a database on it, and the folder that holds its `ca.crt`, `server.crt` and `data`.
async fn private_server(setting: &str) -> (PrivatePostgres, String, PathBuf) {
    let server = PrivatePostgres::new().await;
    let db = server.database().await;
    db.execute(&format!("ALTER SYSTEM SET {setting}")).await;
    let data = PathBuf::from(db.rows("SHOW data_directory").await.concat().remove(0).unwrap());
    (server, db.url(), data.parent().unwrap().to_owned())
}

#[tokio::test]
async fn self_signed_and_version_1_certificates_are_understood() {
    let (mut server, url, folder) = private_server("ssl_max_protocol_version = 'TLSv1.3'").await;
    let (ca, own, other) = (folder.join("ca.crt"), folder.join("server.crt"), other_ca(&folder).await);
    let self_signed = "req -x509 -key server.key -out server.crt -addext basicConstraints=critical,CA:TRUE";

    openssl(&folder, &format!("{self_signed} -subj /CN=localhost")).await;
    server.restart().await;
    assert_eq!(outcomes(&url, "localhost", &own).await, VERIFIED);
    assert_eq!(outcomes(&url, "db.invalid", &own).await, OTHER_NAME);
    assert_eq!(outcomes(&url, "localhost", &ca).await, UNTRUSTED);

    openssl(&folder, "x509 -in server.crt -signkey server.key -days -1 -out server.crt").await;
    server.restart().await;
    assert_eq!(outcomes(&url, "localhost", &own).await, UNTRUSTED);
    refusal(&url, "localhost", "require", &own, &["has expired"]).await;

    openssl(&folder, &format!("{self_signed} -subj /CN=localhost -addext subjectAltName=DNS:db.invalid")).await;
    server.restart().await;
    assert_eq!(outcomes(&url, "localhost", &own).await, OTHER_NAME, "an alternative name overrules the common name");

    // With no extensions, OpenSSL before 3.2 makes a certificate of version 1.
    openssl(&folder, "req -new -key server.key -subj /CN=localhost -out server.csr").await;
    openssl(&folder, "x509 -req -in server.csr -CA ca.crt -CAkey ca.key -out server.crt").await;
    for protocol in ["TLSv1.3", "TLSv1.2"] {
        server.database().await.execute(&format!("ALTER SYSTEM SET ssl_max_protocol_version = '{protocol}'")).await;
        server.restart().await;
        assert_eq!(outcomes(&url, "localhost", &ca).await, VERIFIED, "{protocol}");
    }
    assert_eq!(outcomes(&url, "db.invalid", &ca).await, OTHER_NAME);
    assert_eq!(outcomes(&url, "localhost", &other).await, UNTRUSTED);
    assert_eq!(outcomes(&url, "localhost", &folder.join("absent")).await, UNVERIFIED);
}

#[tokio::test]
async fn the_servers_rules_decide_what_allow_and_prefer_get() {
    let (mut server, url, folder) = private_server("ssl_ca_file = '../ca.crt'").await;
    let ca = folder.join("ca.crt");
    let mut admit_only = async |kind: &str, method: &str| {
        std::fs::write(folder.join("data/pg_hba.conf"), format!("{kind} all all 127.0.0.1/32 {method}\n")).unwrap();
        server.restart().await;
    };
    admit_only("hostnossl", "scram-sha-256").await;
    assert_eq!(outcomes(&url, "localhost", &ca).await, "plain plain plain - - -");
    admit_only("hostssl", "scram-sha-256").await;
    assert_eq!(outcomes(&url, "localhost", &ca).await, "- tls tls tls tls tls");
    let wrong_password = pool(&format!("{url}?sslmode=allow&password=wrong"));
    assert_fails(is_encrypted(&wrong_password).await, ErrorKind::Denied, &["no encryption", "authentication failed"]);

    admit_only("hostssl", "cert").await;
    openssl(&folder, "req -new -newkey rsa:2048 -nodes -keyout client.key -subj /CN=filedge -out client.csr").await;
    openssl(&folder, "x509 -req -in client.csr -CA ca.crt -CAkey ca.key -out client.crt").await;
    assert_fails(is_encrypted(&pool(&url)).await, ErrorKind::Denied, &["client certificate"]);
    let with_identity = format!("{url}?sslcert={0}/client.crt&sslkey={0}/client.key", folder.display());
    assert!(is_encrypted(&pool(&with_identity)).await.unwrap());
}
