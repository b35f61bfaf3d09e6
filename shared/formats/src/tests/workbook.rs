//! The smallest `.xlsx` files. The integration tests include this file too.

use std::io::{Cursor, Write};

use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

const RELATIONSHIPS: &str = "http://schemas.openxmlformats.org/officeDocument/2006/relationships";

/// Each sheet is a name and lines of cells between `|`. A cell is a number, `@` and a count of days, `~` and a
/// duration in days, its own XML after `<c`, or else text. Nothing is compressed, so that a test can alter it.
pub fn workbook(sheets: &[(&str, &str)], is_1904: bool) -> Vec<u8> {
    let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
    let mut add = |name: &str, xml: &str| {
        zip.start_file(name, SimpleFileOptions::default().compression_method(CompressionMethod::Stored)).unwrap();
        zip.write_all(xml.as_bytes()).unwrap();
    };
    let link = |id: usize, kind: &str, target: &str| {
        format!(r#"<Relationship Id="r{id}" Type="{RELATIONSHIPS}/{kind}" Target="{target}"/>"#)
    };
    let (mut tabs, mut links, mut strings) = (String::new(), String::new(), Vec::new());
    for (id, (name, lines)) in sheets.iter().enumerate() {
        let mut rows = String::new();
        for (line, number) in lines.lines().zip(1..) {
            let cells: String = line.split('|').map(|text| cell(text, &mut strings)).collect();
            rows += &format!(r#"<row r="{number}">{cells}</row>"#);
        }
        add(&format!("xl/worksheets/{id}.xml"), &format!("<worksheet><sheetData>{rows}</sheetData></worksheet>"));
        tabs += &format!(r#"<sheet name="{name}" r:id="r{id}"/>"#);
        links += &link(id, "worksheet", &format!("worksheets/{id}.xml"));
    }
    let epoch = format!(r#"<workbookPr date1904="{}"/>"#, u8::from(is_1904));
    add("xl/workbook.xml", &format!("<workbook>{epoch}<sheets>{tabs}</sheets></workbook>"));
    add("xl/_rels/workbook.xml.rels", &format!("<Relationships>{links}</Relationships>"));
    add("_rels/.rels", &format!("<Relationships>{}</Relationships>", link(0, "officeDocument", "xl/workbook.xml")));
    add("xl/sharedStrings.xml", &format!("<sst>{}</sst>", strings.concat()));
    let formats = r#"<xf numFmtId="0"/><xf numFmtId="22"/><xf numFmtId="46"/>"#;
    add("xl/styles.xml", &format!("<styleSheet><cellXfs>{formats}</cellXfs></styleSheet>"));
    zip.finish().unwrap().into_inner()
}

fn cell(text: &str, strings: &mut Vec<String>) -> String {
    match text.as_bytes() {
        [] => "<c/>".to_owned(),
        [b'<', ..] => text.to_owned(),
        [b'@', ..] => format!(r#"<c s="1"><v>{}</v></c>"#, &text[1..]),
        [b'~', ..] => format!(r#"<c s="2"><v>{}</v></c>"#, &text[1..]),
        [b'1'..=b'9', ..] if text.parse::<f64>().is_ok() => format!("<c><v>{text}</v></c>"),
        _ => {
            strings.push(format!(r#"<si><t xml:space="preserve">{text}</t></si>"#));
            format!(r#"<c t="s"><v>{}</v></c>"#, strings.len() - 1)
        }
    }
}
