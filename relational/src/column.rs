//! Reads Arrow columns as instants, or as f64 with NaN for a missing value.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StringViewArray};
use arrow::buffer::ScalarBuffer;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type, Int64Type, TimeUnit};
use hashbrown::HashMap;
use rayon::prelude::*;

use crate::error::refuse;
use crate::schema::Kind;
use crate::time::{DAY, Instant, SECOND};
use crate::{Host, Result};

/// A level is chosen only if at least one in so many rows has it.
const RAREST: usize = 200;

/// The type without encodings, and with one type for text and one for bytes.
pub(crate) fn plain_type(data_type: &DataType) -> DataType {
    use DataType::*;
    match data_type {
        Dictionary(_, values) => plain_type(values),
        RunEndEncoded(_, values) => plain_type(values.data_type()),
        Utf8 | LargeUtf8 => Utf8View,
        Binary | LargeBinary => BinaryView,
        other => other.clone(),
    }
}

pub(crate) fn plain(array: &ArrayRef) -> Result<ArrayRef> {
    Ok(cast(array, &plain_type(array.data_type()))?)
}

/// Dates, timestamps or text as instants. A timestamp without a zone is in UTC, a date is its
/// midnight, and a missing value is [`Instant::NEVER`].
pub fn instants(name: &str, array: &ArrayRef, host: &dyn Host) -> Result<Vec<Instant>> {
    let array = plain(array)?;
    let tick = match array.data_type() {
        DataType::Utf8View => {
            return Ok(host.dates(name, &array)?.into_iter().map(Instant::from_seconds).collect());
        }
        DataType::Null => 0,
        DataType::Date32 => DAY,
        DataType::Date64 => nanos_in(TimeUnit::Millisecond),
        DataType::Timestamp(unit, _) => nanos_in(*unit),
        other => refuse!("the column '{name}' is {other}, not a time; convert it with to_timestamp"),
    };
    let ticks = cast(&array, &DataType::Int64)?;
    let instant =
        |ticks: Option<i64>| ticks.map_or(Instant::NEVER, |ticks| Instant(i128::from(ticks) * tick));
    Ok(ticks.as_primitive::<Int64Type>().iter().map(instant).collect())
}

/// When each row is over. One with only a date may have come at any hour of it, so that is the day's last instant.
pub(crate) fn event_times(name: &str, array: &ArrayRef, host: &dyn Host) -> Result<Vec<Instant>> {
    let (mut times, array) = (instants(name, array, host)?, plain(array)?);
    let has_only_a_date = |row: usize| match array.as_string_view_opt() {
        Some(texts) => has_no_hour(texts.value(row)),
        None => matches!(array.data_type(), DataType::Date32 | DataType::Date64),
    };
    for (row, time) in times.iter_mut().enumerate() {
        if *time != Instant::NEVER && has_only_a_date(row) {
            *time = end_of_day(*time);
        }
    }
    Ok(times)
}

fn has_no_hour(text: &str) -> bool {
    !text.contains(':')
}

fn end_of_day(time: Instant) -> Instant {
    Instant(time.midnight().0 + DAY - 1)
}

fn nanos_in(unit: TimeUnit) -> i128 {
    match unit {
        TimeUnit::Second => SECOND,
        TimeUnit::Millisecond => 1_000_000,
        TimeUnit::Microsecond => 1_000,
        TimeUnit::Nanosecond => 1,
    }
}

/// A column's values. A date is hidden until it has passed, since a row may be updated after its time.
pub(crate) enum Values {
    Numbers(ScalarBuffer<f64>),
    /// As [`event_times`] gives them.
    Instants(Arc<Vec<Instant>>),
    Categories(Categories),
}

pub(crate) struct Categories {
    /// Positions in `levels`, and `u32::MAX` for NULL.
    codes: Vec<u32>,
    /// Sorted, so that which of two comes first does not depend on the other rows.
    pub levels: StringViewArray,
    /// The date that each level spells, if any does.
    dates: Option<Vec<Instant>>,
}

impl Values {
    pub fn read(name: &str, array: &ArrayRef, kind: Kind, host: &dyn Host) -> Result<Self> {
        Ok(match kind {
            Kind::Number => Self::Numbers(numbers(array)?),
            Kind::Instant => Self::Instants(event_times(name, array, host)?.into()),
            Kind::Category => Self::Categories(Categories::read(array, host)?),
        })
    }

    /// The most that `read` allocates for a row.
    pub fn row_bytes(kind: Kind) -> usize {
        if kind == Kind::Number { 8 } else { 16 }
    }

    /// The value of a row as seen from `cutoff`: a number, seconds since 1970, or a level's position.
    pub fn get(&self, row: usize, cutoff: Instant) -> f64 {
        match self {
            Self::Numbers(numbers) => numbers[row],
            Self::Instants(instants) if instants[row] < cutoff => instants[row].as_written().seconds(),
            Self::Categories(Categories { codes, .. })
                if codes[row] != u32::MAX && self.shown(row) < cutoff =>
            {
                codes[row].into()
            }
            _ => f64::NAN,
        }
    }

    /// The time after which the value is no longer hidden.
    pub fn shown(&self, row: usize) -> Instant {
        match self {
            Self::Instants(instants) if instants[row] != Instant::NEVER => instants[row],
            Self::Categories(Categories { codes, dates: Some(dates), .. }) => {
                dates.get(codes[row] as usize).copied().unwrap_or(Instant::ALWAYS)
            }
            _ => Instant::ALWAYS,
        }
    }
}

fn numbers(array: &ArrayRef) -> Result<ScalarBuffer<f64>> {
    let (numbers, per_unit) = match array.data_type() {
        DataType::Time32(unit) | DataType::Time64(unit) | DataType::Duration(unit) => {
            (cast(array, &DataType::Int64)?, (SECOND / nanos_in(*unit)) as f64)
        }
        _ => (array.clone(), 1.0),
    };
    let numbers = cast(&numbers, &DataType::Float64)?;
    let numbers = numbers.as_primitive::<Float64Type>();
    if numbers.null_count() == 0 && per_unit == 1.0 {
        return Ok(numbers.values().clone());
    }
    Ok(numbers.iter().map(|number| number.map_or(f64::NAN, |number| number / per_unit)).collect())
}

/// When the date that each text spells is over, if any spells one. Unless the texts settle the order of day and
/// month, each takes its later reading.
fn spelt_dates(texts: &StringViewArray, host: &dyn Host) -> Option<Vec<Instant>> {
    let latest = |at: usize| {
        let text = texts.value(at);
        let could_be = (6..=40).contains(&text.len()) && text.bytes().filter(u8::is_ascii_digit).count() > 2;
        Some((at, could_be.then(|| host.latest_date(text))??))
    };
    let (places, latest): (Vec<_>, Vec<_>) = (0..texts.len()).into_par_iter().filter_map(latest).unzip();
    if places.is_empty() {
        return None;
    }
    let dated: ArrayRef =
        Arc::new(StringViewArray::from_iter_values(places.iter().map(|&at| texts.value(at))));
    let mut dates = vec![Instant::ALWAYS; texts.len()];
    for (at, seconds) in places.into_iter().zip(host.dates("", &dated).unwrap_or(latest)) {
        let date = Instant::from_seconds(seconds);
        dates[at] = if has_no_hour(texts.value(at)) { end_of_day(date) } else { date };
    }
    Some(dates)
}

impl Categories {
    fn read(array: &ArrayRef, host: &dyn Host) -> Result<Self> {
        let (texts, mut seen) = (cast(array, &DataType::Utf8View)?, HashMap::new());
        let mut first_seen = |text| {
            let next = seen.len() as u32;
            *seen.entry(text).or_insert(next)
        };
        let mut codes: Vec<_> =
            texts.as_string_view().iter().map(|text| text.map_or(u32::MAX, &mut first_seen)).collect();
        let mut levels: Vec<(&str, u32)> = seen.into_iter().collect();
        levels.par_sort_unstable();
        let mut ranks = vec![0; levels.len()];
        levels.iter().enumerate().for_each(|(rank, &(_, code))| ranks[code as usize] = rank as u32);
        codes.iter_mut().filter(|code| **code != u32::MAX).for_each(|code| *code = ranks[*code as usize]);

        let levels = StringViewArray::from_iter_values(levels.iter().map(|level| level.0));
        Ok(Self { codes, dates: spelt_dates(&levels, host), levels })
    }

    /// Up to `count` of the commonest levels among these rows. Rare ones are left out, as is the second of
    /// just two.
    pub fn commonest(&self, rows: impl Iterator<Item = usize>, count: usize) -> Vec<String> {
        let mut counts = vec![0; self.levels.len()];
        rows.filter(|&row| self.codes[row] != u32::MAX).for_each(|row| counts[self.codes[row] as usize] += 1);
        let (total, distinct) =
            (counts.iter().sum::<usize>(), counts.iter().filter(|&&rows| rows > 0).count());
        let is_common = |&code: &usize| counts[code] > 1 && counts[code] * RAREST >= total;
        let mut common: Vec<_> = (0..counts.len()).filter(is_common).collect();
        common.sort_by_key(|&code| std::cmp::Reverse(counts[code]));
        common.truncate(if distinct > 2 { count } else { distinct.saturating_sub(1) });
        common.into_iter().map(|code| self.levels.value(code).to_owned()).collect()
    }

    /// What [`Values::get`] gives for this text, if it occurs. A `coded` column spells a number as its type does:
    /// `1`, `1.0` or `1.00`.
    pub fn code_of(&self, text: &str, coded: bool) -> Option<f64> {
        fn bare(text: &str) -> &str {
            if text.contains('.') { text.trim_end_matches('0').trim_end_matches('.') } else { text }
        }
        let same = |level: &str| level == text || (coded && bare(level) == bare(text));
        self.levels.iter().position(|level| level.is_some_and(same)).map(|code| code as f64)
    }
}
