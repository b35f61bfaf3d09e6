//! The two scanners against the field's parsers, on seeded input.

use std::collections::BTreeMap;

use csv_core::ReadFieldResult;
use fastrand::Rng;
use serde_json::value::RawValue;

use super::*;

fn pick<'a>(random: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[random.usize(..choices.len())]
}

fn json_string(random: &mut Rng) -> String {
    let pieces = ["a", "eight b.", "é", "😀", "\u{7f}", " !#", "]}{", r#"\""#, r"\\", r"\b\f\n\r\t\/", r"\uD83D\ude00"];
    format!("\"{}\"", (0..random.usize(..5)).map(|_| pick(random, &pieces)).collect::<String>())
}

fn json_value(random: &mut Rng, depth: usize) -> String {
    let space = pick(random, &["", "", " ", "\t"]);
    let count = random.usize(..3);
    let value = match random.usize(..if depth < 3 { 5 } else { 3 }) {
        0 => pick(random, &["true", "false", "null", "0", "-0", "12", "-1.50", "1e9", "2.5E-3", "1e+2"]).to_owned(),
        1 | 2 => json_string(random),
        3 => format!("[{space}{}]", (0..count).map(|_| json_value(random, depth + 1)).collect::<Vec<_>>().join(",")),
        _ => {
            let member = |_| format!("{}{space}:{}", json_string(random), json_value(random, depth + 1));
            format!("{{{space}{}}}", (0..count).map(member).collect::<Vec<_>>().join(","))
        }
    };
    format!("{space}{value}{space}")
}

fn damage(random: &mut Rng, data: &mut Vec<u8>) {
    let alphabet = b"{}[]:,\"\\ \n\t\x00\x1f\x0c0189-+.eEutfn\xc3\xff";
    let (at, byte) = (random.usize(..data.len()), alphabet[random.usize(..alphabet.len())]);
    match random.usize(..4) {
        0 => data.insert(at, byte),
        1 => data[at] = byte,
        2 => drop(data.remove(at)),
        _ => data.truncate(at),
    }
}

fn serde_object_count(data: &[u8]) -> Option<usize> {
    let values = serde_json::Deserializer::from_str(std::str::from_utf8(data).ok()?).into_iter::<&RawValue>();
    values.map(|value| value.ok().filter(|value| value.get().starts_with('{')).map(|_| 1)).sum()
}

#[test]
fn json_values_and_verdicts_agree_with_serde_json() {
    let mut random = Rng::with_seed(7);
    let pipeline = pipeline("ndjson", "s:string");
    let (mut accepted, mut refused) = (0, 0);
    for _ in 0..10_000 {
        let text = format!("{{\"x\":{},\"s\":{}}}\n", json_value(&mut random, 0), json_value(&mut random, 0));
        let raw = serde_json::from_str::<BTreeMap<&str, &RawValue>>(&text).unwrap()["s"].get();
        let expected = match raw {
            "null" | "\"\"" => "NULL".to_owned(),
            _ => serde_json::from_str::<String>(raw).unwrap_or_else(|_| raw.to_owned()),
        };
        assert_eq!(decode(&pipeline, bytes(&text)).unwrap(), [format!("1: {expected}")]);

        let mut data = text.into_bytes();
        damage(&mut random, &mut data);
        let count = compact(&data).ok().map(|lines| lines.lines().count());
        assert_eq!(count, serde_object_count(&data), "{}", data.escape_ascii());
        if let Ok(rows) = decode(&pipeline, bytes(&data)) {
            assert_eq!(Some(rows.len()), count, "{}", data.escape_ascii());
        }
        *(if count.is_some() { &mut accepted } else { &mut refused }) += 1;
    }
    assert!(accepted > 1000 && refused > 1000, "{accepted} accepted, {refused} refused");
}

/// The first three cells of each row after the header.
fn csv_core_rows(reader: &mut csv_core::Reader, mut data: &[u8]) -> Vec<String> {
    reader.reset();
    let (mut rows, mut row, mut cell) = (Vec::new(), Vec::new(), Vec::new());
    loop {
        let mut out = [0; 256];
        let (result, read, written) = reader.read_field(data, &mut out);
        data = &data[read..];
        cell.extend_from_slice(&out[..written]);
        match result {
            ReadFieldResult::End => return rows.split_off(1),
            ReadFieldResult::Field { record_end } => {
                let text = String::from_utf8(std::mem::take(&mut cell)).unwrap();
                row.push(if text.is_empty() { "NULL".to_owned() } else { text });
                if record_end {
                    assert!(row.iter().skip(3).all(|extra| extra == "NULL"), "a value would be lost");
                    row.resize(3, "NULL".to_owned());
                    rows.push(std::mem::take(&mut row).join("|"));
                }
            }
            _ => {}
        }
    }
}

#[test]
fn accepted_csv_agrees_with_csv_core() {
    let mut random = Rng::with_seed(11);
    let pipeline = pipeline("csv", "a:string b:string c:string");
    let mut reader = csv_core::Reader::new();
    let pieces = ["x", "é", " ", ",", ",", "\n", "\r\n", "\r", "\"", "\"\"", "\"a,\n\"\"b\""];
    let mut accepted = 0;
    for _ in 0..10_000 {
        let text =
            format!("a,b,c\n{}", (0..random.usize(..12)).map(|_| pick(&mut random, &pieces)).collect::<String>());
        if let Ok(rows) = decode(&pipeline, bytes(&text)) {
            let values: Vec<&str> = rows.iter().map(|row| row.split_once(": ").unwrap().1).collect();
            assert_eq!(values, csv_core_rows(&mut reader, text.as_bytes()), "{text:?}");
            accepted += 1;
        }
    }
    assert!((3000..9000).contains(&accepted), "{accepted} accepted");
}
