//! The random choices of one task.

use std::f32::consts::{FRAC_PI_2, TAU};

use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};
use rand_distr::StandardNormal;
use rand_xoshiro::Xoshiro256PlusPlus;

use crate::values::{Values, ln, map, sin};

pub(crate) struct Dice {
    rng: Xoshiro256PlusPlus,
    pub rows: usize,
}

impl Dice {
    pub fn new(seed: u64, rows: usize) -> Self {
        Self { rng: Xoshiro256PlusPlus::seed_from_u64(seed), rows }
    }

    #[inline]
    pub fn chance(&mut self, probability: f32) -> bool {
        self.rng.random::<f32>() < probability
    }

    #[inline]
    pub fn uniform(&mut self, low: f32, high: f32) -> f32 {
        low + (high - low) * self.rng.random::<f32>()
    }

    pub fn log_uniform(&mut self, low: f32, high: f32) -> f32 {
        self.uniform(low.ln(), high.ln()).exp()
    }

    #[inline]
    pub fn normal(&mut self) -> f32 {
        self.rng.sample(StandardNormal)
    }

    pub fn log_normal(&mut self, spread: f32) -> f32 {
        (spread * self.normal()).exp()
    }

    pub fn sign(&mut self) -> f32 {
        if self.chance(0.5) { 1.0 } else { -1.0 }
    }

    #[inline]
    pub fn below(&mut self, len: usize) -> usize {
        self.rng.random_range(0..len as u32) as usize
    }

    /// From `low` to `high` inclusive, even on a log scale. `high` wins if they cross.
    pub fn count(&mut self, low: usize, high: usize) -> usize {
        (self.log_uniform(low as f32, high as f32 + 1.0) as usize).max(low).min(high)
    }

    /// An index, in proportion to the weights.
    pub fn weighted(&mut self, weights: impl Iterator<Item = f32> + Clone) -> usize {
        let mut rest = self.uniform(0.0, weights.clone().sum());
        let mut chosen = 0;
        for (index, weight) in weights.enumerate().filter(|&(_, weight)| weight > 0.0) {
            (chosen, rest) = (index, rest - weight);
            if rest < 0.0 {
                break;
            }
        }
        chosen
    }

    pub fn pick<T: Copy>(&mut self, choices: &[(T, f32)]) -> T {
        choices[self.weighted(choices.iter().map(|choice| choice.1))].0
    }

    pub fn shuffle<T>(&mut self, items: &mut [T]) {
        items.shuffle(&mut self.rng);
    }

    pub fn permutation(&mut self, len: usize) -> Vec<usize> {
        let mut order: Vec<_> = (0..len).collect();
        self.shuffle(&mut order);
        order
    }

    pub fn repeat<T>(&mut self, len: usize, mut draw: impl FnMut(&mut Self) -> T) -> Vec<T> {
        (0..len).map(|_| draw(self)).collect()
    }

    pub fn normals(&mut self, len: usize) -> Vec<f32> {
        self.repeat(len, Self::normal)
    }

    /// Shares that sum to 1, and are the more uneven the larger `spread` is.
    pub fn shares(&mut self, len: usize, spread: f32) -> Vec<f32> {
        let weights = self.repeat(len, |dice| dice.log_normal(spread));
        let total: f32 = weights.iter().sum();
        weights.iter().map(|weight| weight / total).collect()
    }

    /// A standard normal for each row. Most draws are these, and the Box-Muller transform vectorises.
    pub fn noise(&mut self) -> Values {
        let mut bits = vec![0u32; 2 * self.rows.div_ceil(2)];
        self.rng.fill(&mut bits[..]);
        let unit = |bits: &u32| ((bits >> 8) as i32 + 1) as f32 / (1 << 24) as f32;
        let (radii, turns) = bits.split_at(bits.len() / 2);
        let radii = map(&ln(radii.iter().map(unit).collect()), |log| (2.0 * log).abs().sqrt());
        let mut angles: Values = turns.iter().map(|bits| TAU * unit(bits)).collect();
        angles.extend(turns.iter().map(|bits| TAU * unit(bits) + FRAC_PI_2));
        let mut normals = sin(angles);
        for half in normals.chunks_mut(radii.len()) {
            half.iter_mut().zip(&radii).for_each(|(x, radius)| *x *= radius);
        }
        normals.truncate(self.rows);
        normals
    }
}
