//! A file's batches, for async code.

use std::ops::ControlFlow;

use filedge_base::Error;
use filedge_formats::{Batch, DecodeError, Rows};
use tokio::sync::mpsc;

use super::Loader;
use crate::fetch::{Download, Fetched};

const BATCHES_AHEAD: usize = 2;

type Item = Result<Batch, DecodeError>;

/// What is known of a file only at its end.
#[derive(Default)]
pub(super) struct Ending {
    pub is_blank: bool,
    pub undeclared: Vec<String>,
}

impl Ending {
    fn of(rows: &Rows) -> Self {
        Self { is_blank: rows.is_blank(), undeclared: rows.undeclared() }
    }
}

pub(super) enum Batches {
    InMemory {
        rows: Box<Rows>,
        has_begun: bool,
    },
    /// Decoded on a thread of its own, which overlaps with the download and the database.
    Streamed {
        items: mpsc::Receiver<ControlFlow<Ending, Item>>,
        ending: Ending,
        _download: Download,
    },
}

impl Batches {
    pub fn of(file: &Fetched, loader: &Loader) -> Self {
        let (input, download) = file.open_as(loader.pipeline.format, &loader.store);
        let mut rows = loader.decoder.open(input);
        if download.is_none() {
            return Self::InMemory { rows: Box::new(rows), has_begun: false };
        }
        let (sender, items) = mpsc::channel(BATCHES_AHEAD);
        tokio::task::spawn_blocking(move || {
            rows.all(|item| sender.blocking_send(ControlFlow::Continue(item)).is_ok())
                && sender.blocking_send(ControlFlow::Break(Ending::of(&rows))).is_ok()
        });
        Self::Streamed { items, ending: Ending::default(), _download: download }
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
            Self::Streamed { items, ending, .. } => match items.recv().await {
                Some(ControlFlow::Continue(item)) => Some(item),
                Some(ControlFlow::Break(reached)) => {
                    *ending = reached;
                    None
                }
                // A decoder that died must not pass for one that reached the end.
                None => Some(Err(DecodeError::Input(Error::internal("the decoder stopped unexpectedly")))),
            },
        }
    }

    /// Only after the last batch.
    pub fn ending(self) -> Ending {
        match self {
            Self::InMemory { rows, .. } => Ending::of(&rows),
            Self::Streamed { ending, .. } => ending,
        }
    }
}
