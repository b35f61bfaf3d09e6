//! The next record and its batch, while they are put together.

use std::collections::HashSet;

use chrono::{DateTime, Utc};
use filedge_base::{ContentHash, Error, Result};
use filedge_formats::{Lines, plain_mark};
use filedge_store::{Object, Store};

use super::CompactJob;
use super::ledger::Ledger;
use super::merge::{Merged, Merger};
use super::record::{Entry, Record, Rejection, batch_name, log_uri, tmp_name};
use super::writer::BatchWriter;
use crate::Control;
use crate::fetch::Fetched;

const MIB: u64 = 1 << 20;
const MAX_BATCH_BYTES: u64 = 256 * MIB;
/// Bounds a record whose sources add no file to its batch.
const MAX_OTHER_ENTRIES: usize = 10_000;

/// The input at which a batch ends. Under a deadline it is small enough to be written, and loaded, in like time.
pub fn byte_cap(control: &Control) -> u64 {
    control.allowance().map_or(MAX_BATCH_BYTES, |time| time.as_secs().saturating_mul(MIB).clamp(MIB, MAX_BATCH_BYTES))
}

pub struct Draft<'a> {
    job: &'a CompactJob,
    tmp: String,
    pub record: Record,
    pub writer: BatchWriter<'a>,
    /// The sources in the record, as they were read.
    pub objects: Vec<Object>,
    pub lines: u64,
    contents: HashSet<ContentHash>,
    stored_bytes: u64,
}

impl<'a> Draft<'a> {
    pub fn new(store: &'a dyn Store, job: &'a CompactJob, number: u64) -> Self {
        let tmp = tmp_name(number);
        let mark = job.pipeline.as_deref().map_or("", plain_mark);
        let writer = BatchWriter::new(store, log_uri(&job.output, &tmp), job.compress, mark);
        let record = Record::empty(number, &job.source);
        Self { job, tmp, record, writer, objects: Vec::new(), lines: 0, contents: HashSet::new(), stored_bytes: 0 }
    }

    pub fn has_room_for(&self, next: &Object, byte_cap: u64) -> bool {
        let files = self.record.files.len();
        let fits = self.stored_bytes.max(self.writer.text_bytes()) + next.size <= byte_cap;
        self.objects.is_empty()
            || (fits && files < self.job.max_files && self.objects.len() - files < MAX_OTHER_ENTRIES)
    }

    /// Takes in a source that the log does not hold. The inner error is the source's, and spoils the draft.
    pub async fn add(
        &mut self,
        source: Fetched,
        ledger: &Ledger,
        merger: &mut Merger<'_>,
    ) -> Result<Result<(), Error>> {
        let entry = Entry::new(&source.object, source.hash);
        if ledger.holds_name_with(&entry.name, entry.hash) {
            self.record.returned.push(entry);
        } else if ledger.holds_content(entry.hash) || self.contents.contains(&entry.hash) {
            self.record.duplicates.push(entry);
        } else {
            match merger.merge(&source, &mut self.writer).await? {
                Merged::Lines(Lines { count: lines, is_reflowed: reflowed }) => {
                    self.contents.insert(entry.hash);
                    self.stored_bytes += entry.size;
                    self.record.files.push(Entry {
                        first_line: Some(self.lines + 1),
                        lines: Some(lines),
                        reflowed,
                        ..entry
                    });
                    self.lines += lines;
                }
                Merged::Bad(reason) => {
                    let Entry { name, version, .. } = entry;
                    self.record.rejected.push(Rejection { name, version, reason, fingerprint: ledger.fingerprint() });
                }
                Merged::Interrupted(error) => return Ok(Err(error)),
            }
        }
        self.objects.push(source.object);
        Ok(Ok(()))
    }

    /// Completes the `.tmp` and names it in the record, unless there is no line to write.
    pub async fn seal(&mut self, ledger: &Ledger, started: DateTime<Utc>) -> Result<()> {
        if self.lines > 0 {
            self.record.hash = Some(self.writer.finish(|hash| ledger.has_batch_with(hash)).await?);
            self.record.tmp = Some(self.tmp.clone());
            self.record.batch = Some(batch_name(started, self.record.number, self.job.compress));
        }
        Ok(())
    }
}
