//! Reads Arrow arrays of any supported type as text or as f64, with NaN for a missing value.

use std::collections::BTreeSet;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, StringViewArray, new_empty_array};
use arrow::compute::{concat, nullif};
use arrow::datatypes::{
    DataType, Decimal128Type, Float64Type, Int64Type, IntervalMonthDayNanoType, IntervalUnit, TimeUnit,
};
use serde::{Deserialize, Serialize};

use super::spelling::parse_number;
use crate::Result;

pub(crate) const DAY_SECONDS: i64 = 86_400;
const NANOS: i64 = 1_000_000_000;

/// The families of Arrow types that can be features.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Storage {
    Null,
    Boolean,
    Integer,
    Fraction,
    Text,
    /// A date or a timestamp.
    Instant,
    /// A time of day, a duration or an interval.
    Span,
}

impl Storage {
    pub fn of(data_type: &DataType) -> Option<Self> {
        use DataType::*;
        Some(match value_type(data_type) {
            Null => Self::Null,
            Boolean => Self::Boolean,
            Utf8 | LargeUtf8 | Utf8View => Self::Text,
            Date32 | Date64 | Timestamp(..) => Self::Instant,
            Time32(_) | Time64(_) | Duration(_) | Interval(_) => Self::Span,
            other if other.is_integer() => Self::Integer,
            other if other.is_numeric() => Self::Fraction,
            _ => return None,
        })
    }
}

/// The type under a dictionary or run-end encoding.
pub(crate) fn value_type(data_type: &DataType) -> &DataType {
    match data_type {
        DataType::Dictionary(_, values) => value_type(values),
        DataType::RunEndEncoded(_, values) => value_type(values.data_type()),
        other => other,
    }
}

/// A column in one piece and without encodings, with text as [`StringViewArray`].
pub(crate) struct Values {
    pub array: ArrayRef,
    pub storage: Storage,
}

impl Values {
    /// `data_type` must have a [`Storage`].
    pub fn gather<'a>(data_type: &DataType, pieces: impl IntoIterator<Item = &'a ArrayRef>) -> Result<Self> {
        let storage = Storage::of(data_type).expect("column types are checked before rows are read");
        let plain = if storage == Storage::Text { &DataType::Utf8View } else { value_type(data_type) };
        let pieces = pieces.into_iter().map(|piece| cast(piece, plain)).collect::<Result<Vec<_>, _>>()?;
        let array = match &pieces[..] {
            [] => new_empty_array(plain),
            [only] => only.clone(),
            several => concat(&several.iter().map(AsRef::as_ref).collect::<Vec<_>>())?,
        };
        Ok(Self { array, storage })
    }

    pub fn texts(&self) -> Result<StringViewArray> {
        Ok(cast(&self.array, &DataType::Utf8View)?.as_string_view().clone())
    }

    /// The same with these texts as NULL.
    pub fn without(&self, strays: &BTreeSet<String>) -> Result<Self> {
        let mut array = self.array.clone();
        if self.storage == Storage::Text && !strays.is_empty() {
            array = nullif(
                &array,
                &BooleanArray::from_unary(array.as_string_view(), |text| strays.contains(text)),
            )?;
        }
        Ok(Self { array, storage: self.storage })
    }

    /// The values less `origin`, or the first text that is no number. Instants and spans are in
    /// seconds. The subtraction is exact for integers and times that have more digits than an f64.
    pub fn numbers(&self, origin: f64) -> Result<Result<Vec<f64>, String>> {
        let whole = origin as i128;
        let seconds = |ticks: i128, per_second: i64| {
            let rest =
                (ticks.rem_euclid(per_second.into()) as i64 * (NANOS / per_second)) as f64 / NANOS as f64;
            ticks.div_euclid(per_second.into()).saturating_sub(whole) as f64 + rest
        };
        let ticks = |to_number: &dyn Fn(i128) -> f64| -> Result<_> {
            let integers = cast(&self.array, &DataType::Int64)?;
            Ok(missing_as_nan(integers.as_primitive::<Int64Type>(), |ticks| to_number(ticks.into())))
        };
        Ok(Ok(match self.array.data_type() {
            DataType::Utf8View => {
                let parse = |text: Option<&str>| {
                    text.map_or(Ok(f64::NAN), |t| parse_number(t, origin).ok_or(t.to_owned()))
                };
                return Ok(self.array.as_string_view().iter().map(parse).collect());
            }
            DataType::Date32 => ticks(&|days| seconds(days * i128::from(DAY_SECONDS), 1))?,
            DataType::Date64 => ticks(&|millis| seconds(millis, 1_000))?,
            DataType::Timestamp(unit, _)
            | DataType::Duration(unit)
            | DataType::Time32(unit)
            | DataType::Time64(unit) => ticks(&|ticks| seconds(ticks, per_second(*unit)))?,
            DataType::Interval(_) => {
                // A month is a twelfth of the mean Gregorian year.
                const MONTH_SECONDS: i128 = 2_629_746;
                let parts = cast(&self.array, &DataType::Interval(IntervalUnit::MonthDayNano))?;
                missing_as_nan(parts.as_primitive::<IntervalMonthDayNanoType>(), |span| {
                    let whole = i128::from(span.months) * MONTH_SECONDS
                        + i128::from(i64::from(span.days) * DAY_SECONDS);
                    seconds(whole * i128::from(NANOS) + i128::from(span.nanoseconds), NANOS)
                })
            }
            DataType::Int64 | DataType::UInt64 | DataType::Decimal128(_, 0) if origin != 0.0 => {
                let integers = cast(&self.array, &DataType::Decimal128(38, 0))?;
                missing_as_nan(integers.as_primitive::<Decimal128Type>(), |x| x.saturating_sub(whole) as f64)
            }
            _ => missing_as_nan(cast(&self.array, &DataType::Float64)?.as_primitive::<Float64Type>(), |x| {
                x - origin
            }),
        }))
    }
}

/// Arrow rebuilds an array that already has the type, which a single row would feel.
fn cast(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    if array.data_type() == to { Ok(array.clone()) } else { Ok(arrow::compute::cast(array, to)?) }
}

/// Also gives NaN and zero one bit pattern each, so that equal values sort and hash alike.
fn missing_as_nan<T>(values: impl IntoIterator<Item = Option<T>>, to_number: impl Fn(T) -> f64) -> Vec<f64> {
    values
        .into_iter()
        .map(|value| value.map(&to_number).filter(|x| !x.is_nan()).map_or(f64::NAN, |x| x + 0.0))
        .collect()
}

pub(crate) fn per_second(unit: TimeUnit) -> i64 {
    match unit {
        TimeUnit::Second => 1,
        TimeUnit::Millisecond => 1_000,
        TimeUnit::Microsecond => 1_000_000,
        TimeUnit::Nanosecond => NANOS,
    }
}
