//! A PostgreSQL server and a pooler that belong to one test.

use std::process::Command;

use rustix::process::{Signal, geteuid};
use tempfile::TempDir;

use crate::server::{Server, free_port};
use crate::{Database, Output, repository, wait_until};

const PASSWORD: &str = "filedge-private-password";

/// A server that a test may stop. It keeps its port and its data until it is dropped.
pub struct PrivatePostgres {
    server: Server,
    folder: TempDir,
}

impl PrivatePostgres {
    /// Creates and starts it.
    pub async fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let init = tokio::process::Command::from(script("init", &folder, PASSWORD)).output().await;
        Output::from(init.unwrap()).success();
        Self { server: run(&folder, free_port).await, folder }
    }

    /// After a restart, call [`Database::reconnect`].
    pub async fn database(&self) -> Database {
        Database::create(&format!("postgresql://filedge:{PASSWORD}@127.0.0.1:{}/postgres", self.server.port)).await
    }

    /// A fast shutdown: open transactions roll back and their clients are told.
    pub async fn stop(&mut self) {
        self.end(Signal::INT).await;
    }

    /// An immediate shutdown: the next start recovers from the write-ahead log.
    pub async fn crash(&mut self) {
        self.end(Signal::QUIT).await;
    }

    pub async fn start(&mut self) {
        assert!(self.server.has_exited(), "the server is already running");
        let port = self.server.port;
        self.server = run(&self.folder, || port).await;
    }

    pub async fn restart(&mut self) {
        self.stop().await;
        self.start().await;
    }

    async fn end(&mut self, signal: Signal) {
        self.server.signal(signal);
        wait_until("PostgreSQL to stop", async || self.server.has_exited()).await;
    }
}

async fn run(folder: &TempDir, ports: impl Fn() -> u16) -> Server {
    let command = |port: u16| script("run", folder, &port.to_string());
    Server::start(ports, command, "ready to accept connections", Signal::QUIT).await
}

fn script(action: &str, folder: &TempDir, argument: &str) -> Command {
    let mut command = Command::new(repository().join("scripts/postgres"));
    command.arg(action).arg(folder.path()).arg(argument);
    command
}

/// PgBouncer in transaction mode, without TLS. It resets the session after every transaction, so a client that relies
/// on session state fails every time and not only when it is handed another connection.
pub struct PgBouncer {
    url: String,
    _server: Server,
    _folder: TempDir,
}

impl PgBouncer {
    pub async fn start(database: &Database) -> Self {
        let folder = TempDir::new().unwrap();
        std::fs::write(folder.path().join("users"), format!("\"filedge\" \"{}\"\n", database.password())).unwrap();
        let command = |port| {
            let (name, upstream) = (database.name(), database.port());
            let settings = format!(
                "[databases]\n{name} = host=127.0.0.1 port={upstream}\n\
                 [pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n\
                 auth_type = scram-sha-256\nauth_file = users\n\
                 pool_mode = transaction\nserver_reset_query_always = 1\nmax_client_conn = 300\n"
            );
            std::fs::write(folder.path().join("pgbouncer.ini"), settings).unwrap();
            let mut command = Command::new("pgbouncer");
            if geteuid().is_root() {
                command.args(["--user", "nobody"]);
            }
            command.arg("pgbouncer.ini").current_dir(&folder);
            command
        };
        let server = Server::start(free_port, command, "process up", Signal::KILL).await;
        Self { url: database.url_through(server.port), _server: server, _folder: folder }
    }

    pub fn url(&self) -> String {
        self.url.clone()
    }
}
