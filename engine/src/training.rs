//! What a model keeps of its training table. A student shares its teacher's.

use std::sync::OnceLock;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, UInt64Array};
use arrow::compute::take;
use arrow::datatypes::FieldRef;
use arrow::row::{RowConverter, SortField};
use rayon::prelude::*;

use crate::preprocess::target::Standardizer;
use crate::stats::finite;
use crate::table::target::Classes;
use crate::table::{Encoder, Table};
use crate::{ColumnReport, Result};

pub(crate) struct Training {
    pub encoder: Encoder,
    pub target: String,
    pub labelling: Labelling,
    pub columns: Vec<ColumnReport>,
    /// The rows in any member's context, with all their columns, sorted by label.
    pub rows: RecordBatch,
    /// For each of those rows: its class, or its standardised number.
    pub labels: Vec<f64>,
    pub attachment: Option<Attachment>,
    /// The encoded row that explanations start from, once one was asked for.
    pub typical_row: OnceLock<Vec<f64>>,
}

pub(crate) enum Labelling {
    Classes(Classes),
    Numbers(Standardizer),
}

/// What the layer above keeps with a model, through saving and distilling, to make its features.
#[derive(Clone, Debug)]
pub struct Attachment {
    /// Its own description of the features.
    pub description: String,
    /// Rows that the features draw on, such as past labels.
    pub rows: Option<RecordBatch>,
}

impl Labelling {
    pub fn classes(&self) -> Option<&Classes> {
        if let Self::Classes(classes) = self { Some(classes) } else { None }
    }

    /// From an answer to a probability or a number in the target's own unit.
    pub fn restore(&self, answer: f64) -> f64 {
        match self {
            Self::Classes(_) => answer,
            Self::Numbers(scale) => finite(scale.invert(answer)),
        }
    }
}

impl Training {
    /// The kept rows as numbers.
    pub fn table(&self) -> Result<Table> {
        let columns = self.encoder.encode(&self.rows)?;
        Ok(Table { columns, categorical: self.encoder.categorical(), labels: self.labels.clone() })
    }

    pub fn bytes(&self) -> usize {
        let attached = self.attachment.iter().flat_map(|attachment| &attachment.rows);
        let columns = attached.chain([&self.rows]).flat_map(RecordBatch::columns);
        // Loaded columns are slices of one buffer, so capacities would count it once for each.
        let used = |column: &ArrayRef| match column.as_string_view_opt() {
            Some(texts) => texts.total_buffer_bytes_used() + size_of::<u128>() * texts.len(),
            None => column.to_data().get_slice_memory_size().unwrap_or(0),
        };
        self.encoder.bytes() + size_of_val(&*self.labels) + columns.map(used).sum::<usize>()
    }
}

/// Copies rows, numbered through all the batches. Slices, dictionaries and string views keep the values of
/// other rows in their buffers, which must reach no saved file, so the copy goes by way of Arrow's row format.
pub fn copy_rows(batches: &[RecordBatch], rows: impl IntoIterator<Item = usize>) -> Result<RecordBatch> {
    let mut rows: Vec<_> = rows.into_iter().zip(0..).collect();
    rows.sort_unstable();
    let (mut pieces, mut start) = (Vec::new(), 0);
    for batch in batches {
        let [from, to] =
            [start, start + batch.num_rows()].map(|edge| rows.partition_point(|(row, _)| *row < edge));
        let own = UInt64Array::from_iter_values(rows[from..to].iter().map(|(row, _)| (row - start) as u64));
        pieces.extend((from < to).then_some((batch, own)));
        start += batch.num_rows();
    }
    let mut order = vec![0; rows.len()];
    rows.iter().enumerate().for_each(|(at, &(_, place))| order[place] = at);
    let copy = |(column, field): (usize, &FieldRef)| -> Result<_> {
        let converter = RowConverter::new(vec![SortField::new(field.data_type().clone())])?;
        let mut copies = converter.empty_rows(order.len(), 0);
        for (batch, own) in &pieces {
            converter.append(&mut copies, &[take(batch.column(column), own, None)?])?;
        }
        let copy = converter.convert_rows(order.iter().map(|&at| copies.row(at)))?.remove(0);
        Ok((field.name().clone(), copy, true))
    };
    let columns = batches[0].schema_ref().fields().par_iter().enumerate().map(copy);
    Ok(RecordBatch::try_from_iter_with_nullable(columns.collect::<Result<Vec<_>>>()?)?)
}
