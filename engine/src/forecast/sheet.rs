//! The data or the future, cut into series that are each in time order.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, RecordBatch, StringViewArray};
use arrow::datatypes::Schema;
use arrow::row::{RowConverter, SortField};
use rayon::prelude::*;

use super::clock::Clock;
use crate::Result;
use crate::error::refuse;
use crate::table::values::Values;
use crate::table::{gather, pick};

pub(super) struct Sheet {
    /// The rows by series, then by time. `times` and `series` go by this order.
    pub order: Vec<usize>,
    pub times: Vec<i128>,
    pub series: Vec<Range<usize>>,
    pub keys: Vec<ArrayRef>,
    /// Keys match as text, so that their types may differ between tables.
    key_texts: Vec<StringViewArray>,
    /// The columns after the keys.
    pub others: Vec<Values>,
}

impl Sheet {
    /// The first column is the time, and the next `keys` tell the series.
    pub fn read(schema: &Schema, batches: &[RecordBatch], keys: usize) -> Result<Self> {
        if batches.iter().any(|batch| batch.num_columns() != schema.fields().len()) {
            refuse!("the batches must hold just the selected columns; project them first");
        }
        let times = Clock::new(schema.field(0))?.read(&gather(schema, batches, 0)?)?;
        let columns = |range: Range<usize>| -> Result<Vec<_>> {
            range.map(|column| gather(schema, batches, column)).collect()
        };
        let (keys, others) = (columns(1..1 + keys)?, columns(1 + keys..schema.fields().len())?);
        let key_texts = keys.iter().map(Values::texts).collect::<Result<_>>()?;
        let keys: Vec<_> = keys.into_iter().map(|key| key.array).collect();

        let fields = keys.iter().map(|key| SortField::new(key.data_type().clone())).collect();
        let encoded = (!keys.is_empty()).then(|| RowConverter::new(fields)?.convert_columns(&keys));
        let encoded = encoded.transpose()?;
        let key = |row: usize| encoded.as_ref().map(|encoded| encoded.row(row));
        let mut order: Vec<_> = (0..times.len()).collect();
        order.par_sort_unstable_by_key(|&row| (key(row), times[row]));
        let series = order.chunk_by(|&a, &b| key(a) == key(b)).scan(0, |end, rows| {
            *end += rows.len();
            Some(*end - rows.len()..*end)
        });
        Ok(Self { series: series.collect(), times: pick(&times, &order), order, keys, key_texts, others })
    }

    pub fn key(&self, series: &Range<usize>) -> Vec<Option<&str>> {
        let row = self.order[series.start];
        self.key_texts.iter().map(|texts| texts.is_valid(row).then(|| texts.value(row))).collect()
    }

    /// Such as `the series 'north', '7'`.
    pub fn name(&self, series: &Range<usize>) -> String {
        let part = |text: Option<&str>| text.map_or(" NULL".into(), |text| format!(" '{text}'"));
        format!("the series{}", Vec::from_iter(self.key(series).into_iter().map(part)).join(","))
    }
}
