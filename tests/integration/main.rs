//! Every integration test, in one binary to keep link time low. `make test` runs it beside the servers that it needs.

mod cli;
mod compact;
mod functions;
mod harness;
mod store;
