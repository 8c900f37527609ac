//! A multilayer perceptron, with the inputs that it makes of each column.

use serde::{Deserialize, Serialize};

use crate::stats::{levels, quantile, sorted};

/// A column's rarer categories share the input of unseen ones, which is all zeros.
pub(super) const MAX_LEVELS: usize = 64;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Mlp {
    /// One for each column.
    pub(super) inputs: Vec<Input>,
    /// With ReLU between them.
    pub(super) layers: Vec<Layer>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Layer {
    /// For each input, its weight in each output.
    pub weights: Vec<f32>,
    pub bias: Vec<f32>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Input {
    coding: Coding,
    /// Adds an input that says whether the value is missing.
    flags_missing: bool,
}

#[derive(Clone, Serialize, Deserialize)]
enum Coding {
    /// A ramp between each knot and the next. Scale, skew and outliers then do not matter.
    Ramps {
        knots: Vec<f64>,
        median: f64,
    },
    OneHot {
        levels: Vec<f64>,
    },
}

impl Input {
    pub fn fit(column: &[f64], categorical: bool, ramps: usize) -> Self {
        let values = sorted(column);
        let coding = if categorical || values.is_empty() {
            let mut runs: Vec<_> = values.chunk_by(|a, b| a == b).collect();
            runs.sort_by_key(|run| std::cmp::Reverse(run.len()));
            Coding::OneHot { levels: runs.iter().take(MAX_LEVELS).map(|run| run[0]).collect() }
        } else {
            // Knots crowd towards the ends, where a long tail would otherwise fall on a single ramp.
            let smooth_step = |step: usize| step * step * (3 * ramps - 2 * step);
            let knots: Vec<_> =
                (0..=ramps).map(|step| quantile(&values, smooth_step(step), ramps.pow(3))).collect();
            let mut knots = levels(&knots);
            // A constant column has one idle ramp, so that no layer is empty.
            knots.extend((knots.len() == 1).then_some(f64::MAX));
            Coding::Ramps { knots, median: quantile(&values, 1, 2) }
        };
        Self { coding, flags_missing: values.len() < column.len() }
    }

    fn encode(&self, x: f64, into: &mut Vec<f32>) {
        match &self.coding {
            Coding::Ramps { knots, median } => {
                let x = if x.is_nan() { *median } else { x };
                let ramp = |ends: &[f64], x: f64| ((x - ends[0]) / (ends[1] - ends[0])).clamp(0.0, 1.0);
                into.extend(knots.windows(2).map(|ends| (ramp(ends, x) - ramp(ends, *median)) as f32));
            }
            Coding::OneHot { levels } => into.extend(levels.iter().map(|&level| f32::from(level == x))),
        }
        into.extend(self.flags_missing.then_some(f32::from(x.is_nan())));
    }

    fn bytes(&self) -> usize {
        let (Coding::Ramps { knots: values, .. } | Coding::OneHot { levels: values }) = &self.coding;
        size_of::<Self>() + size_of_val(&**values)
    }
}

/// Appends a row's inputs.
pub(super) fn encode(inputs: &[Input], row: &[f64], into: &mut Vec<f32>) {
    inputs.iter().zip(row).for_each(|(input, &x)| input.encode(x, into));
}

impl Mlp {
    pub fn scores(&self, row: &[f64]) -> Vec<f32> {
        let mut x = Vec::with_capacity(1024);
        encode(&self.inputs, row, &mut x);
        for (depth, layer) in self.layers.iter().enumerate() {
            let mut y = layer.bias.clone();
            // Most inputs are zero, and passing over the negative ones too is the ReLU.
            let active = |(x, _): &(&f32, _)| if depth == 0 { **x != 0.0 } else { **x > 0.0 };
            for (x, weights) in x.iter().zip(layer.weights.chunks_exact(y.len().max(1))).filter(active) {
                y.iter_mut().zip(weights).for_each(|(y, weight)| *y += x * weight);
            }
            x = y;
        }
        x
    }

    /// How many scores it gives.
    pub fn outputs(&self) -> Option<usize> {
        self.layers.last().map(|layer| layer.bias.len())
    }

    pub fn bytes(&self) -> usize {
        let layers = self.layers.iter().map(|layer| size_of_val(&*layer.weights) + size_of_val(&*layer.bias));
        layers.chain(self.inputs.iter().map(Input::bytes)).sum()
    }
}
