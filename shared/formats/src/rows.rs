//! The loop that turns one file's records into batches.

use std::mem;

use crate::batch::BatchBuilder;
use crate::fields::Undeclared;
use crate::record::Records;
use crate::rescue::Rescuing;
use crate::{BadRow, Batch, DecodeError, Decoder, Input, object};

const MAX_REJECTED_BYTES: usize = 4 << 20;

/// A row that a lenient decoder left out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RejectedRow {
    /// Counted from 1, over good and bad rows alike.
    pub row_number: u64,
    pub line: u64,
    /// The column's `source` name.
    pub column: Option<String>,
    pub reason: String,
    /// The row's fields as a JSON object on one line, without the protected ones. `None` if it could not be parsed.
    pub row: Option<String>,
    /// What could not be parsed. It is withheld when the pipeline has a protected column.
    pub text: Option<String>,
}

/// The batches of one file, each with at least one good or rejected row. Reading blocks.
///
/// An error is the last item and condemns the batches before it. A pass that ends without one has read its input to
/// the very end.
pub struct Rows {
    decoder: Decoder,
    state: State,
    rows_read: u64,
    undeclared: Undeclared,
    is_blank: bool,
}

enum State {
    Unopened(Input),
    Open(Box<dyn Records>, BatchBuilder),
    Done,
}

impl Rows {
    pub(crate) fn new(decoder: Decoder, input: Input) -> Self {
        let state = State::Unopened(input);
        Self { decoder, state, rows_read: 0, undeclared: Undeclared::default(), is_blank: false }
    }

    /// The first 100 names in the batches so far that no column declares.
    pub fn undeclared(&self) -> Vec<String> {
        self.undeclared.names.clone()
    }

    /// At the end: whether the file had no bytes or only white space, not even a header.
    pub fn is_blank(&self) -> bool {
        self.is_blank
    }

    fn next_batch(&mut self) -> Result<Option<Batch>, DecodeError> {
        let (mut records, mut builder) = match mem::replace(&mut self.state, State::Done) {
            State::Unopened(input) => {
                let records = Rescuing::around(self.decoder.records(input)?, &self.decoder.fields);
                (records, BatchBuilder::new(self.decoder.layout.clone()))
            }
            State::Open(records, builder) => (records, builder),
            State::Done => return Ok(None),
        };
        let (mut rejected, mut rejected_bytes, mut is_first) = (Vec::new(), 0, true);
        let has_more = loop {
            let bad = match records.next() {
                Ok(None) => break false,
                Ok(Some(record)) => {
                    let pushed = builder.push(&record);
                    if mem::take(&mut is_first) {
                        self.note_names(records.as_ref());
                    }
                    match pushed {
                        Ok(()) => None,
                        Err(refusal) => Some(self.reject_row(refusal.explain(records.as_ref()), records.as_ref())?),
                    }
                }
                Err(DecodeError::Bad(fault)) if self.decoder.is_lenient => {
                    Some(self.reject_text(fault, records.as_mut())?)
                }
                Err(error) => return Err(error),
            };
            self.rows_read += 1;
            if let Some(bad) = bad {
                let raw = bad.row.as_ref().or(bad.text.as_ref());
                rejected_bytes += size_of::<RejectedRow>() + bad.reason.len() + raw.map_or(0, String::len);
                rejected.push(bad);
            }
            if builder.is_full() || rejected_bytes >= MAX_REJECTED_BYTES {
                break true;
            }
        };
        records.undeclared().unwrap_or_default().iter().for_each(|name| self.undeclared.add(name));
        if has_more {
            self.state = State::Open(records, builder.sized_like_this());
        } else {
            self.is_blank = records.is_blank();
        }
        Ok(builder.finish(rejected))
    }

    fn note_names(&mut self, records: &dyn Records) {
        let fields = &self.decoder.fields;
        if records.undeclared().is_none() {
            records.fields(&mut |name, _| {
                if fields.find(name, 0).is_none() && !fields.is_parent(name) {
                    self.undeclared.add(name);
                }
            });
        }
    }

    #[cold]
    fn reject_row(&self, fault: BadRow, records: &dyn Records) -> Result<RejectedRow, BadRow> {
        if !self.decoder.is_lenient {
            return Err(fault);
        }
        Ok(self.rejected(fault, Some(object::unprotected(records, &self.decoder.fields)), None))
    }

    #[cold]
    fn reject_text(&self, fault: BadRow, records: &mut dyn Records) -> Result<RejectedRow, DecodeError> {
        let Some(skipped) = records.skip()? else { return Err(fault.into()) };
        let text = (!self.decoder.fields.has_protected()).then(|| skipped.to_owned());
        Ok(self.rejected(fault, None, text))
    }

    fn rejected(&self, fault: BadRow, row: Option<String>, text: Option<String>) -> RejectedRow {
        let BadRow { line, column, reason } = fault;
        RejectedRow { row_number: self.rows_read + 1, line, column, reason, row, text }
    }
}

impl Iterator for Rows {
    type Item = Result<Batch, DecodeError>;

    fn next(&mut self) -> Option<Self::Item> {
        self.next_batch().transpose()
    }
}
