//! What a model keeps of its training table. A student shares its teacher's.

use std::sync::{Arc, OnceLock};

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::compute::interleave;
use arrow::datatypes::DataType;

use crate::preprocess::target::Standardizer;
use crate::table::target::Classes;
use crate::table::{Encoder, Table};
use crate::{ColumnReport, Result};

pub(crate) struct Training {
    pub encoder: Encoder,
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
            Self::Numbers(scale) => scale.invert(answer).clamp(f64::MIN, f64::MAX),
        }
    }
}

impl Training {
    /// The kept rows as numbers.
    pub fn table(&self) -> Result<Table> {
        let columns = self.encoder.encode(&self.rows)?;
        Ok(Table { columns, categorical: self.encoder.categorical(), labels: self.labels.clone() })
    }

    pub fn target(&self) -> &str {
        self.columns.iter().find(|column| column.role == "target").map_or("", |column| &column.name)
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

/// Copies rows, numbered through all the batches, so that nothing else of those stays in memory.
pub fn copy_rows(batches: &[RecordBatch], rows: impl IntoIterator<Item = usize>) -> Result<RecordBatch> {
    let ends = batches.iter().scan(0, |end, batch| {
        *end += batch.num_rows();
        Some(*end)
    });
    let ends: Vec<_> = ends.collect();
    let place = |row: usize| {
        let batch = ends.partition_point(|&end| end <= row);
        (batch, row + batches[batch].num_rows() - ends[batch])
    };
    let places: Vec<_> = rows.into_iter().map(place).collect();
    let copy = |column: usize| -> Result<ArrayRef> {
        let pieces: Vec<_> = batches.iter().map(|batch| batch.column(column).as_ref()).collect();
        let copy = interleave(&pieces, &places)?;
        Ok(match copy.data_type() {
            DataType::Utf8View => Arc::new(copy.as_string_view().gc()),
            DataType::BinaryView => Arc::new(copy.as_binary_view().gc()),
            _ => copy,
        })
    };
    let columns = (0..batches[0].num_columns()).map(copy).collect::<Result<Vec<_>>>()?;
    // Only the first batch's fields are known, and a later one may have NULLs where it has none.
    let fields = batches[0].schema_ref().fields().iter().map(|field| field.name());
    Ok(RecordBatch::try_from_iter_with_nullable(
        fields.zip(columns).map(|(name, array)| (name, array, true)),
    )?)
}
