//! Merges a partition's small files into batches once the partition has closed.

use std::process::ExitCode;

use filedge_host::{PartitionHandler, serve};

fn main() -> ExitCode {
    serve(PartitionHandler::compacting)
}
