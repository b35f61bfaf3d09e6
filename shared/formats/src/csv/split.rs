//! Splits one RFC 4180 row into cells.
//!
//! The `csv` crate never fails: it reads a stray quote as the start of a cell that swallows the rows after it.

use std::ops::Range;

use memchr::{memchr, memchr3};

use crate::BadRow;
use crate::window::Unread;

const QUOTE: u8 = b'"';

#[derive(Clone, Copy)]
pub(super) struct Dialect {
    pub delimiter: u8,
    pub has_quotes: bool,
}

impl Dialect {
    /// Whether a row has nothing but delimiters and spaces, as a spreadsheet writes an empty one.
    #[inline]
    pub fn is_empty_row(self, row: &str) -> bool {
        row.bytes().all(|byte| byte == self.delimiter || byte == b' ' || byte == b'\t')
    }
}

/// A cell's place in its row, without the quotes around it.
pub(super) struct RawCell {
    pub range: Range<usize>,
    pub has_doubled_quotes: bool,
}

impl RawCell {
    pub fn write(&self, row: &str, out: &mut String) {
        let mut rest = &row[self.range.clone()];
        while self.has_doubled_quotes
            && let Some(at) = memchr(QUOTE, rest.as_bytes())
        {
            out.push_str(&rest[..=at]);
            rest = &rest[at + 2..];
        }
        out.push_str(rest);
    }
}

/// Passes each cell of the first row to `cell`, and returns the row's length without its line ending, or `None` if
/// more text is needed. A quote that does not start its cell is ordinary text.
pub(super) fn split(unread: Unread, dialect: Dialect, mut cell: impl FnMut(RawCell)) -> Result<Option<usize>, BadRow> {
    let bytes = unread.text.as_bytes();
    let Dialect { delimiter, has_quotes } = dialect;
    let mut start = 0;
    loop {
        let (raw, end) = if bytes.get(start) != Some(&QUOTE) || !has_quotes {
            let end = memchr3(delimiter, b'\n', b'\r', &bytes[start..]).map_or(bytes.len(), |length| start + length);
            (RawCell { range: start..end, has_doubled_quotes: false }, end)
        } else if let Some(raw) = quoted(bytes, start + 1) {
            let end = raw.range.end + 1;
            (raw, end)
        } else if unread.is_last {
            let reason = "a quote opens a cell and is never closed; close it, or write it as \"\" in a quoted cell";
            return Err(BadRow::at(unread.line_at(start), reason));
        } else {
            return Ok(None);
        };
        match bytes.get(end) {
            None if !unread.is_last => return Ok(None),
            None | Some(b'\n' | b'\r') => {
                cell(raw);
                return Ok(Some(end));
            }
            Some(byte) if *byte == delimiter => cell(raw),
            Some(_) => {
                let reason = format!(
                    "a quoted cell is followed by text on line {} where a delimiter belongs; look for an unclosed \
                     quote, write a quote inside a cell as \"\", or set csv.quotes to false",
                    unread.line_at(end)
                );
                return Err(BadRow::at(unread.line_at(start), reason));
            }
        }
        start = end + 1;
    }
}

/// Whether a row that `split` refused ends with its first `line`: the fault lies there, and no quote is left open.
pub(super) fn is_confined(line: &str, dialect: Dialect) -> bool {
    let is_at_fault = split(Unread { text: line, line: 1, is_last: false }, dialect, |_| {}).is_err();
    is_at_fault && line.matches('"').count().is_multiple_of(2)
}

/// The cell that runs from `start` to its closing quote.
fn quoted(bytes: &[u8], start: usize) -> Option<RawCell> {
    let mut from = start;
    loop {
        let quote = from + memchr(QUOTE, &bytes[from..])?;
        if bytes.get(quote + 1) != Some(&QUOTE) {
            return Some(RawCell { range: start..quote, has_doubled_quotes: from > start });
        }
        from = quote + 2;
    }
}
