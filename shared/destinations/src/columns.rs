//! The table's layout, which is the same in every destination, and the guard that compares it with a real table.

use arrow_array::cast::AsArray;
use arrow_array::types::{Date32Type, Float64Type, Int64Type, TimestampMicrosecondType};
use arrow_array::{Array, BooleanArray, Date32Array, Float64Array, Int64Array, RecordBatch};
use arrow_array::{StringArray, TimestampMicrosecondArray};
use arrow_schema::DataType;
use filedge_base::{Error, ErrorKind, Result, excerpt, printable};
use filedge_config::{ColumnType, Pipeline};
use filedge_sql::quoted;

pub(crate) const HASH_COLUMN: &str = "_source_file_hash";
pub(crate) const TIME_COLUMN: &str = "_ingested_at";

/// The columns that a load fills, in the order in which it sends them.
pub(crate) fn written(pipeline: &Pipeline) -> impl Iterator<Item = (&str, ColumnType)> {
    let declared = pipeline.columns.iter().map(|column| (column.dest.as_str(), column.kind));
    declared.chain([(HASH_COLUMN, ColumnType::String), (TIME_COLUMN, ColumnType::Timestamp)])
}

pub(crate) fn written_list(pipeline: &Pipeline) -> String {
    written(pipeline).map(|(name, _)| quoted(name)).collect::<Vec<_>>().join(", ")
}

/// The part of CREATE TABLE that follows `_id`.
pub(crate) fn definitions(pipeline: &Pipeline, type_name: fn(ColumnType) -> &'static str) -> String {
    let define = |(name, kind)| {
        let constraint = if name == HASH_COLUMN || name == TIME_COLUMN { " NOT NULL" } else { "" };
        format!("{} {}{constraint}", quoted(name), type_name(kind))
    };
    written(pipeline).map(define).collect::<Vec<_>>().join(", ")
}

/// A column of a table that exists.
pub(crate) struct Found {
    pub name: String,
    pub type_name: String,
    /// It is NOT NULL and has no default.
    pub needs_value: bool,
}

/// How each written column is stored, as `accept` says, or else every way in which the table differs.
///
/// `is_named` says whether the database takes a column's name, as found, and a `dest` for the same name.
pub(crate) fn compare<Storage>(
    pipeline: &Pipeline,
    found: &[Found],
    type_name: fn(ColumnType) -> &'static str,
    accept: fn(ColumnType, &str) -> Option<Storage>,
    is_named: fn(&str, &str) -> bool,
) -> Result<Vec<Storage>> {
    let mut storage = Vec::new();
    let mut differences = Vec::new();
    for (name, kind) in written(pipeline) {
        let wanted = type_name(kind);
        match found.iter().find(|column| is_named(&column.name, name)).map(|column| &column.type_name) {
            None => differences.push(format!("column {} ({wanted}) is missing", excerpt(name))),
            Some(actual) => match accept(kind, actual) {
                Some(accepted) => storage.push(accepted),
                None => {
                    let actual = if actual.is_empty() { "untyped".into() } else { printable(actual) };
                    differences.push(format!("column {} is {actual}, not {wanted}", excerpt(name)));
                }
            },
        }
    }
    for column in found.iter().filter(|column| column.needs_value) {
        if written(pipeline).all(|(name, _)| !is_named(&column.name, name)) {
            differences.push(format!("column {} is NOT NULL and the pipeline does not fill it", excerpt(&column.name)));
        }
    }
    if differences.is_empty() {
        return Ok(storage);
    }
    let table = excerpt(&pipeline.dest_table.to_string());
    let message = format!(
        "table {table} does not match the pipeline: {}; alter the table, or change `columns` or `dest_table`",
        differences.join("; ")
    );
    Err(Error::new(ErrorKind::SchemaMismatch, message))
}

/// One column of a batch, with its type settled before the loop over rows.
pub(crate) enum Values<'a> {
    Text(&'a StringArray),
    Integer(&'a Int64Array),
    Float(&'a Float64Array),
    Boolean(&'a BooleanArray),
    Date(&'a Date32Array),
    Timestamp(&'a TimestampMicrosecondArray),
}

pub(crate) enum Cell<'a> {
    Null,
    Text(&'a str),
    Integer(i64),
    Float(f64),
    Boolean(bool),
    /// Days since 1970.
    Date(i32),
    /// Microseconds since 1970, UTC.
    Timestamp(i64),
}

impl<'a> Values<'a> {
    pub fn of(batch: &'a RecordBatch) -> Result<Vec<Self>> {
        let typed = |array: &'a dyn Array| match array.data_type() {
            DataType::Utf8 => array.as_string_opt().map(Self::Text),
            DataType::Int64 => array.as_primitive_opt::<Int64Type>().map(Self::Integer),
            DataType::Float64 => array.as_primitive_opt::<Float64Type>().map(Self::Float),
            DataType::Boolean => array.as_boolean_opt().map(Self::Boolean),
            DataType::Date32 => array.as_primitive_opt::<Date32Type>().map(Self::Date),
            _ => array.as_primitive_opt::<TimestampMicrosecondType>().map(Self::Timestamp),
        };
        let unknown = |array: &dyn Array| Error::internal(format!("no destination takes {}", array.data_type()));
        batch.columns().iter().map(|array| typed(array.as_ref()).ok_or_else(|| unknown(array))).collect()
    }

    #[inline]
    pub fn cell(&self, row: usize) -> Cell<'a> {
        match *self {
            Self::Text(array) if array.is_valid(row) => Cell::Text(array.value(row)),
            Self::Integer(array) if array.is_valid(row) => Cell::Integer(array.value(row)),
            Self::Float(array) if array.is_valid(row) => Cell::Float(array.value(row)),
            Self::Boolean(array) if array.is_valid(row) => Cell::Boolean(array.value(row)),
            Self::Date(array) if array.is_valid(row) => Cell::Date(array.value(row)),
            Self::Timestamp(array) if array.is_valid(row) => Cell::Timestamp(array.value(row)),
            _ => Cell::Null,
        }
    }
}
