//! Answers with the JSON of `filedge status`.

use std::process::ExitCode;

use filedge_host::{StatusHandler, serve};

fn main() -> ExitCode {
    serve(StatusHandler::new)
}
