//! Servers that one test starts for itself.

use std::net::TcpListener;
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;

use crate::bucket::aws_env;
use crate::{Bucket, wait_until};

/// A child process that listens on loopback until it is dropped.
pub(crate) struct Server {
    child: Child,
    stop_signal: Signal,
    pub port: u16,
}

impl Server {
    /// Starts the command on a port that `ports` gives, and waits until it logs `ready`.
    /// Another process may take the port first, so a server that exits is tried again.
    pub async fn start(
        ports: impl Fn() -> u16,
        command: impl Fn(u16) -> Command,
        ready: &str,
        stop_signal: Signal,
    ) -> Self {
        let mut logged = String::new();
        for _ in 0..3 {
            let (port, log) = (ports(), NamedTempFile::new().unwrap());
            let mut command = command(port);
            let stream = || log.as_file().try_clone().unwrap();
            let child = command.stdin(Stdio::null()).stdout(stream()).stderr(stream()).spawn();
            let child = child.unwrap_or_else(|error| panic!("{:?}: {error}: run make test", command.get_program()));
            let mut server = Self { child, stop_signal, port };
            wait_until(&format!("a server to log '{ready}'"), async || {
                let exited = server.has_exited();
                logged = String::from_utf8_lossy(&std::fs::read(&log).unwrap()).into_owned();
                exited || logged.contains(ready)
            })
            .await;
            if !server.has_exited() {
                return server;
            }
        }
        panic!("a server did not start:\n{logged}");
    }

    pub fn has_exited(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    pub fn signal(&mut self, signal: Signal) {
        if !self.has_exited() {
            let _ = kill_process(Pid::from_child(&self.child), signal);
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.signal(self.stop_signal);
        let _ = self.child.wait();
    }
}

pub(crate) fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

/// moto, for what MinIO lacks: keys such as `a//b`, and AWS services other than S3.
pub struct Moto(Server);

impl Moto {
    pub async fn start() -> Self {
        let command = |port: u16| {
            let mut command = Command::new("moto_server");
            command.args(["--host", "127.0.0.1", "--port", &port.to_string()]);
            command
        };
        Self(Server::start(free_port, command, "Running on http", Signal::KILL).await)
    }

    pub fn endpoint(&self) -> String {
        format!("http://127.0.0.1:{}", self.0.port)
    }

    /// Takes the place of [`s3_env`](crate::s3_env).
    pub fn env(&self) -> Vec<(String, String)> {
        aws_env(&self.endpoint())
    }

    pub async fn bucket(&self) -> Bucket {
        Bucket::create(self.endpoint()).await
    }
}
