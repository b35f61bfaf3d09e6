//! The `encoding` key, which takes Python's codec names.

use filedge_base::Result;

use crate::setting::Setting;

/// Each codec's name, then its other spellings. Case, `-` and `_` do not matter.
const CODECS: &[&str] = &[
    "utf-8 utf-8-sig u8 cp65001",
    "utf-16 u16",
    "utf-16le",
    "utf-16be",
    "ascii us-ascii",
    "iso-8859-1 latin-1 latin l1 8859 cp819",
    "iso-8859-2 latin-2 l2",
    "iso-8859-3 latin-3 l3",
    "iso-8859-4 latin-4 l4",
    "iso-8859-5 cyrillic",
    "iso-8859-6 arabic",
    "iso-8859-7 greek",
    "iso-8859-8 hebrew",
    "iso-8859-9 latin-5 l5",
    "iso-8859-10 latin-6 l6",
    "iso-8859-13 latin-7 l7",
    "iso-8859-14 latin-8 l8",
    "iso-8859-15 latin-9 l9",
    "iso-8859-16 latin-10 l10",
    "cp1250 windows-1250",
    "cp1251 windows-1251",
    "cp1252 windows-1252",
    "cp1253 windows-1253",
    "cp1254 windows-1254",
    "cp1255 windows-1255",
    "cp1256 windows-1256",
    "cp1257 windows-1257",
    "cp1258 windows-1258",
    "cp437 ibm437",
    "cp850 ibm850",
    "cp866 ibm866",
    "koi8-r",
    "macintosh mac-roman",
    "cp037 ibm037 ebcdic-cp-us",
    "cp500 ibm500 ebcdic-cp-be ebcdic-cp-ch",
    "cp1140 ibm1140",
    "shift_jis sjis cp932 ms932",
    "euc-jp",
    "gbk gb2312 cp936",
    "gb18030",
    "big5 cp950",
    "euc-kr cp949",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Encoding(&'static str);

impl Encoding {
    pub const UTF_8: Self = Self("utf-8");

    pub fn named(name: &str) -> Option<Self> {
        let plain = |name: &str| name.to_ascii_lowercase().replace(['-', '_', ' '], "");
        let wanted = plain(name);
        Self::all().zip(CODECS).find(|(_, names)| names.split(' ').any(|name| plain(name) == wanted)).map(|pair| pair.0)
    }

    pub fn all() -> impl Iterator<Item = Self> {
        CODECS.iter().filter_map(|names| names.split(' ').next()).map(Self)
    }

    pub fn name(self) -> &'static str {
        self.0
    }

    pub(crate) fn read(setting: &Setting) -> Result<Self> {
        Self::named(&setting.text()?).ok_or_else(|| {
            let names: Vec<&str> = Self::all().map(Self::name).collect();
            setting.error(format!("unknown encoding {}; use one of {}", setting.shown(), names.join(", ")))
        })
    }
}

impl Default for Encoding {
    fn default() -> Self {
        Self::UTF_8
    }
}
