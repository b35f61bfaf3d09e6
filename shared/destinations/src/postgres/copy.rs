//! Record batches in COPY's binary format.
//!
//! The stream carries no types, and PostgreSQL would read eight bytes of one type as another without complaint. So
//! each column is encoded for the type that the catalog reports inside the load's own transaction.

use arrow_array::RecordBatch;
use bytes::BufMut;
use filedge_base::{ContentHash, Error, excerpt};
use filedge_config::{Column, ColumnType};

use crate::LoadError;
use crate::columns::{Cell, Values};

pub(super) const HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
pub(super) const TRAILER: &[u8] = &[0xff, 0xff];

/// PostgreSQL counts from 2000-01-01.
const EPOCH_DAYS: i32 = 10_957;
const EPOCH_MICROSECONDS: i64 = EPOCH_DAYS as i64 * 86_400_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Storage {
    /// The type that we would have created, or one with the same binary form.
    Native,
    Integer32,
    Integer16,
}

impl Storage {
    pub fn accept(kind: ColumnType, type_name: &str) -> Option<Self> {
        match (kind, type_name) {
            (ColumnType::String, "text")
            | (ColumnType::Integer, "bigint")
            | (ColumnType::Float, "double precision")
            | (ColumnType::Boolean, "boolean")
            | (ColumnType::Date, "date")
            | (ColumnType::Timestamp, "timestamp with time zone" | "timestamp(6) with time zone") => Some(Self::Native),
            (ColumnType::String, _) if type_name.starts_with("character varying") && !type_name.ends_with(']') => {
                Some(Self::Native)
            }
            (ColumnType::Integer, "integer") => Some(Self::Integer32),
            (ColumnType::Integer, "smallint") => Some(Self::Integer16),
            _ => None,
        }
    }
}

pub(super) struct Encoder {
    pub ingested_at: i64,
    pub rows_encoded: u64,
}

impl Encoder {
    pub fn encode(
        &mut self,
        columns: &[Column],
        storage: &[Storage],
        file: &ContentHash,
        batch: &RecordBatch,
        out: &mut Vec<u8>,
    ) -> Result<(), LoadError> {
        let values = Values::of(batch)?;
        let field_count = (values.len() as i16 + 2).to_be_bytes();
        let mut provenance = Vec::with_capacity(80);
        put_field(&mut provenance, file.to_string().as_bytes());
        put_field(&mut provenance, &(self.ingested_at - EPOCH_MICROSECONDS).to_be_bytes());

        for row in 0..batch.num_rows() {
            out.extend_from_slice(&field_count);
            for (index, (values, storage)) in values.iter().zip(storage).enumerate() {
                put_cell(out, values.cell(row), *storage).map_err(|number| LoadError {
                    error: Error::bad_file(format!(
                        "column {}: {number} is out of range for the table's column; alter it to bigint",
                        excerpt(&columns[index].dest)
                    )),
                    row: Some(self.rows_encoded + row as u64),
                })?;
            }
            out.extend_from_slice(&provenance);
        }
        self.rows_encoded += batch.num_rows() as u64;
        Ok(())
    }
}

/// Returns an integer that does not fit.
#[inline]
fn put_cell(out: &mut Vec<u8>, cell: Cell<'_>, storage: Storage) -> Result<(), i64> {
    match cell {
        Cell::Null => out.put_i32(-1),
        Cell::Text(text) => put_field(out, text.as_bytes()),
        Cell::Integer(number) => match storage {
            Storage::Native => put_field(out, &number.to_be_bytes()),
            Storage::Integer32 => put_field(out, &i32::try_from(number).map_err(|_| number)?.to_be_bytes()),
            Storage::Integer16 => put_field(out, &i16::try_from(number).map_err(|_| number)?.to_be_bytes()),
        },
        Cell::Float(number) => put_field(out, &number.to_be_bytes()),
        Cell::Boolean(flag) => put_field(out, &[flag.into()]),
        Cell::Date(days) => put_field(out, &(days - EPOCH_DAYS).to_be_bytes()),
        Cell::Timestamp(microseconds) => put_field(out, &(microseconds - EPOCH_MICROSECONDS).to_be_bytes()),
    }
    Ok(())
}

#[inline(always)]
fn put_field(out: &mut Vec<u8>, bytes: &[u8]) {
    out.extend_from_slice(&(bytes.len() as i32).to_be_bytes());
    out.extend_from_slice(bytes);
}
