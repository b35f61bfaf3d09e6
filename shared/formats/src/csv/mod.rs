//! CSV with a header row.

mod split;

use self::split::split;
use crate::record::{Cells, Fields, Kind, Names, Record, Records};
use crate::window::{Unread, Window};
use crate::{BadRow, DecodeError};

pub(crate) struct CsvRecords {
    window: Window,
    header: Header,
    cells: Cells,
    /// How many cells the latest row has.
    width: usize,
    /// Whether rows end in spare commas, as some exports' do. The first row decides.
    is_padded: Option<bool>,
}

#[derive(Default)]
struct Header {
    text: String,
    width: usize,
    /// The position and the field of each declared column, from left to right.
    declared: Vec<(usize, usize)>,
}

impl CsvRecords {
    pub fn new(mut window: Window, fields: &Fields) -> Result<Self, DecodeError> {
        let header = match window.next_record(is_line_ending, |unread| split(unread, |_| {}))? {
            Some(line) => Header::read(window.record(), line, fields)?,
            None => Header::default(),
        };
        Ok(Self { window, header, cells: Cells::new(fields), width: 0, is_padded: None })
    }
}

impl Records for CsvRecords {
    fn next(&mut self) -> Result<Option<Record<'_>>, DecodeError> {
        let mut has_extra_value = false;
        let line = self.window.next_record(is_line_ending, |unread| {
            self.cells.clear();
            self.width = 0;
            let mut declared = self.header.declared.iter().peekable();
            split(unread, |cell| {
                match declared.next_if(|(position, _)| *position == self.width) {
                    Some(&(_, field)) if cell.has_doubled_quotes => {
                        self.cells.rewrite(field, Kind::Text, |out| cell.write(unread.text, out));
                    }
                    Some(&(_, field)) => self.cells.set(field, Kind::Text, cell.range),
                    None => has_extra_value |= self.width >= self.header.width && !cell.range.is_empty(),
                }
                self.width += 1;
            })
        })?;
        let Some(line) = line else { return Ok(None) };

        // An empty extra cell in only some rows means that an unquoted comma has pushed their values along.
        let is_long = self.width > self.header.width;
        if has_extra_value || *self.is_padded.get_or_insert(is_long) != is_long {
            let (width, expected) = (self.width, self.header.width);
            let other =
                if is_long { format!("the header has {expected}") } else { "earlier rows have more".to_owned() };
            let reason = format!("the row has {width} cells and {other}; put quotes around a value that holds a comma");
            return Err(BadRow::at(line, reason).into());
        }
        Ok(Some(Record { line, text: self.window.record(), cells: &self.cells }))
    }

    fn names(&self) -> Names {
        names(&self.header.text, self.width)
    }
}

impl Header {
    fn read(text: &str, line: u64, fields: &Fields) -> Result<Self, BadRow> {
        let mut header = Self { text: text.to_owned(), ..Self::default() };
        let mut repeated = None;
        each_name(text, |name| {
            match fields.find(name, header.declared.len()) {
                Some(field) if header.declared.iter().any(|(_, seen)| *seen == field) => repeated = Some(field),
                Some(field) => header.declared.push((header.width, field)),
                None => {}
            }
            header.width += 1;
        });
        if let Some(field) = repeated {
            return Err(BadRow::at(line, "the header has this name twice; rename one").in_column(fields.name(field)));
        }
        if header.declared.is_empty() {
            let advice = "check each column's source, and that the file starts with a header and uses commas";
            return Err(fields.none_found(line, &names(text, header.width), advice));
        }
        Ok(header)
    }
}

fn is_line_ending(c: char) -> bool {
    matches!(c, '\n' | '\r')
}

fn each_name(header: &str, mut visit: impl FnMut(&str)) {
    let mut name = String::new();
    let _split_before = split(Unread { text: header, line: 1, is_last: true }, |cell| {
        name.clear();
        cell.write(header, &mut name);
        visit(&name);
    });
}

/// The header's first `count` names.
fn names(header: &str, count: usize) -> Names {
    let mut names = Names::default();
    let mut wanted = 0..count;
    each_name(header, |name| {
        if wanted.next().is_some() {
            names.add(name);
        }
    });
    names
}
