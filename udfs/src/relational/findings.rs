//! What depends on the data, and so is left to a fit: levels, and columns that hold the future.

use tabpfn_engine::listed;
use tabpfn_relational::{Feature, Kind, Levels, Unseen};

use super::Flattening;
use crate::errors::refused;

/// The most levels of one category that a fit chooses.
const OPEN_LEVELS: usize = 6;
/// A feature holds the future if it is hidden for more than one in so many rows. Fewer may be slips.
const HIDDEN_ONE_IN: usize = 20;

/// What flattening the training rows has shown.
#[derive(Debug, Default)]
pub(super) struct Findings {
    pub levels: Levels,
    pub unseen: Unseen,
}

impl Flattening {
    /// Adds shares of the commonest levels of each category that has none declared. They depend on the whole
    /// of the data, so they suit only a fit, which keeps them.
    pub fn with_open_levels(self) -> datafusion::common::Result<Self> {
        Ok(Self {
            plan: self.plan.with_open_levels(OPEN_LEVELS).map_err(refused)?,
            wants_findings: true,
            ..self
        })
    }

    /// Keeps the levels that the training rows were flattened with, and returns the features that got none.
    pub fn fix_levels(&mut self) -> Vec<Feature> {
        self.plan.fix_levels(&self.findings.lock().levels)
    }

    /// The features that were often hidden from the training rows. Being NULL gives the future away as well:
    /// a `last_order_date` is hidden exactly when the customer will order again.
    pub fn holding_the_future(&self) -> Vec<String> {
        let Unseen { rows, features: hidden, .. } = &self.findings.lock().unseen;
        let often = self.features().iter().zip(hidden).filter(|(_, count)| **count * HIDDEN_ONE_IN > *rows);
        often.map(|(feature, _)| feature.name().to_owned()).collect()
    }

    /// What a fit should say of its related tables.
    pub fn notes(&self) -> Vec<String> {
        let mut notes = vec![match self.horizon() {
            Some(horizon) => format!("the horizon is {horizon}"),
            None => "there is no horizon, so no past labels and no gap between folds".to_owned(),
        }];
        notes.extend(
            self.as_of.map(|as_of| format!("related rows after {as_of} are hidden, from predictions too")),
        );
        let Unseen { rows, entities, .. } = self.findings.lock().unseen;
        if entities > 0 {
            notes.push(format!(
                "{entities} of {rows} rows have no features, since '{}' has no row with their key from strictly \
                 before their time",
                self.tables[0]
            ));
        }
        for (table, read) in self.plan.schema().tables().iter().zip(self.plan.reads()).skip(1) {
            let is_timeless = !table.has_time_beside(0);
            let date = table
                .columns
                .iter()
                .find(|column| column.kind == Kind::Instant && read.contains(&column.name));
            if let Some(date) = date.filter(|_| is_timeless && !table.foreign_keys.is_empty()) {
                notes.push(format!(
                    "'{}' has no time, so all its rows count at every cutoff; if they are events, declare time => '{}'",
                    table.name, date.name
                ));
            }
        }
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
