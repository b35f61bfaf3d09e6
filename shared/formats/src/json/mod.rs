//! NDJSON, framed by value and not by line, so that joined and pretty-printed objects are records too.

mod scan;

use std::io::Write;
use std::sync::Arc;

use filedge_base::{Error, excerpt};
use memchr::memchr2;

use self::scan::{MAX_DEPTH, Scanner, Stop, Token, unescape};
use crate::record::{Cells, Fields, Kind, Names, Record, Records};
use crate::window::{BYTE_ORDER_MARK, Unread, Window};
use crate::{BadRow, DecodeError, Input};

/// Checks that `input` holds only JSON objects, writes each on one line, and returns their number.
///
/// Only line breaks between tokens, and the indentation after them, are dropped. After an error `out` may hold the
/// lines that came before it.
pub fn write_lines(input: Input, max_record_bytes: usize, out: &mut dyn Write) -> Result<u64, DecodeError> {
    let mut window = Window::open(input, max_record_bytes)?;
    let mut count = 0;
    while window.next_record(is_separator, |unread| measure(unread, |_, _| {}))?.is_some() {
        let mut pieces = unfolded(window.record()).chain(["\n"]);
        pieces.try_for_each(|piece| out.write_all(piece.as_bytes())).map_err(|error| {
            let failure = || Error::unavailable(format!("cannot write the compacted lines: {error}"));
            DecodeError::Input(Error::carried_by(&error).unwrap_or_else(failure))
        })?;
        count += 1;
    }
    Ok(count)
}

pub(crate) struct JsonRecords {
    window: Window,
    fields: Arc<Fields>,
    cells: Cells,
    unescaped_key: String,
    has_declared_key: bool,
    /// The first record's line and names, kept for as long as no declared key has appeared.
    first_stranger: Option<(u64, Names)>,
}

impl JsonRecords {
    pub fn new(window: Window, fields: Arc<Fields>) -> Self {
        let cells = Cells::new(&fields);
        Self { window, fields, cells, unescaped_key: String::new(), has_declared_key: false, first_stranger: None }
    }
}

impl Records for JsonRecords {
    fn next(&mut self) -> Result<Option<Record<'_>>, DecodeError> {
        let mut repeated = None;
        let line = self.window.next_record(is_separator, |unread| {
            self.cells.clear();
            let mut likely = 0;
            measure(unread, |key, value| {
                let mut name = &unread.text[key.range];
                if key.has_escapes {
                    self.unescaped_key.clear();
                    let Some(()) = unescape(name, &mut self.unescaped_key) else { return };
                    name = &self.unescaped_key;
                }
                let Some(field) = self.fields.find(name, likely) else { return };
                likely = field + 1;
                self.has_declared_key = true;
                if self.cells.has(field) {
                    repeated.get_or_insert(field);
                } else {
                    store(&mut self.cells, field, unread.text, value);
                }
            })
        })?;

        let Some(line) = line else {
            return match &self.first_stranger {
                Some((line, names)) if !self.has_declared_key => {
                    Err(self.fields.none_found(*line, names, "check each column's source").into())
                }
                _ => Ok(None),
            };
        };
        if let Some(field) = repeated {
            let row = BadRow::at(line, "the key appears twice in one object; keep one");
            return Err(row.in_column(self.fields.name(field)).into());
        }
        if !self.has_declared_key && self.first_stranger.is_none() {
            self.first_stranger = Some((line, self.names()));
        }
        Ok(Some(Record { line, text: self.window.record(), cells: &self.cells }))
    }

    fn names(&self) -> Names {
        let text = self.window.record();
        let mut names = Names::default();
        let _scanned_before = Scanner::new(text).record(|key, _| names.add(&text[key.range]));
        names
    }
}

#[inline]
fn store(cells: &mut Cells, field: usize, record: &str, value: Token) {
    let text = || &record[value.range.clone()];
    if value.has_escapes {
        if cells.rewrite(field, Kind::Text, |out| unescape(text(), out)).is_none() {
            cells.set(field, Kind::LoneSurrogate, value.range);
        }
    } else if value.kind == Kind::Nested && memchr2(b'\n', b'\r', text().as_bytes()).is_some() {
        // Compaction unfolds too, and a value must not depend on the way it came.
        cells.rewrite(field, Kind::Nested, |out| out.extend(unfolded(text())));
    } else {
        cells.set(field, value.kind, value.range);
    }
}

/// A byte order mark turns up between records where files were joined.
fn is_separator(c: char) -> bool {
    matches!(c, ' ' | '\t' | '\n' | '\r' | BYTE_ORDER_MARK)
}

/// Valid JSON in pieces, without its line breaks and their indentation. No string can hold a raw line break.
fn unfolded(mut rest: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let (piece, after) = rest.split_at(memchr2(b'\n', b'\r', rest.as_bytes()).unwrap_or(rest.len()));
        rest = after.trim_ascii_start();
        Some(piece).filter(|piece| !piece.is_empty())
    })
}

fn measure(unread: Unread, member: impl FnMut(Token, Token)) -> Result<Option<usize>, BadRow> {
    let mut scanner = Scanner::new(unread.text);
    match scanner.record(member) {
        Ok(()) => Ok(Some(scanner.at)),
        Err(_) if scanner.at == unread.text.len() && !unread.is_last => Ok(None),
        Err(stop) => Err(BadRow::at(unread.line, explain(unread, scanner.at, stop))),
    }
}

#[cold]
fn explain(unread: Unread, at: usize, stop: Stop) -> String {
    let Stop::Expected(expected) = stop else {
        return format!("the record is nested deeper than the limit of {MAX_DEPTH} levels; flatten it");
    };
    let Some(found) = unread.text[at..].chars().next() else {
        return "invalid JSON: the file ends inside this record; check that it was written in full".to_owned();
    };
    let shown = excerpt(found.encode_utf8(&mut [0; 4]));
    match (at, unread.line_at(at)) {
        (0, _) if found == '[' => "expected a JSON object, found an array; write one object per line".to_owned(),
        (0, _) => format!("expected a JSON object, found {shown}; write one object per line, or check the format"),
        (_, line) if line == unread.line => {
            format!("invalid JSON at byte {} of the record: expected {expected}, found {shown}; fix the line", at + 1)
        }
        (_, line) => {
            format!("invalid JSON: the record runs on to line {line}, which has {shown} in place of {expected}; fix it")
        }
    }
}
