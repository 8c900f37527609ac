//! The part of a fit that draws features from related tables.

use std::collections::HashSet;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::Schema;
use datafusion::common::{Result, exec_datafusion_err, plan_datafusion_err};
use datafusion::logical_expr::LogicalPlan;
use tabpfn_engine::{Attachment, Fit, FitOptions, copy_rows, listed};
use tabpfn_relational::Instant;

use crate::call::{Call, CountOrAuto};
use crate::errors::at_execution;
use crate::relational::Flattening;
use crate::session::TabPfn;

/// The depths that `depth => 'auto'` compares, as in TabPFN-REL.
const AUTO_DEPTHS: std::ops::RangeInclusive<usize> = 2..=4;

#[derive(Debug)]
pub(crate) struct Related {
    /// If the depth is to be chosen, at the greatest one.
    pub flattening: Flattening,
    pub chooses_depth: bool,
}

impl Related {
    /// Takes the flatten options, if there are any, and sets the fit options that they imply.
    pub fn parse(
        call: &mut Call,
        tabpfn: &TabPfn,
        rows: &LogicalPlan,
        options: &mut FitOptions,
    ) -> Result<Option<Self>> {
        let depth = if call.has("entity") { call.option::<CountOrAuto>("depth")? } else { None };
        let Some(flattening) = Flattening::parse(call, tabpfn, rows, Some(&options.target))? else {
            return Ok(None);
        };
        let mut flattening = flattening.with_open_levels()?;
        let chooses_depth = matches!(depth, Some(CountOrAuto(None)));
        if let Some(CountOrAuto(depth)) = depth {
            flattening = flattening.at_depth(depth.unwrap_or(*AUTO_DEPTHS.end()))?;
        }
        if options.group.is_none() {
            options.time.clone_from(&flattening.time);
        }
        options.gap = flattening.horizon().map(super::options::gap);
        options.tidy = options.features.is_none();
        if options.features.is_none() {
            options.exclude.extend_from_slice(&flattening.key);
        }
        Ok(Some(Self { flattening, chooses_depth }))
    }

    /// Leaves out the shares for which the data had no level, and unless the features are listed those that
    /// hold the future. The training rows must have been read.
    pub fn exclude_unused(&self, options: &mut FitOptions) {
        let unused = self.flattening.clone().fix_levels();
        options.exclude.extend(unused.iter().map(|feature| feature.name().to_owned()));
        if options.features.is_none() {
            options.exclude.extend(self.flattening.holding_the_future());
        }
    }

    /// Each depth worth trying, with the features that lie deeper.
    pub fn candidates(&self) -> Vec<(usize, Vec<String>)> {
        let deeper = |depth: usize| {
            let features = self.flattening.features().iter().filter(|feature| feature.depth() > depth);
            (depth, features.map(|feature| feature.name().to_owned()).collect::<Vec<_>>())
        };
        let mut candidates: Vec<_> = AUTO_DEPTHS.map(deeper).collect();
        candidates.dedup_by_key(|(_, deeper)| deeper.len());
        candidates
    }

    /// Gives the model the plan of the features that it uses, and the past labels.
    pub fn attach(
        &self,
        fit: &mut Fit,
        schema: &Schema,
        rows: &[RecordBatch],
        chosen_depth: Option<usize>,
    ) -> Result<()> {
        let used = fit.columns().iter().filter(|column| column.role == "feature");
        let (used, mut flattening): (HashSet<_>, _) =
            (used.map(|column| column.name.as_str()).collect(), self.flattening.clone());
        flattening.fix_levels();
        flattening.retain(|feature| used.contains(feature.name()));
        let (mut notes, mut future) = (flattening.notes(), self.flattening.holding_the_future());
        future.retain(|name| !used.contains(name.as_str()));
        if !future.is_empty() {
            notes.push(format!(
                "left out for often lying on or after the day of a row's time: {}",
                listed(future)
            ));
        }
        let count = flattening.features().len();
        let depth = match chosen_depth {
            Some(depth) => format!("{depth}, chosen on held-out rows"),
            None => self.flattening.depth().to_string(),
        };
        let come = if count == 1 { "feature comes" } else { "features come" };
        notes.insert(0, format!("{count} {come} from related tables, to depth {depth}"));
        let history = flattening.history(schema, rows)?;
        let history = history.map(|rows| copy_rows(std::slice::from_ref(&rows), 0..rows.num_rows()));
        let description =
            serde_json::to_string(&flattening).map_err(|cause| exec_datafusion_err!("{cause}"))?;
        fit.attach(
            Attachment { description, rows: history.transpose().map_err(at_execution)? },
            notes.join("; "),
        );
        Ok(())
    }
}

/// `rows` with the features that a model's attachment describes.
pub(crate) fn add_features(
    attachment: &Attachment,
    function: &'static str,
    rows: LogicalPlan,
    as_of: Option<Instant>,
) -> Result<LogicalPlan> {
    let flattening: Flattening = serde_json::from_str(&attachment.description).map_err(|cause| {
        plan_datafusion_err!("cannot read the model's feature plan ({cause}); fit it again")
    })?;
    flattening.predicting(function, rows, attachment.rows.clone(), as_of)
}
