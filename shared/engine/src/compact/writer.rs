//! Writing one batch to its `.tmp`.

use std::io::{self, Write};
use std::mem;

use filedge_base::{ContentHash, Error, Hasher, Result, failpoint};
use filedge_store::{Store, Upload, Uri};
use flate2::Compression;
use flate2::write::GzEncoder;

const WRITE_BYTES: usize = 1 << 20;
/// The fastest level that fits its codes to the text.
const GZIP_LEVEL: Compression = Compression::new(2);

/// It touches the store only once it has something to write.
pub struct BatchWriter<'a> {
    store: &'a dyn Store,
    uri: Uri,
    /// Goes before the first line.
    mark: &'static str,
    gzip: Option<GzEncoder<Vec<u8>>>,
    unsent: Vec<u8>,
    sent: Hasher,
    upload: Option<Box<dyn Upload>>,
    has_begun: bool,
    text_bytes: u64,
}

impl<'a> BatchWriter<'a> {
    pub fn new(store: &'a dyn Store, uri: Uri, compress: bool, mark: &'static str) -> Self {
        let (gzip, sent) = (compress.then(gzip_member), Hasher::default());
        Self { store, uri, mark, gzip, unsent: Vec::new(), sent, upload: None, has_begun: false, text_bytes: 0 }
    }

    /// The length so far, before compression.
    pub fn text_bytes(&self) -> u64 {
        self.text_bytes
    }

    pub async fn write(&mut self, text: &[u8]) -> Result<()> {
        if self.text_bytes == 0 && !text.is_empty() {
            self.encode(self.mark.as_bytes())?;
        }
        self.text_bytes += text.len() as u64;
        self.encode(text)?;
        if self.unsent.len() >= WRITE_BYTES { self.send().await } else { Ok(()) }
    }

    /// Completes the `.tmp`, and returns a hash that is not `is_taken`.
    ///
    /// Different sources can add up to the bytes of an earlier batch, which a loader would skip as a duplicate. Blank
    /// lines at the end set such a batch apart.
    pub async fn finish(&mut self, is_taken: impl Fn(ContentHash) -> bool) -> Result<ContentHash> {
        let hash = loop {
            if let Some(gzip) = self.gzip.as_mut() {
                self.unsent.extend(mem::replace(gzip, gzip_member()).finish().map_err(compression_error)?);
            }
            let mut whole = self.sent.clone();
            whole.update(&self.unsent);
            match whole.finish() {
                hash if is_taken(hash) => self.encode(b"\n")?,
                hash => break hash,
            }
        };
        self.send().await?;
        if let Some(upload) = self.upload.take() {
            upload.finish().await?;
        }
        failpoint("compact-after-upload");
        Ok(hash)
    }

    /// Removes whatever was written. Only for a `.tmp` that no record was ever sent for.
    pub async fn discard(self) -> Result<()> {
        match self.upload {
            Some(upload) => upload.abort().await,
            None if self.has_begun => self.store.delete(&self.uri).await?,
            None => {}
        }
        Ok(())
    }

    fn encode(&mut self, text: &[u8]) -> Result<()> {
        match &mut self.gzip {
            Some(gzip) => {
                gzip.write_all(text).map_err(compression_error)?;
                self.unsent.append(gzip.get_mut());
            }
            None => self.unsent.extend_from_slice(text),
        }
        Ok(())
    }

    async fn send(&mut self) -> Result<()> {
        let upload = match &mut self.upload {
            Some(upload) => upload,
            none => none.insert(self.store.upload(&self.uri).await?),
        };
        self.has_begun = true;
        self.sent.update(&self.unsent);
        upload.write(mem::take(&mut self.unsent).into()).await?;
        failpoint("compact-mid-upload");
        Ok(())
    }
}

/// Its header holds no time and no name.
fn gzip_member() -> GzEncoder<Vec<u8>> {
    GzEncoder::new(Vec::new(), GZIP_LEVEL)
}

fn compression_error(error: io::Error) -> Error {
    Error::internal(format!("cannot compress the batch: {error}"))
}
