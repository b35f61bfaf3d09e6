//! Records of cells as Arrow columns.

use std::sync::Arc;

use arrow_array::builder::{
    BooleanBuilder, Date32Builder, Decimal128Builder, Float64Builder, Int64Builder, StringBuilder,
    TimestampMicrosecondBuilder,
};
use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::{DataType, Field, Schema, SchemaRef, TimeUnit};
use filedge_base::{Error, excerpt};
use filedge_config::{Column, ColumnType, Pipeline};

use crate::protect::{Key, WITHHELD};
use crate::record::{Fields, Kind, Names, Record, Records};
use crate::value::{Problem, Rule, Value};
use crate::{BadRow, RejectedRow};

const MAX_BATCH_BYTES: usize = 4 << 20;
/// Most files are tiny and their batches are kept, so a first batch starts small.
const FIRST_ROWS: usize = 8;
const FIRST_TEXT_BYTES: usize = 64;

/// Consecutive rows of one file.
#[derive(Clone, Debug)]
pub struct Batch {
    /// The pipeline's columns in order, under their `dest` names.
    pub records: RecordBatch,
    /// Each row's first line in the file, from 1.
    pub lines: Vec<u64>,
    /// The bad rows among them, which only a lenient decoder gives.
    pub rejected: Vec<RejectedRow>,
}

/// What every batch of a pipeline has in common.
#[derive(Clone)]
pub(crate) struct Layout {
    columns: Vec<Fed>,
    schema: SchemaRef,
    max_rows: usize,
}

/// A column, and how it is fed.
#[derive(Clone)]
struct Fed {
    column: Column,
    field: usize,
    rule: Rule,
    is_secret: bool,
    key: Option<Arc<Key>>,
}

impl Layout {
    pub fn new(pipeline: &Pipeline, fields: &mut Fields) -> Self {
        let arrow_field = |column: &Column| Field::new(&column.dest, data_type(column.stored_kind()), true);
        let fed = |column: &Column| Fed {
            column: column.clone(),
            field: fields.add(&column.source),
            rule: Rule::new(pipeline, column),
            is_secret: pipeline.is_secret(column),
            key: None,
        };
        Self {
            columns: pipeline.columns.iter().map(fed).collect(),
            schema: Arc::new(Schema::new(pipeline.columns.iter().map(arrow_field).collect::<Vec<_>>())),
            max_rows: pipeline.batch_size,
        }
    }

    pub fn with_keys(&self, env: &dyn Fn(&str) -> Option<String>) -> Result<Self, Error> {
        let mut layout = self.clone();
        for Fed { column, key, .. } in &mut layout.columns {
            let read = column.protection.as_ref().map(|protection| Key::read(protection, env)).transpose();
            *key = read.map_err(|error| error.about(format!("column {}", excerpt(&column.dest))))?.map(Arc::new);
        }
        Ok(layout)
    }
}

fn data_type(kind: ColumnType) -> DataType {
    match kind {
        ColumnType::String | ColumnType::Json => DataType::Utf8,
        ColumnType::Decimal { precision, scale } => DataType::Decimal128(precision, scale as i8),
        ColumnType::Integer => DataType::Int64,
        ColumnType::Float => DataType::Float64,
        ColumnType::Boolean => DataType::Boolean,
        ColumnType::Date => DataType::Date32,
        ColumnType::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
    }
}

pub(crate) struct BatchBuilder {
    layout: Arc<Layout>,
    columns: Vec<ColumnBuilder>,
    lines: Vec<u64>,
    bytes: usize,
    /// The row being converted. It joins the columns only when all of it is good.
    row: Vec<Option<Value>>,
}

impl BatchBuilder {
    pub fn new(layout: Arc<Layout>) -> Self {
        Self::with_capacity(layout, FIRST_ROWS, |_| FIRST_TEXT_BYTES)
    }

    /// An empty builder with room for another batch like this one.
    pub fn sized_like_this(&self) -> Self {
        Self::with_capacity(self.layout.clone(), self.lines.len(), |column| match &self.columns[column] {
            ColumnBuilder::String(texts) => texts.values_slice().len().min(MAX_BATCH_BYTES) * 9 / 8,
            _ => 0,
        })
    }

    fn with_capacity(layout: Arc<Layout>, rows: usize, text_bytes: impl Fn(usize) -> usize) -> Self {
        let builder = |(index, fed): (usize, &Fed)| match fed.column.stored_kind() {
            kind @ ColumnType::Decimal { .. } => {
                ColumnBuilder::Decimal(Decimal128Builder::with_capacity(rows).with_data_type(data_type(kind)))
            }
            ColumnType::String | ColumnType::Json => {
                ColumnBuilder::String(StringBuilder::with_capacity(rows, text_bytes(index)))
            }
            ColumnType::Integer => ColumnBuilder::Integer(Int64Builder::with_capacity(rows)),
            ColumnType::Float => ColumnBuilder::Float(Float64Builder::with_capacity(rows)),
            ColumnType::Boolean => ColumnBuilder::Boolean(BooleanBuilder::with_capacity(rows)),
            ColumnType::Date => ColumnBuilder::Date(Date32Builder::with_capacity(rows)),
            ColumnType::Timestamp => ColumnBuilder::Timestamp(
                TimestampMicrosecondBuilder::with_capacity(rows)
                    .with_data_type(layout.schema.field(index).data_type().clone()),
            ),
        };
        let columns: Vec<_> = layout.columns.iter().enumerate().map(builder).collect();
        Self { row: Vec::with_capacity(columns.len()), columns, lines: Vec::with_capacity(rows), bytes: 0, layout }
    }

    /// Adds the whole row, or nothing.
    pub fn push(&mut self, record: &Record) -> Result<(), Rejected> {
        const FILL_IN: &str = "fill it in, or set required: false";
        self.row.clear();
        for Fed { column, field, rule, is_secret, .. } in &self.layout.columns {
            let cell = record.cell(*field);
            let reason = match rule.convert(cell) {
                Ok(value) if value.is_some() || !column.required => {
                    self.row.push(value);
                    continue;
                }
                Ok(_) if cell.kind == Kind::Missing => "the required value is missing".to_owned(),
                Ok(_) if cell.kind == Kind::Null => format!("the required value is null; {FILL_IN}"),
                Ok(_) => format!("the required value is empty; {FILL_IN}"),
                Err(Problem(problem)) if *is_secret => format!("the protected value {problem}"),
                Err(Problem(problem)) => format!("{} {problem}", excerpt(cell.text)),
            };
            // The rescue column has no source.
            let name = if column.source.is_empty() { &column.dest } else { &column.source };
            let row = BadRow::at(record.line, reason).in_column(name);
            return Err(Rejected { row, is_missing: cell.kind == Kind::Missing });
        }
        for ((builder, value), fed) in self.columns.iter_mut().zip(&self.row).zip(&self.layout.columns) {
            self.bytes += match *value {
                Some(value) if fed.column.is_protected() => {
                    let stored = fed.key.as_ref().map(|key| key.protect(value, record.cell(fed.field).text));
                    builder.append_text(stored.as_deref().unwrap_or(WITHHELD))
                }
                Some(Value::CellText) => builder.append_text(record.cell(fed.field).text),
                Some(Value::JsonString) => {
                    builder.append_text(&serde_json::Value::from(record.cell(fed.field).text).to_string())
                }
                value => builder.append(value),
            };
        }
        self.lines.push(record.line);
        self.bytes += size_of::<u64>();
        Ok(())
    }

    pub fn is_full(&self) -> bool {
        self.lines.len() >= self.layout.max_rows || self.bytes >= MAX_BATCH_BYTES
    }

    pub fn finish(mut self, rejected: Vec<RejectedRow>) -> Option<Batch> {
        if self.lines.is_empty() && rejected.is_empty() {
            return None;
        }
        let arrays = self.columns.iter_mut().map(ColumnBuilder::finish).collect();
        let records = RecordBatch::try_new(self.layout.schema.clone(), arrays).expect("built from the same layout");
        Some(Batch { records, lines: self.lines, rejected })
    }
}

/// A row that was not added.
pub(crate) struct Rejected {
    row: BadRow,
    is_missing: bool,
}

impl Rejected {
    /// Completes the reason. For a missing value, the names that the row does have usually show the slip.
    pub fn explain(mut self, records: &dyn Records) -> BadRow {
        if self.is_missing {
            let names = Names::of(records);
            self.row.reason += &format!(" (the row has {names}); check the column's source, or set required: false");
        }
        self.row
    }
}

enum ColumnBuilder {
    String(StringBuilder),
    Integer(Int64Builder),
    Float(Float64Builder),
    Decimal(Decimal128Builder),
    Boolean(BooleanBuilder),
    Date(Date32Builder),
    Timestamp(TimestampMicrosecondBuilder),
}

impl ColumnBuilder {
    /// Returns about how many bytes the value takes.
    #[inline]
    fn append_text(&mut self, text: &str) -> usize {
        let Self::String(column) = self else { unreachable!("text is converted only for a column of text") };
        column.append_value(text);
        text.len() + size_of::<i32>()
    }

    /// Likewise, for NULL or any other value.
    #[inline]
    fn append(&mut self, value: Option<Value>) -> usize {
        match (self, value) {
            (Self::Decimal(column), Some(Value::Decimal(value))) => column.append_value(value),
            (Self::Integer(column), Some(Value::Integer(value))) => column.append_value(value),
            (Self::Float(column), Some(Value::Float(value))) => column.append_value(value),
            (Self::Boolean(column), Some(Value::Boolean(value))) => column.append_value(value),
            (Self::Date(column), Some(Value::Date(value))) => column.append_value(value),
            (Self::Timestamp(column), Some(Value::Timestamp(value))) => column.append_value(value),
            (_, Some(_)) => unreachable!("a value is converted to its own column's type"),
            (Self::String(column), None) => column.append_null(),
            (Self::Integer(column), None) => column.append_null(),
            (Self::Float(column), None) => column.append_null(),
            (Self::Decimal(column), None) => column.append_null(),
            (Self::Boolean(column), None) => column.append_null(),
            (Self::Date(column), None) => column.append_null(),
            (Self::Timestamp(column), None) => column.append_null(),
        }
        size_of::<i64>()
    }

    fn finish(&mut self) -> ArrayRef {
        match self {
            Self::String(column) => Arc::new(column.finish()),
            Self::Integer(column) => Arc::new(column.finish()),
            Self::Float(column) => Arc::new(column.finish()),
            Self::Decimal(column) => Arc::new(column.finish()),
            Self::Boolean(column) => Arc::new(column.finish()),
            Self::Date(column) => Arc::new(column.finish()),
            Self::Timestamp(column) => Arc::new(column.finish()),
        }
    }
}
