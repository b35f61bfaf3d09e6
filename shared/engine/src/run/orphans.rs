//! Unfinished records whose object has been overwritten or deleted, which no listing leads to any more.

use filedge_audit::{Candidate, Failure, FileRecord, FileState, Sighting};
use filedge_base::Result;

use super::claim::by_hash;
use super::commit::mark_of;
use super::{Run, lock};
use crate::selection::Filter;

const DELETED: &str = "was deleted before it was loaded; put it back to load it";

impl Run {
    pub(super) async fn settle_orphans(&self) -> Result<()> {
        let (audit, by) = (&self.loader.audit, &self.claimant);
        let filter = Filter::of(Some(&self.loader.pipeline), &self.folder);
        let mut records = audit.unfinished_files(&by.destination, &by.folder).await?;
        records.retain(|record| {
            record.state != FileState::Held
                && filter.is_data(&record.name)
                && !lock(&self.taken_up).contains(&record.hash)
        });
        if records.is_empty() {
            return Ok(());
        }
        let names: Vec<_> = records.iter().map(|record| record.name.as_str()).collect();
        let sightings = audit.sightings(&by.destination, &by.folder, &names).await?;
        let sightings: std::collections::HashMap<_, _> =
            sightings.iter().map(|(sighting, _)| (sighting.name.as_str(), sighting)).collect();
        for record in &records {
            let successor = sightings.get(record.name.as_str()).filter(|sighting| sighting.hash != record.hash);
            // A bad file that was simply deleted stays a failure: its rows never arrived.
            if record.state != FileState::Failed || successor.is_some() {
                self.settle_orphan(record, successor.copied()).await?;
            }
        }
        Ok(())
    }

    async fn settle_orphan(&self, record: &FileRecord, successor: Option<&Sighting>) -> Result<()> {
        let (audit, by) = (&self.loader.audit, &self.claimant);
        let current = self.loader.store.head(&self.folder.join(&record.name)).await?;
        let is_current = |sighting: &&Sighting| current.as_ref().is_none_or(|now| now.version == sighting.version);
        let successor = successor.filter(is_current);
        if current.is_some() && successor.is_none() {
            return Ok(());
        }

        // Its worker may have committed the rows and then died.
        let receipt = by_hash(self.table.receipts(&[record.hash]).await?, |receipt| receipt.hash).remove(&record.hash);
        if let (None, Some(successor)) = (receipt, successor) {
            let earlier = Sighting { hash: record.hash, ..successor.clone() };
            return audit.supersede(&by.destination, &by.folder, &[earlier]).await;
        }
        let candidate = Candidate { hash: record.hash, name: &record.name };
        let Some(claim) = audit.claim_known(by, &[candidate], self.lease(), u64::MAX).await?.pop() else {
            return Ok(());
        };
        match receipt.filter(|receipt| receipt.generation >= claim.generation) {
            Some(receipt) => audit.mark_committed(by, &[mark_of(&receipt)]).await,
            None => audit.mark_failed(by, &[Failure { hash: record.hash, error: DELETED.into(), attempts: 0 }]).await,
        }
    }
}
