//! Any JSON source as plain NDJSON, for compaction.

use std::io::Write;

use filedge_base::Error;
use filedge_config::{Encoding, Format, Pipeline};

use super::frame::Framer;
use super::unfolded;
use crate::window::{PLAIN_MARK, Reading, Window};
use crate::{DecodeError, Input};

/// What must come before the first object of UTF-8 NDJSON for a text pipeline to load it as that, whatever its
/// `format`, `encoding` and `records_path`. It is white space to any other reader, and empty where none is needed.
pub fn plain_mark(pipeline: &Pipeline) -> &'static str {
    let text = &pipeline.text;
    let is_plain = pipeline.format == Format::Ndjson && text.encoding == Encoding::UTF_8 && text.records_path.is_none();
    if is_plain { "" } else { PLAIN_MARK }
}

/// Finds a source's records as the pipeline would.
#[derive(Clone)]
pub struct LineWriter {
    reading: Reading,
    records_path: Option<String>,
}

impl LineWriter {
    pub fn new(pipeline: Option<&Pipeline>) -> Self {
        let records_path = pipeline.and_then(|pipeline| pipeline.text.records_path.clone());
        Self { reading: Reading::of(pipeline), records_path }
    }

    /// Checks that each record is a JSON object, writes it on one line in UTF-8, and returns their number.
    ///
    /// Only line breaks between tokens, and the indentation after them, are dropped. After an error `out` may hold
    /// the lines that came before it.
    pub fn write(&self, input: Input, out: &mut dyn Write) -> Result<u64, DecodeError> {
        let window = Window::open(input, self.reading)?;
        let records_path = self.records_path.as_deref().filter(|_| !window.is_marked_plain());
        let mut framer = Framer::new(window, records_path);
        let mut count = 0;
        while framer.next_record(|scanner, _| scanner.record(|_, _| {}))?.is_some() {
            let mut pieces = unfolded(framer.window.record()).chain(["\n"]);
            pieces.try_for_each(|piece| out.write_all(piece.as_bytes())).map_err(|error| {
                let failure = || Error::unavailable(format!("cannot write the compacted lines: {error}"));
                DecodeError::Input(Error::carried_by(&error).unwrap_or_else(failure))
            })?;
            count += 1;
        }
        Ok(count)
    }
}
