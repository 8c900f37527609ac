//! Extra columns: each row's projections on the table's leading singular vectors.

use nalgebra::DMatrix;
use serde::{Deserialize, Serialize};

use super::recipe::Svd;
use crate::stats::{Moments, STANDARD_LIMIT, TORCH_EPSILON, best};

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Projection {
    /// Each column's mean and standard deviation.
    scales: Vec<(f64, f64)>,
    components: Vec<Vec<f64>>,
}

impl Svd {
    pub(super) fn components(self, rows: usize, columns: usize) -> usize {
        let share = match self {
            Self::Half => columns / 2,
            Self::Quarter => columns / 4,
        };
        if columns < 2 { 0 } else { share.clamp(1, rows / 10 + 1) }
    }
}

impl Projection {
    pub fn fit(svd: Svd, columns: &[Vec<f64>]) -> Self {
        let rows = columns[0].len();
        let scale = |column: &Vec<f64>| {
            let moments = Moments::of(column);
            let deviation = moments.deviation(rows);
            (moments.mean, if deviation > 0.0 { deviation } else { 1.0 })
        };
        let unfitted = Self { scales: columns.iter().map(scale).collect(), components: Vec::new() };
        let table = DMatrix::from_iterator(rows, columns.len(), unfitted.scaled(columns).flatten());
        // The right singular vectors are the eigenvectors of this product, and f64 has digits to spare.
        let eigen = (table.transpose() * &table).symmetric_eigen();
        let largest = best(eigen.eigenvalues.as_slice(), svd.components(rows, columns.len()));
        let signed = |&index: &usize| {
            let vector = eigen.eigenvectors.column(index);
            vector.iter().map(|x| x * vector[vector.iamax()].signum()).collect()
        };
        Self { components: largest.iter().map(signed).collect(), ..unfitted }
    }

    /// Sums column by column, not by matrix product, so that a row's result is the same in any batch.
    pub fn apply(&self, columns: &[Vec<f64>]) -> Vec<Vec<f64>> {
        let mut projections = vec![vec![0.0; columns[0].len()]; self.components.len()];
        for (index, column) in self.scaled(columns).enumerate() {
            for (projection, component) in projections.iter_mut().zip(&self.components) {
                projection.iter_mut().zip(&column).for_each(|(sum, x)| *sum += x * component[index]);
            }
        }
        projections
    }

    pub fn bytes(&self) -> usize {
        self.scales.len() * (self.components.len() + 2) * size_of::<f64>()
    }

    /// Scaled but, as in the reference, not centred.
    fn scaled(&self, columns: &[Vec<f64>]) -> impl Iterator<Item = Vec<f64>> {
        columns.iter().zip(&self.scales).map(|(column, &(mean, deviation))| {
            let filled = column.iter().map(|&x| if x.is_nan() { mean } else { x });
            filled.map(|x| (x / (deviation + TORCH_EPSILON)).clamp(-STANDARD_LIMIT, STANDARD_LIMIT)).collect()
        })
    }
}
