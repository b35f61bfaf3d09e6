//! A pipeline file as a validated [`Pipeline`], and partition templates.

mod model;

pub use model::*;
