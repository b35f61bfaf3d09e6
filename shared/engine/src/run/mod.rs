mod summary;
use crate::{Control, Outcome};
use std::sync::Arc;
pub use summary::RunSummary;

/// Loads folders into one pipeline's table. Clones share their connections.
#[derive(Clone)]
pub struct Loader;
impl Loader {
    pub fn new(
        _store: Arc<dyn filedge_store::Store>,
        _audit: filedge_audit::Audit,
        _pipeline: Arc<filedge_config::Pipeline>,
        _destination: Arc<dyn filedge_destinations::Destination>,
    ) -> Self {
        Self
    }
    pub async fn run(&self, _folder: &filedge_store::Uri, _control: &Control) -> Outcome<RunSummary> {
        unimplemented!()
    }
}
