//! From encoded columns to answers: class probabilities, or statistics of the standardised target.

use std::ops::Range;

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::ensemble::Ensemble;
use crate::network::split;
use crate::stats::{argmax, temper};
use crate::student::Student;
use crate::{Job, Result};

/// Bounds the copy of the rows that a caller gathers for one call.
pub(crate) const ROWS_AT_ONCE: usize = 8192;
/// Rows that a student answers between two looks at its job.
const STUDENT_BLOCK_ROWS: usize = 2048;

pub(crate) struct Predictor {
    pub core: Core,
    pub calibration: Calibration,
}

pub(crate) enum Core {
    /// Every training row had this label. `classes` is 0 for regression.
    Constant {
        label: f64,
        classes: usize,
    },
    Ensemble(Ensemble),
    Student(Student),
}

/// What `tune`, `thinking` and `balance` change in the answers. Empty lists change nothing.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Calibration {
    pub temperature: f64,
    /// Each class's probability is multiplied by its weight, after the temperature.
    pub class_weights: Vec<f64>,
    /// The prediction is the class with the highest probability times its weight.
    pub decision_weights: Vec<f64>,
}

impl Default for Calibration {
    fn default() -> Self {
        Self { temperature: 1.0, class_weights: Vec::new(), decision_weights: Vec::new() }
    }
}

impl Calibration {
    pub fn reweigh(&self, probabilities: &mut [f64]) {
        if !self.class_weights.is_empty() {
            probabilities.iter_mut().zip(&self.class_weights).for_each(|(p, weight)| *p *= weight);
            let total: f64 = probabilities.iter().sum();
            probabilities.iter_mut().for_each(|p| *p /= total);
        }
    }

    pub fn decide(&self, probabilities: &[f64]) -> usize {
        let weights = self.decision_weights.iter().chain(std::iter::repeat(&1.0));
        argmax(probabilities.iter().zip(weights).map(|(p, weight)| p * weight))
    }
}

impl Predictor {
    /// For each row, the probability of each class or the statistic at each of `levels`.
    pub fn answers(&self, columns: &[Vec<f64>], levels: &[Option<f64>], job: &Job) -> Result<Vec<Vec<f64>>> {
        let Calibration { temperature, .. } = self.calibration;
        let mut answers = in_blocks(columns[0].len(), self.block_rows(), |rows| match &self.core {
            &Core::Constant { label, classes: 0 } => Ok(vec![vec![label; levels.len()]; rows.len()]),
            &Core::Constant { label, classes } => {
                Ok(vec![(0..classes).map(|class| f64::from(class as f64 == label)).collect(); rows.len()])
            }
            Core::Ensemble(ensemble) => ensemble.answers(&block(columns, rows), levels, temperature, job),
            Core::Student(student) => {
                job.check()?;
                let mut answers: Vec<_> = rows.map(|row| student.answer(columns, row)).collect();
                answers.iter_mut().filter(|row| row.len() > 1).for_each(|row| temper(row, temperature));
                Ok(answers)
            }
        })?;
        answers.iter_mut().for_each(|row| self.calibration.reweigh(row));
        Ok(answers)
    }

    pub fn ensemble(&self) -> Option<&Ensemble> {
        if let Core::Ensemble(ensemble) = &self.core { Some(ensemble) } else { None }
    }

    pub fn block_rows(&self) -> usize {
        self.ensemble().map_or(STUDENT_BLOCK_ROWS, |ensemble| ensemble.pretrained.network.block_rows())
    }

    pub fn rows_per_call(&self) -> usize {
        self.block_rows() * rayon::current_num_threads()
    }

    pub fn working_bytes(&self, rows: usize, features: usize, classes: Option<usize>) -> usize {
        let block_rows = self.block_rows();
        let blocks = self.ensemble().map_or(0, |ensemble| {
            let busy = (rows.div_ceil(block_rows) * ensemble.members.len()).min(rayon::current_num_threads());
            busy * ensemble.block_bytes(classes.unwrap_or(ensemble.pretrained.network.borders.len()))
        });
        blocks * rows.min(block_rows) / block_rows
            + rows * (features + 2 * classes.unwrap_or(4)) * size_of::<f64>()
    }

    /// Which of `width` encoded columns can change an answer.
    pub fn used_columns(&self, width: usize) -> Vec<bool> {
        let mut used = vec![false; width];
        if let Core::Student(student) = &self.core {
            student.sources.iter().for_each(|&column| used[column] = true);
        }
        let members = self.ensemble().into_iter().flat_map(|ensemble| &ensemble.members);
        members.flat_map(|member| member.sources(width)).for_each(|column| used[column] = true);
        used
    }

    pub fn bytes(&self) -> usize {
        match &self.core {
            Core::Constant { .. } => 0,
            Core::Ensemble(ensemble) => ensemble.members.iter().map(|member| member.bytes()).sum(),
            Core::Student(student) => student.bytes(),
        }
    }
}

pub(crate) fn block(columns: &[Vec<f64>], rows: Range<usize>) -> Vec<&[f64]> {
    columns.iter().map(|column| &column[rows.clone()]).collect()
}

/// Runs `work` on blocks of rows, a bounded number at a time so that working memory stays flat.
pub(crate) fn in_blocks<T: Send>(
    rows: usize,
    block_rows: usize,
    work: impl Fn(Range<usize>) -> Result<Vec<T>> + Sync,
) -> Result<Vec<T>> {
    if (1..=block_rows).contains(&rows) {
        return work(0..rows);
    }
    let mut results = Vec::with_capacity(rows);
    for blocks in split(rows, block_rows).chunks(rayon::current_num_threads()) {
        let done = blocks.par_iter().cloned().map(&work).collect::<Result<Vec<_>>>()?;
        results.extend(done.into_iter().flatten());
    }
    Ok(results)
}
