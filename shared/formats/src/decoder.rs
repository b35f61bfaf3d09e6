use std::mem;
use std::sync::Arc;

use filedge_config::{Format, Pipeline};

use crate::batch::{BatchBuilder, Layout};
use crate::csv::CsvRecords;
use crate::json::JsonRecords;
use crate::record::{Fields, Records};
use crate::window::Window;
use crate::{Batch, DecodeError, Input};

/// Decodes the files of one pipeline. Clones share their state.
#[derive(Clone)]
pub struct Decoder {
    format: Format,
    max_record_bytes: usize,
    fields: Arc<Fields>,
    layout: Arc<Layout>,
}

impl Decoder {
    pub fn new(pipeline: &Pipeline) -> Self {
        let mut fields = Fields::default();
        let layout = Arc::new(Layout::new(pipeline, &mut fields));
        Self { format: pipeline.format, max_record_bytes: pipeline.max_record_bytes, fields: Arc::new(fields), layout }
    }

    /// Reads nothing until the first batch is asked for.
    pub fn open(&self, input: Input) -> Rows {
        Rows(State::Unopened(self.clone(), input))
    }

    fn start(self, input: Input) -> Result<(Box<dyn Records>, BatchBuilder), DecodeError> {
        let window = Window::open(input, self.max_record_bytes)?;
        let records: Box<dyn Records> = match self.format {
            Format::Ndjson => Box::new(JsonRecords::new(window, self.fields)),
            Format::Csv => Box::new(CsvRecords::new(window, &self.fields)?),
        };
        Ok((records, BatchBuilder::new(self.layout)))
    }
}

/// The batches of one file, none of them empty. Reading blocks.
///
/// An error is the last item and condemns the batches before it. A pass that ends without one has read its input to
/// the very end.
pub struct Rows(State);

enum State {
    Unopened(Decoder, Input),
    Open(Box<dyn Records>, BatchBuilder),
    Done,
}

impl Rows {
    fn next_batch(&mut self) -> Result<Option<Batch>, DecodeError> {
        let (mut records, mut builder) = match mem::replace(&mut self.0, State::Done) {
            State::Unopened(decoder, input) => decoder.start(input)?,
            State::Open(records, builder) => (records, builder),
            State::Done => return Ok(None),
        };
        while let Some(record) = records.next()? {
            if let Err(rejected) = builder.push(&record) {
                return Err(rejected.explain(records.as_ref()).into());
            }
            if builder.is_full() {
                let next = builder.sized_like_this();
                self.0 = State::Open(records, next);
                break;
            }
        }
        Ok(builder.finish())
    }
}

impl Iterator for Rows {
    type Item = Result<Batch, DecodeError>;

    fn next(&mut self) -> Option<Self::Item> {
        self.next_batch().transpose()
    }
}
