//! File bytes as typed Arrow record batches.
//!
//! Bytes pass through four layers: `input` unpacks them, `window` holds a bounded stretch of checked text, a format
//! (`json`, `csv`) cuts it into records of untyped cells, and `batch` converts the cells by the rules in `value`.

mod batch;
mod csv;
mod decoder;
mod error;
mod input;
mod json;
mod record;
#[cfg(test)]
mod tests;
mod value;
mod window;

pub use batch::Batch;
pub use decoder::{Decoder, Rows};
pub use error::{BadRow, DecodeError};
pub use input::Input;
pub use json::write_lines;
