//! The stored form of the log: its names and its records.

use chrono::{DateTime, Utc};
use filedge_base::{ContentHash, Error, Result, printable};
use filedge_store::{Object, Store, Uri};
use serde::{Deserialize, Serialize};

/// The folder, inside the output, that holds the log.
pub const LOG_FOLDER: &str = ".filedge";
const FORMAT_VERSION: u64 = 1;

/// One commit. It is never changed or removed.
#[derive(Serialize, Deserialize)]
pub struct Record {
    /// Comes first, so that even a damaged line shows whose it is.
    version: u64,
    #[serde(rename = "record")]
    pub number: u64,
    /// `batch`, `tmp` and `hash` are all absent from a record that adds no line.
    pub batch: Option<String>,
    pub tmp: Option<String>,
    pub hash: Option<ContentHash>,
    pub source: String,
    time: DateTime<Utc>,
    /// The names that Python Filedge looks for in the manifest.
    #[serde(skip_deserializing)]
    sources: Vec<String>,
    pub files: Vec<Entry>,
    /// Sources with the bytes of an earlier one.
    pub duplicates: Vec<Entry>,
    /// Names that came back with the same bytes under a new version.
    pub returned: Vec<Entry>,
    pub rejected: Vec<Rejection>,
}

/// One version of a source whose lines are in this batch or an earlier one.
#[derive(Serialize, Deserialize)]
pub struct Entry {
    pub name: String,
    pub version: String,
    pub size: u64,
    pub hash: ContentHash,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_line: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lines: Option<u64>,
    /// Some record was not on the line with its own number.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub reflowed: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Rejection {
    pub name: String,
    pub version: String,
    pub reason: String,
    pub fingerprint: Option<String>,
}

/// What a line of the manifest turns out to be.
pub enum Line {
    Record(Box<Record>),
    /// Python Filedge's, with the base names of its sources.
    Legacy(Vec<String>),
    /// One of ours that cannot be read.
    Damaged,
    Unknown,
}

impl Entry {
    pub fn new(object: &Object, hash: ContentHash) -> Self {
        let (name, version) = (object.name.clone(), object.version.clone());
        Self { name, version, size: object.size, hash, first_line: None, lines: None, reflowed: false }
    }
}

impl Record {
    pub fn empty(number: u64, source: &Uri) -> Self {
        Self {
            version: FORMAT_VERSION,
            number,
            batch: None,
            tmp: None,
            hash: None,
            source: source.as_folder(),
            time: Utc::now(),
            sources: Vec::new(),
            files: Vec::new(),
            duplicates: Vec::new(),
            returned: Vec::new(),
            rejected: Vec::new(),
        }
    }

    /// Every source whose lines are in a batch, once this record is committed.
    pub fn held(&self) -> impl Iterator<Item = &Entry> {
        self.files.iter().chain(&self.duplicates).chain(&self.returned)
    }

    pub fn encode(&mut self) -> Result<Vec<u8>> {
        self.sources = self.held().map(|entry| entry.name.clone()).collect();
        let mut line = serde_json::to_vec(self).map_err(|error| Error::internal(error.to_string()))?;
        line.push(b'\n');
        Ok(line)
    }

    /// Record `number` and its stored text, if it exists.
    pub async fn read(store: &dyn Store, output: &Uri, number: u64) -> Result<Option<(Self, bytes::Bytes)>> {
        let uri = record_uri(output, number);
        let Some(text) = store.get(&uri).await? else { return Ok(None) };
        match Line::parse(&text, &uri)? {
            Line::Record(record) if record.number == number => Ok(Some((*record, text))),
            _ => Err(unusable(&uri, "is damaged")),
        }
    }

    fn is_sound(&self) -> bool {
        match (&self.batch, &self.tmp, &self.hash) {
            (Some(batch), Some(tmp), Some(_)) => !batch.contains('/') && tmp_number(tmp) == Some(self.number),
            (None, None, None) => true,
            _ => false,
        }
    }
}

impl Line {
    /// Fails only for a newer format.
    pub fn parse(text: &[u8], origin: &Uri) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u64,
        }
        #[derive(Deserialize)]
        struct Legacy {
            sources: Vec<String>,
        }

        if let Ok(record) = serde_json::from_slice::<Box<Record>>(text)
            && record.version == FORMAT_VERSION
            && record.is_sound()
        {
            return Ok(Self::Record(record));
        }
        match serde_json::from_slice(text) {
            Ok(Versioned { version }) if version > FORMAT_VERSION => Err(Error::refused(format!(
                "{}: has format version {version}, and this program reads up to {FORMAT_VERSION}; upgrade filedge",
                printable(origin.as_str())
            ))),
            Ok(_) => Ok(Self::Damaged),
            Err(_) if text.starts_with(br#"{"version":"#) => Ok(Self::Damaged),
            Err(_) => {
                Ok(serde_json::from_slice(text).map_or(Self::Unknown, |Legacy { sources }| Self::Legacy(sources)))
            }
        }
    }
}

/// The refusal for a record that is missing or damaged.
pub fn unusable(record: &Uri, fault: &str) -> Error {
    Error::refused(format!(
        "{}: this record of the compaction log {fault}, so going on could repeat rows; \
         restore it from a backup or from its line in compact_manifest.ndjson",
        printable(record.as_str())
    ))
}

pub fn log_uri(output: &Uri, name: &str) -> Uri {
    output.join(LOG_FOLDER).join(name)
}

pub fn record_uri(output: &Uri, number: u64) -> Uri {
    log_uri(output, &format!("{number:010}.json"))
}

pub fn record_number(name: &str) -> Option<u64> {
    padded_number(name.strip_suffix(".json")?)
}

/// A name that nobody else writes. The attempts at one record are listed in the order in which they began.
pub fn tmp_name(number: u64) -> String {
    format!("{number:010}-{}-{}.tmp", stamp(Utc::now()), uuid::Uuid::new_v4().simple())
}

/// The record that a `.tmp` was written for.
pub fn tmp_number(name: &str) -> Option<u64> {
    padded_number(name.strip_suffix(".tmp")?.split_once('-')?.0)
}

pub fn batch_name(started: DateTime<Utc>, number: u64, compress: bool) -> String {
    format!("{}_{number:04}.ndjson{}", stamp(started), if compress { ".gz" } else { "" })
}

/// The record that a batch's name points to.
pub fn batch_number(name: &str) -> Option<u64> {
    let (stamp, number) = name.trim_end_matches(".gz").strip_suffix(".ndjson")?.split_once('_')?;
    let is_stamp = stamp.len() == 21 && stamp.bytes().all(|byte| byte.is_ascii_digit() || byte == b'T');
    number.parse().ok().filter(|_| is_stamp)
}

fn stamp(time: DateTime<Utc>) -> String {
    time.format("%Y%m%dT%H%M%S%6f").to_string()
}

fn padded_number(digits: &str) -> Option<u64> {
    let is_padded = digits.len() == 10 && digits.bytes().all(|byte| byte.is_ascii_digit());
    digits.parse().ok().filter(|number| is_padded && *number > 0)
}
