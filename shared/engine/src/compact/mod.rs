//! Merging many small NDJSON files into a few batches, with the output folder as its own log.

use std::sync::Arc;

use filedge_base::Result;
use filedge_config::Pipeline;
use filedge_store::{Store, Uri};
use serde::Serialize;

use crate::{Control, FileProblem, Outcome};

#[derive(Clone, Debug)]
pub struct CompactJob {
    pub source: Uri,
    pub output: Uri,
    pub max_files: usize,
    pub compress: bool,
    pub delete_source: bool,
    /// With a pipeline, a source that would not load is left out.
    pub pipeline: Option<Arc<Pipeline>>,
}

#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct CompactSummary {
    pub batches_written: u64,
    pub files_compacted: u64,
    pub lines_written: u64,
    /// The data objects listed.
    pub files_scanned: u64,
    pub already_compacted: u64,
    /// Sources left where they are, this time or earlier, because they are bad or cannot be read.
    pub failed: u64,
    pub overwritten: u64,
    /// Listed, and gone before they could be read.
    pub missing: u64,
    pub ignored: u64,
    /// Sources that are left for the next run, since this one was cut short.
    pub remaining: u64,
    pub deleted: u64,
    pub batches: Vec<String>,
    pub failures: Vec<FileProblem>,
    pub failed_deletes: Vec<FileProblem>,
    pub warnings: Vec<String>,
    pub duration_s: f64,
}

/// What a partition knows of a compaction before it starts.
#[derive(Default)]
pub(crate) struct Expectation<'a> {
    /// A log that ends before this record is refused.
    pub last_record: u64,
    /// Names that events have announced.
    pub told: &'a [String],
}

/// What a partition learns from a compaction, beyond the summary.
#[derive(Default)]
pub(crate) struct LogFacts {
    /// The number of the last record; zero if there is none.
    pub last_record: u64,
    /// The number of the last record that has a batch.
    pub last_batch: u64,
    /// Sources that vanished, and told names that neither the listing nor the log holds.
    pub missing: Vec<String>,
}

/// A committed batch. Its file may not have been published yet.
pub(crate) struct CommittedBatch {
    pub record: u64,
    pub name: String,
    pub hash: filedge_base::ContentHash,
}

pub async fn compact(store: &Arc<dyn Store>, job: &CompactJob, control: &Control) -> Outcome<CompactSummary> {
    compact_expecting(store, job, &Expectation::default(), control).await.0
}

pub(crate) async fn compact_expecting(
    _store: &Arc<dyn Store>,
    _job: &CompactJob,
    _expectation: &Expectation<'_>,
    _control: &Control,
) -> (Outcome<CompactSummary>, LogFacts) {
    unimplemented!()
}

/// The batches of the records after number `after`, in order. It reads only those records, and writes nothing.
pub(crate) async fn batches_after(_store: &dyn Store, _output: &Uri, _after: u64) -> Result<Vec<CommittedBatch>> {
    unimplemented!()
}
