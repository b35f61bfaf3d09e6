//! What the three functions and the CLI share around the engine.

mod aws;
mod catalog;
mod handlers;
mod logging;
mod metrics;
mod pipelines;
mod platform;
mod secrets;
mod settings;

pub use catalog::{Catalog, Edition};
pub use handlers::{Handler, PartitionHandler, StatusHandler};
pub use logging::{LogFormat, init_logging};
pub use metrics::Metrics;
pub use pipelines::read_pipeline;
pub use platform::serve;
pub use secrets::secrets;
pub use settings::Settings;
