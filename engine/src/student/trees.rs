//! A sum of decision trees.

use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Trees {
    /// The scores before any tree.
    pub base: Vec<f32>,
    pub trees: Vec<Tree>,
}

/// A complete binary tree. It stores no links, so a damaged one cannot loop.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Tree {
    /// Level by level: the children of split `i` are `2i + 1` and `2i + 2`.
    pub splits: Vec<Split>,
    /// For each leaf, what it adds to each score.
    pub leaves: Vec<f32>,
}

/// Values from the threshold up go right.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Split {
    pub column: u32,
    pub threshold: f64,
    pub missing_right: bool,
}

impl Tree {
    pub fn leaf(&self, row: &[f64]) -> usize {
        let mut at = 0;
        while let Some(split) = self.splits.get(at) {
            let x = row.get(split.column as usize).copied().unwrap_or(f64::NAN);
            // Without short circuits, since no processor can predict these branches.
            at = 2 * at + 1 + usize::from((x >= split.threshold) | (x.is_nan() & split.missing_right));
        }
        at - self.splits.len()
    }
}

impl Trees {
    pub fn scores(&self, row: &[f64]) -> Vec<f32> {
        let mut scores = self.base.clone();
        for tree in &self.trees {
            let leaf = tree.leaves.get(tree.leaf(row) * scores.len()..).unwrap_or_default();
            scores.iter_mut().zip(leaf).for_each(|(score, step)| *score += step);
        }
        scores
    }

    pub fn bytes(&self) -> usize {
        self.trees.iter().map(|tree| size_of_val(&*tree.splits) + size_of_val(&*tree.leaves)).sum()
    }
}
