//! What the three functions and the CLI share around the engine.

mod logging;
mod pipelines;
mod secrets;

pub use logging::{LogFormat, init_logging};
pub use pipelines::read_pipeline;
pub use secrets::secrets;
