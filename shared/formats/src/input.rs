//! Stored bytes as plain bytes. Compression is told by the first bytes, never by a name.

use std::io::{self, BufRead, BufReader, Cursor, Read};

use bytes::Bytes;
use flate2::bufread::MultiGzDecoder;

use crate::Ranged;

const MAGIC_BYTES: usize = 4;
/// 128 MiB, which is as much as `zstd -22` and `zstd --long` ask a reader to hold.
const MAX_ZSTD_WINDOW_LOG: u32 = 27;
const COMPRESSED_BUFFER_BYTES: usize = 32 << 10;

/// A file's bytes as stored.
pub enum Input {
    Bytes(Bytes),
    /// An error that carries a [`filedge_base::Error`] is reported as the reader's; any other, as the file's.
    Reader(Box<dyn Read + Send>),
    /// What Parquet and Excel need, unless they have all the bytes.
    Ranged(Ranged),
}

pub(crate) struct Plain {
    pub reader: Box<dyn Read + Send>,
    pub codec: Option<Codec>,
    /// The length, where it is known, and otherwise zero.
    pub size_hint: usize,
}

#[derive(Clone, Copy)]
pub(crate) enum Codec {
    Gzip,
    Zstd,
}

impl Codec {
    fn of(start: &[u8]) -> Option<Self> {
        match start {
            [0x1f, 0x8b, ..] => Some(Self::Gzip),
            // The second is a skippable frame, which parallel compressors write first.
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Some(Self::Zstd),
            _ => None,
        }
    }

    /// Reads every member or frame.
    fn unpack(self, packed: impl BufRead + Send + 'static) -> io::Result<Plain> {
        let reader: Box<dyn Read + Send> = match self {
            Self::Gzip => Box::new(MultiGzDecoder::new(packed)),
            Self::Zstd => {
                let mut decoder = zstd::Decoder::with_buffer(packed)?;
                decoder.window_log_max(MAX_ZSTD_WINDOW_LOG)?;
                Box::new(decoder)
            }
        };
        Ok(Plain { reader, codec: Some(self), size_hint: 0 })
    }

    pub fn explain(self, error: &io::Error) -> String {
        let name = match self {
            Self::Gzip => "gzip",
            Self::Zstd if error.to_string().contains("too much memory") => {
                let limit = 1 << (MAX_ZSTD_WINDOW_LOG - 20);
                return format!("the zstd window is larger than the limit of {limit} MiB; compress with a smaller one");
            }
            Self::Zstd => "zstd",
        };
        format!("the {name} data is damaged or cut short ({error}); upload the file again")
    }
}

impl Input {
    pub(crate) fn unpack(self) -> io::Result<Plain> {
        match self {
            Self::Bytes(bytes) => match Codec::of(&bytes) {
                Some(codec) => codec.unpack(Cursor::new(bytes)),
                None => Ok(Plain { size_hint: bytes.len(), reader: Box::new(Cursor::new(bytes)), codec: None }),
            },
            Self::Ranged(file) => Self::Reader(Box::new(file.cursor())).unpack(),
            Self::Reader(mut reader) => {
                let mut magic = Vec::new();
                reader.by_ref().take(MAGIC_BYTES as u64).read_to_end(&mut magic)?;
                if magic.len() < MAGIC_BYTES {
                    return Self::Bytes(magic.into()).unpack();
                }
                let codec = Codec::of(&magic);
                let whole = Cursor::new(magic).chain(reader);
                match codec {
                    Some(codec) => codec.unpack(BufReader::with_capacity(COMPRESSED_BUFFER_BYTES, whole)),
                    None => Ok(Plain { reader: Box::new(whole), codec: None, size_hint: 0 }),
                }
            }
        }
    }
}

/// What a file that cannot be read as text appears to be, and the way out, judged by its first unpacked bytes.
pub(crate) fn recognize(start: &[u8], is_declared_utf16: bool) -> Option<&'static str> {
    Some(match start {
        _ if Codec::of(start).is_some() => "the file was compressed twice; compress it once",
        [0xff, 0xfe, 0, 0, ..] | [0, 0, 0xfe, 0xff, ..] => "the file is UTF-32; convert it to UTF-8",
        _ if is_declared_utf16 => return None,
        [1..=0x7f, 0, 1..=0x7f, 0, ..] => "the file looks like UTF-16; set 'encoding: utf-16-le' in the pipeline",
        [0, 1..=0x7f, 0, 1..=0x7f, ..] => "the file looks like UTF-16; set 'encoding: utf-16-be' in the pipeline",
        [b'B', b'Z', b'h', _, b'1', b'A', b'Y', ..] => "the file is compressed with bzip2; use gzip or zstd",
        [0xfd, b'7', b'z', b'X', b'Z', ..] => "the file is compressed with xz; use gzip or zstd",
        [b'P', b'K', 3, 4, ..] => "the file is a zip archive or an Excel workbook; unzip it, or set 'format: excel'",
        [b'P', b'A', b'R', b'1', 0x15, ..] => "the file is Parquet; set 'format: parquet'",
        _ => return None,
    })
}
