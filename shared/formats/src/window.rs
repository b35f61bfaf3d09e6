//! A sliding window of valid UTF-8 over a file, which counts lines and bounds a record's size.

use std::io::{self, Read};
use std::ops::Range;

use filedge_base::Error;
use memchr::memchr2_iter;

use crate::input::{self, Input, Plain};
use crate::{BadRow, DecodeError};

/// Small enough to stay in the processor's cache between being read, checked and scanned.
const CHUNK_BYTES: usize = 64 << 10;
pub(crate) const BYTE_ORDER_MARK: char = '\u{feff}';

/// The text from the start of a record to the end of what has been read.
#[derive(Clone, Copy)]
pub(crate) struct Unread<'a> {
    pub text: &'a str,
    pub line: u64,
    /// Whether the file ends where `text` does.
    pub is_last: bool,
}

impl Unread<'_> {
    pub fn line_at(&self, offset: usize) -> u64 {
        let mut lines = Lines { current: self.line, after_return: false };
        lines.pass(&self.text.as_bytes()[..offset]);
        lines.current
    }
}

pub(crate) struct Window {
    plain: Plain,
    /// Bytes read and not yet checked. Between reads it holds at most the start of one character.
    raw: Vec<u8>,
    text: String,
    /// The latest record. `lines` has been counted up to its end.
    record: Range<usize>,
    lines: Lines,
    state: State,
    max_record_bytes: usize,
}

#[derive(PartialEq)]
enum State {
    Unstarted,
    Reading,
    Ended,
    /// What follows `text` cannot be decoded. This is held back so that an earlier fault is reported first.
    Broken(String),
}

impl Window {
    pub fn open(input: Input, max_record_bytes: usize) -> Result<Self, DecodeError> {
        let plain = input.unpack().map_err(|error| read_failure(&error, 1, false))?;
        Ok(Self {
            // The spare byte lets one read find the end without growing the buffer.
            raw: Vec::with_capacity(CHUNK_BYTES.min(plain.size_hint + 1)),
            plain,
            text: String::new(),
            record: 0..0,
            lines: Lines { current: 1, after_return: false },
            state: State::Unstarted,
            max_record_bytes,
        })
    }

    /// Moves to the next record and returns its first line, or `None` at the end of the file.
    ///
    /// `measure` gives the length of the record that its text starts with, or `None` to be called again with more
    /// text. It must decide once the text is the last.
    pub fn next_record(
        &mut self,
        is_separator: impl Fn(char) -> bool,
        mut measure: impl FnMut(Unread) -> Result<Option<usize>, BadRow>,
    ) -> Result<Option<u64>, DecodeError> {
        loop {
            let rest = &self.text[self.record.end..];
            self.advance(rest.len() - rest.trim_start_matches(&is_separator).len());

            let unread = self.unread();
            let line = unread.line;
            if unread.text.is_empty() && unread.is_last {
                return Ok(None);
            }
            let length = if unread.text.is_empty() { None } else { measure(unread)? };
            if length.unwrap_or(unread.text.len()) > self.max_record_bytes {
                let reason = format!(
                    "the record is longer than the limit of {} bytes; \
                     look for an unclosed quote or bracket, or raise max_record_bytes",
                    self.max_record_bytes
                );
                return Err(BadRow::at(line, reason).into());
            }
            if let Some(length) = length {
                self.advance(length);
                return Ok(Some(line));
            }
            self.fill()?;
        }
    }

    /// The text of the record that [`Window::next_record`] last found.
    pub fn record(&self) -> &str {
        &self.text[self.record.clone()]
    }

    fn unread(&self) -> Unread<'_> {
        let is_last = matches!(self.state, State::Ended);
        Unread { text: &self.text[self.record.end..], line: self.lines.current, is_last }
    }

    fn advance(&mut self, length: usize) {
        self.record = self.record.end..self.record.end + length;
        self.lines.pass(&self.text.as_bytes()[self.record.clone()]);
    }

    fn last_line(&self) -> u64 {
        let mut lines = self.lines;
        lines.pass(self.unread().text.as_bytes());
        lines.current
    }

    /// Drops what was consumed and reads on. The text doubles, so that measuring a long record again and again stays
    /// linear, and it stops just past the limit.
    fn fill(&mut self) -> Result<(), DecodeError> {
        match &self.state {
            State::Broken(reason) => return Err(BadRow::at(self.last_line(), reason).into()),
            State::Ended => return Err(BadRow::at(self.lines.current, "the file ends inside this record").into()),
            State::Unstarted | State::Reading => {}
        }
        self.text.drain(..self.record.end);
        self.record = 0..0;
        let wanted = (2 * self.text.len()).min(self.max_record_bytes);
        if wanted > CHUNK_BYTES {
            self.text.reserve_exact(wanted + 2 * CHUNK_BYTES - self.text.len());
        }
        while matches!(self.state, State::Unstarted | State::Reading) && self.text.len() <= wanted {
            self.read_chunk()?;
        }
        Ok(())
    }

    fn read_chunk(&mut self) -> Result<(), DecodeError> {
        let is_first = self.state == State::Unstarted;
        let room = CHUNK_BYTES - self.raw.len();
        let outcome = self.plain.reader.by_ref().take(room as u64).read_to_end(&mut self.raw);
        let is_last = outcome.as_ref().is_ok_and(|read| *read < room);
        self.state = if is_last { State::Ended } else { State::Reading };

        let valid = match simdutf8::compat::from_utf8(&self.raw) {
            Ok(text) => text,
            Err(error) => {
                let (valid, rest) = self.raw.split_at(error.valid_up_to());
                if error.error_len().is_some() || is_last {
                    if let Some(reason) = input::recognize(&self.raw).filter(|_| is_first) {
                        return Err(BadRow::at(1, reason).into());
                    }
                    self.state = State::Broken(format!(
                        "the byte 0x{:02x} is not valid in the encoding utf-8; convert the file to UTF-8",
                        rest[0]
                    ));
                }
                simdutf8::basic::from_utf8(valid).expect("checked up to here")
            }
        };
        self.text.push_str(if is_first { valid.trim_start_matches(BYTE_ORDER_MARK) } else { valid });
        self.raw.drain(..valid.len());
        outcome.map(drop).map_err(|error| read_failure(&error, self.last_line(), self.plain.is_gzip))
    }
}

fn read_failure(error: &io::Error, line: u64, is_gzip: bool) -> DecodeError {
    let reason = match Error::carried_by(error) {
        Some(carried) => return DecodeError::Input(carried),
        None if is_gzip => format!("the gzip data is damaged or cut short ({error}); upload the file again"),
        None => format!("the file cannot be read ({error})"),
    };
    BadRow::at(line, filedge_base::printable(&reason)).into()
}

/// Counts LF, CRLF and a lone CR as one line ending each.
#[derive(Clone, Copy)]
struct Lines {
    current: u64,
    after_return: bool,
}

impl Lines {
    fn pass(&mut self, bytes: &[u8]) {
        let Some(last) = bytes.last() else { return };
        for at in memchr2_iter(b'\n', b'\r', bytes) {
            let after_return = if at == 0 { self.after_return } else { bytes[at - 1] == b'\r' };
            self.current += u64::from(bytes[at] == b'\r' || !after_return);
        }
        self.after_return = *last == b'\r';
    }
}
