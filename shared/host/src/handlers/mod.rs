//! What each function does with a payload, on any platform.

mod partitions;
mod status;

use async_trait::async_trait;
use filedge_base::{Error, ErrorKind, Result};
use filedge_engine::Control;
use filedge_events::Unreadable;
use serde::Serialize;
use serde_json::Value;

use crate::Metrics;
pub use partitions::PartitionHandler;
pub use status::StatusHandler;

/// One function. It is built once and keeps its connections; invocations may overlap.
#[async_trait]
pub trait Handler: Send + Sync {
    /// Returns by `control`'s deadline, and leaves nothing running.
    async fn handle(&self, payload: &Value, control: &Control, metrics: &mut Metrics) -> Result<Value>;
}

fn bad_request(Unreadable(reason): Unreadable) -> Error {
    Error::new(ErrorKind::BadRequest, reason)
}

fn to_json(reply: &impl Serialize) -> Result<Value> {
    serde_json::to_value(reply).map_err(|error| Error::internal(format!("cannot write the reply: {error}")))
}
