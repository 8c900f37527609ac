//! From Arrow columns to columns of f64.

mod dates;
mod encoder;
mod feature;
pub(crate) mod identifier;
mod index;
mod prose;
mod reader;
pub(crate) mod spelling;
mod split;
pub(crate) mod target;
mod typing;
pub(crate) mod values;

use std::cmp::Ordering;
use std::hash::{DefaultHasher, Hasher};

use arrow::array::{ArrayRef, RecordBatch, UInt64Array};
use arrow::datatypes::{DataType, Schema};

use crate::Result;
use crate::error::refuse;
pub use dates::latest_date;
pub(crate) use encoder::Encoder;
pub use index::ColumnIndex;
pub use reader::ColumnReport;
pub(crate) use reader::{Reader, Typed};
pub use split::Gap;
pub(crate) use split::Split;
use values::Values;

/// The labelled rows as numbers, sorted by label and then by feature.
#[derive(Clone)]
pub(crate) struct Table {
    pub columns: Vec<Vec<f64>>,
    pub categorical: Vec<bool>,
    pub labels: Vec<f64>,
}

pub(crate) fn gather(schema: &Schema, batches: &[RecordBatch], column: usize) -> Result<Values> {
    Values::gather(schema.field(column).data_type(), batches.iter().map(|batch| batch.column(column)))
}

/// Reads a column of text as seconds since 1970 in UTC, with NaN for a missing value. Day and month are
/// in the one order that fits every row.
pub fn read_dates(name: &str, texts: &ArrayRef) -> Result<Vec<f64>> {
    let texts = Values::gather(&DataType::Utf8View, [texts])?.texts()?;
    if let Some(text) = texts.iter().flatten().find(|text| !dates::is_date(text)) {
        refuse!("the column '{name}' holds '{text}', which is no date; convert it with to_timestamp");
    }
    Ok(dates::detect(&texts).map_err(|why| feature::unreadable(name, why))?.1)
}

pub(crate) fn pick<T: Copy>(values: &[T], rows: &[usize]) -> Vec<T> {
    rows.iter().map(|&row| values[row]).collect()
}

/// Row numbers, as Arrow's `take` wants them.
pub(crate) fn indices(rows: &[usize]) -> UInt64Array {
    rows.iter().map(|&row| row as u64).collect()
}

/// Orders two rows by the first column in which they differ.
pub(crate) fn compare_rows<'a>(columns: impl IntoIterator<Item = &'a [f64]>, a: usize, b: usize) -> Ordering {
    let mut orders = columns.into_iter().map(|column| column[a].total_cmp(&column[b]));
    orders.find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
}

/// A hash that is the same for equal numbers, and for any two that are missing.
pub(crate) fn digest<'a>(numbers: impl IntoIterator<Item = &'a f64>) -> u64 {
    let mut hasher = DefaultHasher::new();
    numbers.into_iter().for_each(|x| hasher.write_u64(if x.is_nan() { u64::MAX } else { x.to_bits() }));
    hasher.finish()
}
