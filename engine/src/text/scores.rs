//! What a text says about the label: ridge regressions that each leave out a part of the texts.
//!
//! The parts' regressions run side by side in lanes. Nothing passes between lanes, so a text's label cannot
//! reach the regression that scores it.

use super::vector::{Vector, combine, project};
use crate::{Job, Result};

pub(super) const PARTS: usize = 8;
type Lanes = super::vector::Lanes<PARTS>;

/// For vectors whose mean squared length is 1.
const PENALTY: f32 = 2.0;
/// A term's mean label is drawn to zero as if by this many more texts.
const PRIOR_TEXTS: f32 = 5.0;
const ITERATIONS: usize = 20;

pub(super) struct Score {
    /// The mean of the regressions, for new texts.
    pub direction: Vec<f32>,
    /// For each text, the answer of the regression that left it out.
    pub held_out: Vec<f32>,
}

/// `parts` holds each text's, below [`PARTS`].
pub(super) fn learn(
    vectors: &[&Vector],
    parts: &[usize],
    labels: &[f32],
    dimension: usize,
    job: &Job,
) -> Result<Score> {
    let taught = Vec::from_iter(parts.iter().map(|&own| Lanes::from_fn(|part, _| f32::from(part != own))));
    let count: Lanes = taught.iter().sum();
    let mean = ratio(&taught.iter().zip(labels).map(|(taught, &label)| taught * label).sum(), &count);
    let centred = |(taught, &label): (&Lanes, &f32)| (Lanes::repeat(label) - mean).component_mul(taught);
    let labels = Vec::from_iter(taught.iter().zip(labels).map(centred));

    let relevance = relevance(vectors, &taught, &labels, dimension);
    let weights = |mixes: &[Lanes]| {
        let mut weights = combine(vectors, mixes, dimension);
        weights
            .iter_mut()
            .zip(&relevance)
            .for_each(|(weight, relevance)| weight.component_mul_assign(relevance));
        weights
    };
    // The dual form, whose unknowns are one for each text.
    let times_kernel = |mixes: &[Lanes]| {
        let answers = project(vectors, &weights(mixes)).into_iter().zip(&taught).zip(mixes);
        answers.map(|((answer, taught), mix)| answer.component_mul(taught) + mix * PENALTY).collect()
    };
    let weights = weights(&conjugate_gradients(times_kernel, labels, job)?);
    let answers = project(vectors, &weights).into_iter().zip(parts);
    Ok(Score {
        direction: weights.iter().map(Lanes::mean).collect(),
        held_out: answers.map(|(answers, &part)| answers[part]).collect(),
    })
}

/// Each term's prior variance: how far the mean label of the texts that hold it lies from the mean of all.
fn relevance(vectors: &[&Vector], taught: &[Lanes], labels: &[Lanes], dimension: usize) -> Vec<Lanes> {
    let (mut masses, mut entries) = (vec![Lanes::zeros(); dimension], Lanes::zeros());
    let mut squares = masses.clone();
    for (vector, taught) in vectors.iter().zip(taught) {
        entries += taught * vector.len() as f32;
        for &(at, x) in *vector {
            masses[at as usize] += taught * x.abs();
            squares[at as usize] += taught * (x * x);
        }
    }
    let prior = ratio(&masses.iter().sum(), &entries) * PRIOR_TEXTS;
    let sums = combine(vectors, labels, dimension).into_iter().zip(masses);
    let relevance = Vec::from_iter(sums.map(|(sum, mass)| ratio(&sum.abs(), &(mass + prior))));
    let scale = ratio(&taught.iter().sum(), &inner(&relevance, &squares));
    relevance.iter().map(|relevance| relevance.component_mul(&scale)).collect()
}

/// Solves `times(x) = target` in each lane, for a positive definite `times`.
fn conjugate_gradients(
    times: impl Fn(&[Lanes]) -> Vec<Lanes>,
    target: Vec<Lanes>,
    job: &Job,
) -> Result<Vec<Lanes>> {
    let (mut solution, mut heading) = (vec![Lanes::zeros(); target.len()], target.clone());
    let (mut error, mut residual) = (inner(&target, &target), target);
    for _ in 0..ITERATIONS {
        job.check()?;
        let change = times(&heading);
        let step = ratio(&error, &inner(&heading, &change));
        solution.iter_mut().zip(&heading).for_each(|(x, heading)| *x += heading.component_mul(&step));
        residual.iter_mut().zip(&change).for_each(|(x, change)| *x -= change.component_mul(&step));
        let before = std::mem::replace(&mut error, inner(&residual, &residual));
        let kept = ratio(&error, &before);
        heading.iter_mut().zip(&residual).for_each(|(x, residual)| *x = residual + x.component_mul(&kept));
    }
    Ok(solution)
}

fn inner(a: &[Lanes], b: &[Lanes]) -> Lanes {
    a.iter().zip(b).map(|(a, b)| a.component_mul(b)).sum()
}

/// Zero in a lane that has nothing to learn from, or has converged.
fn ratio(a: &Lanes, b: &Lanes) -> Lanes {
    a.zip_map(b, |a, b| if b > 1e-20 { a / b } else { 0.0 })
}

#[cfg(test)]
mod tests {
    use nalgebra::{DMatrix, DVector};

    use super::*;
    use crate::text::vector::random;

    fn score(vectors: &[Vector], labels: &[f32]) -> Score {
        let parts = Vec::from_iter((0..labels.len()).map(|text| text % PARTS));
        learn(&Vec::from_iter(vectors), &parts, labels, 30, &Job::default()).unwrap()
    }

    /// The weights of one part's regression, by dense algebra in the primal form.
    fn plain(x: &DMatrix<f64>, labels: &DVector<f64>) -> DVector<f64> {
        let (labels, size) =
            (labels.add_scalar(-labels.mean()), x.sum() / x.iter().filter(|&&x| x > 0.0).count() as f64);
        let masses = x.row_sum_tr().add_scalar(f64::from(PRIOR_TEXTS) * size);
        let scales = DMatrix::from_diagonal(&x.tr_mul(&labels).abs().component_div(&masses).map(f64::sqrt));
        let scales = &scales * ((x.nrows() as f64).sqrt() / (x * &scales).norm());
        let (x, penalty) = (x * &scales, DMatrix::identity(x.ncols(), x.ncols()) * f64::from(PENALTY));
        scales * (x.tr_mul(&x) + penalty).cholesky().unwrap().solve(&x.tr_mul(&labels))
    }

    #[test]
    fn scores_match_dense_regressions() {
        let (vectors, x) = random(100, 30);
        let labels = DVector::from_fn(100, |text, _| x[(text, 1)] - x[(text, 4)] + (text % 3) as f64 / 9.0);
        let ours = score(&vectors, &Vec::from_iter(labels.iter().map(|&label| label as f32)));
        let mut mean = DVector::zeros(30);
        for part in 0..PARTS {
            let taught = Vec::from_iter((0..100).filter(|text| text % PARTS != part));
            let weights = plain(&x.select_rows(&taught), &labels.select_rows(&taught));
            for text in (part..100).step_by(PARTS) {
                assert!((f64::from(ours.held_out[text]) - (x.row(text) * &weights)[0]).abs() < 1e-3);
            }
            mean += weights / PARTS as f64;
        }
        assert!(
            ours.direction.iter().zip(&mean).all(|(&ours, exact)| (f64::from(ours) - exact).abs() < 1e-3)
        );
    }

    #[test]
    fn a_texts_label_changes_all_scores_but_those_of_its_part() {
        let (vectors, mut labels) = (random(40, 30).0, Vec::from_iter((0..40).map(|text| (text % 3) as f32)));
        let before = score(&vectors, &labels).held_out;
        labels[5] += 1.0;
        let after = score(&vectors, &labels).held_out;
        assert!((0..40).all(|text| (before[text] == after[text]) == (text % PARTS == 5)));
    }

    #[test]
    fn nothing_to_learn_scores_zero() {
        let (vectors, empty) = (random(9, 30).0, vec![Vec::new(); 3]);
        for (vectors, labels) in
            [(&vectors[..], &[1.0; 9][..]), (&vectors[..1], &[1.0]), (&[], &[]), (&empty, &[0.0, 1.0, 1.0])]
        {
            let Score { direction, held_out } = score(vectors, labels);
            assert!(direction.iter().chain(&held_out).all(|&x| x == 0.0));
        }
    }
}
