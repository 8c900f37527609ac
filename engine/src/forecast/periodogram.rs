//! Finds the periods of a series as peaks of its spectrum. Missing steps keep their place.

use std::f64::consts::{LN_2, PI, TAU};

use nalgebra::Complex;

use crate::stats::{Moments, quantile, sorted};

/// Only the newest steps are searched, since the work grows with the square of their number.
const STEPS: i64 = 2_048;
const MIN_ROWS: usize = 12;
/// A period must have come round this often.
const MIN_CYCLES: f64 = 2.5;
/// Frequencies that are tried within the resolution of one cycle per history.
const OVERSAMPLING: usize = 4;
/// A peak is measured against the median power within this many cycles per history, since a series that
/// wanders has much power in all its long periods.
const NEIGHBOURHOOD: usize = 12;
/// About how often noise alone has a peak.
const FALSE_ALARMS: f64 = 0.01;
/// Far weaker peaks are leakage from the strongest.
const LEAST_POWER: f64 = 1e-3;

/// Periods in steps, the strongest first. `positions` ascend.
pub(super) fn periods(positions: &[i64], values: &[f64]) -> Vec<f64> {
    let start = positions.partition_point(|&at| at <= positions[positions.len() - 1] - STEPS);
    let (positions, values) = (&positions[start..], &values[start..]);
    if positions.len() < MIN_ROWS {
        return Vec::new();
    }
    let (span, mean) = (span(positions), Moments::of(values).mean);
    let tapered = |(&at, value): (&i64, &f64)| {
        let step = (at - positions[0]) as f64;
        (step, (value - mean) * (PI * (step + 0.5) / span).sin().powi(2))
    };
    let samples: Vec<_> = positions.iter().zip(values).map(tapered).collect();
    let spacing = 1.0 / (span * OVERSAMPLING as f64);
    let power = spectrum(&samples, spacing, (0.5 / spacing).round() as usize + 2);

    let strongest = power.iter().copied().fold(0.0, f64::max);
    // The power of noise is exponential, with a median of ln 2 times its mean.
    let contrast = (span / FALSE_ALARMS).ln() / LN_2;
    let stands_out = |&at: &usize| {
        let reach = at.min(NEIGHBOURHOOD * OVERSAMPLING);
        let around = &power[at - reach..power.len().min(at + reach)];
        power[at - 1] < power[at]
            && power[at] >= power[at + 1]
            && power[at] > LEAST_POWER * strongest
            && power[at] > contrast * quantile(&sorted(around), 1, 2)
    };
    let first = (MIN_CYCLES * OVERSAMPLING as f64) as usize;
    let mut peaks: Vec<_> = (first..power.len() - 1).filter(stands_out).collect();
    peaks.sort_by(|&a, &b| power[b].total_cmp(&power[a]));
    let period = |at: usize| {
        // The top of a parabola through three logarithms.
        let [before, top, after] = [at - 1, at, at + 1].map(|at| power[at].max(f64::MIN_POSITIVE).ln());
        let period = 1.0 / ((at as f64 + (before - after) / (2.0 * (before - 2.0 * top + after))) * spacing);
        if cycles_apart(period, period.round(), span) < 0.3 { period.round() } else { period }
    };
    peaks.into_iter().map(period).collect()
}

/// The steps from the first position to the last.
pub(super) fn span(positions: &[i64]) -> f64 {
    (positions[positions.len() - 1] - positions[0] + 1) as f64
}

/// How far two periods drift apart over `span` steps. Under one cycle they cannot be told apart.
pub(super) fn cycles_apart(one: f64, other: f64, span: f64) -> f64 {
    (span / one - span / other).abs()
}

/// The power at the first `count` multiples of a frequency.
fn spectrum(samples: &[(f64, f64)], spacing: f64, count: usize) -> Vec<f64> {
    let mut sums = vec![Complex::new(0.0, 0.0); count];
    for &(step, value) in samples {
        let (sin, cos) = (TAU * spacing * step).sin_cos();
        let (turn, mut wave) = (Complex::new(cos, sin), Complex::new(value, 0.0));
        for sum in &mut sums {
            *sum += wave;
            wave *= turn;
        }
    }
    sums.iter().map(Complex::norm_sqr).collect()
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::*;

    #[test]
    fn periods_are_found_through_noise_and_gaps() {
        let rng = &mut ChaCha8Rng::seed_from_u64(0);
        let positions: Vec<i64> = (-300..0).filter(|_| rng.random_bool(0.8)).collect();
        let wave = |at: i64, period: f64| (TAU * at as f64 / period).sin();
        let value = |&at: &i64| 2.0 * wave(at, 11.0) + wave(at, 4.6) + rng.random_range(-1.0..1.0);
        let found = periods(&positions, &Vec::from_iter(positions.iter().map(value)));
        assert!(matches!(found[..], [11.0, second] if (second - 4.6).abs() < 0.02), "{found:?}");
    }

    #[test]
    fn noise_and_random_walks_seldom_have_a_period() {
        let (rng, positions) = (&mut ChaCha8Rng::seed_from_u64(0), Vec::from_iter(0..100));
        for memory in [0.0, 1.0] {
            let has_period = |_: &usize| {
                let walk = positions.iter().scan(0.0, |x, _| {
                    *x = memory * *x + rng.random_range(-1.0..1.0);
                    Some(*x)
                });
                !periods(&positions, &Vec::from_iter(walk)).is_empty()
            };
            let count = (0..200).filter(has_period).count();
            assert!(count < 30, "{count} of 200 with memory {memory}");
        }
    }
}
