//! Compaction, called as a library on local folders and on S3.

mod batches;
mod faults;
mod log;
mod meddler;
mod s3;
mod sources;

use std::fs;
use std::io::{Read, Write};
use std::path::PathBuf;
use std::sync::Arc;

use filedge_base::{Error, ErrorKind};
use filedge_engine::{CompactJob, CompactSummary, Control, Outcome, compact};
use filedge_store::{Store, Stores, Uri};
use flate2::Compression;
use flate2::read::MultiGzDecoder;
use flate2::write::GzEncoder;
use serde_json::Value;
use tempfile::TempDir;

const MANIFEST: &str = "out/.filedge/compact_manifest.ndjson";

/// A local folder with a job from `in` to `out`. Clones share the folder.
#[derive(Clone)]
struct Site {
    root: Arc<TempDir>,
    job: CompactJob,
}

impl Site {
    fn new() -> Self {
        let root = Arc::new(tempfile::tempdir().unwrap());
        fs::create_dir(root.path().join("in")).unwrap();
        Self { job: job(root.path().to_str().unwrap()), root }
    }

    fn with(&self, change: impl FnOnce(&mut CompactJob)) -> Self {
        let mut site = self.clone();
        change(&mut site.job);
        site
    }

    fn reading(&self, folder: &str) -> Self {
        self.with(|job| job.source = self.uri(folder))
    }

    fn deleting(&self) -> Self {
        self.with(|job| job.delete_source = true)
    }

    fn path(&self, relative: &str) -> PathBuf {
        self.root.path().join(relative)
    }

    fn uri(&self, relative: &str) -> Uri {
        Uri::parse(self.path(relative).to_str().unwrap()).unwrap()
    }

    /// Replaces the file whole, as a careful producer does.
    fn write(&self, relative: &str, bytes: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(relative).parent().unwrap()).unwrap();
        fs::write(self.path("staged"), bytes).unwrap();
        fs::rename(self.path("staged"), self.path(relative)).unwrap();
    }

    /// One source for each id, which holds that id's row.
    fn land(&self, ids: impl IntoIterator<Item = u64>) {
        ids.into_iter().for_each(|id| self.write(&format!("in/{id:04}.json"), rows([id])));
    }

    fn read(&self, relative: &str) -> String {
        unpack(&fs::read(self.path(relative)).unwrap())
    }

    fn names(&self, folder: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(folder)).into_iter().flatten();
        let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    /// In the order of their records.
    fn batches(&self) -> Vec<String> {
        let mut names = self.names("out");
        names.retain(|name| name != ".filedge");
        names.sort_by_key(|name| name.split_once('_').unwrap().1.to_owned());
        names
    }

    /// The text of every batch.
    fn text(&self) -> String {
        self.batches().iter().map(|name| self.read(&format!("out/{name}"))).collect()
    }

    fn tmps(&self) -> Vec<String> {
        let names = ["in", "out", "out/.filedge"].into_iter().flat_map(|folder| self.names(folder));
        names.filter(|name| name.ends_with(".tmp")).collect()
    }

    fn record(&self, number: u64) -> Value {
        serde_json::from_str(&self.read(&record_path(number))).unwrap()
    }

    /// Runs as a task, which proves that a compaction can be one.
    async fn attempt(&self, store: Arc<dyn Store>, control: Control) -> Outcome<CompactSummary> {
        let job = self.job.clone();
        checked(tokio::spawn(async move { compact(&store, &job, &control).await }).await.unwrap())
    }

    async fn compact_on(&self, store: Arc<dyn Store>) -> CompactSummary {
        succeeded(self.attempt(store, Control::default()).await)
    }

    async fn compact(&self) -> CompactSummary {
        self.compact_on(local()).await
    }

    async fn assert_refused(&self, kind: ErrorKind, said: &str) {
        let before = (self.names("out"), self.names("out/.filedge"));
        let error = failed(self.attempt(local(), Control::default()).await, kind);
        assert!(error.to_string().contains(said), "{error}");
        assert_eq!((self.names("out"), self.names("out/.filedge")), before);
    }
}

fn job(root: &str) -> CompactJob {
    let root = Uri::parse(root).unwrap();
    let (source, output) = (root.join("in"), root.join("out"));
    CompactJob { source, output, max_files: 1000, compress: false, delete_source: false, pipeline: None }
}

fn local() -> Arc<dyn Store> {
    Arc::new(Stores::with_env(|name| panic!("a local folder asked for {name}")))
}

fn record_path(number: u64) -> String {
    format!("out/.filedge/{number:010}.json")
}

fn checked(outcome: Outcome<CompactSummary>) -> Outcome<CompactSummary> {
    let s = &outcome.summary;
    let accounted = s.files_compacted + s.already_compacted + s.duplicates + s.failed + s.missing + s.remaining;
    assert_eq!(accounted, s.files_scanned, "{s:?}");
    outcome
}

#[track_caller]
fn succeeded(outcome: Outcome<CompactSummary>) -> CompactSummary {
    assert_eq!((outcome.error, outcome.summary.remaining), (None, 0));
    outcome.summary
}

#[track_caller]
fn failed(outcome: Outcome<CompactSummary>, kind: ErrorKind) -> Error {
    let error = outcome.error.expect("an error");
    assert_eq!(error.kind(), kind, "{error}");
    error
}

fn rows(ids: impl IntoIterator<Item = u64>) -> String {
    ids.into_iter().map(|id| format!("{{\"id\":{id}}}\n")).collect()
}

/// More than is ever held in memory, in few rows.
fn large(id: u64) -> String {
    format!("{{\"id\":{id},\"pad\":\"{}\"}}\n", "x".repeat(100_000)).repeat(45)
}

fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}

fn unpack(bytes: &[u8]) -> String {
    if !bytes.starts_with(b"\x1f\x8b") {
        return String::from_utf8(bytes.into()).unwrap();
    }
    let mut text = String::new();
    MultiGzDecoder::new(bytes).read_to_string(&mut text).unwrap();
    text
}
