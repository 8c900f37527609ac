//! An extra column that hashes each row, so that attention can tell near-equal rows apart.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Fingerprint {
    salt: u64,
}

impl Fingerprint {
    /// Also returns the training rows' column, in which repeats of a row all differ.
    pub fn fit(columns: &[Vec<f64>]) -> (Self, Vec<f64>) {
        let fitted = Self { salt: (columns.len() * columns[0].len()) as u64 };
        let mut repeats = HashMap::new();
        let mut column = fitted.apply(columns);
        for (row, value) in column.iter_mut().enumerate() {
            let earlier = *repeats.entry(value.to_bits()).and_modify(|count| *count += 1).or_insert(0);
            if earlier > 0 {
                *value = hash(columns, row, fitted.salt + earlier);
            }
        }
        (fitted, column)
    }

    pub fn apply(&self, columns: &[Vec<f64>]) -> Vec<f64> {
        (0..columns[0].len()).map(|row| hash(columns, row, self.salt)).collect()
    }
}

fn hash(columns: &[Vec<f64>], row: usize, salt: u64) -> f64 {
    let mut hasher = Sha256::new();
    for column in columns {
        let rounded = (column[row] as f32 * 1e12).round_ties_even() / 1e12;
        // NaNs differ in their bits by where they came from.
        hasher.update(if rounded.is_nan() { 0x7fc0_0000 } else { rounded.to_bits() }.to_le_bytes());
    }
    hasher.update(salt.to_le_bytes());
    let tail = hasher.finalize()[24..].iter().fold(0, |tail, &byte| tail << 8 | u64::from(byte));
    tail as f64 / u64::MAX as f64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hashes_equal_the_reference_package() {
        let expected: [f32; 4] = [0.3782382, 0.6796973, 0.9448946, 0.31885922];
        let narrowed = |column: Vec<f64>| column.into_iter().map(|x| x as f32).collect::<Vec<_>>();
        let columns = [vec![0.1, -2.5, 0.1, 0.1], vec![f64::NAN, 1e-13, -f64::NAN, f64::NAN]];
        let (fitted, training) = Fingerprint::fit(&columns);
        assert_eq!(narrowed(training), expected);
        assert_eq!(narrowed(fitted.apply(&columns)), [0, 1, 0, 0].map(|row| expected[row]));
    }
}
