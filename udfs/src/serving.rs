//! The arguments that every function on a kept model shares: its name, and rows that have its features.

use std::ops::Range;
use std::sync::{Arc, Weak};

use datafusion::common::{Result, plan_err};
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use tabpfn_engine::Model;

use crate::call::Call;
use crate::compute::at_planning;
use crate::fitting::add_features;
use crate::plan::{ModelSource, Scorer, scoring};
use crate::session::{Kept, TabPfn};

/// A model's name in a plan. It is looked up for each run, so that a view or a prepared statement uses the
/// current model, and a running query keeps the one that it started with.
#[derive(Clone, Debug)]
pub(crate) struct Named {
    pub name: String,
    /// The model, if the plan holds its features from related tables and so suits no other.
    flattened_for: Option<Weak<Model>>,
}

impl Named {
    pub fn current(&self, tabpfn: &TabPfn) -> Result<Arc<Kept>> {
        let kept = tabpfn.get(&self.name)?;
        let suits = match &self.flattened_for {
            Some(model) => model.as_ptr() == Arc::as_ptr(&kept.model),
            None => kept.model.attachment().is_none(),
        };
        if !suits {
            return plan_err!(
                "the model '{}' was replaced, and its features from related tables with it; create the view or \
                 statement again",
                self.name
            );
        }
        Ok(kept)
    }
}

pub(crate) struct Serving {
    pub named: Named,
    pub model: Arc<Model>,
    pub data: LogicalPlan,
    /// The columns of `data` that come from related tables.
    added: Range<usize>,
}

impl Serving {
    /// Takes a call's model and data, which must be the last of its arguments.
    pub fn parse(mut call: Call, function: &'static str, tabpfn: &TabPfn) -> Result<Self> {
        let (name, mut data) = (call.model()?, call.table()?);
        let (model, own) = (tabpfn.get(&name)?.model.clone(), data.schema().fields().len());
        if let Some(attachment) = model.attachment() {
            data = add_features(attachment, function, data, call.option("as_of")?)?;
        }
        call.finish()?;
        model.feature_positions(data.schema().as_arrow()).map_err(at_planning)?;
        let flattened_for = model.attachment().map(|_| Arc::downgrade(&model));
        Ok(Self {
            named: Named { name, flattened_for },
            added: own..data.schema().fields().len(),
            model,
            data,
        })
    }

    /// Plans the data's own columns, and the scorer's after them.
    pub fn score(self, scorer: impl Scorer, tabpfn: &Arc<TabPfn>) -> Result<LogicalPlan> {
        let fields = scorer.fields(&self.model).map_err(at_planning)?;
        without(scoring(scorer, tabpfn, ModelSource::Kept(self.named), self.data, fields)?, self.added)
    }
}

pub(crate) fn without(plan: LogicalPlan, columns: Range<usize>) -> Result<LogicalPlan> {
    let others = (0..plan.schema().fields().len()).filter(|at| !columns.contains(at));
    if columns.is_empty() { Ok(plan) } else { LogicalPlanBuilder::from(plan).select(others)?.build() }
}
