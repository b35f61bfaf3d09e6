//! Splits one RFC 4180 row into cells.
//!
//! The `csv` crate never fails: it reads a stray quote as the start of a cell that swallows the rows after it.

use std::ops::Range;

use memchr::{memchr, memchr3};

use crate::BadRow;
use crate::window::Unread;

const DELIMITER: u8 = b',';
const QUOTE: u8 = b'"';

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
pub(super) fn split(unread: Unread, mut cell: impl FnMut(RawCell)) -> Result<Option<usize>, BadRow> {
    let bytes = unread.text.as_bytes();
    let mut start = 0;
    loop {
        let (raw, end) = if bytes.get(start) != Some(&QUOTE) {
            let end = memchr3(DELIMITER, b'\n', b'\r', &bytes[start..]).map_or(bytes.len(), |length| start + length);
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
            Some(&DELIMITER) => cell(raw),
            Some(_) => {
                let reason = format!(
                    "a quoted cell is followed by text on line {} where a comma belongs; \
                     look for an unclosed quote or another delimiter, and write a quote inside a cell as \"\"",
                    unread.line_at(end)
                );
                return Err(BadRow::at(unread.line_at(start), reason));
            }
        }
        start = end + 1;
    }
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
