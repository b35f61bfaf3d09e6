use std::sync::Arc;

use filedge_audit::Audit;
use filedge_base::{Error, Result, Secrets, excerpt};
use filedge_engine::Queue;
use filedge_store::{Stores, Uri};
use tracing::Level;

use crate::aws::sqs::Sqs;
use crate::secrets;

pub(crate) const CONFIG: &str = "FILEDGE_CONFIG";
const AUDIT_DB_URL: &str = "FILEDGE_AUDIT_DB_URL";
const QUEUE_URL: &str = "FILEDGE_QUEUE_URL";
const LOG_LEVEL: &str = "FILEDGE_LOG_LEVEL";

type Lookup = dyn Fn(&str) -> Option<String> + Send + Sync;

/// A function's environment variables, and the clients that follow from them. Each handler asks for what it needs.
pub struct Settings {
    lookup: Arc<Lookup>,
    pub(crate) stores: Stores,
    pub(crate) secrets: Arc<dyn Secrets>,
}

impl Settings {
    pub fn from_env() -> Self {
        Self::with_env(|name| std::env::var(name).ok())
    }

    /// Takes the variables from `lookup` instead, except those that pipeline files name.
    pub fn with_env(lookup: impl Fn(&str) -> Option<String> + Send + Sync + 'static) -> Self {
        let lookup = Arc::new(lookup);
        let for_stores = lookup.clone();
        let stores = Stores::with_env(move |name| for_stores(name));
        Self { lookup, secrets: secrets(&stores), stores }
    }

    pub(crate) fn config(&self) -> Result<Uri> {
        let location = self.required(CONFIG, "the path or URI of a pipeline file, or of a folder of them")?;
        Uri::parse(&location).map_err(|error| error.about(CONFIG))
    }

    pub(crate) fn audit(&self) -> Result<Audit> {
        let url = self.required(AUDIT_DB_URL, "a PostgreSQL URL, the ARN of a secret, or sqlite:///audit.db")?;
        Audit::new(&url, self.secrets.clone())
    }

    pub(crate) fn queue(&self) -> Result<Option<Arc<dyn Queue>>> {
        let Some(url) = self.get(QUEUE_URL) else { return Ok(None) };
        Ok(Some(Arc::new(Sqs::new(self.stores.aws(), &url).map_err(|error| error.about(QUEUE_URL))?)))
    }

    pub(crate) fn log_level(&self) -> Result<Level> {
        let Some(name) = self.get(LOG_LEVEL) else { return Ok(Level::INFO) };
        match name.to_ascii_uppercase().as_str() {
            "DEBUG" => Ok(Level::DEBUG),
            "INFO" => Ok(Level::INFO),
            "WARNING" | "WARN" => Ok(Level::WARN),
            "ERROR" => Ok(Level::ERROR),
            _ => Err(Error::config(format!("{LOG_LEVEL} is {}; use DEBUG, INFO, WARNING or ERROR", excerpt(&name)))),
        }
    }

    /// An empty variable counts as unset.
    fn get(&self, name: &str) -> Option<String> {
        (self.lookup)(name).filter(|value| !value.is_empty())
    }

    fn required(&self, name: &str, meaning: &str) -> Result<String> {
        self.get(name).ok_or_else(|| Error::config(format!("{name} is not set; set it to {meaning}")))
    }
}
