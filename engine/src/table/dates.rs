//! Dates written as text, and the numbers that an instant becomes.

use std::collections::hash_map::{Entry, HashMap};

use arrow::array::StringViewArray;
use arrow::compute::kernels::cast_utils::string_to_datetime;
use chrono::{DateTime, Datelike, NaiveDate, NaiveTime, Timelike, Utc};
use serde::{Deserialize, Serialize};

use super::spelling::is_missing_marker;
use super::values::DAY_SECONDS;

/// Two-digit years come first, since `%Y` would read `24` as the year 24.
const UNAMBIGUOUS: [&str; 12] = [
    "%d-%B-%y",
    "%d %B %y",
    "%Y-%m-%d",
    "%Y/%m/%d",
    "%Y.%m.%d",
    "%d-%B-%Y",
    "%d %B %Y",
    "%d. %B %Y",
    "%d%B%Y",
    "%B %d, %Y",
    "%B %d %Y",
    "%A, %B %d, %Y",
];
const DAY_FIRST: [&str; 6] = ["%d/%m/%Y", "%d.%m.%Y", "%d-%m-%Y", "%d/%m/%y", "%d.%m.%y", "%d-%m-%y"];
const MONTH_FIRST: [&str; 6] = ["%m/%d/%Y", "%m.%d.%Y", "%m-%d-%Y", "%m/%d/%y", "%m.%d.%y", "%m-%d-%y"];
/// Two-digit years cover the century from this one.
const FIRST_YEAR: i32 = 1940;
const TIMES: [&str; 4] = ["%H:%M:%S%.f", "%H:%M", "%I:%M:%S %p", "%I:%M %p"];

/// How to read `01/02/2024`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Order {
    DayFirst,
    MonthFirst,
    /// Only dates with a single reading are accepted.
    Unknown,
}

pub(super) enum Unreadable {
    NotADate(String),
    Ambiguous(String),
}

/// Seconds since 1970 in UTC.
pub(super) fn parse_all(texts: &StringViewArray, order: Order) -> Result<Vec<f64>, Unreadable> {
    // Days repeat, and trying the formats costs far more than a look-up.
    let mut known = HashMap::new();
    let mut read = |text| match known.entry(text) {
        Entry::Occupied(seconds) => Ok(*seconds.get()),
        Entry::Vacant(place) => Ok(*place.insert(parse(str::trim(text), order)?)),
    };
    texts.iter().map(|text| text.map_or(Ok(f64::NAN), &mut read)).collect()
}

pub(super) fn is_date(text: &str) -> bool {
    [Order::DayFirst, Order::MonthFirst].iter().any(|&order| parse(text.trim(), order).is_ok())
}

/// The later of a text's readings as a date, in seconds since 1970.
pub fn latest_date(text: &str) -> Option<f64> {
    let readings =
        [Order::DayFirst, Order::MonthFirst].into_iter().filter_map(|o| parse(text.trim(), o).ok());
    readings.filter(|seconds| !seconds.is_nan()).reduce(f64::max)
}

/// Reads a training column of dates in the one order that fits them all.
pub(super) fn detect(texts: &StringViewArray) -> Result<(Order, Vec<f64>), Unreadable> {
    let orders = [Order::DayFirst, Order::MonthFirst].map(|order| Ok((order, parse_all(texts, order)?)));
    match orders {
        [Ok(only), Err(_)] | [Err(_), Ok(only)] => Ok(only),
        [Ok(_), Ok(_)] => Ok((Order::Unknown, parse_all(texts, Order::Unknown)?)),
        // Dates that need both orders are no more readable than ones that allow both.
        [Err(Unreadable::NotADate(text) | Unreadable::Ambiguous(text)), Err(_)] => {
            Err(Unreadable::Ambiguous(text))
        }
    }
}

fn parse(text: &str, order: Order) -> Result<f64, Unreadable> {
    if is_missing_marker(text) {
        return Ok(f64::NAN);
    }
    let iso = || string_to_datetime(&Utc, text).ok();
    let instant = iso().or_else(|| parse_as(text, &UNAMBIGUOUS)).map(Ok).or_else(|| match order {
        Order::DayFirst => parse_as(text, &DAY_FIRST).map(Ok),
        Order::MonthFirst => parse_as(text, &MONTH_FIRST).map(Ok),
        Order::Unknown => match (parse_as(text, &DAY_FIRST), parse_as(text, &MONTH_FIRST)) {
            (Some(one), Some(other)) if one != other => Some(Err(Unreadable::Ambiguous(text.to_owned()))),
            (one, other) => one.or(other).map(Ok),
        },
    });
    let instant = instant.unwrap_or_else(|| Err(Unreadable::NotADate(text.to_owned())))?;
    Ok(instant.timestamp() as f64 + f64::from(instant.nanosecond()) / 1e9)
}

fn parse_as(text: &str, formats: &[&str]) -> Option<DateTime<Utc>> {
    formats.iter().find_map(|format| {
        let (date, rest) =
            NaiveDate::parse_and_remainder(text, format).ok().filter(|(date, _)| date.year() >= 1000)?;
        // With a two-digit year, only full-width fields tell 01.02.24 from a version such as 1.2.24.
        if format.ends_with(".%y") && text.len() - rest.len() < 8 {
            return None;
        }
        let time = match rest.strip_prefix([' ', 'T', ',']) {
            Some(time) => TIMES.iter().find_map(|format| {
                NaiveTime::parse_from_str(time.trim().trim_end_matches('Z'), format).ok()
            })?,
            None => rest.is_empty().then_some(NaiveTime::MIN)?,
        };
        // chrono reads 55 as 2055, but such a year is far more often a date of birth.
        let too_late = format.ends_with("%y") && date.year() >= FIRST_YEAR + 100;
        let date = if too_late { date.with_year(date.year() - 100)? } else { date };
        Some(date.and_time(time).and_utc())
    })
}

/// The numbers taken from an instant, in UTC.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) enum Part {
    Elapsed,
    DayOfYear,
    DayOfWeek,
    TimeOfDay,
}

impl Part {
    pub const ALL: [Self; 4] = [Self::Elapsed, Self::DayOfYear, Self::DayOfWeek, Self::TimeOfDay];

    pub fn name(self) -> &'static str {
        ["time elapsed", "day of year", "day of week", "time of day"][self as usize]
    }

    /// `seconds` count from `origin`, which is a midnight.
    pub fn of(self, seconds: f64, origin: f64) -> f64 {
        let date =
            || DateTime::from_timestamp((origin + seconds.floor()) as i64, 0).filter(|_| !seconds.is_nan());
        match self {
            Self::Elapsed => seconds,
            Self::DayOfYear => date().map_or(f64::NAN, |date| date.ordinal().into()),
            Self::DayOfWeek => date().map_or(f64::NAN, |date| date.weekday().num_days_from_monday().into()),
            Self::TimeOfDay => seconds.rem_euclid(DAY_SECONDS as f64) + 0.0,
        }
    }
}
