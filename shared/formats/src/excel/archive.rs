//! What is checked of a workbook's zip archive before any of its XML is parsed.

use std::io::Read;

use memchr::memmem;
use zip::ZipArchive;

use crate::Ranged;

/// A sheet of a million rows and thirty columns unpacks to about half of this.
const MAX_UNPACKED_BYTES: u64 = 2 << 30;
/// For the parts that are held in memory, of which the shared strings are the largest.
const MAX_HELD_PART_BYTES: u64 = 256 << 20;
const CHUNK_BYTES: u64 = 64 << 10;

pub(super) fn damaged(cause: impl std::fmt::Display) -> String {
    format!("the workbook cannot be read ({cause}); save it again as .xlsx")
}

/// Gives the reason to refuse the workbook, if there is one. The archive's reader stops at a part's declared size.
pub(super) fn check(file: &Ranged, max_row_bytes: u64) -> Result<(), String> {
    let mut archive = ZipArchive::new(file.cursor()).map_err(damaged)?;
    let mut parts = Vec::new();
    let mut total = 0_u64;
    for index in 0..archive.len() {
        let part = archive.by_index_data(index).map_err(damaged)?;
        let name = String::from_utf8_lossy(part.name_raw()).to_ascii_lowercase();
        total = total.saturating_add(part.size());
        let is_sheet = name.contains("worksheets") && name.ends_with(".xml");
        let is_held =
            ["sharedstrings.xml", "styles.xml", "workbook.xml", ".rels"].iter().any(|end| name.ends_with(end));
        if is_held && part.size() > MAX_HELD_PART_BYTES {
            let (name, limit) = (filedge_base::excerpt(&name), MAX_HELD_PART_BYTES >> 20);
            return Err(format!("the workbook's part {name} unpacks to over the limit of {limit} MiB; save it as CSV"));
        }
        parts.extend((is_sheet || is_held).then_some((index, is_sheet)));
    }
    if total > MAX_UNPACKED_BYTES {
        let limit = MAX_UNPACKED_BYTES >> 30;
        return Err(format!("the workbook unpacks to over the limit of {limit} GiB; split it, or save it as CSV"));
    }

    // A checksum is compared only at a part's very end, and the XML parser stops short of that.
    let mut chunk = Vec::new();
    for (index, is_sheet) in parts {
        let mut part = archive.by_index(index).map_err(damaged)?;
        let mut row_bytes = 0;
        loop {
            chunk.clear();
            if part.by_ref().take(CHUNK_BYTES).read_to_end(&mut chunk).map_err(damaged)? == 0 {
                break;
            }
            row_bytes = if is_sheet && memmem::find(&chunk, b"row").is_none() { row_bytes + CHUNK_BYTES } else { 0 };
            if row_bytes > max_row_bytes {
                return Err(format!("a row is longer than the limit of {max_row_bytes} bytes; raise max_record_bytes"));
            }
        }
    }
    Ok(())
}
