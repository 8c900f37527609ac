//! Finds a model's features in a batch, and turns them into numbers.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Fields, Schema};
use parking_lot::RwLock;
use serde::{Deserialize, Serialize};

use super::feature::{Feature, Reading};
use super::gather;
use crate::error::refuse;
use crate::text::SentenceEncoder;
use crate::{ColumnIndex, Job, Result, listed};

/// The features of a model, in the training table's order.
#[derive(Clone, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct Encoder {
    features: Vec<Feature>,
    /// The columns of the last batch, and where the features were. Finding them costs more than a student's answer.
    #[serde(skip)]
    located: Arc<RwLock<(Fields, Vec<usize>)>>,
}

impl Encoder {
    pub fn new(features: Vec<Feature>) -> Self {
        Self { features, located: Arc::default() }
    }

    pub fn len(&self) -> usize {
        self.features.len()
    }

    /// The number of encoded columns. Dates and prose have several.
    pub fn width(&self) -> usize {
        self.features.iter().map(Feature::width).sum()
    }

    /// Each feature with its encoded columns.
    pub fn spans(&self) -> impl Iterator<Item = (&Feature, Range<usize>)> {
        self.features.iter().scan(0, |end, feature| {
            *end += feature.width();
            Some((feature, *end - feature.width()..*end))
        })
    }

    /// The names of the features that have a flagged column.
    pub fn names_where(&self, flags: &[bool]) -> Vec<&str> {
        let flagged = self.spans().filter(|(_, span)| flags[span.clone()].contains(&true));
        flagged.map(|(feature, _)| &*feature.name).collect()
    }

    /// Whether each encoded column holds categories.
    pub fn categorical(&self) -> Vec<bool> {
        self.spans().flat_map(|(feature, span)| span.map(|_| feature.is_categorical())).collect()
    }

    pub fn bytes(&self) -> usize {
        let shared = self.sentence_encoder().map_or(0, SentenceEncoder::bytes);
        shared + self.features.iter().map(Feature::bytes).sum::<usize>()
    }

    /// The one that all columns of prose share, if any.
    pub fn sentence_encoder(&self) -> Option<&SentenceEncoder> {
        self.features.iter().find_map(|feature| feature.prose()?.sentence_encoder())
    }

    /// Gives a loaded model's columns their sentence encoder, which is saved apart from them.
    pub fn restore(&mut self, sentences: SentenceEncoder) {
        let sentences = Arc::new(sentences);
        for feature in &mut self.features {
            if let Reading::Prose(prose) = &mut feature.reading {
                prose.restore(&sentences);
            }
        }
    }

    /// Each feature's position in `schema`.
    pub fn locate(&self, schema: &Schema) -> Result<Vec<usize>> {
        if let (fields, positions) = &*self.located.read()
            && !positions.is_empty()
            && fields == schema.fields()
        {
            return Ok(positions.clone());
        }
        let index = ColumnIndex::new(schema.fields());
        let found =
            self.features.iter().map(|feature| index.find(&feature.name)).collect::<Result<Vec<_>>>()?;
        let Some(positions) = found.iter().copied().collect::<Option<Vec<_>>>() else {
            let missing = self
                .features
                .iter()
                .zip(&found)
                .filter(|(_, at)| at.is_none())
                .map(|(feature, _)| &feature.name);
            refuse!(
                "the data lacks the model's features {}; its columns are {}",
                listed(missing),
                index.names()
            );
        };
        let mut taken = HashMap::with_capacity(positions.len());
        for (feature, &at) in self.features.iter().zip(&positions) {
            if let Some(other) = taken.insert(at, &feature.name) {
                refuse!("the features '{other}' and '{}' each need a column of their own", feature.name);
            }
            feature.check(schema.field(at))?;
        }
        *self.located.write() = (schema.fields().clone(), positions.clone());
        Ok(positions)
    }

    pub fn encode(&self, batch: &RecordBatch) -> Result<Vec<Vec<f64>>> {
        self.encode_as(&Job::default(), batch)
    }

    /// [`Self::encode`] as a job, for rows whose prose may take long.
    pub fn encode_as(&self, job: &Job, batch: &RecordBatch) -> Result<Vec<Vec<f64>>> {
        let (schema, mut columns) = (batch.schema_ref(), Vec::with_capacity(self.len()));
        for (feature, at) in self.features.iter().zip(self.locate(schema)?) {
            columns.extend(feature.encode(&gather(schema, std::slice::from_ref(batch), at)?, job)?);
        }
        Ok(columns)
    }

    pub(super) fn notes(&self) -> impl Iterator<Item = String> {
        let parsed = [("numbers", false), ("dates", true)].into_iter().filter_map(|(kind, dates)| {
            let mut names =
                self.features.iter().filter(|f| f.is_parsed() && (f.kind() == "date") == dates).peekable();
            names.peek().is_some().then(|| format!("text read as {kind}: {}", listed(names.map(|f| &f.name))))
        });
        let prose = Vec::from_iter(self.features.iter().filter(|f| f.prose().is_some()).map(|f| &f.name));
        let prose = (!prose.is_empty()).then(|| format!("read as prose: {}", listed(prose)));
        parsed.chain(prose).chain(self.features.iter().filter_map(Feature::note_on_strays))
    }
}
