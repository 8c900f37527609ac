//! Finds a model's features in a batch, and turns them into numbers.

use std::collections::HashMap;
use std::ops::Range;

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use serde::{Deserialize, Serialize};

use super::feature::Feature;
use super::gather;
use crate::error::refuse;
use crate::{ColumnIndex, Result, listed};

/// The features of a model, in the training table's order.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Encoder(pub(super) Vec<Feature>);

impl Encoder {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// The number of encoded columns. A date has several.
    pub fn width(&self) -> usize {
        self.0.iter().map(Feature::width).sum()
    }

    /// Each feature with its encoded columns.
    pub fn spans(&self) -> impl Iterator<Item = (&Feature, Range<usize>)> {
        self.0.iter().scan(0, |end, feature| {
            *end += feature.width();
            Some((feature, *end - feature.width()..*end))
        })
    }

    /// Whether each encoded column holds categories.
    pub fn categorical(&self) -> Vec<bool> {
        self.spans().flat_map(|(feature, span)| span.map(|_| feature.is_categorical())).collect()
    }

    pub fn bytes(&self) -> usize {
        self.0.iter().map(Feature::bytes).sum()
    }

    /// Each feature's position in `schema`.
    pub fn locate(&self, schema: &Schema) -> Result<Vec<usize>> {
        let index = ColumnIndex::new(schema.fields());
        let found = self.0.iter().map(|feature| index.find(&feature.name)).collect::<Result<Vec<_>>>()?;
        let Some(positions) = found.iter().copied().collect::<Option<Vec<_>>>() else {
            let missing =
                self.0.iter().zip(&found).filter(|(_, at)| at.is_none()).map(|(feature, _)| &feature.name);
            refuse!(
                "the data lacks the model's features {}; its columns are {}",
                listed(missing),
                index.names()
            );
        };
        let mut taken = HashMap::with_capacity(positions.len());
        for (feature, &at) in self.0.iter().zip(&positions) {
            if let Some(other) = taken.insert(at, &feature.name) {
                refuse!("the features '{other}' and '{}' each need a column of their own", feature.name);
            }
            feature.check(schema.field(at))?;
        }
        Ok(positions)
    }

    pub fn encode(&self, batch: &RecordBatch) -> Result<Vec<Vec<f64>>> {
        let (schema, mut columns) = (batch.schema_ref(), Vec::with_capacity(self.len()));
        for (feature, at) in self.0.iter().zip(self.locate(schema)?) {
            columns.extend(feature.encode(&gather(schema, std::slice::from_ref(batch), at)?)?);
        }
        Ok(columns)
    }

    pub(super) fn notes(&self) -> impl Iterator<Item = String> {
        let parsed = [("numbers", false), ("dates", true)].into_iter().filter_map(|(kind, dates)| {
            let mut names =
                self.0.iter().filter(|f| f.is_parsed() && (f.kind() == "date") == dates).peekable();
            names.peek().is_some().then(|| format!("text read as {kind}: {}", listed(names.map(|f| &f.name))))
        });
        parsed.chain(self.0.iter().filter_map(Feature::note_on_strays))
    }
}
