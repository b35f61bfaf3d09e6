//! The rules that turn a cell into a value of a column's type. They are the same for every format.

mod number;
mod time;

use filedge_config::ColumnType;

use crate::record::{Cell, Kind};

#[derive(Clone, Copy)]
pub(crate) enum Value {
    /// The cell's own text.
    CellText,
    Integer(i64),
    Float(f64),
    Boolean(bool),
    /// Days since 1970.
    Date(i32),
    /// Microseconds since 1970, in UTC.
    Timestamp(i64),
}

/// What is wrong with a cell, and the way out, worded to follow the cell's text.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Problem(pub &'static str);

const LONE_SURROGATE: Problem =
    Problem("escapes half of a surrogate pair, which is no character; fix it at its source");
const HOLDS_NUL: Problem = Problem("holds a NUL character, which a database cannot store as text; remove it");
const NOT_BOOLEAN: Problem =
    Problem("is not a boolean; write true, false, yes, no, 1 or 0, or declare the column as string");

/// `None` is NULL.
#[inline]
pub(crate) fn convert(Cell { kind, text }: Cell, column: ColumnType) -> Result<Option<Value>, Problem> {
    Ok(Some(match (column, kind) {
        (_, Kind::Missing | Kind::Null) => return Ok(None),
        (_, Kind::LoneSurrogate) => return Err(LONE_SURROGATE),
        _ if text.is_empty() => return Ok(None),
        (ColumnType::String, _) if memchr::memchr(0, text.as_bytes()).is_some() => return Err(HOLDS_NUL),
        (ColumnType::String, _) => Value::CellText,
        (ColumnType::Integer, Kind::Boolean) => Value::Integer((text == "true").into()),
        (ColumnType::Integer, _) => Value::Integer(number::integer(text)?),
        (ColumnType::Float, Kind::Boolean) => Value::Float((text == "true").into()),
        (ColumnType::Float, _) => Value::Float(number::float(text)?),
        (ColumnType::Boolean, _) => Value::Boolean(boolean(text.trim_ascii())?),
        (ColumnType::Date, _) => Value::Date(time::date(text.trim_ascii())?),
        (ColumnType::Timestamp, Kind::Number) => return Err(time::EPOCH_NUMBER),
        (ColumnType::Timestamp, _) => Value::Timestamp(time::timestamp(text.trim_ascii())?),
    }))
}

fn boolean(text: &str) -> Result<bool, Problem> {
    let is_one_of = |words: [&str; 3]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
    if is_one_of(["true", "1", "yes"]) {
        Ok(true)
    } else if is_one_of(["false", "0", "no"]) {
        Ok(false)
    } else {
        Err(NOT_BOOLEAN)
    }
}
