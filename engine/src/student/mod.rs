//! Students: small models that imitate a teacher.
//!
//! The teacher answers real and made-up rows (`lesson`, `perturb`), an MLP or trees learn those answers
//! (`descent`, `crate::boosting`), and both answer fresh rows to show how well that went (`fidelity`).

mod descent;
mod distill;
mod fidelity;
mod lesson;
mod mlp;
mod perturb;
#[cfg(test)]
mod tests;

use serde::{Deserialize, Serialize};

use crate::boosting::{Trees, to_answer};
pub use distill::{Distill, DistillOptions, StudentKind};
pub use fidelity::Fidelity;

/// Plain data, whose serialised form is part of the saved format. No content can make it panic or loop.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Student {
    /// The encoded columns that it reads.
    pub sources: Vec<usize>,
    body: Body,
}

#[derive(Clone, Serialize, Deserialize)]
enum Body {
    Mlp(mlp::Mlp),
    Trees(Trees),
}

impl Student {
    /// For one row of the encoded columns: each class's probability, or the standardised mean.
    pub fn answer(&self, columns: &[Vec<f64>], row: usize) -> Vec<f64> {
        let value = |&source: &usize| columns.get(source).map_or(f64::NAN, |column| column[row]);
        let row: Vec<_> = self.sources.iter().map(value).collect();
        let scores = match &self.body {
            Body::Mlp(mlp) => mlp.scores(&row),
            Body::Trees(trees) => trees.scores(&row),
        };
        let mut answer: Vec<_> = scores.into_iter().map(f64::from).collect();
        to_answer(&mut answer);
        answer
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&*self.sources)
            + match &self.body {
                Body::Mlp(mlp) => mlp.bytes(),
                Body::Trees(trees) => trees.bytes(),
            }
    }

    /// Whether a loaded student suits a model with this many encoded columns and outputs.
    pub fn is_sound(&self, width: usize, outputs: usize) -> bool {
        let own = match &self.body {
            Body::Mlp(mlp) => mlp.outputs(),
            Body::Trees(trees) => Some(trees.base.len()),
        };
        own == Some(outputs) && self.sources.iter().all(|&source| source < width)
    }
}
