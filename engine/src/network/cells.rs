//! Stage 0: each cell, with two neighbours from its row, becomes a token.

use std::f32::consts::PI;
use std::ops::Range;

use candle_core::{Device, Result, Tensor};
use rten_simd::SimdUnaryOp;
use rten_vecmath::{Cos, Sin};
use serde::{Deserialize, Serialize};

use super::config::{Config, Version};
use super::load::Loader;
use crate::error::Loaded;
use crate::ops::{Linear, LinearWeights, Then};
use crate::stats::{Moments, STANDARD_LIMIT, TORCH_EPSILON};

const MISSING_FLAG: f32 = -2.0;

/// What the training rows say about a column.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct ColumnScale {
    mean: f64,
    deviation: f64,
    ranks: Option<Ranks>,
}

impl ColumnScale {
    pub fn fit(column: &[f64], config: &Config) -> Self {
        let moments = Moments::of(column);
        // Missing cells count as the mean.
        let deviation = moments.deviation(column.len() - 1);
        let filled = || column.iter().map(|&x| if x.is_finite() { x } else { moments.mean }).collect();
        Self {
            mean: moments.mean,
            deviation: if deviation > 0.0 { deviation } else { 1.0 },
            ranks: (config.version == Version::V3_5)
                .then(|| Ranks::fit(filled(), config.cell_ecdf_num_buckets)),
        }
    }

    pub fn bytes(&self) -> usize {
        size_of::<Self>() + self.ranks.as_ref().map_or(0, |ranks| size_of_val(&*ranks.0))
    }

    fn read(&self, x: f64) -> Cell {
        let (filled, flag) = match x {
            f64::INFINITY => (self.mean, 2.0),
            f64::NEG_INFINITY => (self.mean, 4.0),
            _ if x.is_nan() => (self.mean, MISSING_FLAG),
            _ => (x, 0.0),
        };
        let z = (filled - self.mean) / (self.deviation + TORCH_EPSILON);
        let rank = self.ranks.as_ref().map_or(0.0, |ranks| ranks.of(filled));
        Cell { z: z.clamp(-STANDARD_LIMIT, STANDARD_LIMIT) as f32, flag, rank: rank as f32 }
    }
}

/// TabPFN-3.5's empirical distribution of a column: every distinct value, or evenly spaced ones.
#[derive(Clone, Serialize, Deserialize)]
struct Ranks(Vec<Edge>);

#[derive(Clone, Serialize, Deserialize)]
struct Edge {
    value: f64,
    below: f64,
    at_most: f64,
}

impl Ranks {
    fn fit(mut values: Vec<f64>, most: usize) -> Self {
        values.sort_unstable_by(f64::total_cmp);
        let mut edges = values.clone();
        edges.dedup();
        if edges.len() > most {
            // In f32, because the reference's rounding picks the edges.
            let step = ((values.len() - 1) as f64 / (most - 1) as f64) as f32;
            let position = |i: usize| ((i as f32 * step).round_ties_even() as usize).min(values.len() - 1);
            edges = (0..most).map(|i| values[position(i)]).collect();
        }
        let share = |count: usize| count as f64 / values.len() as f64;
        let edge = |value| Edge {
            value,
            below: share(values.partition_point(|&x| x < value)),
            at_most: share(values.partition_point(|&x| x <= value)),
        };
        Self(edges.into_iter().map(edge).collect())
    }

    fn of(&self, x: f64) -> f64 {
        let next = self.0.partition_point(|edge| edge.value < x);
        let (low, high) = (&self.0[next.saturating_sub(1)], &self.0[next.min(self.0.len() - 1)]);
        if low.value < x && x < high.value {
            low.at_most + (high.below - low.at_most) * (x - low.value) / (high.value - low.value)
        } else {
            (high.below + high.at_most) / 2.0
        }
    }
}

#[derive(Clone, Copy)]
struct Cell {
    z: f32,
    flag: f32,
    rank: f32,
}

/// A table's standardised cells, column by column.
pub(super) struct Cells(Vec<Vec<Cell>>);

impl Cells {
    pub fn read(columns: &[Vec<f64>], scales: &[ColumnScale]) -> Self {
        Self(
            columns
                .iter()
                .zip(scales)
                .map(|(column, scale)| column.iter().map(|&x| scale.read(x)).collect())
                .collect(),
        )
    }

    pub fn columns(&self) -> usize {
        self.0.len()
    }

    pub fn rows(&self) -> usize {
        self.0[0].len()
    }
}

pub(super) struct CellEmbedder {
    device: Device,
    group_size: usize,
    flags: bool,
    linear: Box<dyn Linear>,
    fourier: Option<Fourier>,
}

/// TabPFN-3.5 adds waves of each cell's value and rank, and norms the token.
struct Fourier {
    /// One row for each cell of a group.
    value_frequencies: Vec<Vec<f32>>,
    rank_frequencies: usize,
    norm: candle_nn::LayerNorm,
}

impl CellEmbedder {
    pub fn load(from: &mut Loader) -> Loaded<Self> {
        let config = from.config;
        let (group_size, flags, width) =
            (config.feature_group_size, config.use_nan_indicators, config.embed_dim);
        let plain_inputs = group_size * (1 + usize::from(flags));
        let (weights, fourier) = match config.version {
            Version::V3 => (from.affine("x_embed", plain_inputs, width)?, None),
            Version::V3_5 => {
                let (waves, rank_waves) =
                    (config.fourier_encoding_num_frequencies, config.cell_ecdf_num_frequencies);
                let rest = from.matrix(
                    "x_embed.metadata_linear",
                    plain_inputs + 2 * group_size * rank_waves,
                    width,
                )?;
                let values = from.matrix("x_embed.fourier.in_linear", 2 * waves, width)?;
                let fourier = Fourier {
                    value_frequencies: from
                        .tensor("x_embed.fourier.frequencies", &[group_size, waves])?
                        .to_vec2()?,
                    rank_frequencies: rank_waves,
                    norm: from.layer_norm("x_embed.layernorm", width)?,
                };
                (
                    LinearWeights { weight: Tensor::cat(&[&rest.weight, &values.weight], 1)?, ..rest },
                    Some(fourier),
                )
            }
        };
        Ok(Self {
            device: from.backend.device().clone(),
            group_size,
            flags,
            linear: from.exact_linear(weights)?,
            fourier,
        })
    }

    /// Returns `[tables * columns, rows, width]`. Token `j` reads columns `j + 1`, `j + 2` and `j + 4`, not `j`.
    pub fn embed(&self, tables: &[Cells], columns: Range<usize>, rows: Range<usize>) -> Result<Tensor> {
        let shape = (tables.len() * columns.len(), rows.len(), ());
        let (mut inputs, mut waves) = (Vec::new(), Waves::default());
        for (cells, column) in
            tables.iter().flat_map(|cells| columns.clone().map(move |column| (cells, column)))
        {
            let group: Vec<_> =
                (0..self.group_size).map(|i| &cells.0[(column + (1 << i)) % cells.columns()]).collect();
            for row in rows.clone() {
                let group = group.iter().map(|column| column[row]);
                inputs.extend(group.clone().map(|cell| cell.z));
                if self.flags {
                    inputs.extend(group.clone().map(|cell| cell.flag));
                }
                if let Some(fourier) = &self.fourier {
                    fourier.append(group, &mut waves, &mut inputs);
                }
            }
        }
        let tokens = self.linear.apply(&Tensor::from_vec(inputs, shape, &self.device)?, Then::Keep)?;
        match &self.fourier {
            Some(fourier) => tokens.apply(&fourier.norm),
            None => Ok(tokens),
        }
    }
}

#[derive(Default)]
struct Waves {
    sines: Vec<f32>,
    cosines: Vec<f32>,
}

impl Waves {
    fn set(&mut self, angles: impl Iterator<Item = f32>) {
        self.sines.clear();
        self.sines.extend(angles);
        self.cosines.clone_from(&self.sines);
        Sin::new().map_mut(&mut self.sines);
        Cos::new().map_mut(&mut self.cosines);
    }
}

impl Fourier {
    /// Appends each cell's rank waves, then the value waves summed over the group.
    fn append(&self, group: impl Iterator<Item = Cell> + Clone, waves: &mut Waves, inputs: &mut Vec<f32>) {
        let count = self.rank_frequencies;
        waves.set(group.clone().flat_map(|cell| (1..=count).map(move |k| cell.rank * (PI * k as f32))));
        for (sines, cosines) in waves.sines.chunks(count).zip(waves.cosines.chunks(count)) {
            inputs.extend(sines.iter().chain(cosines));
        }
        let count = self.value_frequencies[0].len();
        waves.set(
            group.zip(&self.value_frequencies).flat_map(|(cell, row)| row.iter().map(move |f| cell.z * f)),
        );
        for wave in [&waves.sines, &waves.cosines] {
            inputs.extend((0..count).map(|k| wave[k..].iter().step_by(count).sum::<f32>()));
        }
    }
}
