//! Reading one version of an object, so that the bytes hashed are the bytes used.

use std::io::{self, Read};
use std::sync::Arc;

use bytes::{Buf, Bytes};
use filedge_base::{ContentHash, Error, ErrorKind, Hasher, Result};
use filedge_formats::Input;
use filedge_store::{ByteStream, Object, Store, Uri};
use futures::TryStreamExt;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

/// An object up to this size is read once, into memory. A larger one is streamed once to hash it and again to use it.
pub(crate) const SMALL_BYTES: u64 = 4 << 20;
/// Enough to hide a store's latency, and far below the 1,024 descriptors of a Lambda function.
pub(crate) const CONCURRENT_GETS: usize = 128;
const CHASES: usize = 3;

#[derive(Clone)]
pub(crate) struct Fetched {
    pub uri: Uri,
    /// The version that was read, which may be newer than the one listed.
    pub object: Object,
    pub hash: ContentHash,
    /// `None` for a large object.
    pub bytes: Option<Bytes>,
}

/// Follows an object that is overwritten meanwhile. `None` if it is gone.
pub(crate) async fn fetch(store: &dyn Store, folder: &Uri, mut object: Object) -> Result<Option<Fetched>> {
    let uri = folder.join(&object.name);
    for _ in 0..CHASES {
        match read(store, &uri, &object).await {
            Ok((hash, bytes)) => return Ok(Some(Fetched { uri, object, hash, bytes })),
            Err(error) if error.is(ErrorKind::Changed) || error.is(ErrorKind::NotFound) => {}
            Err(error) => return Err(error),
        }
        let Some(current) = store.head(&uri).await? else { return Ok(None) };
        object = current;
    }
    Err(keeps_changing(&uri))
}

pub(crate) fn keeps_changing(uri: &Uri) -> Error {
    Error::new(ErrorKind::Changed, "keeps changing; write it under a .tmp name, then rename it").about(uri)
}

async fn read(store: &dyn Store, uri: &Uri, object: &Object) -> Result<(ContentHash, Option<Bytes>)> {
    if object.size <= SMALL_BYTES {
        let bytes = store.read_range(uri, object, 0..object.size).await?;
        return Ok((ContentHash::of(&bytes), Some(bytes)));
    }
    let mut hasher = Hasher::default();
    let mut chunks = store.stream(uri, object);
    while let Some(chunk) = chunks.try_next().await? {
        hasher.update(&chunk);
    }
    Ok((hasher.finish(), None))
}

/// Keeps a large object's bytes flowing. Dropping it makes the reader fail, which frees its thread.
pub(crate) type Download = Option<AbortOnDropHandle<()>>;

impl Fetched {
    /// The bytes again. With a `Download`, reading blocks, and ends in `Changed` unless the hash is the same.
    pub fn open(&self, store: &Arc<dyn Store>) -> (Input, Download) {
        if let Some(bytes) = &self.bytes {
            return (Input::Bytes(bytes.clone()), None);
        }
        let (sender, chunks) = mpsc::channel(1);
        let (source, uri, hash) = (store.stream(&self.uri, &self.object), self.uri.clone(), self.hash);
        let download = tokio::spawn(async move {
            let end = relay(source, &sender).await.and_then(|read| match read == hash {
                true => Ok(None),
                false => Err(Error::new(ErrorKind::Changed, "changed while it was being read").about(&uri)),
            });
            let _reader_may_be_gone = sender.send(end).await;
        });
        let reader = ChunkReader { chunks, current: Bytes::new(), is_finished: false };
        (Input::Reader(Box::new(reader)), Some(AbortOnDropHandle::new(download)))
    }
}

/// `None` is the end, and says that the hash was right.
type Chunk = Result<Option<Bytes>>;

async fn relay(mut source: ByteStream, sender: &mpsc::Sender<Chunk>) -> Result<ContentHash> {
    let mut hasher = Hasher::default();
    while let Some(chunk) = source.try_next().await? {
        hasher.update(&chunk);
        sender.send(Ok(Some(chunk))).await.map_err(|_| abandoned())?;
    }
    Ok(hasher.finish())
}

fn abandoned() -> Error {
    Error::new(ErrorKind::Stopped, "the download was abandoned")
}

struct ChunkReader {
    chunks: mpsc::Receiver<Chunk>,
    current: Bytes,
    is_finished: bool,
}

impl Read for ChunkReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.current.is_empty() && !self.is_finished {
            match self.chunks.blocking_recv().ok_or_else(abandoned)?? {
                Some(chunk) => self.current = chunk,
                None => self.is_finished = true,
            }
        }
        let count = buffer.len().min(self.current.len());
        self.current.copy_to_slice(&mut buffer[..count]);
        Ok(count)
    }
}
