//! Takes the trend out of a series and puts it back, since the network keeps near the values that it saw.

use super::periodogram::span;
use crate::preprocess::target::Standardizer;
use crate::stats::{Moments, quantile, sorted};

/// The slope is measured over stretches of about this part of the history.
const STRETCHES: i64 = 8;

/// A straight line through the values or their logarithms.
pub(super) struct Trend {
    in_logs: bool,
    scale: Standardizer,
    /// For each step, on the standardised scale.
    slope: f64,
    /// The slope's standard error.
    pub doubt: f64,
}

impl Trend {
    /// Also returns what is left of the values. `season` is the main one's steps, or 1.
    pub fn fit(positions: &[i64], values: &[f64], season: i64) -> (Self, Vec<f64>) {
        let logs: Vec<_> = values.iter().map(|value| value.ln()).collect();
        let in_logs = values.iter().all(|&value| value > 0.0) && {
            // The logarithm shrinks changes by about the geometric mean.
            let in_units = unevenness(positions, &logs, season) * Moments::of(&logs).mean.exp();
            in_units < unevenness(positions, values, season)
        };
        let values = if in_logs { &logs } else { values };
        let scale = Standardizer::fit(values);
        let values = scale.apply(values);
        let (slope, doubt) = slope(positions, &values, season);
        let rest = positions.iter().zip(values).map(|(&at, value)| value - slope * at as f64);
        (Self { in_logs, scale, slope, doubt }, rest.collect())
    }

    pub fn restore(&self, position: i64, rest: f64) -> f64 {
        let value = self.scale.invert(rest + self.slope * position as f64);
        if self.in_logs { value.exp() } else { value }.clamp(f64::MIN, f64::MAX)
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

/// How far the changes from season to season lie from their median.
fn unevenness(positions: &[i64], values: &[f64], season: i64) -> f64 {
    let changes = sorted(&changes(positions, values, season));
    if changes.len() < 2 {
        return 0.0;
    }
    let median = quantile(&changes, 1, 2);
    changes.iter().map(|change| (change - median).abs()).sum()
}

/// The mean change, drawn towards zero as far as a random walk could have shown it by chance. Changes over
/// several whole seasons are little disturbed by noise. Also returns the standard error.
fn slope(positions: &[i64], values: &[f64], season: i64) -> (f64, f64) {
    let lag = (span(positions) as i64 / STRETCHES / season).max(1) * season;
    let changes = Moments::of(&changes(positions, values, lag));
    // Changes that overlap are worth about one for every two lags.
    let separate = (span(positions) - lag as f64).max(1.0) / (2.0 * lag as f64);
    let error = changes.deviation(changes.count) / separate.sqrt();
    (if changes.mean == 0.0 { 0.0 } else { changes.mean / (1.0 + (error / changes.mean).powi(2)) }, error)
}
