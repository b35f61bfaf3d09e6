//! A file's batches, for async code.

use filedge_base::Error;
use filedge_formats::{Batch, DecodeError, Rows};
use tokio::sync::mpsc;

use super::Loader;
use crate::fetch::{Download, Fetched};

const BATCHES_AHEAD: usize = 2;

type Item = Result<Batch, DecodeError>;

pub(super) enum Batches {
    InMemory {
        rows: Box<Rows>,
        has_begun: bool,
    },
    /// Decoded on a thread of its own, which overlaps with the download and the database. `None` is the end.
    Streamed {
        items: mpsc::Receiver<Option<Item>>,
        _download: Download,
    },
}

impl Batches {
    pub fn of(file: &Fetched, loader: &Loader) -> Self {
        let (input, download) = file.open(&loader.store);
        let rows = loader.decoder.open(input);
        if download.is_none() {
            return Self::InMemory { rows: Box::new(rows), has_begun: false };
        }
        let (sender, items) = mpsc::channel(BATCHES_AHEAD);
        tokio::task::spawn_blocking(move || {
            rows.map(Some).chain([None]).all(|item| sender.blocking_send(item).is_ok())
        });
        Self::Streamed { items, _download: download }
    }

    /// Not to be called again after an error or the end.
    pub async fn next(&mut self) -> Option<Item> {
        match self {
            Self::InMemory { rows, has_begun } => {
                let item = rows.next();
                // A small gzip can hold any number of rows, and heartbeats and stops must get their turn.
                if std::mem::replace(has_begun, true) && item.is_some() {
                    tokio::task::yield_now().await;
                }
                item
            }
            // A decoder that died must not pass for one that reached the end.
            Self::Streamed { items, .. } => items
                .recv()
                .await
                .unwrap_or_else(|| Some(Err(DecodeError::Input(Error::internal("the decoder stopped unexpectedly"))))),
        }
    }
}
