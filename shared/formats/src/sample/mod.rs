//! A look at one file before it is loaded: a pipeline file for it, its first rows, and its bad rows.

mod detect;
mod infer;
mod inspect;
mod preview;
mod validate;
mod yaml;

pub use self::inspect::Inspection;
pub use self::preview::Table;
pub use self::validate::Validation;
use crate::{Input, Ranged};

/// One file, and what its user says about it. Every method blocks, and writes nothing.
pub struct Sample {
    pub file: Ranged,
    /// The last part of its path.
    pub name: String,
    /// Values of `format`, `encoding` and `excel.sheet`. They win over a pipeline's, and over what is detected.
    pub format: Option<String>,
    pub encoding: Option<String>,
    pub sheet: Option<String>,
}

impl Sample {
    fn input(&self) -> Input {
        Input::Ranged(self.file.clone())
    }
}
