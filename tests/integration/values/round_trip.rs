//! Random values of every type. PostgreSQL reads each one's text for itself, and judges what was loaded.

use chrono::{DateTime, FixedOffset, NaiveDateTime};
use fastrand::Rng;
use serde_json::json;

use super::*;

const SEED: u64 = 6;
const ROWS: usize = 400;
const ZONE: &str = "America/New_York";

struct Case {
    /// The column's type, and any format.
    keys: String,
    sql_type: &'static str,
    /// PostgreSQL's own reading of the text `$`.
    judge: String,
    /// Gives a JSON value.
    make: Box<dyn Fn(&mut Rng) -> String>,
}

fn case(keys: &str, sql_type: &'static str, judge: &str, make: impl Fn(&mut Rng) -> String + 'static) -> Case {
    Case { keys: format!("type: {keys}"), sql_type, judge: judge.to_owned(), make: Box::new(make) }
}

fn cases() -> Vec<Case> {
    let local = format!("$::timestamp AT TIME ZONE '{ZONE}'");
    let mut cases = vec![
        case("string", "text", r#"('"' || $ || '"')::jsonb #>> '{}'"#, text),
        case("integer", "bigint", "$::numeric", |r| match r.i64(..) >> r.u32(..64) {
            number if r.bool() => number.to_string(),
            number => format!("{number:e}"),
        }),
        case("float", "float8", "$::float8", |r| format!("{}.{}e{}", r.i32(..), digits(r, 25), r.i32(-300..290))),
        case("boolean", "boolean", "$::boolean", |r| pick(r, &["true", "false", r#"" Yes""#, r#""NO""#, "1", "0"])),
        case("date", "date", "$::date", |r| quoted(time(r, 1).format(&pick(r, &["%F", "%Y%m%d"])))),
        case("date, format: '%d/%m/%Y'", "date", "to_date($, 'DD/MM/YYYY')", |r| {
            quoted(time(r, 1).format("%-d/%m/%Y"))
        }),
        case("timestamp", "timestamptz", "$::timestamptz", |r| {
            let zoned = time(r, 1).and_utc().with_timezone(&FixedOffset::east_opt(r.i32(-900..900) * 60).unwrap());
            quoted(zoned.format(&pick(r, &["%FT%T%.f%:z", "%F %T%.3f %z", "%F %R%:z", "%FT%TZ"])))
        }),
        // The clocks there change before 03:00.
        case("timestamp", "timestamptz", &local, |r| {
            let from = if r.bool() { 1975 } else { 2000 };
            let day = time(r, from).format("%F").to_string();
            let day = if from == 2000 && !day.ends_with("02-29") { format!("202{}", &day[3..]) } else { day };
            quoted(format!("{day} {:02}:{:02}:07", r.u32(3..24), r.u32(..60)))
        }),
        case("timestamp, format: epoch_ms", "timestamptz", "'epoch'::timestamptz + ($ || ' ms')::interval", |r| {
            time(r, 1).and_utc().timestamp_millis().to_string()
        }),
        case("json", "jsonb", "$::jsonb", |r| format!("[{}]", nested(r, 3))),
    ];
    for (precision, scale) in [(1, 0), (10, 2), (9, 4), (20, 7), (38, 0), (38, 1), (38, 37), (38, 38)] {
        cases.push(case(&format!("'decimal({precision},{scale})'"), "numeric", "$::numeric", move |r| {
            let (sign, whole, fraction) = (pick(r, &["", "-"]), digits(r, precision - scale), digits(r, scale));
            quoted(match r.bool() {
                true => format!("{sign}{whole}.{fraction}00"),
                false => format!("{sign}{whole}{fraction}e-{}", fraction.len()),
            })
        }));
    }
    cases
}

fn pick(random: &mut Rng, choices: &[&str]) -> String {
    choices[random.usize(..choices.len())].to_owned()
}

fn quoted(text: impl ToString) -> String {
    json!(text.to_string()).to_string()
}

/// Up to `most` digits, with many zeros and nines, or else `0`.
fn digits(random: &mut Rng, most: usize) -> String {
    let count = if random.bool() { most } else { random.usize(..=most) };
    let digits: String = (0..count).map(|_| pick(random, &["0", "0", "0", "9", "9", "1", "5", "7"])).collect();
    if digits.is_empty() { "0".into() } else { digits }
}

fn time(random: &mut Rng, from_year: i64) -> NaiveDateTime {
    let seconds = random.i64((from_year - 1970) * 31_556_952 + 300_000..253_402_000_000);
    DateTime::from_timestamp(seconds, random.u32(..1_000_000) * 1000).unwrap().naive_utc()
}

fn text(random: &mut Rng) -> String {
    let parts =
        ["a", " ", "é", "🦆", r"\ud83e\udd86", r"\n", r"\\", r#"\""#, r"\\u0000", r"\u001f", ":", "}", "'", "1"];
    format!("\"{}\"", (0..random.usize(1..9)).map(|_| pick(random, &parts)).collect::<String>())
}

fn nested(random: &mut Rng, depth: u32) -> String {
    let count = random.usize(..4);
    match random.u32(..if depth == 0 { 3 } else { 6 }) {
        0 => pick(random, &["null", "true", "false", "-0.0", "1e131071", "1e-16383"][..if depth == 3 { 6 } else { 4 }]),
        1 => format!("{}.{}E{}", random.i128(..), digits(random, 30), random.i32(-99..99)),
        2 => text(random),
        3 => format!("[{}]", (0..count).map(|_| nested(random, depth - 1)).collect::<Vec<_>>().join(" , ")),
        _ => {
            let member = |n| format!("\"{n}{} :{}", &text(random)[1..], nested(random, depth - 1));
            format!("{{{}}}", (0..count).map(member).collect::<Vec<_>>().join(","))
        }
    }
}

#[tokio::test]
async fn both_destinations_hold_what_postgres_reads_in_the_text() {
    let (cases, mut random) = (cases(), Rng::with_seed(SEED));
    let mut make = |case: &Case| (0..ROWS).map(|_| (random.u32(..20) > 0).then(|| (case.make)(&mut random))).collect();
    let values: Vec<Vec<Option<String>>> = cases.iter().map(&mut make).collect();
    let line = |row: usize| {
        let member = |n: usize| format!(",\"c{n}\":{}", values[n][row].as_deref().unwrap_or("null"));
        format!("{{\"id\":{row}{}}}\n", (0..cases.len()).map(member).collect::<String>())
    };
    let mut columns = vec![column("id", "integer")];
    columns.extend(cases.iter().enumerate().map(|(n, case)| format!("source: c{n}, dest: c{n}, {}", case.keys)));
    let [sqlite, postgres] = Scenario::each().await;
    for scenario in [&sqlite, &postgres] {
        declare(scenario, &columns, &format!("timezone: {ZONE}"));
        scenario.put("in/a.ndjson", (0..ROWS).map(line).collect::<String>()).await;
        assert_eq!(scenario.load("in").run().await.success().json()["rows_committed"], ROWS);
    }

    for (n, Case { keys, sql_type, judge, .. }) in cases.iter().enumerate() {
        let unquoted = |text: &str| text.strip_prefix('"').map_or(text, |text| &text[..text.len() - 1]).to_owned();
        let written: Vec<_> = values[n].iter().map(|value| value.as_deref().map(unquoted)).collect();
        let in_sqlite = sqlite.destination.rows(&format!("SELECT c{n} FROM t ORDER BY id")).await.concat();
        // A decimal must also be spelt the same.
        let differs = if *sql_type == "numeric" { format!("lite <> c{n}::text") } else { "false".into() };
        let wrong = format!(
            "SELECT concat_ws(' | ', written, c{n}, lite)
             FROM unnest($1::text[], $2::text[]) WITH ORDINALITY AS v (written, lite, n) LEFT JOIN t ON id = n - 1
             WHERE c{n} IS DISTINCT FROM ({}) OR c{n} IS DISTINCT FROM lite::{sql_type} OR {differs} LIMIT 3",
            judge.replace('$', "written")
        );
        let wrong = postgres.destination.postgres().client().query(&wrong, &[&written, &in_sqlite]).await.unwrap();
        assert_eq!(wrong.iter().map(|row| row.get(0)).collect::<Vec<String>>(), [""; 0], "{keys}");
    }
}
