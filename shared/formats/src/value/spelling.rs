//! Dates and times in a column's `format`.

use chrono::format::{Fixed, Item, Numeric, Parsed, StrftimeItems, parse_and_remainder};
use chrono::{NaiveTime, Timelike};
use filedge_config::TimeFormat;

use super::time::{self, Written};
use super::{Problem, number};

const MISMATCH: Problem = Problem("is not a real date or time in the column's format; fix the value or the format");
const ZONE_NAME: Problem =
    Problem("names a zone other than UTC, whose offset is not guessed; put that name in place of %Z and set timezone");
const NOT_EPOCH: Problem = Problem("is not a number, as the column's epoch format needs; fix the value or the format");
const EPOCH_RANGE: Problem =
    Problem("lies outside the years 1 to 9999; check the unit of the column's format, epoch_s or epoch_ms");

#[derive(Clone)]
pub(super) enum Spelling {
    /// A count of units since 1970, each ten to this power of microseconds.
    Epoch(u8),
    Pattern(Vec<Item<'static>>),
}

impl Spelling {
    pub fn new(format: &TimeFormat) -> Self {
        let items = |pattern: &str| StrftimeItems::new(pattern).map(Item::to_owned).collect::<Vec<_>>();
        // chrono's own %z takes neither `Z` nor `+02`.
        let widen = |item| match item {
            Item::Fixed(Fixed::TimezoneOffset | Fixed::TimezoneOffsetColon) => items("%#z"),
            other => vec![other],
        };
        match format {
            TimeFormat::EpochSeconds => Self::Epoch(6),
            TimeFormat::EpochMilliseconds => Self::Epoch(3),
            TimeFormat::Pattern(pattern) => Self::Pattern(items(pattern).into_iter().flat_map(widen).collect()),
        }
    }

    pub fn read(&self, text: &str) -> Result<Written, Problem> {
        match self {
            Self::Epoch(power) => {
                let scaled = number::scaled(text, *power).ok_or(NOT_EPOCH)?;
                let micros = scaled.floor.and_then(|micros| i64::try_from(micros).ok());
                Ok(Written { micros: micros.filter(time::is_in_range).ok_or(EPOCH_RANGE)?, offset: Some(0) })
            }
            Self::Pattern(items) => by_pattern(items, text),
        }
    }
}

/// Goes item by item, because chrono alone would guess: it reads `24` as the year 24, `%f` as a count of
/// nanoseconds, and skips any zone name.
fn by_pattern(items: &[Item], mut rest: &str) -> Result<Written, Problem> {
    let is_numeric = |at: usize| matches!(items.get(at), Some(Item::Numeric(..)));
    let mut parsed = Parsed::new();
    let mut zone_name = None;
    for (at, item) in items.iter().enumerate() {
        rest = match item {
            Item::Numeric(Numeric::Nanosecond, _) => {
                let (micros, after) = time::fraction(rest).ok_or(MISMATCH)?;
                parsed.set_nanosecond(micros * 1000).map_err(|_| MISMATCH)?;
                after
            }
            Item::Fixed(Fixed::TimezoneName) => {
                let (name, after) = rest.split_at(rest.bytes().take_while(u8::is_ascii_alphabetic).count());
                zone_name = Some(name);
                after
            }
            _ => {
                let after = parse_and_remainder(&mut parsed, rest, [item].into_iter()).map_err(|_| MISMATCH)?;
                let is_crowded = is_numeric(at + 1) || at.checked_sub(1).is_some_and(is_numeric);
                if rest.len() - after.len() < least_width(item, is_crowded) {
                    return Err(MISMATCH);
                }
                after
            }
        };
    }
    let offset = match (parsed.offset(), zone_name) {
        (None, Some("UTC" | "GMT" | "Z")) => Some(0),
        (None, Some(_)) => return Err(ZONE_NAME),
        (offset, _) => offset.map(i64::from),
    };
    let (date, clock) = parsed.to_naive_date().ok().zip(clock(parsed)).filter(|_| rest.is_empty()).ok_or(MISMATCH)?;
    Ok(Written { micros: date.and_time(clock).and_utc().timestamp_micros(), offset })
}

/// A number may drop its zeros only where something else marks both of its ends.
fn least_width(item: &Item, is_crowded: bool) -> usize {
    use Numeric::{Day, Hour, Hour12, IsoYear, Minute, Month, Ordinal, Second, Year, YearMod100};
    match item {
        Item::Numeric(Year | IsoYear, _) => 4,
        Item::Numeric(YearMod100, _) => 2,
        Item::Numeric(Ordinal, _) if is_crowded => 3,
        Item::Numeric(Month | Day | Hour | Hour12 | Minute | Second, _) if is_crowded => 2,
        _ => 0,
    }
}

/// What the pattern leaves out is zero. A leap second is refused.
fn clock(mut parsed: Parsed) -> Option<NaiveTime> {
    if parsed.hour_mod_12().is_none() {
        parsed.set_hour(0).ok()?;
    }
    if parsed.minute().is_none() {
        parsed.set_minute(0).ok()?;
    }
    parsed.to_naive_time().ok().filter(|time| time.nanosecond() < 1_000_000_000)
}
