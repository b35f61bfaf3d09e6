use std::path::Path;
use std::process::{Command, Stdio};

use rustix::process::Signal;
use tokio::process::Child;

use crate::function::lambda_env;
use crate::server::{Server, free_port};
use crate::{Output, Run, binary, repository, s3_env};

/// `cargo lambda watch`, serving binaries that are already built.
pub struct LambdaWatch {
    functions: Vec<Child>,
    server: Server,
}

impl LambdaWatch {
    pub async fn start() -> Self {
        let command = |port| {
            let mut command = cargo_lambda("watch", port);
            command.args(["--only-lambda-apis", "--ignore-changes"]);
            command
        };
        let server = Server::start(free_port, command, "starting Runtime server", Signal::KILL).await;
        // It logs that line just before it listens.
        let address = ("127.0.0.1", server.port);
        crate::wait_until("cargo lambda to listen", async || std::net::TcpStream::connect(address).is_ok()).await;
        Self { functions: Vec::new(), server }
    }

    /// Starts a function in `folder`.
    pub fn add(&mut self, name: &str, folder: &Path, env: &[(&str, &str)]) {
        let mut command = binary(name);
        command.envs(lambda_env(name, format!("http://127.0.0.1:{}/.rt/{name}", self.server.port)));
        command.envs(env.iter().copied()).current_dir(folder).stdout(Stdio::null()).stderr(Stdio::inherit());
        self.functions.push(command.spawn().unwrap());
    }

    /// `cargo lambda invoke`. `data_file` starts at the repository's root.
    pub async fn invoke(&self, name: &str, data_file: &str) -> Output {
        let mut command = tokio::process::Command::from(cargo_lambda("invoke", self.server.port));
        command.args([name, "--data-file", data_file]).kill_on_drop(true);
        command.stdout(Stdio::piped()).stderr(Stdio::piped()).run().await
    }
}

fn cargo_lambda(subcommand: &str, port: u16) -> Command {
    let mut command = Command::new("cargo");
    command.args(["lambda", subcommand, "--invoke-address", "127.0.0.1", "--invoke-port", &port.to_string()]);
    command.current_dir(repository()).envs(s3_env());
    command
}
