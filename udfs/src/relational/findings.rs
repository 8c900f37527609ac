//! What depends on the data, and so is left to a fit: levels, and columns that hold the future.

use tabpfn_engine::listed;
use tabpfn_relational::{Feature, Levels};

use super::Flattening;
use super::flattening::refused;

/// The most levels of one category that a fit chooses.
const OPEN_LEVELS: usize = 6;
/// A feature holds the future if it is hidden for more than one in so many rows. Fewer may be slips.
const HIDDEN_ONE_IN: usize = 20;

/// What flattening the training rows has shown.
#[derive(Debug, Default)]
pub(super) struct Findings {
    levels: Levels,
    rows: usize,
    /// For each feature, the rows that it was hidden from.
    hidden: Vec<usize>,
}

impl Findings {
    pub fn new(levels: Levels, features: usize) -> Self {
        Self { levels, rows: 0, hidden: vec![0; features] }
    }

    pub fn add(&mut self, rows: usize, hidden: &[usize]) {
        self.rows += rows;
        self.hidden.iter_mut().zip(hidden).for_each(|(sum, count)| *sum += count);
    }
}

impl Flattening {
    /// Adds shares of the commonest levels of each category that has none declared. They depend on the whole
    /// of the data, so they suit only a fit, which keeps them.
    pub fn with_open_levels(self) -> datafusion::common::Result<Self> {
        Ok(Self { plan: self.plan.with_open_levels(OPEN_LEVELS).map_err(refused)?, ..self })
    }

    /// Keeps the levels that the training rows were flattened with, and returns the features that got none.
    pub fn fix_levels(&mut self) -> Vec<Feature> {
        self.plan.fix_levels(&self.findings.lock().levels)
    }

    /// The features that were often hidden from the training rows. Being NULL gives the future away as well:
    /// a `last_order_date` is hidden exactly when the customer will order again.
    pub fn holding_the_future(&self) -> Vec<String> {
        let Findings { rows, hidden, .. } = &*self.findings.lock();
        let often = self.features().iter().zip(hidden).filter(|(_, count)| **count * HIDDEN_ONE_IN > *rows);
        often.map(|(feature, _)| feature.name().to_owned()).collect()
    }

    /// Which columns hold the label, and what `#1`, `#2` and so on stand for.
    pub fn notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        if !self.label_columns.is_empty() {
            notes.push(format!("left out for holding the label: {}", listed(&self.label_columns)));
        }
        for (&(table, at), levels) in self.findings.lock().levels.iter().filter(|(_, all)| !all.is_empty()) {
            let table = &self.plan.schema().tables()[table];
            let column = format!("{}.{}", table.name, table.columns[at].name);
            notes.push(format!("the levels of {column}, from #1 on, are {}", listed(levels)));
        }
        notes
    }
}
