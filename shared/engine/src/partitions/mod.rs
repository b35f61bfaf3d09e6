mod report;
use crate::Control;
use async_trait::async_trait;
use filedge_audit::Audit;
use filedge_base::Result;
use filedge_config::Pipeline;
use filedge_destinations::Destination;
use filedge_events::Trigger;
use filedge_store::Store;
pub use report::{PartitionReport, Report, TriggerError};
use std::sync::Arc;

/// A partition that a later invocation should look at.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Handoff {
    pub pipeline: String,
    pub prefix: String,
}

/// Where a worker leaves partitions for other invocations of its own stage, which get `Trigger::Partition`.
#[async_trait]
pub trait Queue: Send + Sync {
    async fn send(&self, partitions: &[Handoff]) -> Result<()>;
}

/// A pipeline with a `source:` block, ready for one stage.
pub struct Served;
impl Served {
    pub fn for_compacting(_pipeline: Arc<Pipeline>) -> Result<Self> {
        unimplemented!()
    }
    pub fn for_loading(_pipeline: Arc<Pipeline>, _destination: Arc<dyn Destination>) -> Result<Self> {
        unimplemented!()
    }
}

pub struct Worker;
impl Worker {
    pub fn new(_store: Arc<dyn Store>, _audit: Audit) -> Self {
        Self
    }
    /// Refuses a pipeline that clashes with one already served.
    pub fn serve(&mut self, _pipeline: Served) -> Result<()> {
        unimplemented!()
    }
    #[must_use]
    pub fn with_queue(self, _queue: Arc<dyn Queue>) -> Self {
        self
    }
    pub async fn handle(&self, _triggers: &[Trigger], _control: &Control) -> Report {
        unimplemented!()
    }
}
