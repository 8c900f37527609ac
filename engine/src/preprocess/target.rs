//! Transforms of a regression target, and their inverses.

use argmin::core::{CostFunction, Executor, State};
use argmin::solver::brent::BrentOpt;
use serde::{Deserialize, Serialize};

use super::recipe::TargetTransform;
use crate::stats::Moments;

/// To mean 0 and standard deviation 1.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Standardizer {
    mean: f64,
    deviation: f64,
}

impl Standardizer {
    pub fn fit(values: &[f64]) -> Self {
        let moments = Moments::of(values);
        Self { mean: moments.mean, deviation: moments.deviation(values.len()) }
    }

    pub fn apply(self, values: &[f64]) -> Vec<f64> {
        let deviation = if self.deviation > 0.0 { self.deviation } else { 1.0 };
        values.iter().map(|x| x / deviation - self.mean / deviation).collect()
    }

    pub fn invert(self, z: f64) -> f64 {
        z * self.deviation + self.mean
    }
}

/// What one member does to the target.
pub(crate) struct TargetScale {
    input: Standardizer,
    /// The Yeo-Johnson exponent, and the standardisation after it.
    power: Option<(f64, Standardizer)>,
}

impl TargetScale {
    /// Also returns the transformed values.
    pub fn fit(transform: TargetTransform, values: &[f64]) -> (Self, Vec<f64>) {
        let input = Standardizer::fit(values);
        let z = input.apply(values);
        if transform == TargetTransform::None || input.deviation == 0.0 {
            return (Self { input, power: None }, z);
        }
        let exponent = Likelihood(&z).best_exponent();
        let powered: Vec<_> = z.iter().map(|&x| yeo_johnson(x, exponent)).collect();
        let output = Standardizer::fit(&powered);
        (Self { input, power: Some((exponent, output)) }, output.apply(&powered))
    }

    /// The forward transform, for rows that it was not fitted on.
    pub fn apply(&self, values: &[f64]) -> Vec<f64> {
        let z = self.input.apply(values);
        let Some((exponent, output)) = self.power else { return z };
        output.apply(&z.iter().map(|&x| yeo_johnson(x, exponent)).collect::<Vec<_>>())
    }

    /// NaN or infinite where the power transform has no inverse.
    pub fn invert(&self, value: f64) -> f64 {
        let undo =
            |(exponent, output): (f64, Standardizer)| inverse_yeo_johnson(output.invert(value), exponent);
        self.input.invert(self.power.map_or(value, undo))
    }
}

/// Negative values mirror positive ones, with the exponent `2 - exponent`.
fn side(x: f64, exponent: f64) -> f64 {
    if x >= 0.0 { exponent } else { 2.0 - exponent }
}

fn yeo_johnson(x: f64, exponent: f64) -> f64 {
    let (log, power) = (x.abs().ln_1p(), side(x, exponent));
    x.signum() * if power.abs() < f64::EPSILON { log } else { (power * log).exp_m1() / power }
}

fn inverse_yeo_johnson(y: f64, exponent: f64) -> f64 {
    let power = side(y, exponent);
    y.signum() * if power.abs() < f64::EPSILON { y.abs() } else { (power * y.abs()).ln_1p() / power }.exp_m1()
}

/// How far from normal standardised values are under an exponent: a negative log likelihood.
struct Likelihood<'a>(&'a [f64]);

impl CostFunction for Likelihood<'_> {
    type Param = f64;
    type Output = f64;

    fn cost(&self, &exponent: &f64) -> Result<f64, argmin::core::Error> {
        let powered: Vec<_> = self.0.iter().map(|&x| yeo_johnson(x, exponent)).collect();
        let log_slopes: f64 = self.0.iter().map(|x| x.signum() * x.abs().ln_1p()).sum();
        let rows = powered.len();
        Ok(rows as f64 * Moments::of(&powered).deviation(rows).ln() - (exponent - 1.0) * log_slopes)
    }
}

impl Likelihood<'_> {
    fn best_exponent(self) -> f64 {
        // The widest range in which the transformed values and their squares stay finite.
        let largest = self.0.iter().fold(0.0, |largest: f64, x| largest.max(x.abs()));
        let high = (f64::MAX.ln() + f64::EPSILON.ln()) / 2.0 / (20.0 * largest).ln_1p();
        let search = Executor::new(self, BrentOpt::new(2.0 - high, high).set_tolerance(1.5e-8, 5e-9));
        let best = search.configure(|state| state.max_iters(500)).run().ok();
        // An exponent of 1 changes nothing.
        best.and_then(|best| best.state.get_best_param().copied()).unwrap_or(1.0)
    }
}
