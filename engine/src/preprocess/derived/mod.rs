//! Columns that a member makes from the table's own. Each depends on its row alone.

mod axes;
mod lookup;

use serde::{Deserialize, Serialize};

use super::Input;
use super::recipe::Scaling;
use crate::table::{Table, pick};
use axes::Axes;
use lookup::Lookup;

/// With fewer rows for each number that is estimated, a row's own label would show in what is derived for it.
const AMPLE_ROWS: usize = 15;

/// What a member is to derive from which of the table's columns.
#[derive(Clone)]
pub(crate) enum Derivation {
    Pair(Pair),
    /// The mean target of the rows that share the column's value.
    Mean(usize),
    /// How many rows share the column's value.
    Count(usize),
    /// The directions that tell most about the target.
    Discriminants(Vec<usize>),
    /// The directions that vary most, and are uncorrelated.
    Components(Vec<usize>),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Pair {
    pub left: usize,
    pub operation: Operation,
    pub right: usize,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Operation {
    Ratio,
    Product,
    Difference,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Derived {
    Pair(Pair),
    Lookup(Lookup),
    Axes(Axes),
}

/// The rows that columns are derived on.
pub(crate) struct Context<'a> {
    pub table: &'a Table,
    pub rows: &'a [usize],
    /// 0 for regression.
    pub classes: usize,
    pub scaling: Scaling,
}

impl Context<'_> {
    fn column(&self, source: usize) -> Vec<f64> {
        pick(&self.table.columns[source], self.rows)
    }

    /// The target, or an indicator of each class that occurs, with mean 0. An indicator is divided by the root
    /// of its share, so that a rare class counts as much as a common one.
    fn targets(&self) -> Vec<Vec<f64>> {
        let labels = pick(&self.table.labels, self.rows);
        let mean = |values: &[f64]| values.iter().sum::<f64>() / values.len() as f64;
        if self.classes == 0 {
            let mean = mean(&labels);
            return vec![labels.iter().map(|label| label - mean).collect()];
        }
        let indicator = |class: usize| {
            let ones = Vec::from_iter(labels.iter().map(|&label| f64::from(label == class as f64)));
            let share = mean(&ones);
            (share > 0.0).then(|| ones.iter().map(|one| (one - share) / share.sqrt()).collect())
        };
        (0..self.classes).filter_map(indicator).collect()
    }

    /// Adds the derived columns to `inputs`, numbered on from the table's.
    pub fn derive(&self, derivations: &[Derivation], inputs: &mut Vec<Input>) -> Vec<Derived> {
        let (derived, columns): (_, Vec<_>) = derivations.iter().map(|wanted| self.fit(wanted)).unzip();
        let numbered = columns.into_iter().flatten().zip(self.table.columns.len()..);
        inputs.extend(numbered.map(|(values, source)| Input { source, categorical: false, values }));
        derived
    }

    fn fit(&self, derivation: &Derivation) -> (Derived, Vec<Vec<f64>>) {
        let lookup = |(lookup, values)| (Derived::Lookup(lookup), vec![values]);
        let axes = |(axes, columns)| (Derived::Axes(axes), columns);
        match derivation {
            &Derivation::Pair(pair) => {
                (Derived::Pair(pair), vec![pair.apply(&self.column(pair.left), &self.column(pair.right))])
            }
            &Derivation::Mean(source) => lookup(Lookup::means(self, source)),
            &Derivation::Count(source) => lookup(Lookup::counts(self, source)),
            Derivation::Discriminants(sources) => axes(Axes::discriminants(self, sources)),
            Derivation::Components(sources) => axes(Axes::components(self, sources)),
        }
    }
}

impl Derivation {
    pub const MOST_DISCRIMINANTS: usize = axes::MOST_AXES;

    /// The columns that it may read.
    pub fn sources(&self) -> Vec<usize> {
        match self {
            Self::Pair(pair) => vec![pair.left, pair.right],
            Self::Mean(source) | Self::Count(source) => vec![*source],
            Self::Discriminants(sources) | Self::Components(sources) => sources.clone(),
        }
    }

    /// An upper bound on the columns that it makes.
    pub fn columns(&self, classes: usize) -> usize {
        match self {
            Self::Pair(_) | Self::Mean(_) | Self::Count(_) => 1,
            Self::Discriminants(_) => axes::MOST_AXES.min(classes.max(2) - 1),
            Self::Components(sources) => axes::MOST_AXES.min(sources.len()),
        }
    }

    /// An upper bound on what fitting one allocates, beside its columns.
    pub fn working_bytes(rows: usize, classes: usize) -> usize {
        4 * (rows + axes::MOST_TERMS + classes) * (axes::MOST_TERMS + classes) * size_of::<f64>()
    }
}

impl Pair {
    /// Missing where the result is no number, or too large to square.
    pub fn apply(self, left: &[f64], right: &[f64]) -> Vec<f64> {
        let combine = |(a, b): (&f64, &f64)| match self.operation {
            Operation::Ratio => a / b,
            Operation::Product => a * b,
            Operation::Difference => a - b,
        };
        left.iter().zip(right).map(combine).map(|x| if x.abs() < 1e100 { x } else { f64::NAN }).collect()
    }
}

impl Derived {
    pub fn apply(&self, table: &[&[f64]]) -> Vec<Vec<f64>> {
        match self {
            Self::Pair(pair) => vec![pair.apply(table[pair.left], table[pair.right])],
            Self::Lookup(lookup) => vec![lookup.apply(table[lookup.source])],
            Self::Axes(axes) => axes.apply(table),
        }
    }

    pub fn sources(&self) -> Vec<usize> {
        match self {
            Self::Pair(pair) => vec![pair.left, pair.right],
            Self::Lookup(lookup) => vec![lookup.source],
            Self::Axes(axes) => axes.sources().collect(),
        }
    }

    pub fn bytes(&self) -> usize {
        size_of::<Self>()
            + match self {
                Self::Pair(_) => 0,
                Self::Lookup(lookup) => lookup.bytes(),
                Self::Axes(axes) => axes.bytes(),
            }
    }
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::*;

    const ROWS: usize = 400;

    /// Uniform noise, and labels that follow from a row of it.
    fn table(width: usize, label: impl Fn(&[f64]) -> f64) -> Table {
        let rng = &mut ChaCha8Rng::seed_from_u64(0);
        let rows = Vec::from_iter((0..ROWS).map(|_| Vec::from_iter((0..=width).map(|_| rng.random()))));
        let columns = (0..width).map(|column| rows.iter().map(|row| row[column]).collect()).collect();
        Table {
            columns,
            categorical: vec![false; width],
            labels: rows.iter().map(|row| label(row)).collect(),
        }
    }

    /// The columns as the context holds them, and as the same rows get them when they are predicted.
    fn derive(table: &Table, classes: usize, derivation: Derivation) -> [Vec<Vec<f64>>; 2] {
        let context = Context { table, rows: &Vec::from_iter(0..ROWS), classes, scaling: Scaling::None };
        let (derived, own) = context.fit(&derivation);
        assert!(own.len() <= derivation.columns(classes));
        [own, derived.apply(&Vec::from_iter(table.columns.iter().map(Vec::as_slice)))]
    }

    fn correlation(a: &[f64], b: &[f64]) -> f64 {
        let [a, b] = [a, b].map(|values| super::super::target::Standardizer::fit(values).apply(values));
        a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>() / ROWS as f64
    }

    #[test]
    fn a_discriminant_finds_the_direction_that_parts_the_classes() {
        let table = table(6, |row| f64::from(row[0] > row[1]));
        let gap = Vec::from_iter((0..ROWS).map(|row| table.columns[0][row] - table.columns[1][row]));
        for columns in derive(&table, 2, Derivation::Discriminants(Vec::from_iter(0..6))) {
            assert!(correlation(&columns[0], &gap).abs() > 0.98);
        }
    }

    #[test]
    fn components_are_uncorrelated() {
        let mut table = table(2, |_| 0.0);
        table.columns[1] = (0..ROWS).map(|row| table.columns[0][row] + table.columns[1][row] / 9.0).collect();
        for columns in derive(&table, 0, Derivation::Components(vec![0, 1])) {
            assert!(correlation(&columns[0], &columns[1]).abs() < 1e-9);
        }
    }

    #[test]
    fn a_rows_own_label_is_kept_out_of_its_columns() {
        let mut table = table(100, |row| row[100]);
        table.columns[0].iter_mut().for_each(|x| *x = (*x * 100.0).floor());
        for derivation in [Derivation::Mean(0), Derivation::Discriminants(Vec::from_iter(1..100))] {
            let [own, predicted] =
                derive(&table, 0, derivation).map(|columns| correlation(&columns[0], &table.labels).abs());
            assert!(own < 0.15 && predicted > 0.35, "{own} and {predicted}");
        }
    }
}
