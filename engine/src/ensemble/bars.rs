//! The bar distribution: a histogram over fixed borders whose outer buckets are half-normal tails.

use std::f64::consts::{FRAC_2_PI, SQRT_2};

use serde::{Deserialize, Serialize};
use statrs::function::erf::{erfc, erfc_inv};

use crate::stats::softmax;

/// The median of a unit half-normal. Half of a tail's mass lies within its bucket's width.
const HALF_NORMAL_MEDIAN: f64 = 0.674_489_750_196_081_7;
/// Borders further than this many standard deviations from the mean are taken as broken.
const BORDER_LIMIT: f64 = 1e3;

#[derive(Clone, Copy)]
pub(crate) struct Bars<'a>(pub &'a [f64]);

impl Bars<'_> {
    fn last(self) -> usize {
        self.0.len() - 2
    }

    /// The scale of the half-normal in an outer bucket.
    fn tail_scale(self, bucket: usize) -> f64 {
        (self.0[bucket + 1] - self.0[bucket]) / HALF_NORMAL_MEDIAN
    }

    /// The mean within a bucket.
    pub fn centre(self, bucket: usize) -> f64 {
        match bucket {
            0 => self.0[1] - self.tail_scale(0) * FRAC_2_PI.sqrt(),
            _ if bucket == self.last() => self.0[bucket] + self.tail_scale(bucket) * FRAC_2_PI.sqrt(),
            _ => (self.0[bucket] + self.0[bucket + 1]) / 2.0,
        }
    }

    pub fn mean(self, masses: &[f64]) -> f64 {
        masses.iter().enumerate().map(|(bucket, mass)| mass * self.centre(bucket)).sum()
    }

    /// `level` lies strictly between 0 and 1.
    pub fn quantile(self, masses: &[f64], level: f64) -> f64 {
        let (mut bucket, mut below) = (0, 0.0);
        while bucket < self.last() && below + masses[bucket] < level {
            below += masses[bucket];
            bucket += 1;
        }
        self.within(bucket, masses[bucket], level - below)
    }

    /// The point that has `part` of a bucket's `mass` below it.
    pub fn within(self, bucket: usize, mass: f64, part: f64) -> f64 {
        let share = (part / mass.max(f64::MIN_POSITIVE)).min(1.0);
        let depth = |beyond: f64| self.tail_scale(bucket) * SQRT_2 * erfc_inv(beyond.max(f64::EPSILON));
        match bucket {
            0 => self.0[1] - depth(share),
            _ if bucket == self.last() => self.0[bucket] + depth(1.0 - share),
            _ => self.0[bucket] + share * (self.0[bucket + 1] - self.0[bucket]),
        }
    }

    /// Raises the density to the power of one over `temperature`.
    pub fn temper(self, masses: &mut [f64], temperature: f64) {
        for (mass, borders) in masses.iter_mut().zip(self.0.windows(2)) {
            let width = (borders[1] - borders[0]).max(f64::MIN_POSITIVE).ln();
            *mass = width + (mass.ln() - width) / temperature;
        }
        softmax(masses);
    }

    /// The quantile at each level, and the mean for `None`.
    pub fn statistics(self, masses: &[f64], levels: &[Option<f64>]) -> Vec<f64> {
        levels
            .iter()
            .map(|level| level.map_or_else(|| self.mean(masses), |l| self.quantile(masses, l)))
            .collect()
    }

    /// The bucket that holds `x`, and the share of its mass below `x`.
    fn locate(self, x: f64) -> (usize, f64) {
        let bucket = self.0[1..=self.last()].partition_point(|&border| border < x);
        let beyond = |depth: f64| erfc(depth / (self.tail_scale(bucket) * SQRT_2).max(f64::MIN_POSITIVE));
        let share = match bucket {
            0 => beyond(self.0[1] - x),
            _ if bucket == self.last() => 1.0 - beyond(x - self.0[bucket]),
            _ => (x - self.0[bucket]) / (self.0[bucket + 1] - self.0[bucket]),
        };
        (bucket, share)
    }
}

/// Moves a member's distribution, which is over its transformed target, onto the common borders.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Rebinning {
    /// The buckets that may hold mass; the others have a broken border.
    pub(super) usable: std::ops::Range<usize>,
    /// Where each inner common border falls among the member's buckets.
    pub(super) cuts: Vec<(usize, f64)>,
}

impl Rebinning {
    pub fn new(borders: &[f64], to_common_scale: impl Fn(f64) -> f64) -> Self {
        // Rounded to f32 like the checkpoint's, so that an identity transform gives back the same borders.
        let mut own: Vec<_> =
            borders.iter().map(|&border| f64::from(to_common_scale(border) as f32)).collect();
        let (good, last) = (|border: &f64| border.abs() <= BORDER_LIMIT, own.len() - 1);
        let (low, high) = match (own.iter().position(good), own.iter().rposition(good)) {
            (Some(low), Some(high)) if low < high => (low, high),
            _ => {
                own = borders.to_vec();
                (0, last)
            }
        };
        if low > 0 {
            let border = own[low];
            own[..low].fill(border);
            own[0] -= 1.0;
        }
        if high < last {
            let border = own[high];
            own[high..].fill(border);
            own[last] += 1.0;
        }
        if own[last] - own[last - 1] < 1e-6 {
            own[last] += own[last].abs() * 0.1;
        }
        if own[0] == own[1] {
            own[0] -= own[0].abs() * 0.1;
        }
        Self {
            usable: low..high,
            cuts: borders[1..last].iter().map(|&border| Bars(&own).locate(border)).collect(),
        }
    }

    /// From a member's logits to masses on the common borders.
    pub fn apply(&self, logits: &mut [f64]) -> Vec<f64> {
        logits[..self.usable.start].fill(0.0);
        logits[self.usable.end..].fill(0.0);
        softmax(&mut logits[self.usable.clone()]);
        // Walks along the member's buckets and sums what lies between one cut and the next.
        let (mut bucket, mut used) = (0, 0.0);
        let next_mass = |(end, share): (usize, f64)| {
            let whole: f64 = logits[bucket..end].iter().sum();
            let mass = whole - used * logits[bucket] + share * logits[end];
            (bucket, used) = (end, share);
            mass.max(0.0)
        };
        self.cuts.iter().copied().chain([(logits.len() - 1, 1.0)]).map(next_mass).collect()
    }

    /// For each of the member's buckets, the mean on the `common` borders if it held all the mass.
    pub fn centres(&self, common: Bars) -> Vec<f64> {
        let mut centres = vec![0.0; self.cuts.len() + 1];
        let (mut bucket, mut used) = (0, 0.0);
        for (target, (end, share)) in self.cuts.iter().copied().chain([(self.cuts.len(), 1.0)]).enumerate() {
            let centre = common.centre(target);
            centres[bucket..end].iter_mut().for_each(|sum| *sum += centre);
            centres[bucket] -= used * centre;
            centres[end] += share * centre;
            (bucket, used) = (end, share);
        }
        centres
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&*self.cuts)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BORDERS: [f64; 5] = [-3.0, -1.0, 0.0, 1.0, 2.0];

    fn assert_near(ours: &[f64], expected: &[f64]) {
        assert!(ours.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-6), "{ours:?} is not {expected:?}");
    }

    #[test]
    fn tails_are_half_normal_with_half_their_mass_in_the_bucket() {
        let bars = Bars(&BORDERS);
        let quantiles = [0.1, 0.2, 0.35, 0.6, 0.8].map(|level| bars.quantile(&[0.2, 0.3, 0.1, 0.4], level));
        assert_near(&quantiles, &[-3.0, -1.0, -0.5, 1.0, 2.0]);
        assert_near(
            &[bars.mean(&[1.0, 0.0, 0.0, 0.0]), bars.mean(&[0.0, 0.0, 0.0, 1.0])],
            &[-3.365_890_8, 2.182_945_4],
        );
    }

    #[test]
    fn rebinning_moves_mass_by_overlap_and_empties_broken_buckets() {
        let masses = |moved: fn(f64) -> f64| Rebinning::new(&BORDERS, moved).apply(&mut [0.0; 4]);
        assert_near(&masses(|border| border), &[0.25; 4]);
        // The lower tail now starts at 1 and is 2 wide, so half of it lies below -1.
        assert_near(&masses(|border| border + 2.0), &[0.125, 0.058_983_1, 0.066_016_9, 0.75]);
        assert_near(
            &masses(|border| if border.abs() > 1.0 { f64::NAN } else { border / 2.0 }),
            &[0.0, 0.5, 0.5, 0.0],
        );
    }
}
