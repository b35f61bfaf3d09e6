//! The offsets of the pipeline's `timezone`, in seconds east of UTC, at times in microseconds since 1970.

use chrono::{DateTime, Datelike, MappedLocalTime, NaiveDate, NaiveDateTime, Offset, TimeZone};
use chrono_tz::Tz;

use super::Problem;

const HAPPENS_TWICE: Problem =
    Problem("happens twice in the pipeline's timezone, as the clocks go back; write it with its offset");
const NEVER_HAPPENS: Problem =
    Problem("does not exist in the pipeline's timezone, as the clocks skip it; fix the value or the timezone");

/// chrono-tz lists no change of the clocks after this year.
const LAST_LISTED_YEAR: i32 = 2099;

pub(super) fn offset_of_local(zone: Tz, micros: i64) -> Result<i64, Problem> {
    match zone.offset_from_local_datetime(&listed(micros)) {
        MappedLocalTime::Single(offset) => Ok(offset.fix().local_minus_utc().into()),
        MappedLocalTime::Ambiguous(..) => Err(HAPPENS_TWICE),
        MappedLocalTime::None => Err(NEVER_HAPPENS),
    }
}

pub(super) fn offset_at_instant(zone: Tz, micros: i64) -> i64 {
    zone.offset_from_utc_datetime(&listed(micros)).fix().local_minus_utc().into()
}

/// Moves a later time to a listed year with the same calendar, where the zone's last rules give the same offset.
fn listed(micros: i64) -> NaiveDateTime {
    let time = DateTime::from_timestamp_micros(micros).unwrap_or_default().naive_utc();
    if time.year() <= LAST_LISTED_YEAR {
        return time;
    }
    let calendar = |year| NaiveDate::from_yo_opt(year, 1).map(|day| (day.weekday(), day.leap_year()));
    // Every calendar comes round within 28 years.
    let twin = (LAST_LISTED_YEAR - 27..=LAST_LISTED_YEAR).rfind(|year| calendar(*year) == calendar(time.year()));
    twin.and_then(|year| time.with_year(year)).unwrap_or(time)
}
