//! Order rows whose every value follows from the order's id.

use std::fmt::Write;

/// The columns and their pipeline types.
pub const COLUMNS: [(&str, &str); 8] = [
    ("order_id", "integer"),
    ("quantity", "integer"),
    ("customer", "string"),
    ("note", "string"),
    ("amount", "float"),
    ("paid", "boolean"),
    ("order_date", "date"),
    ("created_at", "timestamp"),
];

const NOTES: [&str; 3] = [
    "leave the parcel with the front desk, 2nd floor",
    "ring twice, then try the side door on the left",
    "gift wrap it in blue and leave out the bill",
];

/// One line of about 210 bytes for each id.
pub fn ndjson(ids: impl IntoIterator<Item = u64>) -> String {
    let mut text = String::new();
    for [id, quantity, customer, note, amount, paid, date, time] in ids.into_iter().map(values) {
        write!(text, r#"{{"order_id":{id},"quantity":{quantity},"customer":"{customer}","note":"{note}","#).unwrap();
        writeln!(text, r#""amount":{amount},"paid":{paid},"order_date":"{date}","created_at":"{time}"}}"#).unwrap();
    }
    text
}

/// A header, then the same values as [`ndjson`].
pub fn csv(ids: impl IntoIterator<Item = u64>) -> String {
    let mut text = COLUMNS.map(|(name, _)| name).join(",") + "\n";
    for [id, quantity, customer, note, amount, paid, date, time] in ids.into_iter().map(values) {
        writeln!(text, r#"{id},{quantity},{customer},"{note}",{amount},{paid},{date},{time}"#).unwrap();
    }
    text
}

/// A pipeline.yaml that loads [`ndjson`] into the table `orders`. A test may append top-level keys or columns.
/// For [`csv`], replace `format: ndjson`.
pub fn pipeline(connector_type: &str, url: &str) -> String {
    let url = serde_json::Value::from(url);
    let mut text =
        format!("format: ndjson\ndest_table: orders\nconnector:\n  type: {connector_type}\n  url: {url}\ncolumns:\n");
    for (name, kind) in COLUMNS {
        writeln!(text, "  - {{ source: {name}, dest: {name}, type: {kind} }}").unwrap();
    }
    text
}

fn values(id: u64) -> [String; 8] {
    let date = format!("2026-05-{:02}", 1 + id % 28);
    [
        id.to_string(),
        (1 + id % 9).to_string(),
        format!("customer-{:05}", id * 7919 % 100_000),
        NOTES[(id % 3) as usize].to_owned(),
        // Quarters are exact in binary, so sums compare equal in any order.
        format!("{}.{:02}", id * 37 % 1000, id % 4 * 25),
        id.is_multiple_of(2).to_string(),
        date.clone(),
        format!("{date}T{:02}:{:02}:{:02}.{:06}Z", id / 3600 % 24, id / 60 % 60, id % 60, id * 104_729 % 1_000_000),
    ]
}
