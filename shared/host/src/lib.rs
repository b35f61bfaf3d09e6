//! What the three functions and the CLI share around the engine.

mod pipelines;
mod secrets;

pub use pipelines::read_pipeline;
pub use secrets::secrets;
