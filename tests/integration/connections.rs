//! Reaching PostgreSQL: addresses, failures and pooled connections.

mod tls;

use std::sync::Arc;

use async_trait::async_trait;
use filedge_base::{ErrorKind, NoSecrets, Result, Secrets};
use filedge_sql::Database as _;
use filedge_sql::postgres::Pool;
use filedge_tests::{Database, TcpProxy};
use tokio::net::{TcpSocket, TcpStream, UnixListener};

use crate::backend::assert_fails;

fn pool(url: &str) -> Pool {
    Pool::new("Audit DB", url.to_owned(), Arc::new(NoSecrets), 1)
}

async fn is_encrypted(pool: &Pool) -> Result<bool> {
    pool.query("SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()", &[]).await?.remove(0).flag()
}

#[tokio::test]
async fn an_unreachable_database_is_one_line_with_no_password() {
    let db = Database::new().await;
    // Bound and not listening, so that the port refuses and no other test can take it.
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let closed = socket.local_addr().unwrap().port();
    let silent = TcpProxy::start(&db).await;
    silent.stall();

    let (password, open) = (db.password(), db.port());
    for (port, rest, password, kind, phrase) in [
        (closed, "shop", password, ErrorKind::Unavailable, "refused"),
        (silent.port(), "shop?connect_timeout=1", password, ErrorKind::Unavailable, "no answer in 1 s"),
        (open, "shop", password, ErrorKind::Config, "\"shop\" does not exist"),
        (open, "shop", "a-wrong-password", ErrorKind::Denied, "authentication failed"),
    ] {
        let url = format!("postgresql://filedge:{password}@127.0.0.1:{port}/{rest}");
        let subject = format!("cannot connect to the Audit DB at 127.0.0.1:{port}/shop: ");
        let message = assert_fails(is_encrypted(&pool(&url)).await, kind, &[&subject, phrase]);
        assert!(!message.contains(password) && message.matches(phrase).count() == 1, "{message}");
    }
    let no_password = pool(&db.url().replace(password, ""));
    assert_fails(is_encrypted(&no_password).await, ErrorKind::Config, &["password missing"]);

    let second_host = db.url().replace('@', &format!("@127.0.0.1:{closed},"));
    assert!(is_encrypted(&pool(&second_host)).await.unwrap());
}

#[tokio::test]
async fn a_unix_socket_ignores_sslmode() {
    let (db, folder) = (Database::new().await, tempfile::tempdir().unwrap());
    let (listener, port) = (UnixListener::bind(folder.path().join(".s.PGSQL.5432")).unwrap(), db.port());
    tokio::spawn(async move {
        let (mut client, _) = listener.accept().await.unwrap();
        let mut server = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
        tokio::io::copy_bidirectional(&mut client, &mut server).await
    });
    let (password, name, folder) = (db.password(), db.name(), folder.path().display());
    let url = format!("postgresql://filedge:{password}@/{name}?host={folder}&sslmode=verify-full");
    assert!(!is_encrypted(&pool(&url)).await.unwrap());
}

#[tokio::test]
async fn a_rejected_secret_is_read_afresh() {
    struct Rotated(String);

    #[async_trait]
    impl Secrets for Rotated {
        async fn reveal(&self, _: &str, fresh: bool) -> Result<String> {
            Ok(if fresh { self.0.clone() } else { self.0.replace('@', "-of-last-month@") })
        }
    }
    let secrets = Arc::new(Rotated(Database::new().await.url()));
    assert!(is_encrypted(&Pool::new("Audit DB", "a reference".into(), secrets, 1)).await.unwrap());
}

#[tokio::test]
async fn a_connection_is_kept_until_the_server_ends_it() {
    let db = Database::new().await;
    let pool = pool(&db.url());
    let backend = async || pool.query("SELECT pg_backend_pid()", &[]).await.unwrap().remove(0).count().unwrap();
    let first = backend().await;
    assert_eq!(backend().await, first);
    db.execute(&format!("SELECT pg_terminate_backend({first})")).await;
    assert_ne!(backend().await, first);
}
