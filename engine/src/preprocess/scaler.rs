//! Transforms of one numeric column, fitted on training rows. Missing values stay missing.

use serde::{Deserialize, Serialize};

use super::recipe::Scaling;
use crate::stats::{Moments, quantile, sorted};

const MAX_QUANTILES: usize = 20_000;

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Scaler {
    Identity,
    /// Robust standardisation, then a soft limit.
    Squash {
        median: f64,
        spread: f64,
        limit: f64,
    },
    /// The rank among evenly spaced quantiles.
    Rank {
        quantiles: Vec<f64>,
        extrapolate: bool,
    },
}

impl Scaler {
    pub fn fit(scaling: Scaling, column: &[f64]) -> Self {
        let (rows, values) = (column.len(), sorted(column));
        let squash = |limit| {
            let [min, low, median, high, max] = [0, 1, 2, 3, 4].map(|step| quantile(&values, step, 4));
            Self::Squash { median, spread: if high > low { high - low } else { (max - min) / 2.0 }, limit }
        };
        let rank = |count: usize, extrapolate| {
            let steps = count.clamp(2, MAX_QUANTILES) - 1;
            Self::Rank {
                quantiles: (0..=steps).map(|step| quantile(&values, step, steps)).collect(),
                extrapolate,
            }
        };
        match scaling {
            _ if values.is_empty() => Self::Identity,
            Scaling::None => Self::Identity,
            Scaling::SquashingScalerDefault => squash(3.0),
            Scaling::SquashingScalerMax10 => squash(10.0),
            Scaling::QuantileUni => rank(rows / 5, false),
            Scaling::QuantileUniCoarse => rank(rows / 10, false),
            Scaling::QuantileUniFine => rank(rows, false),
            Scaling::QuantileUniExtrapolate => rank(rows / 5, true),
        }
    }

    pub fn apply(&self, x: f64) -> f64 {
        match *self {
            _ if x.is_nan() => x,
            Self::Identity => x,
            Self::Squash { spread: 0.0, .. } => 0.0,
            Self::Squash { median, spread, limit } => {
                let z = ((x - median) / spread).clamp(-1e100, 1e100);
                z / (1.0 + (z / limit).powi(2)).sqrt()
            }
            Self::Rank { ref quantiles, extrapolate } => rank(quantiles, x, extrapolate),
        }
    }

    pub fn bytes(&self) -> usize {
        size_of::<Self>()
            + if let Self::Rank { quantiles, .. } = self { size_of_val(&**quantiles) } else { 0 }
    }
}

fn rank(quantiles: &[f64], x: f64, extrapolate: bool) -> f64 {
    let steps = quantiles.len() - 1;
    let (min, max) = (quantiles[0], quantiles[steps]);
    if min == max {
        return 0.5;
    }
    if x <= min || x >= max {
        let margin = if extrapolate { 1.0 } else { 0.0 };
        return ((x - min) / (max - min)).clamp(-margin, 1.0 + margin);
    }
    let first = quantiles.partition_point(|&q| q < x);
    let position = if quantiles[first] == x {
        // A tie takes the middle of its ranks.
        (first + quantiles.partition_point(|&q| q <= x) - 1) as f64 / 2.0
    } else {
        first as f64 - (quantiles[first] - x) / (quantiles[first] - quantiles[first - 1])
    };
    position / steps as f64
}

/// Draws far values in, so that past the bounds they grow only logarithmically.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct OutlierClip {
    low: f64,
    high: f64,
}

impl OutlierClip {
    pub fn fit(column: &[f64], deviations: f64) -> Self {
        let bounds = |values: &[f64]| {
            let moments = Moments::of(values);
            let reach = deviations * moments.deviation(moments.count.saturating_sub(1));
            Self { low: moments.mean - reach, high: moments.mean + reach }
        };
        let rough = bounds(column);
        bounds(&column.iter().copied().filter(|x| (rough.low..=rough.high).contains(x)).collect::<Vec<_>>())
    }

    pub fn apply(&self, x: f64) -> f64 {
        if x < self.low {
            x.max(self.low - x.abs().ln_1p())
        } else if x > self.high {
            x.min(self.high + x.abs().ln_1p())
        } else {
            x
        }
    }
}
