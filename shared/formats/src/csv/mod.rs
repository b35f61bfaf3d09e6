//! CSV and its relatives with other delimiters.

mod detect;
mod split;

use filedge_config::{CsvHeader, CsvSettings};

use self::detect::{SAMPLE_BYTES, detect};
use self::split::{Dialect, is_confined, split};
use crate::header::{Header, MAX_HEADER_CELLS, unnamed};
use crate::record::{Cell, Cells, Fields, Kind, Names, Record, Records};
use crate::window::{Unread, Window, is_line_ending};
use crate::{BadRow, DecodeError};

pub(crate) struct CsvRecords {
    window: Window,
    dialect: Dialect,
    null_values: Vec<String>,
    header: Header,
    cells: Cells,
    /// Whether rows end in spare delimiters, as some exports' do. The first row decides.
    is_padded: Option<bool>,
    is_blank: bool,
    fault: Option<Fault>,
}

#[derive(Clone, Copy)]
enum Fault {
    Ragged,
    Quotes,
}

impl CsvRecords {
    pub fn new(mut window: Window, fields: &Fields, settings: &CsvSettings) -> Result<Self, DecodeError> {
        let has_skipped_text = skip_to(&mut window, settings.skip_lines.unwrap_or(0) as u64 + 1)?;
        let (dialect, line) = detect(window.peek(SAMPLE_BYTES)?, settings, fields)?;
        skip_to(&mut window, line)?;
        let (header, is_blank) = match &settings.header {
            CsvHeader::Given(names) => (Header::new(names.clone(), fields, line)?, true),
            CsvHeader::InFile => match read_header(&mut window, dialect, fields)? {
                Some(header) => (header, false),
                None if has_skipped_text => {
                    return Err(BadRow::at(line, "the file ends before its header; check csv.skip_lines").into());
                }
                None => (Header::default(), true),
            },
        };
        let (null_values, cells) = (settings.null_values.clone(), Cells::new(fields));
        let is_blank = is_blank && !has_skipped_text;
        Ok(Self { window, dialect, null_values, header, cells, is_padded: None, is_blank, fault: None })
    }

    /// Splits the next row into the cells. Gives its line, its width, and whether it has a value past the header's end.
    #[inline]
    fn next_row(&mut self) -> Result<Option<(u64, usize, bool)>, DecodeError> {
        let (mut width, mut has_extra_value) = (0, false);
        let line = self.window.next_record(is_line_ending, |unread| {
            self.cells.clear();
            width = 0;
            let mut declared = self.header.declared.iter().peekable();
            let length = split(unread, self.dialect, |cell| {
                match declared.next_if(|(position, _)| *position == width) {
                    Some(&(_, field)) if cell.has_doubled_quotes => {
                        self.cells.rewrite(field, Kind::Text, |out| cell.write(unread.text, out));
                    }
                    Some(&(_, field)) => {
                        let kind = kind_of(&self.null_values, || &unread.text[cell.range.clone()]);
                        self.cells.set(field, kind, cell.range);
                    }
                    None => has_extra_value |= width >= self.header.names.len() && !cell.range.is_empty(),
                }
                width += 1;
            });
            length.inspect_err(|_| self.fault = Some(Fault::Quotes))
        })?;
        Ok(line.map(|line| (line, width, has_extra_value)))
    }
}

impl Records for CsvRecords {
    fn next(&mut self) -> Result<Option<Record<'_>>, DecodeError> {
        let (line, width, has_extra_value) = loop {
            let Some(row) = self.next_row()? else { return Ok(None) };
            if !self.dialect.is_empty_row(self.window.record()) {
                break row;
            }
        };
        self.is_blank = false;

        // An empty extra cell in only some rows means that an unquoted delimiter has pushed their values along.
        let expected = self.header.names.len();
        let is_long = width > expected;
        if has_extra_value || *self.is_padded.get_or_insert(is_long) != is_long {
            let other =
                if is_long { format!("the header has {expected}") } else { "earlier rows have more".to_owned() };
            let reason =
                format!("the row has {width} cells and {other}; put quotes around a value that holds the delimiter");
            // A row that is not long casts doubt on all the long ones before it, so it cannot be set aside alone.
            self.fault = is_long.then_some(Fault::Ragged);
            return Err(BadRow::at(line, reason).into());
        }
        Ok(Some(Record { line, text: self.window.record(), cells: &self.cells }))
    }

    fn fields(&self, visit: &mut dyn FnMut(&str, Cell)) {
        let mut names = self.header.names.iter().enumerate();
        let is_named = |position, name: &String| !name.starts_with("column_") || *name != unnamed(position);
        each_cell(self.window.record(), self.dialect, |text| match names.next() {
            Some((position, name)) if !text.is_empty() || is_named(position, name) => {
                visit(name, Cell { kind: kind_of(&self.null_values, || text), text });
            }
            _ => {}
        });
        let missing = names.filter(|(position, name)| is_named(*position, name));
        missing.for_each(|(_, name)| visit(name, Cell { kind: Kind::Missing, text: "" }));
    }

    fn skip(&mut self) -> Result<Option<&str>, DecodeError> {
        let is_passed = match self.fault.take() {
            None => false,
            Some(Fault::Ragged) => true,
            Some(Fault::Quotes) => {
                self.is_blank = false;
                self.window.next_record(is_line_ending, |unread| Ok(unread.line_end(0)))?;
                is_confined(self.window.record(), self.dialect)
            }
        };
        Ok(is_passed.then(|| self.window.record()))
    }

    fn is_blank(&self) -> bool {
        self.is_blank
    }
}

#[inline]
fn kind_of<'a>(null_values: &[String], text: impl Fn() -> &'a str) -> Kind {
    if null_values.iter().any(|word| word == text()) { Kind::Null } else { Kind::Text }
}

/// Moves to the first line from `line` on that is not empty. Returns whether it passed more than white space.
fn skip_to(window: &mut Window, line: u64) -> Result<bool, DecodeError> {
    let mut has_text = false;
    let length = |unread: Unread| Ok(if unread.line < line { unread.line_end(0) } else { Some(0) });
    while window.next_record(is_line_ending, length)?.is_some_and(|found| found < line) {
        has_text |= !window.record().trim().is_empty();
    }
    Ok(has_text)
}

fn read_header(window: &mut Window, dialect: Dialect, fields: &Fields) -> Result<Option<Header>, DecodeError> {
    let line = loop {
        match window.next_record(is_line_ending, |unread| split(unread, dialect, |_| {}))? {
            Some(_) if dialect.is_empty_row(window.record()) => {}
            Some(line) => break line,
            None => return Ok(None),
        }
    };
    let mut names = Vec::new();
    each_cell(window.record(), dialect, |name| {
        if names.len() <= MAX_HEADER_CELLS {
            names.push(name.to_owned());
        }
    });
    if names.len() > MAX_HEADER_CELLS {
        let reason = format!("the header has more than the limit of {MAX_HEADER_CELLS} cells; check the line endings");
        return Err(BadRow::at(line, reason).into());
    }
    let header = Header::new(names, fields, line)?;
    if header.declared.is_empty() && fields.len() > 0 {
        let mut names = Names::default();
        header.names.iter().for_each(|name| names.add(name));
        // With no header, these would be values.
        let found = if fields.has_protected() { "other names".to_owned() } else { names.to_string() };
        let advice = "check each column's source, or set csv.delimiter, csv.header or csv.skip_lines";
        return Err(fields.none_found(line, &found, advice).into());
    }
    Ok(Some(header))
}

fn each_cell(row: &str, dialect: Dialect, mut visit: impl FnMut(&str)) {
    let mut text = String::new();
    let _split_before = split(Unread { text: row, line: 1, is_last: true }, dialect, |cell| {
        text.clear();
        cell.write(row, &mut text);
        visit(&text);
    });
}
