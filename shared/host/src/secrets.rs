use std::sync::Arc;

use filedge_base::{NoSecrets, Secrets};
use filedge_store::Stores;

/// What turns a database setting into its URL. It takes every setting literally.
pub fn secrets(_stores: &Stores) -> Arc<dyn Secrets> {
    Arc::new(NoSecrets)
}
