//! Stored bytes as plain bytes. Compression is told by the first bytes, never by a name.

use std::io::{self, BufReader, Cursor, Read};

use bytes::Bytes;
use flate2::bufread::MultiGzDecoder;

const GZIP_MAGIC: &[u8] = b"\x1f\x8b";
const COMPRESSED_BUFFER_BYTES: usize = 32 << 10;

/// A file's bytes as stored.
pub enum Input {
    Bytes(Bytes),
    /// An error that carries a [`filedge_base::Error`] is reported as the reader's; any other, as the file's.
    Reader(Box<dyn Read + Send>),
}

pub(crate) struct Plain {
    pub reader: Box<dyn Read + Send>,
    pub is_gzip: bool,
    /// The length, where it is known, and otherwise zero.
    pub size_hint: usize,
}

impl Input {
    pub(crate) fn unpack(self) -> io::Result<Plain> {
        let plain = |reader, is_gzip, size_hint| Ok(Plain { reader, is_gzip, size_hint });
        match self {
            Self::Bytes(bytes) if bytes.starts_with(GZIP_MAGIC) => {
                plain(Box::new(MultiGzDecoder::new(Cursor::new(bytes))), true, 0)
            }
            Self::Bytes(bytes) => {
                let size = bytes.len();
                plain(Box::new(Cursor::new(bytes)), false, size)
            }
            Self::Reader(mut reader) => {
                let mut magic = Vec::new();
                reader.by_ref().take(GZIP_MAGIC.len() as u64).read_to_end(&mut magic)?;
                if magic.len() < GZIP_MAGIC.len() {
                    return Self::Bytes(magic.into()).unpack();
                }
                let is_gzip = magic == GZIP_MAGIC;
                let whole = Cursor::new(magic).chain(reader);
                if is_gzip {
                    let buffered = BufReader::with_capacity(COMPRESSED_BUFFER_BYTES, whole);
                    plain(Box::new(MultiGzDecoder::new(buffered)), true, 0)
                } else {
                    plain(Box::new(whole), false, 0)
                }
            }
        }
    }
}

/// What a file that is not UTF-8 appears to be, and the way out, judged by its first bytes.
pub(crate) fn recognize(start: &[u8]) -> Option<&'static str> {
    Some(match start {
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => "the file is UTF-16; convert it to UTF-8",
        [0x28, 0xb5, 0x2f, 0xfd, ..] => "the file is compressed with zstd; use gzip or no compression",
        [b'B', b'Z', b'h', ..] => "the file is compressed with bzip2; use gzip or no compression",
        [0xfd, b'7', b'z', b'X', b'Z', ..] => "the file is compressed with xz; use gzip or no compression",
        [0x1f, 0x8b, ..] => "the file was gzipped twice; compress it once",
        [b'P', b'K', 3, 4, ..] => "the file is a zip archive or an Excel workbook; provide NDJSON or CSV",
        [b'P', b'A', b'R', b'1', ..] => "the file is Parquet; provide NDJSON or CSV",
        _ => return None,
    })
}
