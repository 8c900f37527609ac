//! Texts as sparse vectors, and their products with dense ones.

use std::sync::Arc;

use nalgebra::SVector;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::SentenceEncoder;
use super::ngrams::Ngrams;
use crate::{Job, Result};

/// The rest of a text is not read.
const MAX_TEXT_BYTES: usize = 10_000;
/// A thread that waits within a sentence encoder takes up another text, so this bounds its stack too.
const TEXTS_PER_THREAD: usize = 32;

/// The positions and values of the entries that are not zero.
pub(super) type Vector = Vec<(u32, f32)>;

/// One entry of `N` dense vectors, which thus share a pass over the sparse ones.
pub(super) type Lanes<const N: usize> = SVector<f32, N>;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Vectorizer {
    pub ngrams: Ngrams,
    #[serde(skip)]
    pub sentences: Option<Arc<SentenceEncoder>>,
}

impl Vectorizer {
    pub fn dimension(&self) -> usize {
        self.ngrams.len() + self.sentences.as_ref().map_or(0, |encoder| encoder.width())
    }

    pub fn vector(&self, text: &str) -> Result<Vector> {
        let mut vector = self.ngrams.vector(start_of(text));
        if let Some(encoder) = &self.sentences {
            vector.extend((self.ngrams.len() as u32..).zip(encoder.embed(start_of(text))?));
        }
        vector.shrink_to_fit();
        Ok(vector)
    }
}

/// What is read of a text.
pub(super) fn start_of(text: &str) -> &str {
    &text[..text.floor_char_boundary(MAX_TEXT_BYTES)]
}

/// A hash that is the same in every release, since saved models hold it.
pub(super) fn key_of(text: &str) -> u64 {
    Sha256::digest(start_of(text))[..8].iter().fold(0, |key, &byte| key << 8 | u64::from(byte))
}

pub(super) fn for_each_text<T: Send>(
    texts: &[&str],
    job: &Job,
    work: impl Fn(&str) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let mut results = Vec::with_capacity(texts.len());
    for texts in texts.chunks(TEXTS_PER_THREAD * rayon::current_num_threads()) {
        let done = texts.par_iter().map(|text| job.check().and_then(|()| work(text)));
        results.extend(done.collect::<Result<Vec<_>>>()?);
    }
    Ok(results)
}

pub(super) fn dot(vector: &Vector, direction: &[f32]) -> f32 {
    vector.iter().fold(0.0, |sum, &(at, x)| sum + x * direction[at as usize])
}

/// Each vector's dot product with the direction in each lane.
pub(super) fn project<const N: usize>(vectors: &[&Vector], directions: &[Lanes<N>]) -> Vec<Lanes<N>> {
    let dots = |vector: &&Vector| {
        let mut sums = Lanes::zeros();
        vector.iter().for_each(|&(at, x)| add_times(&mut sums, &directions[at as usize], x));
        sums
    };
    vectors.par_iter().with_min_len(256).map(dots).collect()
}

/// In each lane, the sum of the vectors times their weights.
pub(super) fn combine<const N: usize>(
    vectors: &[&Vector],
    weights: &[Lanes<N>],
    dimension: usize,
) -> Vec<Lanes<N>> {
    let mut sums = vec![Lanes::zeros(); dimension];
    for (vector, weights) in vectors.iter().zip(weights) {
        vector.iter().for_each(|&(at, x)| add_times(&mut sums[at as usize], weights, x));
    }
    sums
}

#[inline(always)]
fn add_times<const N: usize>(sums: &mut Lanes<N>, lanes: &Lanes<N>, x: f32) {
    sums.data.0[0].iter_mut().zip(&lanes.data.0[0]).for_each(|(sum, lane)| *sum += lane * x);
}

/// Seeded vectors with a third of their entries set, and the same as the rows of a matrix.
#[cfg(test)]
pub(super) fn random(count: usize, dimension: usize) -> (Vec<Vector>, nalgebra::DMatrix<f64>) {
    use rand::{Rng, SeedableRng};
    let rng = &mut rand_chacha::ChaCha8Rng::seed_from_u64(0);
    let entry =
        |_, at: usize| f32::from(rng.random_ratio(1, 3)) * rng.random::<f32>() * 0.85f32.powi(at as i32);
    let matrix = nalgebra::DMatrix::from_fn(count, dimension, entry);
    let sparse = |row| (0..).zip(matrix.row(row).iter().copied()).filter(|&(_, x)| x != 0.0).collect();
    ((0..count).map(sparse).collect(), matrix.map(f64::from))
}
