//! The arguments that the scoring functions share: a kept model's name or the rows to fit one on, and rows that
//! have its features.

use std::ops::Range;
use std::sync::{Arc, Weak};

use datafusion::arrow::datatypes::Fields;
use datafusion::common::{Result, plan_err};
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use tabpfn_engine::Model;

use crate::call::Call;
use crate::errors::at_planning;
use crate::fitting::add_features;
use crate::plan::{ModelSource, Scorer, Trainer, scoring};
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
        without(
            scoring(tabpfn, ModelSource::Kept(self.named, Arc::new(scorer)), self.data, fields)?,
            self.added,
        )
    }
}

/// The tables of a call that fits a model of its own.
pub(crate) struct OneCall {
    /// The training rows as the call gave them, and with any features from related tables.
    pub given: LogicalPlan,
    pub train: LogicalPlan,
    pub data: LogicalPlan,
}

impl OneCall {
    /// Plans the data's own columns, and `fields` after them.
    pub fn score(self, trainer: impl Trainer, fields: Fields, tabpfn: &Arc<TabPfn>) -> Result<LogicalPlan> {
        let Self { given, train, mut data } = self;
        let (train, own) = (trainer.fitting().pruned(train)?, data.schema().fields().len());
        if let Some(related) = &trainer.fitting().related {
            data = related.flattening.predicting_after(trainer.function(), data, given)?;
        }
        let added = own..data.schema().fields().len();
        without(
            scoring(tabpfn, ModelSource::Fitted { trainer: Arc::new(trainer), train }, data, fields)?,
            added,
        )
    }
}

pub(crate) fn without(plan: LogicalPlan, columns: Range<usize>) -> Result<LogicalPlan> {
    let others = (0..plan.schema().fields().len()).filter(|at| !columns.contains(at));
    if columns.is_empty() { Ok(plan) } else { LogicalPlanBuilder::from(plan).select(others)?.build() }
}
