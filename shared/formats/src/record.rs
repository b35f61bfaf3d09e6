//! What every format produces: records that hold one untyped cell for each declared field.

use std::ops::Range;

use filedge_base::excerpt;

use crate::{BadRow, DecodeError};

/// One pass over a file in some format.
pub(crate) trait Records: Send {
    fn next(&mut self) -> Result<Option<Record<'_>>, DecodeError>;

    /// The names that the latest record has, declared or not.
    fn names(&self) -> Names;
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Kind {
    #[default]
    Missing,
    Null,
    Text,
    Number,
    Boolean,
    /// A JSON object or array.
    Nested,
    /// A JSON string that escapes half of a surrogate pair, and so stands for no text.
    LoneSurrogate,
}

#[derive(Clone, Copy)]
pub(crate) struct Cell<'a> {
    pub kind: Kind,
    /// Without quotes or escapes for [`Kind::Text`], and otherwise as the file spells it.
    pub text: &'a str,
}

pub(crate) struct Record<'a> {
    pub line: u64,
    pub text: &'a str,
    pub cells: &'a Cells,
}

impl Record<'_> {
    pub fn cell(&self, field: usize) -> Cell<'_> {
        let slot = &self.cells.slots[field];
        let text = if slot.is_rewritten { &self.cells.rewritten } else { self.text };
        Cell { kind: slot.kind, text: &text[slot.range.clone()] }
    }
}

/// Where each field's cell lies. Holding offsets lets one allocation serve every record.
pub(crate) struct Cells {
    slots: Vec<Slot>,
    /// The cells that differ from their text in the file.
    rewritten: String,
}

#[derive(Clone, Default)]
struct Slot {
    kind: Kind,
    is_rewritten: bool,
    range: Range<usize>,
}

impl Cells {
    pub fn new(fields: &Fields) -> Self {
        Self { slots: vec![Slot::default(); fields.names.len()], rewritten: String::new() }
    }

    pub fn clear(&mut self) {
        self.slots.fill(Slot::default());
        self.rewritten.clear();
    }

    pub fn has(&self, field: usize) -> bool {
        self.slots[field].kind != Kind::Missing
    }

    /// `range` is in the record's text.
    pub fn set(&mut self, field: usize, kind: Kind, range: Range<usize>) {
        self.slots[field] = Slot { kind, is_rewritten: false, range };
    }

    /// `write` appends the cell's text.
    pub fn rewrite<T>(&mut self, field: usize, kind: Kind, write: impl FnOnce(&mut String) -> T) -> T {
        let start = self.rewritten.len();
        let outcome = write(&mut self.rewritten);
        self.slots[field] = Slot { kind, is_rewritten: true, range: start..self.rewritten.len() };
        outcome
    }
}

/// The distinct `source` names of a pipeline. A field is an index into them.
#[derive(Default)]
pub(crate) struct Fields {
    names: Vec<String>,
    /// Ordered by length first, so that most steps of a search compare no text.
    sorted: Vec<usize>,
}

impl Fields {
    pub fn add(&mut self, name: &str) -> usize {
        self.search(name).unwrap_or_else(|rank| {
            self.sorted.insert(rank, self.names.len());
            self.names.push(name.to_owned());
            self.names.len() - 1
        })
    }

    pub fn name(&self, field: usize) -> &str {
        &self.names[field]
    }

    /// Tries `likely` first, since files mostly list their fields in the declared order.
    pub fn find(&self, name: &str, likely: usize) -> Option<usize> {
        if self.names.get(likely).is_some_and(|known| known == name) { Some(likely) } else { self.search(name).ok() }
    }

    fn search(&self, name: &str) -> Result<usize, usize> {
        let order = |field: &usize| (self.name(*field).len(), self.name(*field)).cmp(&(name.len(), name));
        self.sorted.binary_search_by(order).map(|rank| self.sorted[rank])
    }

    /// The refusal of a file whose rows would be all NULL.
    pub fn none_found(&self, line: u64, found: &Names, advice: &str) -> BadRow {
        let mut declared = Names::default();
        self.names.iter().for_each(|name| declared.add(name));
        BadRow::at(line, format!("no declared column ({declared}) appears in the file, which has {found}; {advice}"))
    }
}

/// The start of a list of names, for a message.
#[derive(Default)]
pub(crate) struct Names {
    shown: Vec<String>,
    hidden: usize,
}

impl Names {
    pub fn add(&mut self, name: &str) {
        const MOST_SHOWN: usize = 12;
        if self.shown.len() < MOST_SHOWN { self.shown.push(excerpt(name)) } else { self.hidden += 1 }
    }
}

impl std::fmt::Display for Names {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match (self.shown.join(", "), self.hidden) {
            (shown, _) if shown.is_empty() => f.write_str("no fields"),
            (shown, 0) => f.write_str(&shown),
            (shown, hidden) => write!(f, "{shown} and {hidden} more"),
        }
    }
}
