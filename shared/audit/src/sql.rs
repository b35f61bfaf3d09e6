//! The few pieces of SQL that the two databases spell differently.

use std::time::Duration;

use filedge_base::{Error, Result};
use filedge_sql::{Dialect, Value};
use serde::Serialize;

#[derive(Clone, Copy)]
pub(crate) struct Sql(pub Dialect);

impl Sql {
    pub fn now(self) -> &'static str {
        match self.0 {
            Dialect::Postgres => "now()",
            Dialect::Sqlite => "now_plus(0)",
        }
    }

    /// The time `milliseconds` from now, given as an SQL expression.
    pub fn now_plus(self, milliseconds: &str) -> String {
        match self.0 {
            Dialect::Postgres => format!("(now() + {milliseconds} * interval '1 millisecond')"),
            Dialect::Sqlite => format!("now_plus({milliseconds})"),
        }
    }

    /// The parameter `$1`, made by [`set`], as a table `r`. `columns` reads like `hash text, size bigint`.
    pub fn set(self, columns: &str) -> String {
        match self.0 {
            Dialect::Postgres => format!("json_to_recordset($1::json) AS r({columns})"),
            Dialect::Sqlite => {
                let names = columns.split(", ").filter_map(|column| column.split(' ').next());
                let fields: Vec<_> = names.map(|name| format!("value ->> '{name}' AS {name}")).collect();
                format!("(SELECT {} FROM json_each($1)) AS r", fields.join(", "))
            }
        }
    }

    /// A predicate that is true when the table exists.
    pub fn has_table(self, name: &str) -> String {
        match self.0 {
            Dialect::Postgres => format!("to_regclass('{name}') IS NOT NULL"),
            Dialect::Sqlite => format!("EXISTS (SELECT 1 FROM sqlite_master WHERE name = '{name}')"),
        }
    }
}

/// Many rows as one parameter, so that one statement handles them all.
pub(crate) fn set(rows: &[impl Serialize]) -> Result<Value> {
    serde_json::to_string(rows).map(Value::Text).map_err(|error| Error::internal(error.to_string()))
}

pub(crate) fn milliseconds(duration: Duration) -> Value {
    // Beyond a century, adding it to the time could overflow.
    Value::Integer(duration.as_millis().min(100 * 365 * 86_400_000) as i64)
}
