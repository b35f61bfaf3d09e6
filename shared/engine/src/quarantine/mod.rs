//! Setting bad rows aside in a sidecar, and bringing them back.

mod limits;
mod redrop;
mod sidecar;

use filedge_base::excerpt;

pub(crate) use limits::BadRowCount;
pub use redrop::{RedropSummary, redrop};
pub(crate) use sidecar::{SIDECAR_SUFFIX, Sidecar};

/// `line 3, column 'id': reason`, where `place` is the part before the column.
pub(crate) fn describe(place: impl std::fmt::Display, column: Option<&str>, reason: &str) -> String {
    match column {
        Some(column) => format!("{place}, column {}: {reason}", excerpt(column)),
        None => format!("{place}: {reason}"),
    }
}
