//! Rows with the answers that a learner should give for them.

use crate::stats::softmax;

/// An answer is each class's probability or, with one output, a standardised number.
pub(crate) struct Examples {
    pub width: usize,
    pub outputs: usize,
    /// Row by row, as are the answers.
    pub cells: Vec<f64>,
    pub answers: Vec<f64>,
}

/// Turns a learner's scores into an answer.
pub(crate) fn to_answer(scores: &mut [f64]) {
    if scores.len() > 1 {
        softmax(scores);
    }
}

impl Examples {
    pub fn bytes(rows: usize, width: usize, outputs: usize) -> usize {
        rows * (width + outputs) * size_of::<f64>()
    }

    pub fn len(&self) -> usize {
        self.answers.len() / self.outputs
    }

    pub fn row(&self, row: usize) -> &[f64] {
        &self.cells[row * self.width..][..self.width]
    }

    pub fn target(&self, row: usize) -> &[f64] {
        &self.answers[row * self.outputs..][..self.outputs]
    }

    pub fn targets(&self) -> impl Iterator<Item = &[f64]> {
        self.answers.chunks(self.outputs)
    }

    pub fn column(&self, column: usize) -> Vec<f64> {
        self.cells[column..].iter().step_by(self.width).copied().collect()
    }

    pub fn mean_answer(&self) -> Vec<f64> {
        let mean =
            |output: usize| self.targets().map(|target| target[output]).sum::<f64>() / self.len() as f64;
        (0..self.outputs).map(mean).collect()
    }

    /// The scores that give the mean answer, from which learning starts.
    pub fn constant_scores(&self) -> Vec<f32> {
        let score = |mean: f64| if self.outputs > 1 { mean.max(1e-6).ln() } else { mean };
        self.mean_answer().into_iter().map(|mean| score(mean) as f32).collect()
    }
}
