//! A time column as whole numbers: nanoseconds since 1970, or its own values if it holds numbers.

use std::sync::Arc;

use arrow::array::timezone::Tz;
use arrow::array::{Array, ArrayRef, AsArray, Int64Array, StringViewArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Int64Type, TimeUnit};
use chrono::{DateTime, NaiveDateTime, Offset, TimeZone};

use crate::error::refuse;
use crate::table::values::{DAY_SECONDS, Storage, Values, per_second, value_type};
use crate::{Result, read_dates};

pub(super) const SECOND: i128 = 1_000_000_000;
pub(super) const DAY: i128 = DAY_SECONDS as i128 * SECOND;
/// The years 1 to 9999.
const CALENDAR: std::ops::Range<i128> = -719_162 * DAY..2_932_897 * DAY;

#[derive(Clone, Debug)]
pub(super) struct Clock {
    pub name: String,
    /// The type that times are written in.
    pub data_type: DataType,
    pub zone: Option<Tz>,
}

impl Clock {
    pub fn new(field: &Field) -> Result<Self> {
        let (name, given) = (field.name().clone(), value_type(field.data_type()));
        let data_type = match Storage::of(given) {
            Some(Storage::Text) => DataType::Timestamp(TimeUnit::Microsecond, None),
            Some(Storage::Instant | Storage::Integer | Storage::Fraction) => given.clone(),
            _ => refuse!("time: '{name}' is {given}; cast it to a date, a timestamp or an integer"),
        };
        let zone = if let DataType::Timestamp(_, Some(zone)) = given { Some(zone.parse()?) } else { None };
        Ok(Self { name, data_type, zone })
    }

    pub fn has_calendar(&self) -> bool {
        self.data_type.is_temporal()
    }

    /// The least difference between two times that the type can hold.
    pub fn tick(&self) -> i128 {
        match self.data_type {
            DataType::Date32 => DAY,
            DataType::Date64 => SECOND / 1_000,
            DataType::Timestamp(unit, _) => SECOND / i128::from(per_second(unit)),
            _ => 1,
        }
    }

    pub fn read(&self, values: &Values) -> Result<Vec<i128>> {
        let name = &self.name;
        let ticks: Int64Array = match values.storage {
            Storage::Text => {
                let texts: StringViewArray = values.texts()?.iter().map(|text| text.map(with_day)).collect();
                let seconds = read_dates(name, &(Arc::new(texts) as ArrayRef))?;
                seconds.into_iter().map(|s| (!s.is_nan()).then(|| (s * 1e6).round() as i64)).collect()
            }
            Storage::Fraction if values.numbers(0.0)?.iter().flatten().any(|x| x.fract().abs() > 0.0) => {
                refuse!("the time '{name}' holds fractions; turn it into dates, timestamps or whole numbers")
            }
            _ => cast(&values.array, &DataType::Int64)?.as_primitive::<Int64Type>().clone(),
        };
        if ticks.null_count() > 0 {
            refuse!("the time '{name}' is missing in {} of its rows; filter them out", ticks.null_count());
        }
        let tick = self.tick();
        let times: Vec<_> = ticks.values().iter().map(|&ticks| i128::from(ticks) * tick).collect();
        if self.has_calendar() && !times.iter().all(|time| CALENDAR.contains(time)) {
            refuse!("the time '{name}' holds dates outside the years 1 to 9999; filter them out");
        }
        Ok(times)
    }

    pub fn write(&self, times: impl IntoIterator<Item = i128>) -> Result<ArrayRef> {
        let tick = self.tick();
        let ticks = |time: i128| {
            i64::try_from(time / tick).ok().filter(|_| !self.has_calendar() || CALENDAR.contains(&time))
        };
        let column = cast(&times.into_iter().map(ticks).collect::<Int64Array>(), &self.data_type)?;
        if column.null_count() > 0 {
            refuse!(
                "the forecast runs past the last time that '{}' can hold as {}; lower horizon or cast it to a \
                 wider type",
                self.name,
                self.data_type
            );
        }
        Ok(column)
    }

    /// What a clock on the wall shows at `time`.
    pub fn wall(&self, time: i128) -> i128 {
        let offset = |zone: Tz| zone.offset_from_utc_datetime(&date_time(time)).fix().local_minus_utc();
        time + i128::from(self.zone.map_or(0, offset)) * SECOND
    }

    /// The inverse of [`Self::wall`]. A time that is shown twice is the first, and a skipped one moves forward.
    pub fn time(&self, wall: i128) -> i128 {
        let Some(zone) = self.zone else { return wall };
        match zone.offset_from_local_datetime(&date_time(wall)).earliest() {
            Some(offset) => wall - i128::from(offset.fix().local_minus_utc()) * SECOND,
            None => wall - (self.wall(wall - DAY) - (wall - DAY)),
        }
    }

    /// For a message.
    pub fn show(&self, time: i128) -> String {
        match self.wall(time) {
            number if !self.has_calendar() => number.to_string(),
            wall if wall % DAY == 0 => date_time(wall).date().to_string(),
            wall => date_time(wall).to_string(),
        }
    }
}

/// Times outside the calendar, which [`Clock::write`] refuses, count as its ends.
pub(super) fn date_time(time: i128) -> NaiveDateTime {
    let time = time.clamp(CALENDAR.start - DAY, CALENDAR.end + DAY);
    DateTime::from_timestamp(time.div_euclid(SECOND) as i64, time.rem_euclid(SECOND) as u32)
        .expect("chrono's range is wider")
        .naive_utc()
}

/// A month such as `2024-03` stands for its first day.
fn with_day(text: &str) -> String {
    match text.trim().split_once('-') {
        Some((year, month)) if year.len() == 4 && month.len() == 2 && month.parse::<u8>().is_ok() => {
            format!("{year}-{month}-01")
        }
        _ => text.to_owned(),
    }
}
