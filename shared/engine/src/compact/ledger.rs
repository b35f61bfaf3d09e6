//! What the records say, arranged for looking up the sources of one job.

use std::collections::{BTreeMap, HashMap, HashSet};

use filedge_base::ContentHash;
use filedge_store::Object;

use super::CompactJob;
use super::record::{Record, Rejection};

pub struct Ledger {
    source: String,
    fingerprint: Option<String>,
    last_record: u64,
    batches: BTreeMap<u64, Batch>,
    batch_hashes: HashSet<ContentHash>,
    /// The record that took in each distinct content, from whichever source prefix.
    contents: HashMap<ContentHash, u64>,
    held: HashMap<Box<str>, Vec<Held>>,
    rejected: HashMap<String, Vec<Rejection>>,
    legacy: HashSet<String>,
}

pub struct Batch {
    pub name: String,
    pub tmp: String,
}

struct Held {
    version: Box<str>,
    size: u64,
    hash: ContentHash,
}

/// What the log says of one version of a source.
pub enum Standing<'a> {
    New,
    /// Its lines went into the batch of this record.
    Held(u64),
    /// Python Filedge compacted some version of this name.
    Legacy,
    Rejected(&'a str),
}

impl Ledger {
    pub fn new(job: &CompactJob) -> Self {
        Self {
            source: job.source.as_folder(),
            fingerprint: job.pipeline.as_ref().map(|pipeline| pipeline.fingerprint()),
            last_record: 0,
            batches: BTreeMap::new(),
            batch_hashes: HashSet::new(),
            contents: HashMap::new(),
            held: HashMap::new(),
            rejected: HashMap::new(),
            legacy: HashSet::new(),
        }
    }

    /// Takes the record that follows the last.
    pub fn enter(&mut self, record: Record) {
        self.last_record = record.number;
        for entry in record.held() {
            self.contents.entry(entry.hash).or_insert(record.number);
        }
        self.batch_hashes.extend(record.hash);
        if let Some((name, tmp)) = record.batch.zip(record.tmp) {
            self.batches.insert(record.number, Batch { name, tmp });
        }
        if record.source != self.source {
            return;
        }
        for entry in [record.files, record.duplicates, record.returned].into_iter().flatten() {
            let versions = self.held.entry(entry.name.into()).or_insert_with(|| Vec::with_capacity(1));
            versions.push(Held { version: entry.version.into(), size: entry.size, hash: entry.hash });
        }
        for rejection in record.rejected.into_iter().filter(|rejection| rejection.fingerprint == self.fingerprint) {
            self.rejected.entry(rejection.name.clone()).or_insert_with(|| Vec::with_capacity(1)).push(rejection);
        }
    }

    pub fn enter_legacy(&mut self, names: Vec<String>) {
        self.legacy.extend(names);
    }

    pub fn standing(&self, object: &Object) -> Standing<'_> {
        let mut versions = self.versions(&object.name).iter();
        if let Some(held) = versions.find(|held| *held.version == object.version && held.size == object.size) {
            return Standing::Held(self.contents[&held.hash]);
        }
        if self.legacy.contains(&object.name) {
            return Standing::Legacy;
        }
        let mut rejections = self.rejected.get(&object.name).into_iter().flatten();
        let rejection = rejections.find(|rejection| rejection.version == object.version);
        rejection.map_or(Standing::New, |rejection| Standing::Rejected(&rejection.reason))
    }

    /// Whether any version of this name was compacted.
    pub fn holds_name(&self, name: &str) -> bool {
        self.held.contains_key(name) || self.legacy.contains(name)
    }

    pub fn holds_name_with(&self, name: &str, hash: ContentHash) -> bool {
        self.versions(name).iter().any(|held| held.hash == hash)
    }

    pub fn holds_content(&self, hash: ContentHash) -> bool {
        self.contents.contains_key(&hash)
    }

    pub fn has_batch_with(&self, hash: ContentHash) -> bool {
        self.batch_hashes.contains(&hash)
    }

    pub fn batch(&self, record: u64) -> Option<&Batch> {
        self.batches.get(&record)
    }

    pub fn fingerprint(&self) -> Option<String> {
        self.fingerprint.clone()
    }

    pub fn last_record(&self) -> u64 {
        self.last_record
    }

    pub fn last_batch(&self) -> u64 {
        self.batches.keys().next_back().copied().unwrap_or(0)
    }

    fn versions(&self, name: &str) -> &[Held] {
        self.held.get(name).map_or(&[], Vec::as_slice)
    }
}
