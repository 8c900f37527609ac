//! The leading right singular vectors of the texts' vectors, by subspace iteration.

use nalgebra::DMatrix;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::vector::{Lanes, Vector, combine, project};
use crate::stats::best;
use crate::{Job, Result};

const COMPONENTS: usize = 8;
/// The spare directions speed up the others' convergence.
const SUBSPACE: usize = 2 * COMPONENTS;
const ITERATIONS: usize = 4;
/// A component with less than this share of the first one's variance is rounding.
const LEAST_SHARE: f64 = 1e-6;

/// Fewer than [`COMPONENTS`] if the vectors span less.
pub(super) fn leading(vectors: &[Vector], dimension: usize, job: &Job) -> Result<Vec<Vec<f32>>> {
    let (vectors, rng) = (Vec::from_iter(vectors), &mut ChaCha8Rng::seed_from_u64(0));
    let mut mixes =
        Vec::from_iter(vectors.iter().map(|_| Lanes::from_fn(|_, _| rng.random_range(-1.0..1.0))));
    for _ in 0..ITERATIONS {
        job.check()?;
        let basis = to_matrix(&project(&vectors, &combine(&vectors, &mixes, dimension))).qr().q();
        for (text, mix) in mixes.iter_mut().enumerate() {
            // With few texts the basis is narrower than the subspace.
            *mix = Lanes::from_fn(|lane, _| basis.get((text, lane)).map_or(0.0, |&x| x as f32));
        }
    }
    let span = to_matrix(&combine(&vectors, &mixes, dimension));
    let eigen = span.tr_mul(&span).symmetric_eigen();
    let variances = eigen.eigenvalues.as_slice();
    let direction = |at: usize| {
        (&span * eigen.eigenvectors.column(at)).iter().map(|x| (x / variances[at].sqrt()) as f32).collect()
    };
    let kept = best(variances, COMPONENTS).into_iter();
    Ok(kept.filter(|&at| variances[at] > LEAST_SHARE * eigen.eigenvalues.max()).map(direction).collect())
}

fn to_matrix(rows: &[Lanes<SUBSPACE>]) -> DMatrix<f64> {
    DMatrix::from_fn(rows.len(), SUBSPACE, |row, lane| rows[row][lane].into())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::text::vector::random;

    #[test]
    fn components_match_a_dense_svd() {
        for (texts, expected) in [(300, COMPONENTS), (3, 3)] {
            let (vectors, matrix) = random(texts, 40);
            let (ours, exact) =
                (leading(&vectors, 40, &Job::default()).unwrap(), matrix.svd(false, true).v_t.unwrap());
            assert_eq!(ours.len(), expected);
            for (ours, exact) in ours.iter().zip(exact.row_iter()) {
                let cosine: f64 = ours.iter().zip(&exact).map(|(&a, b)| f64::from(a) * b).sum();
                assert!((cosine.abs() - 1.0).abs() < 1e-3, "{cosine} for {texts} texts");
            }
        }
    }
}
