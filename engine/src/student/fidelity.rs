//! How closely a student follows its teacher.

use std::collections::HashSet;

use rand_chacha::ChaCha8Rng;

use super::lesson::{BLOCK_ROWS, Lesson};
use crate::boosting::Examples;
use crate::predictor::Predictor;
use crate::{Job, Result};

const MAX_ROWS: usize = 5 * BLOCK_ROWS;

/// How closely a student follows its teacher on made-up rows that it was not taught.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Fidelity {
    /// The rows that the student learnt from, real and made up.
    pub taught_rows: usize,
    /// The new rows that both then answered. If the lesson held every combination of values there are none,
    /// and the figures below are of taught ones.
    pub checked_rows: usize,
    /// The share of the variance in the teacher's probabilities or means that the student reproduces.
    /// `None` if they do not vary.
    pub r2: Option<f64>,
    /// For classifiers: the share of rows for which both predict the same label.
    pub agreement: Option<f64>,
}

/// How many rows are made up for the check.
fn check_rows(taught_rows: usize) -> usize {
    (taught_rows / 4).min(MAX_ROWS)
}

/// Real rows would not do: the teacher has seen their labels, and answers them unlike any new row.
pub(super) fn measure(
    (lesson, taught): (&Lesson, &Examples),
    [teacher, student]: [&Predictor; 2],
    rng: &mut ChaCha8Rng,
    (job, share): (&Job, f64),
) -> Result<Fidelity> {
    let known: HashSet<_> = (0..taught.len()).map(|row| bits(taught.row(row).iter().copied())).collect();
    let ask_both = |columns: &[Vec<f64>]| {
        let pairs = teacher.answers(columns, &[None], job)?.into_iter().zip(student.answers(
            columns,
            &[None],
            job,
        )?);
        let is_new = |row: usize| !known.contains(&bits(lesson.cells(columns, row)));
        Ok(pairs.enumerate().map(|(row, pair)| (is_new(row), pair)).collect())
    };
    let pairs: Vec<(bool, _)> =
        lesson.for_rows((&[], check_rows(taught.len())), rng, (job, share), ask_both)?;
    let checked_rows = pairs.iter().filter(|(is_new, _)| *is_new).count();
    // A lesson that held every combination of values may still have been learnt badly.
    let pairs: Vec<_> =
        pairs.into_iter().filter(|(is_new, _)| *is_new || checked_rows == 0).map(|(_, pair)| pair).collect();
    let (r2, agreement) = compare(&pairs, |answer| teacher.calibration.decide(answer));
    Ok(Fidelity { taught_rows: taught.len(), checked_rows, r2, agreement })
}

fn bits(row: impl Iterator<Item = f64>) -> Vec<u64> {
    row.map(f64::to_bits).collect()
}

/// The R2 and the agreement of pairs of a teacher's and a student's answer.
fn compare(pairs: &[(Vec<f64>, Vec<f64>)], decide: impl Fn(&[f64]) -> usize) -> (Option<f64>, Option<f64>) {
    let (rows, outputs) = (pairs.len() as f64, pairs.first().map_or(0, |(answer, _)| answer.len()));
    let (mut missed, mut spread) = (0.0, 0.0);
    for output in 0..outputs {
        let mean = pairs.iter().map(|(teacher, _)| teacher[output]).sum::<f64>() / rows;
        for (teacher, student) in pairs {
            missed += (student[output] - teacher[output]).powi(2);
            spread += (mean - teacher[output]).powi(2);
        }
    }
    let same = pairs.iter().filter(|(teacher, student)| decide(teacher) == decide(student)).count();
    ((spread > f64::EPSILON).then(|| 1.0 - missed / spread), (outputs > 1).then(|| same as f64 / rows))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stats::argmax;

    #[test]
    fn figures_match_a_worked_example() {
        let compare =
            |pairs: &[(Vec<f64>, Vec<f64>)]| compare(pairs, |answer| argmax(answer.iter().copied()));
        let classes = [(vec![1.0, 0.0], vec![0.75, 0.25]), (vec![0.0, 1.0], vec![0.75, 0.25])];
        assert_eq!(compare(&classes), (Some(-0.25), Some(0.5)));
        assert_eq!(compare(&[(vec![1.0], vec![2.0]), (vec![5.0], vec![4.0])]), (Some(0.75), None));
        assert_eq!(compare(&[(vec![1.0], vec![2.0])]), (None, None));
        assert_eq!(compare(&[]), (None, None));
    }
}
