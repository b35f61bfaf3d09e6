//! ISO 8601 and SQL dates and times, read in one pass. chrono's parsers each take a single spelling.

use std::ops::Range;

use chrono::{Datelike, NaiveDate, Weekday};

use super::Problem;

const NOT_DATE: Problem =
    Problem("is not a date; write a real day as YYYY-MM-DD, or declare the column as timestamp or string");
const NOT_TIMESTAMP: Problem =
    Problem("is not a timestamp; write a real time such as 2026-05-24T13:30:00Z, or declare the column as string");
const OUT_OF_RANGE: Problem = Problem("lies outside the years 1 to 9999 in UTC; declare the column as string");
pub(super) const EPOCH_NUMBER: Problem = Problem(
    "is a number, not a timestamp, and its epoch unit is not guessed; write ISO 8601, or declare it as integer",
);

const MICROS: i64 = 1_000_000;
const SECONDS_IN_A_DAY: i64 = 86_400;
const DAYS_FROM_YEAR_1_TO_1970: i32 = 719_163;
/// The years 1 to 9999.
const VALID_SECONDS: Range<i64> = -62_135_596_800..253_402_300_800;

pub(super) fn date(text: &str) -> Result<i32, Problem> {
    let mut cursor = Cursor(text.as_bytes());
    cursor.date().filter(|_| cursor.0.is_empty()).ok_or(NOT_DATE)
}

/// With no offset the time is in UTC. Digits past the microsecond are dropped.
pub(super) fn timestamp(text: &str) -> Result<i64, Problem> {
    match Cursor(text.as_bytes()).timestamp() {
        Some((seconds, micros)) if VALID_SECONDS.contains(&seconds) => Ok(seconds * MICROS + micros),
        Some(_) => Err(OUT_OF_RANGE),
        None if text.bytes().all(|b| b.is_ascii_digit()) && text.len() > 8 => Err(EPOCH_NUMBER),
        None => Err(NOT_TIMESTAMP),
    }
}

struct Cursor<'a>(&'a [u8]);

impl Cursor<'_> {
    fn eat(&mut self, wanted: u8) -> bool {
        let found = self.0.first() == Some(&wanted);
        self.0 = &self.0[usize::from(found)..];
        found
    }

    fn at_digit(&self) -> bool {
        self.0.first().is_some_and(u8::is_ascii_digit)
    }

    fn digits<const COUNT: usize>(&mut self) -> Option<u32> {
        let (digits, rest) = self.0.split_first_chunk::<COUNT>()?;
        let value = digits.iter().try_fold(0, |sum, b| b.is_ascii_digit().then(|| sum * 10 + u32::from(b - b'0')))?;
        self.0 = rest;
        Some(value)
    }

    /// `2026-05-24` or `2026-W21-7`, with both dashes or neither, as days since 1970.
    fn date(&mut self) -> Option<i32> {
        let year = self.digits::<4>()? as i32;
        let has_dashes = self.eat(b'-');
        let is_week = self.eat(b'W');
        let period = self.digits::<2>()?;
        if self.eat(b'-') != has_dashes {
            return None;
        }
        let date = if is_week {
            let weekday = Weekday::try_from((self.digits::<1>()? as u8).checked_sub(1)?).ok()?;
            NaiveDate::from_isoywd_opt(year, period, weekday)?
        } else {
            NaiveDate::from_ymd_opt(year, period, self.digits::<2>()?)?
        };
        (1..=9999).contains(&date.year()).then(|| date.num_days_from_ce() - DAYS_FROM_YEAR_1_TO_1970)
    }

    /// Seconds since 1970, and microseconds.
    fn timestamp(&mut self) -> Option<(i64, i64)> {
        let midnight = i64::from(self.date()?) * SECONDS_IN_A_DAY;
        if self.0.is_empty() {
            return Some((midnight, 0));
        }
        if !(self.eat(b'T') || self.eat(b' ') || self.eat(b't')) {
            return None;
        }
        let (seconds, is_to_the_second) = self.clock()?;
        let micros = if is_to_the_second && (self.eat(b'.') || self.eat(b',')) { self.fraction()? } else { 0 };
        Some((midnight + seconds - self.offset()?, micros))
    }

    /// `HH`, `HH:MM` or `HH:MM:SS`, with or without colons, as seconds, and whether it was the last of these.
    fn clock(&mut self) -> Option<(i64, bool)> {
        let mut seconds = self.digits::<2>().filter(|hour| *hour < 24)? * 3600;
        let has_colons = self.0.first() == Some(&b':');
        for unit in [60, 1] {
            let goes_on = if has_colons { self.eat(b':') } else { self.at_digit() };
            if !goes_on {
                return Some((seconds.into(), false));
            }
            seconds += self.digits::<2>().filter(|count| *count < 60)? * unit;
        }
        Some((seconds.into(), true))
    }

    fn fraction(&mut self) -> Option<i64> {
        let mut unit = MICROS;
        let mut micros = 0;
        while let Some(digit) = self.digits::<1>() {
            unit /= 10;
            micros += i64::from(digit) * unit;
        }
        (unit < MICROS).then_some(micros)
    }

    /// The rest of the text as seconds east of UTC.
    fn offset(&mut self) -> Option<i64> {
        self.eat(b' ');
        if matches!(self.0, b"" | b"Z" | b"z" | b"UTC" | b"GMT") {
            return Some(0);
        }
        let sign = if self.eat(b'-') { -1 } else { self.eat(b'+').then_some(1)? };
        let (seconds, _) = self.clock()?;
        self.0.is_empty().then_some(sign * seconds)
    }
}

#[cfg(test)]
mod tests {
    use chrono::{DateTime, FixedOffset};

    use super::*;

    fn instant(rfc3339: &str) -> Result<i64, Problem> {
        Ok(DateTime::parse_from_rfc3339(rfc3339).unwrap().timestamp_micros())
    }

    #[test]
    fn every_spelling_keeps_its_instant() {
        for text in [
            "2025-03-30T01:30:00+02:00",
            "2025-03-29T23:30:00Z",
            "2025-03-29 23:30:00+00",
            "2025-03-29 18:00:00 -0530",
            "2025-03-29 23:30:00.000 UTC",
            "2025-03-29t23:30z",
            "2025-03-29 23:30:00",
            "20250329T233000Z",
            "2025-03-30T00:23:28+00:53:28",
        ] {
            assert_eq!(timestamp(text), instant("2025-03-29T23:30:00Z"), "{text}");
        }
        assert_eq!(timestamp("2025-03-29"), instant("2025-03-29T00:00:00Z"));
        assert_eq!(timestamp("1969-12-31T23:59:59,9999999"), Ok(-1));
    }

    #[test]
    fn agrees_with_chrono_over_all_years() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let seconds = random.i64(VALID_SECONDS.start + SECONDS_IN_A_DAY..VALID_SECONDS.end - SECONDS_IN_A_DAY);
            let time = DateTime::from_timestamp(seconds, random.u32(..1_000_000_000)).unwrap();
            let zone = FixedOffset::east_opt(random.i32(-900..900) * 60).unwrap();
            assert_eq!(timestamp(&time.with_timezone(&zone).to_rfc3339()), Ok(time.timestamp_micros()));
        }
    }

    #[test]
    fn guesses_nothing() {
        let times = ["24:00:00", "23:59:60", "1:30", "12:30.5", "12:30:00.", "12:30:00 PST", "12:30:00+2", "12:30 PM"];
        for time in times {
            assert_eq!(timestamp(&format!("2025-03-29 {time}")), Err(NOT_TIMESTAMP), "{time}");
        }
        assert_eq!(timestamp("1701011212345"), Err(EPOCH_NUMBER));
        for text in ["03/04/2024", "2025-02-29", "2025-3-9", "2025-0329", "0000-01-01", "2025-03-29T00:00:00", "é"] {
            assert_eq!(date(text), Err(NOT_DATE), "{text}");
        }
    }

    #[test]
    fn covers_the_years_1_to_9999() {
        for text in ["0001-01-01T00:00:00Z", "9999-12-31T23:59:59.999999Z"] {
            assert_eq!(timestamp(text), instant(text));
        }
        assert_eq!(timestamp("0001-01-01T00:00:00+01:00"), Err(OUT_OF_RANGE));
        assert_eq!(timestamp("9999-12-31T23:00:00-01:00"), Err(OUT_OF_RANGE));
        assert_eq!([date("1970-01-02"), date("19700102"), date("1970-W01-5")], [Ok(1); 3]);
    }
}
