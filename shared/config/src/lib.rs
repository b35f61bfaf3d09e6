//! A pipeline file as a validated [`Pipeline`], and partition templates.

mod columns;
mod model;
mod parse;
mod partition;
mod pattern;
mod setting;
mod source;
#[cfg(test)]
mod tests;
mod wildcard;
mod yaml;

pub use model::*;
pub use partition::{PartitionTemplate, Span};
pub use pattern::FilePattern;
