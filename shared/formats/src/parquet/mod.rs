//! Parquet. A record's line is its row number.

mod batches;
mod chunks;
mod schema;
mod text;

use std::ops::Range;
use std::sync::Arc;

use arrow_array::ArrayRef;
use arrow_schema::DataType;
use filedge_config::DEFAULT_MAX_RECORD_BYTES;

use self::batches::Batches;
pub(crate) use self::schema::MAGIC;
use self::schema::{Footer, Shape, damaged};
use self::text::Unwritable;
use crate::contain::contain;
use crate::fields::Undeclared;
use crate::header::Header;
use crate::json::reach;
use crate::record::{Cell, Cells, Fields, Kind, Names, Record, Records};
use crate::{BadRow, DecodeError, Decoder, Ranged};

/// A page holds many records, and some writers make pages of 100 MB.
const RECORDS_IN_A_PAGE: u64 = 4;

pub(crate) struct ParquetRecords {
    file: Ranged,
    fields: Arc<Fields>,
    max_record_bytes: usize,
    columns: Vec<Column>,
    /// `None` for a file of no bytes.
    batches: Option<Batches>,
    /// The current batch, with one array for each column that is read, and the rows of it that are left.
    arrays: Vec<ArrayRef>,
    rows: Range<usize>,
    line: u64,
    text: String,
    cells: Cells,
    undeclared: Undeclared,
    can_skip: bool,
}

/// A top-level column of the file.
struct Column {
    name: String,
    shape: Shape,
    field: Option<usize>,
    /// Whether a dotted source reaches into it.
    is_parent: bool,
    is_read: bool,
    /// Its value in the latest record. One that is not read counts as null.
    kind: Kind,
    range: Range<usize>,
}

impl ParquetRecords {
    pub fn new(file: Ranged, decoder: &Decoder) -> Result<Self, DecodeError> {
        let (fields, max_record_bytes) = (decoder.fields.clone(), decoder.pipeline.max_record_bytes);
        let (mut columns, mut batches, mut undeclared) = (Vec::new(), None, Undeclared::default());
        if file.size() > 0 {
            let Footer { metadata, shapes } = Footer::read(&file)?;
            let names = metadata.schema().fields().iter().map(|field| field.name().clone());
            let header = Header::new(names.collect(), &fields, 1)?;
            // A rejected row, a rescue column and a raw row each keep every field.
            let has_declared = fields.declared().next().is_some();
            let reads_all = decoder.is_lenient || fields.rescue().is_some() || !has_declared;
            let mut shown = Names::default();
            for (name, shape) in header.names.into_iter().zip(shapes) {
                let (field, is_parent) = (fields.find(&name, 0), fields.is_parent(&name));
                let is_needed = field.is_some() || is_parent;
                if !is_needed {
                    undeclared.add(&name);
                }
                shown.add(&name);
                let is_read = is_needed || reads_all;
                columns.push(Column { name, shape, field, is_parent, is_read, kind: Kind::Null, range: 0..0 });
            }
            if has_declared && !columns.iter().any(|column| column.field.is_some() || column.is_parent) {
                return Err(fields.none_found(1, &shown, "check each column's source").into());
            }
            let read: Vec<usize> = (0..columns.len()).filter(|position| columns[*position].is_read).collect();
            let max_page_bytes = RECORDS_IN_A_PAGE * max_record_bytes.max(DEFAULT_MAX_RECORD_BYTES) as u64;
            batches = Some(Batches::new(file.clone(), metadata, &read, max_page_bytes)).filter(|_| !read.is_empty());
        }
        let (cells, arrays, text) = (Cells::new(&fields), Vec::new(), String::new());
        let (rows, line, can_skip) = (0..0, 0, false);
        Ok(Self {
            file,
            fields,
            max_record_bytes,
            columns,
            batches,
            arrays,
            rows,
            line,
            text,
            cells,
            undeclared,
            can_skip,
        })
    }

    fn next_row(&mut self) -> Result<Option<usize>, DecodeError> {
        while self.rows.is_empty() {
            self.arrays.clear();
            let Some(batches) = &mut self.batches else { return Ok(None) };
            let batch = contain(|| batches.next()).map_err(|cause| self.file.blame(self.line + 1, &damaged(&cause)))?;
            let Some(batch) = batch else { return Ok(None) };
            (self.rows, self.arrays) = (0..batch.num_rows(), batch.columns().to_vec());
        }
        Ok(self.rows.next())
    }

    fn write_row(&mut self, row: usize) -> Result<(), BadRow> {
        self.text.clear();
        self.cells.clear();
        for (column, array) in self.columns.iter_mut().filter(|column| column.is_read).zip(&self.arrays) {
            let (start, limit) = (self.text.len(), self.max_record_bytes);
            let refuse = |reason: String| Err(BadRow::at(self.line, reason).in_column(&column.name));
            column.kind = match text::write(array, &column.shape, row, limit, &mut self.text) {
                Ok(kind) => kind,
                Err(Unwritable::TooLong) => {
                    return refuse(format!(
                        "the record is longer than the limit of {limit} bytes; raise max_record_bytes"
                    ));
                }
                Err(Unwritable::Type(kind)) if column.field.is_some() || column.is_parent => {
                    return refuse(format!("the type {kind} is not supported; write the column as text or a number"));
                }
                Err(Unwritable::Type(_)) => Kind::Missing,
            };
            column.range = start..self.text.len();
            if let Some(field) = column.field {
                self.cells.set(field, column.kind, column.range.clone());
            }
        }
        for column in self.columns.iter().filter(|column| column.is_parent && column.kind == Kind::Nested) {
            let object = &self.text[column.range.clone()];
            reach(&self.fields, &mut self.cells, &mut self.undeclared, &column.name, object).map_err(|path| {
                self.can_skip = true;
                BadRow::at(self.line, "the key appears twice in one map; keep one").in_column(&path)
            })?;
        }
        Ok(())
    }
}

impl Records for ParquetRecords {
    fn next(&mut self) -> Result<Option<Record<'_>>, DecodeError> {
        self.can_skip = false;
        let Some(row) = self.next_row()? else { return Ok(None) };
        self.line += 1;
        let line = self.line;
        contain(|| Ok::<_, String>(self.write_row(row))).map_err(|cause| BadRow::at(line, damaged(&cause)))??;
        Ok(Some(Record { line, text: &self.text, cells: &self.cells }))
    }

    fn fields(&self, visit: &mut dyn FnMut(&str, Cell)) {
        for column in &self.columns {
            visit(&column.name, Cell { kind: column.kind, text: &self.text[column.range.clone()] });
        }
    }

    fn skip(&mut self) -> Result<Option<&str>, DecodeError> {
        Ok(self.can_skip.then_some(&self.text))
    }

    fn undeclared(&self) -> Option<&[String]> {
        Some(&self.undeclared.names)
    }

    fn is_blank(&self) -> bool {
        self.file.size() == 0
    }
}

/// The name of each top-level column, and the `type` that the file's schema suggests for it.
pub(crate) fn column_types(file: &Ranged) -> Result<Vec<(String, Option<String>)>, DecodeError> {
    let suggest = |data_type: &DataType| {
        Some(match data_type {
            DataType::Decimal128(precision, scale) => format!("decimal({precision},{scale})"),
            DataType::Decimal256(..) => "string".to_owned(),
            DataType::Boolean => "boolean".to_owned(),
            DataType::Date32 | DataType::Date64 => "date".to_owned(),
            DataType::Timestamp(..) => "timestamp".to_owned(),
            _ if data_type.is_integer() => "integer".to_owned(),
            _ if data_type.is_floating() => "float".to_owned(),
            _ if data_type.is_nested() => "json".to_owned(),
            _ => return None,
        })
    };
    let Footer { metadata, .. } = Footer::read(file)?;
    Ok(metadata.schema().fields().iter().map(|field| (field.name().clone(), suggest(field.data_type()))).collect())
}
