//! Takes the trend out of a series and puts it back, since the network keeps near the values that it saw.

use nalgebra::{DMatrix, DVector};

use super::periodogram::span;
use crate::preprocess::target::Standardizer;
use crate::stats::{Moments, finite, quantile, sorted};

/// The slope is measured over stretches of this part of the history, and each counts half as much as the next.
const STRETCHES: i64 = 8;
/// Fewer rows cannot show that growth is exponential, and a wrong guess would explode.
const MIN_ROWS_FOR_LOGS: usize = 10;
/// A change is a one-off if it is this many times as far from its neighbours as three quarters of all are.
const ONE_OFF: f64 = 8.0;
const MIN_CHANGES_FOR_ONE_OFFS: usize = 8;

/// A straight line through the values or their logarithms.
pub(super) struct Trend {
    in_logs: bool,
    scale: Standardizer,
    /// For each step, on the standardised scale.
    slope: f64,
    /// The slope's standard error.
    pub doubt: f64,
    /// The highest quantile to believe. In logarithms a wide one would explode, so it may lie only as far above
    /// the values without their trend as those lie apart.
    pub ceiling: f64,
}

impl Trend {
    /// Also returns what is left of the values. `season` is the main one's steps, or 1. What the
    /// `covariates` explain is no trend, and stays in.
    pub fn fit(positions: &[i64], values: &[f64], covariates: &[Vec<f64>], season: i64) -> (Self, Vec<f64>) {
        let logs: Vec<_> = values.iter().map(|value| value.ln()).collect();
        let in_logs = values.len() >= MIN_ROWS_FOR_LOGS && values.iter().all(|&value| value > 0.0) && {
            // The logarithm shrinks changes by about the geometric mean of the values that they lead to.
            let later = &logs[positions.partition_point(|&at| at < positions[0] + season)..];
            unevenness(positions, &logs, season) * Moments::of(later).mean.exp()
                < unevenness(positions, values, season)
        };
        let values = if in_logs { &logs } else { values };
        let scale = Standardizer::fit(values);
        let values = scale.apply(values);
        let (slope, doubt) = slope(positions, &unexplained(positions, &values, covariates, season), season);
        let rest = positions.iter().zip(values).map(|(&at, value)| value - slope * at as f64);
        let rest = Vec::from_iter(rest);
        let [low, high] = [f64::min, f64::max].map(|end| rest.iter().copied().fold(rest[0], end));
        let ceiling = if in_logs { high + (high - low) } else { f64::INFINITY };
        (Self { in_logs, scale, slope, doubt, ceiling }, rest)
    }

    pub fn restore(&self, position: i64, rest: f64) -> f64 {
        let value = self.scale.invert(rest + self.slope * position as f64);
        finite(if self.in_logs { value.exp() } else { value })
    }
}

/// The change for each step, from every row to the last that lies `lag` steps or more before it.
fn changes(positions: &[i64], values: &[f64], lag: i64) -> Vec<f64> {
    let change = |(&at, value): (&i64, &f64)| {
        let earlier = positions.partition_point(|&other| other <= at - lag).checked_sub(1)?;
        Some((value - values[earlier]) / (at - positions[earlier]) as f64)
    };
    positions.iter().zip(values).filter_map(change).collect()
}

/// The values less the covariates' linear effects. Those are read from the changes from season to season, in which
/// neither a trend nor the season can pass for them.
fn unexplained(positions: &[i64], values: &[f64], covariates: &[Vec<f64>], season: i64) -> Vec<f64> {
    let (wanted, width) = (changes(positions, values, season), covariates.len());
    if width == 0 || wanted.len() < 2 {
        return values.to_vec();
    }
    let mut moves = DMatrix::zeros(wanted.len(), width);
    let mut levels = DMatrix::zeros(values.len(), width);
    for (at, covariate) in covariates.iter().enumerate() {
        let known = Standardizer::fit(&sorted(covariate)).apply(covariate);
        let known = Vec::from_iter(known.into_iter().map(|x| if x.is_finite() { x } else { 0.0 }));
        let own = DVector::from_vec(changes(positions, &known, season));
        let own = own.add_scalar(-own.mean());
        let spread = own.variance().sqrt();
        // One that rises evenly is a trend itself.
        if spread > 1e-9 {
            moves.set_column(at, &(own / spread));
            levels.set_column(at, &(DVector::from_vec(known) / spread));
        }
    }
    let ridge = moves.tr_mul(&moves) + DMatrix::identity(width, width);
    let effects =
        ridge.cholesky().expect("the ridge is positive").solve(&moves.tr_mul(&DVector::from_vec(wanted)));
    values.iter().zip(&(levels * effects)).map(|(value, explained)| value - explained).collect()
}

/// Puts the median of three in place of a change that stands alone, as from an outlier or an unfinished period.
fn without_one_offs(changes: Vec<f64>) -> Vec<f64> {
    if changes.len() < MIN_CHANGES_FOR_ONE_OFFS {
        return changes;
    }
    let steps = Vec::from_iter(changes.windows(2).map(|pair| (pair[1] - pair[0]).abs()));
    let limit = ONE_OFF * quantile(&sorted(&steps), 3, 4);
    let usual = |(at, &change): (usize, &f64)| {
        let median = sorted(&changes[at.clamp(1, changes.len() - 2) - 1..][..3])[1];
        if (change - median).abs() > limit { median } else { change }
    };
    changes.iter().enumerate().map(usual).collect()
}

/// How far the changes from season to season lie from their median.
fn unevenness(positions: &[i64], values: &[f64], season: i64) -> f64 {
    let changes = sorted(&changes(positions, values, season));
    if changes.len() < 2 {
        return 0.0;
    }
    let median = quantile(&changes, 1, 2);
    changes.iter().map(|change| (change - median).abs()).sum()
}

/// The recent change for each step, drawn towards zero as far as a random walk could have shown it by chance,
/// and its standard error. Changes over several whole seasons are little disturbed by noise.
fn slope(positions: &[i64], values: &[f64], season: i64) -> (f64, f64) {
    let stretch = (span(positions) / STRETCHES as f64).max(season as f64);
    let (lag, last) = (stretch as i64 / season * season, positions[positions.len() - 1]);
    let changes = without_one_offs(changes(positions, values, lag));
    if let [] | [_] = changes[..] {
        return (0.0, changes.first().map_or(0.0, |only| only.abs()));
    }
    let ages = positions[positions.len() - changes.len()..].iter().map(|at| (last - at) as f64);
    let weights: Vec<_> = ages.map(|age| (-age / stretch).exp2()).collect();
    let average = |term: &dyn Fn(f64, f64) -> f64| {
        let terms = changes.iter().zip(&weights).map(|(&change, &weight)| weight * term(change, weight));
        terms.sum::<f64>() / weights.iter().sum::<f64>()
    };
    let mean = average(&|change, _| change);
    // Changes overlap, so those within two lags are worth about one.
    let rows_in_lag = (lag as f64 * positions.len() as f64 / span(positions)).max(1.0);
    let separate = weights.iter().sum::<f64>() / average(&|_, weight| weight) / (2.0 * rows_in_lag);
    let error = (average(&|change, _| (change - mean).powi(2)) / separate).sqrt();
    (if mean == 0.0 { 0.0 } else { mean / (1.0 + (error / mean).powi(2)) }, error)
}
