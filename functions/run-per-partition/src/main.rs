//! Loads a partition's files or batches into the pipeline's table, each exactly once.

use std::process::ExitCode;

use filedge_host::{PartitionHandler, serve};

fn main() -> ExitCode {
    serve(PartitionHandler::loading)
}
