//! One transaction: a group's rows, then its receipts.

use filedge_base::{Error, ErrorKind};
use filedge_destinations::{Load, LoadError, Plan, Receipt};
use filedge_formats::{Batch, DecodeError};

use super::Run;
use super::commit::Claimed;
use super::decode::Batches;
use super::tally::log_file_start;
use crate::fetch::Fetched;

/// So much of a file is decoded before any of it is sent, so that a small bad file costs its group no rollback.
const HELD_BACK_BYTES: usize = 2 << 20;

/// Why nothing was committed, or why that is not known.
pub(super) enum Setback {
    /// A file turned out bad when it was too late to leave it out. It now carries its fault.
    Spoiled,
    /// The file at this index was overwritten or deleted as it was read.
    Changed(usize),
    Failed(LoadError),
}

impl<E: Into<LoadError>> From<E> for Setback {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

impl Run {
    /// Commits the files that decode, and returns their receipts in order. The others get a fault.
    pub(super) async fn write(&self, group: &mut [Claimed]) -> Result<Vec<Receipt>, Setback> {
        let plan = Plan {
            run_id: self.claimant.run_id.clone(),
            replaces: group.iter().filter_map(|claimed| claimed.replaces).collect(),
            patience: self.lease(),
        };
        let mut load = self.table.begin(&plan).await?;
        let mut receipts = Vec::new();
        for (index, claimed) in group.iter_mut().enumerate() {
            let mut rows = 0;
            match self.send(&claimed.file, &mut *load, &mut rows).await? {
                Ok(()) => {
                    let (hash, generation) = (claimed.file.hash, claimed.generation);
                    receipts.push(Receipt { hash, generation, rows, quarantined_rows: 0 });
                }
                Err(DecodeError::Bad(row)) => {
                    claimed.blame(row);
                    if rows > 0 || claimed.replaces.is_some() {
                        return Err(Setback::Spoiled);
                    }
                }
                Err(DecodeError::Input(error)) if has_changed(&error) => return Err(Setback::Changed(index)),
                Err(DecodeError::Input(error)) => return Err(error.into()),
            }
        }
        if !receipts.is_empty() {
            load.commit(&receipts).await?;
        }
        Ok(receipts)
    }

    /// Counts what it has sent in `rows`.
    async fn send(
        &self,
        file: &Fetched,
        load: &mut dyn Load,
        rows: &mut u64,
    ) -> Result<Result<(), DecodeError>, LoadError> {
        log_file_start(&file.uri);
        let mut batches = Batches::of(file, &self.loader);
        let (mut held, mut decoded_bytes) = (Vec::<Batch>::new(), 0);
        loop {
            let batch = match batches.next().await.transpose() {
                Ok(batch) => batch,
                Err(error) => return Ok(Err(error)),
            };
            let is_over = batch.is_none();
            decoded_bytes += batch.as_ref().map_or(0, |batch| batch.records.get_array_memory_size());
            held.extend(batch);
            if is_over || decoded_bytes > HELD_BACK_BYTES {
                for Batch { records, .. } in held.drain(..) {
                    *rows += records.num_rows() as u64;
                    load.write(&file.hash, &records).await?;
                    self.tally().note_rows_sent(&file.uri, records.num_rows() as u64, *rows);
                }
            }
            if is_over {
                return Ok(Ok(()));
            }
        }
    }

    /// The line on which a file's row, counted from 0, begins.
    pub(super) async fn line_of(&self, file: &Fetched, row: Option<u64>) -> Option<u64> {
        let mut row = usize::try_from(row?).ok()?;
        let mut batches = Batches::of(file, &self.loader);
        loop {
            let lines = batches.next().await?.ok()?.lines;
            match lines.get(row) {
                Some(line) => return Some(*line),
                None => row -= lines.len(),
            }
        }
    }
}

fn has_changed(error: &Error) -> bool {
    error.is(ErrorKind::Changed) || error.is(ErrorKind::NotFound)
}
