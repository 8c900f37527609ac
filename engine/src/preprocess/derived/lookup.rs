//! Target and count encodings: a number for each of a column's values.

use serde::{Deserialize, Serialize};

use super::{AMPLE_ROWS, Context};
use crate::stats::{argmax, level_of, levels};

/// A mean is drawn towards the table's as if by this many more rows.
const PRIOR_ROWS: f64 = 5.0;
const PARTS: usize = 5;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Lookup {
    pub(super) source: usize,
    levels: Vec<f64>,
    /// For each level, and last for a missing value. A value that was never seen gets 0.
    numbers: Vec<f64>,
}

impl Lookup {
    /// Also returns the context's column.
    pub fn counts(context: &Context, source: usize) -> (Self, Vec<f64>) {
        let (mut lookup, slots) = Self::zeros(context, source);
        slots.iter().for_each(|&slot| lookup.numbers[slot] += 1.0);
        let column = slots.iter().map(|&slot| lookup.numbers[slot]).collect();
        (lookup, column)
    }

    /// Of several classes it takes the one that the column tells most about. Also returns the context's column.
    pub fn means(context: &Context, source: usize) -> (Self, Vec<f64>) {
        let ((mut lookup, slots), targets) = (Self::zeros(context, source), context.targets());
        let count = lookup.numbers.len();
        let means_without = |target: &[f64], part: Option<usize>| {
            let mut totals = vec![(0.0, PRIOR_ROWS); count];
            for row in (0..slots.len()).filter(|row| Some(row % PARTS) != part) {
                let (sum, rows) = &mut totals[slots[row]];
                (*sum, *rows) = (*sum + target[row], *rows + 1.0);
            }
            Vec::from_iter(totals.into_iter().map(|(sum, rows)| sum / rows))
        };
        let explained = |target: &Vec<f64>| {
            let means = means_without(target, None);
            slots.iter().zip(target).map(|(&slot, y)| means[slot] * y).sum()
        };
        let target = &targets[argmax(targets.iter().map(explained))];
        let sparse = slots.len() < AMPLE_ROWS * lookup.levels.len();
        let parts = Vec::from_iter((0..PARTS).map(|part| means_without(target, sparse.then_some(part))));
        lookup.numbers = means_without(target, None);
        (lookup, slots.iter().enumerate().map(|(row, &slot)| parts[row % PARTS][slot]).collect())
    }

    /// Also returns the place of each row's number.
    fn zeros(context: &Context, source: usize) -> (Self, Vec<usize>) {
        let values = context.column(source);
        let levels = levels(&values);
        let slots = values.iter().map(|&x| level_of(&levels, x).unwrap_or(levels.len())).collect();
        (Self { source, numbers: vec![0.0; levels.len() + 1], levels }, slots)
    }

    pub fn apply(&self, values: &[f64]) -> Vec<f64> {
        let slot = |x: f64| if x.is_nan() { Some(self.levels.len()) } else { level_of(&self.levels, x) };
        values.iter().map(|&x| slot(x).map_or(0.0, |slot| self.numbers[slot])).collect()
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&*self.levels) + size_of_val(&*self.numbers)
    }
}
