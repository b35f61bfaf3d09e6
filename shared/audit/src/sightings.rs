//! Which bytes each object held. A sighting only saves a read: losing one never repeats a row.

use std::time::Duration;

use filedge_base::{ContentHash, Result};
use serde::Serialize;

use crate::sql::{Join, milliseconds, set};
use crate::{Audit, FileRecord, FileState};

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Sighting {
    pub name: String,
    pub version: String,
    pub size: u64,
    pub hash: ContentHash,
}

#[derive(Serialize)]
struct Named<'a> {
    name: &'a str,
}

impl Audit {
    /// The last sighting of each of these names, if it has one, with the record of the file that it held.
    pub async fn sightings(
        &self,
        destination: &str,
        folder: &str,
        names: &[&str],
    ) -> Result<Vec<(Sighting, Option<FileRecord>)>> {
        let statement = format!(
            "SELECT s.name, s.version, s.size, s.content_hash, {} FROM {} {} {}",
            FileRecord::columns(self.sql),
            self.sql.set("name text"),
            self.sql.probe(
                Join::Inner,
                "filedge_sightings",
                "s",
                "s.folder = $3 AND s.name = r.name AND s.destination = $2"
            ),
            self.sql.probe(Join::Left, "etl_file_audit", "f", "f.content_hash = s.content_hash AND f.destination = $2"),
        );
        let rows = self.db.query(&statement, &[named(names)?, destination.into(), folder.into()]).await?;
        rows.into_iter()
            .map(|mut row| {
                let (name, version, size) = (row.text()?, row.text()?, row.count()?);
                Ok((Sighting { name, version, size, hash: row.text()?.parse()? }, FileRecord::read(&mut row)?))
            })
            .collect()
    }

    pub async fn record_sightings(&self, destination: &str, folder: &str, sightings: &[Sighting]) -> Result<()> {
        if sightings.is_empty() {
            return Ok(());
        }
        let statement = format!(
            "INSERT INTO filedge_sightings (destination, folder, name, version, size, content_hash, seen_at)
             SELECT $2, $3, r.name, r.version, r.size, r.hash, {} FROM {} WHERE true
             ON CONFLICT (folder, name, destination) DO UPDATE SET version = excluded.version, size = excluded.size,
                 content_hash = excluded.content_hash, seen_at = excluded.seen_at",
            self.sql.now(),
            self.sql.set("name text, version text, size bigint, hash text"),
        );
        self.db
            .query(&statement, &[set(sightings, |seen| &seen.name)?, destination.into(), folder.into()])
            .await
            .map(drop)
    }

    /// These objects now hold other bytes, so their earlier content stops showing as failed or unfinished.
    pub async fn supersede(&self, destination: &str, folder: &str, earlier: &[Sighting]) -> Result<()> {
        if earlier.is_empty() {
            return Ok(());
        }
        let now = self.sql.now();
        let never_loaded = format!(
            "f.source_dir = $3 AND f.filename = r.name
             AND (f.state IN ('PENDING', 'FAILED') OR (f.state = 'PROCESSING' AND {}))",
            self.sql.has_lapsed(),
        );
        let assignments = format!("state = 'SUPERSEDED', lease_until = NULL, updated_at = {now}");
        let statement = self.sql.update_set("name text, hash text", &never_loaded, &assignments);
        let earlier = set(earlier, |seen| (seen.hash, &seen.name))?;
        self.db.query(&statement, &[earlier, destination.into(), folder.into()]).await.map(drop)
    }

    /// Gives a FAILED file the name of another object that was last seen with its bytes. False if there is none.
    ///
    /// It reads every sighting, which is cheaper than an index for so rare a case.
    pub async fn move_failure_to_copy(&self, destination: &str, file: &FileRecord) -> Result<bool> {
        if file.state != FileState::Failed {
            return Ok(false);
        }
        let statement = "UPDATE etl_file_audit AS f SET source_dir = s.folder, filename = s.name
             FROM (SELECT folder, name FROM filedge_sightings WHERE content_hash = $1 AND destination = $2 LIMIT 1) AS s
             WHERE f.content_hash = $1 AND f.destination = $2 AND f.state = 'FAILED' RETURNING 1";
        Ok(!self.db.query(statement, &[file.hash.to_string().into(), destination.into()]).await?.is_empty())
    }

    /// Deletes the sightings that are at least this old, in short statements, and returns how many there were.
    pub async fn prune_sightings(&self, age: Duration) -> Result<u64> {
        const AT_ONCE: usize = 20_000;
        if !self.prepare_to_read().await? {
            return Ok(0);
        }
        let statement = format!(
            "DELETE FROM filedge_sightings WHERE (folder, name, destination) IN (
                 SELECT folder, name, destination FROM filedge_sightings WHERE seen_at <= {} LIMIT {AT_ONCE})
             RETURNING 1",
            self.sql.now_plus("(-$1)"),
        );
        let mut pruned = 0;
        loop {
            let deleted = self.db.query(&statement, &[milliseconds(age)]).await?.len();
            pruned += deleted as u64;
            if deleted < AT_ONCE {
                return Ok(pruned);
            }
        }
    }

    /// Notes objects that were gone before they could be read, and returns how many of them had never been read.
    pub async fn record_missing(&self, folder: &str, names: &[&str]) -> Result<u64> {
        if names.is_empty() {
            return Ok(0);
        }
        let statement = format!(
            "INSERT INTO filedge_missing (folder, name, noticed_at) SELECT $2, r.name, {} FROM {} WHERE {}
             ON CONFLICT (folder, name) DO UPDATE SET noticed_at = excluded.noticed_at RETURNING 1",
            self.sql.now(),
            self.sql.set("name text"),
            never_sighted("$2", "r.name"),
        );
        Ok(self.db.query(&statement, &[named(names)?, folder.into()]).await?.len() as u64)
    }
}

/// A predicate on an object. Unlike NOT EXISTS, it probes the index and keeps the rows in their order.
pub(crate) fn never_sighted(folder: &str, name: &str) -> String {
    format!("(SELECT 1 FROM filedge_sightings AS s WHERE s.folder = {folder} AND s.name = {name} LIMIT 1) IS NULL")
}

fn named(names: &[&str]) -> Result<filedge_sql::Value> {
    set(&names.iter().map(|name| Named { name }).collect::<Vec<_>>(), |named| named.name)
}
