//! Looks into a model: why it answers as it does, and what it makes of a row.

mod embed;
mod explain;
mod importance;
mod neighbors;
mod shapley;

use std::ops::Range;

pub use embed::embedding_field;
pub use explain::ExplainOptions;

use crate::ensemble::Ensemble;
use crate::error::refuse;
use crate::{Model, Result};

/// The most features that can be explained or ranked. Each costs predictions of its own.
const MAX_EXPLAINED_FEATURES: usize = 2_000;

impl Model {
    /// The ensemble, whose network `what` comes from.
    fn network_for(&self, what: &str) -> Result<&Ensemble> {
        match self.predictor.ensemble() {
            Some(ensemble) => Ok(ensemble),
            None if self.is_student() => refuse!("a distilled model has no {what}; ask its teacher"),
            None => {
                refuse!("this model has no {what}, since its target has one value; fit on more varied rows")
            }
        }
    }

    /// The number and the encoded columns of each feature that can change an answer.
    fn used_features(&self) -> Result<Vec<(usize, Range<usize>)>> {
        let encoder = &self.training.encoder;
        let used = self.predictor.used_columns(encoder.width());
        let spans = encoder.spans().map(|(_, span)| span).enumerate();
        let features: Vec<_> = spans.filter(|(_, span)| used[span.clone()].contains(&true)).collect();
        if features.len() > MAX_EXPLAINED_FEATURES {
            refuse!(
                "the model uses {} features and the limit here is {MAX_EXPLAINED_FEATURES}; fit it on fewer",
                features.len()
            );
        }
        Ok(features)
    }
}

fn row_of(columns: &[Vec<f64>], row: usize) -> Vec<f64> {
    columns.iter().map(|column| column[row]).collect()
}
