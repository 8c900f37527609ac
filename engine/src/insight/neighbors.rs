//! The training rows that a row attends to most.

use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, RecordBatch, StructArray, UInt64Array};
use arrow::compute::take_record_batch;
use arrow::datatypes::{DataType, Field, Fields, Schema};

use crate::error::refuse;
use crate::predictor::{block, in_blocks};
use crate::table::pick;
use crate::{Job, Model, Result};

const MAX_NEIGHBORS: usize = 10_000;
/// Each row of a block holds a weight for every training row, so blocks are small.
const BLOCK_ROWS: usize = 48;

impl Model {
    /// The columns that [`Self::neighbors`] returns.
    pub fn neighbor_fields(&self, prefix: &str) -> Result<Fields> {
        self.network_for("neighbours")?;
        let row = DataType::Struct(self.training.rows.schema_ref().fields().clone());
        let fields = [("neighbor", row), ("weight", DataType::Float64)].into_iter();
        Ok(fields.map(|(name, data_type)| Field::new(format!("{prefix}{name}"), data_type, false)).collect())
    }

    /// How many neighbours a row gets when `k` are asked for: no more than there are training rows.
    pub fn neighbor_count(&self, k: usize) -> Result<usize> {
        if !(1..=MAX_NEIGHBORS).contains(&k) {
            refuse!("k must be from 1 to {MAX_NEIGHBORS}");
        }
        Ok(k.min(self.training.labels.len()))
    }

    /// The estimated working memory of [`Self::neighbors`] on `rows` rows, with its result.
    pub fn neighbors_bytes(&self, rows: usize, k: usize) -> usize {
        let (kept, busy) = (self.training.labels.len(), rows.min(BLOCK_ROWS * rayon::current_num_threads()));
        let weights = busy * (kept + 5 * self.summary.context_rows) * size_of::<f32>();
        self.predict_bytes(rows) + weights + rows * k * self.training.bytes() / kept
    }

    /// For each row of `data`, `k` rows: the training rows with the highest attention, and that attention. It
    /// is averaged over heads and members, and adds up to 1 over all training rows.
    pub fn neighbors(&self, job: &Job, data: &RecordBatch, k: usize, prefix: &str) -> Result<RecordBatch> {
        let schema = Arc::new(Schema::new(self.neighbor_fields(prefix)?));
        let (ensemble, k) = (self.network_for("neighbours")?, self.neighbor_count(k)?);
        let (columns, kept) = (self.training.encoder.encode_as(job, data)?, self.training.labels.len());
        let nearest = in_blocks(data.num_rows(), BLOCK_ROWS, |rows| {
            let mut sums = vec![vec![0f32; kept]; rows.len()];
            for member in &ensemble.members {
                let held = Vec::from_iter(rows.clone().filter(|&row| member.region.holds(&columns, row)));
                if held.is_empty() {
                    continue;
                }
                let own = Vec::from_iter(columns.iter().map(|column| pick(column, &held)));
                let matrix = member.pipeline.apply(&block(&own, 0..held.len()));
                let attention = ensemble.pretrained.network.attention(&member.cache, &matrix, job)?;
                for (row, weights) in held.into_iter().zip(attention) {
                    let sums = &mut sums[row - rows.start];
                    member.rows.iter().zip(weights).for_each(|(&row, weight)| sums[row] += weight);
                }
            }
            let members = self.summary.estimators as f64;
            let strongest = |sums: Vec<f32>| {
                let stronger = |&a: &usize, &b: &usize| sums[b].total_cmp(&sums[a]).then(a.cmp(&b));
                let mut rows = Vec::from_iter(0..kept);
                rows.select_nth_unstable_by(k - 1, stronger);
                rows[..k].sort_unstable_by(stronger);
                rows[..k].iter().map(|&row| (row as u64, f64::from(sums[row]) / members)).collect::<Vec<_>>()
            };
            Ok(sums.into_iter().flat_map(strongest).collect())
        })?;
        let (rows, weights): (Vec<_>, Vec<_>) = nearest.into_iter().unzip();
        let rows = StructArray::from(take_record_batch(&self.training.rows, &UInt64Array::from(rows))?);
        Ok(RecordBatch::try_new(
            schema,
            vec![Arc::new(rows) as ArrayRef, Arc::new(Float64Array::from(weights))],
        )?)
    }
}
