use std::error::Error as _;

use filedge_base::{Error, ErrorKind, printable};
use tokio_postgres::error::SqlState;

/// One line for a PostgreSQL error, with the kind that its SQLSTATE implies.
pub(super) fn explain(error: &tokio_postgres::Error) -> Error {
    let Some(reported) = error.as_db_error() else {
        let cause = error.source().map(|cause| format!(": {cause}")).unwrap_or_default();
        return Error::unavailable(format!("{error}{cause}"));
    };
    let code = reported.code().code();
    let kind = match code.get(..2) {
        Some("28") => ErrorKind::Denied,
        _ if *reported.code() == SqlState::INSUFFICIENT_PRIVILEGE => ErrorKind::Denied,
        // PgBouncer reports a wrong password as a protocol violation.
        Some("08") if reported.message().contains("authentication failed") => ErrorKind::Denied,
        Some("3D" | "3F" | "42") => ErrorKind::Config,
        _ => ErrorKind::Unavailable,
    };
    Error::new(kind, format!("{} (SQLSTATE {code})", printable(reported.message())))
}

/// Whether the same statement, sent again at once on a new connection, is likely to work.
pub(super) fn is_fleeting(error: &tokio_postgres::Error) -> bool {
    error.code().is_none_or(|state| ["08", "40", "57P"].iter().any(|class| state.code().starts_with(class)))
}
