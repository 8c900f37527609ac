//! Instants and spans of time. All calendar arithmetic is in UTC.

use std::fmt::{Display, Formatter};

use chrono::{DateTime, Months, Utc};
use serde::{Deserialize, Serialize};

pub(crate) const SECOND: i128 = 1_000_000_000;
pub(crate) const DAY: i128 = 86_400 * SECOND;

/// Nanoseconds since 1970, wide enough for every Arrow date and timestamp.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
// Not every format has 128-bit numbers.
#[serde(into = "String", try_from = "String")]
pub struct Instant(pub i128);

impl Instant {
    /// Before every cutoff.
    pub(crate) const ALWAYS: Self = Self(i128::MIN);
    /// Before no cutoff. A missing time reads as this.
    pub const NEVER: Self = Self(i128::MAX);

    /// To the microsecond, which is as much as an f64 holds. NaN is [`Self::NEVER`].
    pub(crate) fn from_seconds(seconds: f64) -> Self {
        if seconds.is_nan() { Self::NEVER } else { Self((seconds * 1e6).round() as i128 * 1_000) }
    }

    pub(crate) fn seconds(self) -> f64 {
        // Converting an i128 is many times slower.
        i64::try_from(self.0).map_or_else(|_| self.0 as f64, |nanos| nanos as f64) / SECOND as f64
    }

    /// The start of its day.
    pub(crate) fn midnight(self) -> Self {
        Self(self.0 - self.0.rem_euclid(DAY))
    }

    /// A date's last instant as the date itself, and any other instant as it is.
    pub(crate) fn as_written(self) -> Self {
        if self != Self::NEVER && self.0.rem_euclid(DAY) == DAY - 1 { self.midnight() } else { self }
    }

    /// The smallest step later.
    pub fn next(self) -> Self {
        Self(self.0.saturating_add(1))
    }

    /// `times` spans later, or earlier if that is negative. The 31st and a month is the next month's end.
    pub fn plus(self, span: Span, times: i64) -> Self {
        self.plus_parts(i64::from(span.months) * times, i128::from(span.nanos) * i128::from(times))
    }

    pub(crate) fn plus_parts(self, months: i64, nanos: i128) -> Self {
        let moved = || {
            let (from, count) = (self.date_time()?, Months::new(months.unsigned_abs().try_into().ok()?));
            let to = if months < 0 { from.checked_sub_months(count) } else { from.checked_add_months(count) };
            Some(self.0 + i128::from((to? - from).num_days()) * DAY)
        };
        match if months == 0 { Some(self.0) } else { moved() } {
            _ if self == Self::NEVER => self,
            Some(moved) => Self(moved.saturating_add(nanos)),
            None if months < 0 => Self::ALWAYS,
            None => Self::NEVER,
        }
    }

    fn date_time(self) -> Option<DateTime<Utc>> {
        DateTime::from_timestamp(self.0.div_euclid(SECOND).try_into().ok()?, self.0.rem_euclid(SECOND) as u32)
    }
}

impl Display for Instant {
    fn fmt(&self, f: &mut Formatter) -> std::fmt::Result {
        match self.date_time() {
            Some(time) => write!(f, "{}", time.naive_utc()),
            None => write!(f, "{} seconds from 1970", self.0 / SECOND),
        }
    }
}

impl From<Instant> for String {
    fn from(instant: Instant) -> Self {
        instant.0.to_string()
    }
}

impl TryFrom<String> for Instant {
    type Error = std::num::ParseIntError;

    fn try_from(nanos: String) -> Result<Self, Self::Error> {
        nanos.parse().map(Self)
    }
}

/// A length of time: calendar months, then a fixed part in which a day has 24 hours.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Span {
    /// Calendar months.
    pub months: u16,
    /// The fixed part.
    pub nanos: u64,
}

impl Span {
    /// `None` unless no part is negative, one is positive, and neither passes about 100 years.
    pub fn new(months: i32, days: i32, nanos: i64) -> Option<Self> {
        let nanos = i128::from(days) * DAY + i128::from(nanos);
        ((0..=1_200).contains(&months) && (0..=36_600 * DAY).contains(&nanos) && (months, nanos) != (0, 0))
            .then_some(Self { months: months as u16, nanos: nanos as u64 })
    }

    /// So many days.
    pub const fn days(days: u16) -> Self {
        Self { months: 0, nanos: days as u64 * DAY as u64 }
    }

    /// This span `times` over, up to about 500 years.
    pub fn times(self, times: u8) -> Self {
        Self {
            months: self.months.saturating_mul(times.into()),
            nanos: self.nanos.saturating_mul(times.into()),
        }
    }
}

/// Such as `30d`, `3mo` or `90min`.
impl Display for Span {
    fn fmt(&self, f: &mut Formatter) -> std::fmt::Result {
        const UNITS: [(i128, &str); 5] =
            [(DAY, "d"), (3_600 * SECOND, "h"), (60 * SECOND, "min"), (SECOND, "s"), (1, "ns")];
        if self.months > 0 {
            write!(f, "{}mo", self.months)?;
        }
        let nanos = i128::from(self.nanos);
        match UNITS.iter().find(|(unit, _)| nanos > 0 && nanos % unit == 0) {
            Some((unit, name)) => write!(f, "{}{name}", nanos / unit),
            None => Ok(()),
        }
    }
}
