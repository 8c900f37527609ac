//! Makes up rows that resemble a table's, by mixing pairs of similar rows.

use rand::Rng;
use rand_chacha::ChaCha8Rng;

use crate::stats::{levels, quantile, sorted};
use crate::table::Table;

/// A column's spread is estimated from about this many rows.
const SURVEYED_ROWS: usize = 2_000;
/// A column with more values than this may take values between them.
const FEW_VALUES: usize = 20;
const MAX_CANDIDATES: f64 = 16.0;

pub(super) struct Perturber<'a> {
    table: &'a Table,
    /// The columns by which rows are compared, each with the difference that counts as far.
    compared: Vec<(&'a [f64], f64)>,
    continuous: Vec<bool>,
}

impl<'a> Perturber<'a> {
    pub fn new(table: &'a Table, compared: &[usize]) -> Self {
        let survey = |column: usize| -> Vec<_> {
            table.columns[column]
                .iter()
                .copied()
                .step_by(table.labels.len().div_ceil(SURVEYED_ROWS))
                .collect()
        };
        let far = |column: usize| match sorted(&survey(column)) {
            values if values.is_empty() || table.categorical[column] => 0.0,
            values => quantile(&values, 19, 20) - quantile(&values, 1, 20),
        };
        let continuous =
            |column: usize| !table.categorical[column] && levels(&survey(column)).len() > FEW_VALUES;
        Self {
            table,
            compared: compared
                .iter()
                .map(|&at| (&table.columns[at][..], far(at).max(f64::MIN_POSITIVE)))
                .collect(),
            continuous: (0..table.columns.len()).map(continuous).collect(),
        }
    }

    /// `count` new rows, column by column. Each value is that of a real row, that of its partner, or a
    /// number on the line through the two.
    pub fn rows(&self, count: usize, rng: &mut ChaCha8Rng) -> Vec<Vec<f64>> {
        let rows = self.table.labels.len();
        let pair = |_| {
            let base = rng.random_range(0..rows);
            (base, self.partner(base, rng))
        };
        let pairs: Vec<_> = (0..count).map(pair).collect();
        let column = |(values, &continuous): (&Vec<f64>, &bool)| {
            let mix = |&(base, partner): &(usize, usize)| {
                let (own, other) = (values[base], values[partner]);
                if continuous && !(own + other).is_nan() && rng.random() {
                    own + (other - own) * rng.random_range(-0.25..1.0)
                } else if rng.random() {
                    other
                } else {
                    own
                }
            };
            pairs.iter().map(mix).collect()
        };
        self.table.columns.iter().zip(&self.continuous).map(column).collect()
    }

    /// The nearest of a few other rows. How few is random, so that some new rows lie close to the real
    /// ones and some far from them.
    fn partner(&self, base: usize, rng: &mut ChaCha8Rng) -> usize {
        let rows = self.table.labels.len();
        let candidates = MAX_CANDIDATES.powf(rng.random::<f64>()).round() as usize;
        let candidate = |_| {
            let row = (base + rng.random_range(1..rows.max(2))) % rows;
            (self.distance(base, row), row)
        };
        (0..candidates).map(candidate).min_by(|a, b| a.0.total_cmp(&b.0)).map_or(base, |(_, row)| row)
    }

    fn distance(&self, a: usize, b: usize) -> f64 {
        let apart = |&(values, far): &(&[f64], f64)| match (values[a], values[b]) {
            (a, b) if a.is_nan() || b.is_nan() => f64::from(a.is_nan() != b.is_nan()),
            (a, b) => ((a - b).abs() / far).min(1.0),
        };
        self.compared.iter().map(apart).sum()
    }
}
