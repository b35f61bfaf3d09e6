//! The rules that turn a cell into a value of a column's type. They are the same for every format.

mod json;
mod number;
mod spelling;
mod time;
mod zone;

use chrono_tz::Tz;
use filedge_config::{Column, ColumnType, Format, Pipeline};

use crate::record::{Cell, Kind};
use spelling::Spelling;

#[derive(Clone, Copy)]
pub(crate) enum Value {
    /// The cell's own text.
    CellText,
    /// The cell's text as a JSON string.
    JsonString,
    Integer(i64),
    Float(f64),
    /// In units of the column's last digit.
    Decimal(i128),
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

/// How one column's cells are converted.
#[derive(Clone)]
pub(crate) struct Rule {
    kind: ColumnType,
    spelling: Option<Spelling>,
    zone: Option<Tz>,
    has_decimal_comma: bool,
    /// Where a file is not JSON itself, text is the only way for it to hold JSON.
    reads_text_as_json: bool,
}

impl Rule {
    pub fn new(pipeline: &Pipeline, column: &Column) -> Self {
        Self {
            kind: column.kind,
            spelling: column.format.as_ref().map(Spelling::new),
            zone: pipeline.timezone,
            has_decimal_comma: pipeline.text.csv.decimal_comma,
            reads_text_as_json: pipeline.format != Format::Ndjson,
        }
    }

    /// `None` is NULL.
    #[inline]
    pub fn convert(&self, Cell { kind, text }: Cell) -> Result<Option<Value>, Problem> {
        Ok(Some(match (self.kind, kind) {
            (_, Kind::Missing | Kind::Null) => return Ok(None),
            (_, Kind::LoneSurrogate) => return Err(LONE_SURROGATE),
            _ if text.is_empty() => return Ok(None),
            (ColumnType::String, _) => without_nul(text, Value::CellText)?,
            (ColumnType::Integer, Kind::Boolean) => Value::Integer((text == "true").into()),
            (ColumnType::Float, Kind::Boolean) => Value::Float((text == "true").into()),
            (ColumnType::Integer | ColumnType::Float | ColumnType::Decimal { .. }, _) => {
                if self.has_decimal_comma && kind == Kind::Text {
                    self.number(&number::with_decimal_point(text)?)?
                } else {
                    self.number(text)?
                }
            }
            (ColumnType::Boolean, _) => Value::Boolean(boolean(text.trim_ascii())?),
            (ColumnType::Date, _) => Value::Date(self.date(text.trim_ascii())?),
            (ColumnType::Timestamp, Kind::Number) if self.spelling.is_none() => return Err(time::EPOCH_NUMBER),
            (ColumnType::Timestamp, _) => Value::Timestamp(self.timestamp(text.trim_ascii())?),
            (ColumnType::Json, _) => return self.json(kind, text),
        }))
    }

    #[inline(always)]
    fn number(&self, text: &str) -> Result<Value, Problem> {
        match self.kind {
            ColumnType::Integer => number::integer(text).map(Value::Integer),
            ColumnType::Decimal { precision, scale } => number::decimal(text, precision, scale).map(Value::Decimal),
            _ => number::float(text).map(Value::Float),
        }
    }

    fn date(&self, text: &str) -> Result<i32, Problem> {
        let Some(spelling) = &self.spelling else { return time::date(text) };
        let written = spelling.read(text)?;
        match (spelling, self.zone) {
            (Spelling::Epoch(_), Some(zone)) => written.seen_in(zone).day(),
            _ => written.day(),
        }
    }

    fn timestamp(&self, text: &str) -> Result<i64, Problem> {
        match &self.spelling {
            None => time::timestamp(text, self.zone),
            Some(spelling) => spelling.read(text)?.instant(self.zone),
        }
    }

    fn json(&self, kind: Kind, text: &str) -> Result<Option<Value>, Problem> {
        if kind == Kind::Text && !self.reads_text_as_json {
            return without_nul(text, Some(Value::JsonString));
        }
        if self.reads_text_as_json {
            json::check_syntax(text)?;
        }
        json::check_content(text)?;
        Ok((text.trim_ascii() != "null").then_some(Value::CellText))
    }
}

#[inline]
fn without_nul<T>(text: &str, value: T) -> Result<T, Problem> {
    if memchr::memchr(0, text.as_bytes()).is_some() { Err(HOLDS_NUL) } else { Ok(value) }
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
