//! A sum of decision trees.

use serde::{Deserialize, Serialize};

/// This many trees are walked level by level together, so that their waits for memory overlap.
const ABREAST: usize = 16;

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
        while self.descend(&mut at, row) {}
        at - self.splits.len()
    }

    /// Moves down one level, or returns false at a leaf.
    #[inline(always)]
    fn descend(&self, at: &mut usize, row: &[f64]) -> bool {
        let Some(split) = self.splits.get(*at) else { return false };
        let x = row.get(split.column as usize).copied().unwrap_or(f64::NAN);
        // Without short circuits, since no processor can predict these branches.
        *at = 2 * *at + 1 + usize::from((x >= split.threshold) | (x.is_nan() & split.missing_right));
        true
    }
}

impl Trees {
    pub fn scores(&self, row: &[f64]) -> Vec<f32> {
        let mut scores = self.base.clone();
        for trees in self.trees.chunks(ABREAST) {
            let (mut places, mut moved) = ([0; ABREAST], true);
            while moved {
                moved = trees
                    .iter()
                    .zip(&mut places)
                    .fold(false, |moved, (tree, at)| moved | tree.descend(at, row));
            }
            for (tree, at) in trees.iter().zip(places) {
                let leaf = tree.leaves.get((at - tree.splits.len()) * scores.len()..).unwrap_or_default();
                scores.iter_mut().zip(leaf).for_each(|(score, step)| *score += step);
            }
        }
        scores
    }

    pub fn bytes(&self) -> usize {
        self.trees.iter().map(|tree| size_of_val(&*tree.splits) + size_of_val(&*tree.leaves)).sum()
    }
}
