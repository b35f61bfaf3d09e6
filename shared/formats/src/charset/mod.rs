//! Plain bytes as text.

mod tables;

use encoding_rs::{DecoderResult, UTF_16BE, UTF_16LE};
use filedge_config::Encoding;

const EBCDIC_NEW_LINE: usize = 0x15;
const EBCDIC_EURO: usize = 0x9f;

pub(crate) struct Charset {
    name: &'static str,
    method: Method,
}

enum Method {
    Utf8,
    /// The character of each byte.
    Table(Vec<Option<char>>),
    MultiByte(encoding_rs::Decoder),
}

impl Charset {
    pub const UTF_8: Self = Self { name: "utf-8", method: Method::Utf8 };

    /// A byte order mark at the file's `start` overrules the `declared` encoding.
    pub fn new(declared: Encoding, start: &[u8]) -> Self {
        let multi_byte = |known: &'static encoding_rs::Encoding| known.new_decoder_without_bom_handling();
        let (name, method) = match (start, declared.name()) {
            ([0xef, 0xbb, 0xbf, ..], _) => return Self::UTF_8,
            ([0xff, 0xfe, ..], _) => ("utf-16le", Method::MultiByte(multi_byte(UTF_16LE))),
            ([0xfe, 0xff, ..], _) | ([0, ..], "utf-16") => ("utf-16be", Method::MultiByte(multi_byte(UTF_16BE))),
            (_, "utf-8") => return Self::UTF_8,
            (_, name @ "ascii") => (name, ascii_and(std::iter::repeat_n(None, 128))),
            (_, name @ "cp437") => (name, ascii_and(tables::CP437.chars().map(Some))),
            (_, name @ "cp850") => (name, ascii_and(tables::CP850.chars().map(Some))),
            (_, name @ ("cp037" | "cp500" | "cp1140")) => (name, ebcdic(name)),
            (_, name) => {
                match encoding_rs::Encoding::for_label(name.as_bytes()).expect("every other name is a label") {
                    known if known.is_single_byte() => (name, single_byte(name, known)),
                    known => (name, Method::MultiByte(multi_byte(known))),
                }
            }
        };
        Self { name, method }
    }

    /// Moves bytes from `raw` to `text`, and leaves at most the start of one character. The error is the reason why
    /// nothing after `text` can be decoded.
    pub fn decode(&mut self, raw: &mut Vec<u8>, is_last: bool, text: &mut String) -> Result<(), String> {
        let byte = |byte: u8| format!("the byte 0x{byte:02x}");
        let (used, fault) = match &mut self.method {
            Method::Utf8 => {
                let (valid, fault) = match simdutf8::compat::from_utf8(raw) {
                    Ok(valid) => (valid, None),
                    Err(error) => {
                        let (valid, rest) = raw.split_at(error.valid_up_to());
                        let fault = (error.error_len().is_some() || is_last).then(|| byte(rest[0]));
                        (simdutf8::basic::from_utf8(valid).expect("checked up to here"), fault)
                    }
                };
                text.push_str(valid);
                (valid.len(), fault)
            }
            Method::Table(table) => {
                let mut used = 0;
                text.extend(raw.iter().map_while(|byte| table[usize::from(*byte)]).inspect(|_| used += 1));
                (used, raw.get(used).copied().map(byte))
            }
            Method::MultiByte(decoder) => {
                let room = decoder.max_utf8_buffer_length_without_replacement(raw.len()).expect("a chunk is small");
                let mut decoded = String::with_capacity(room);
                let (result, used) = decoder.decode_to_string_without_replacement(raw, &mut decoded, is_last);
                text.push_str(&decoded);
                (used, (result != DecoderResult::InputEmpty).then(|| "a sequence of bytes".to_owned()))
            }
        };
        raw.drain(..used);
        let name = self.name;
        let advice = "set 'encoding' in the pipeline to the file's own, such as cp1252 or latin-1";
        fault.map_or(Ok(()), |what| Err(format!("{what} is not valid in the encoding {name}; {advice}")))
    }
}

fn ascii_and(upper: impl Iterator<Item = Option<char>>) -> Method {
    Method::Table(('\0'..='\x7f').map(Some).chain(upper).collect())
}

/// The web's tables blur the ISO pages, where 0x80 to 0x9f are controls, with the Windows ones, which have gaps there.
fn single_byte(name: &str, known: &'static encoding_rs::Encoding) -> Method {
    ascii_and((0x80..=0xff_u8).map(|byte| {
        if name.starts_with("iso-") && byte < 0xa0 {
            return Some(byte.into());
        }
        let decoded = known.decode_without_bom_handling_and_without_replacement(&[byte])?.chars().next();
        decoded.filter(|c| !c.is_control())
    }))
}

fn ebcdic(name: &str) -> Method {
    let codes = if name == "cp500" { tables::CP500 } else { tables::CP037 };
    let mut table: Vec<_> = codes.iter().map(|code| Some(char::from(*code))).collect();
    table[EBCDIC_NEW_LINE] = Some('\n');
    if name == "cp1140" {
        table[EBCDIC_EURO] = Some('€');
    }
    Method::Table(table)
}
