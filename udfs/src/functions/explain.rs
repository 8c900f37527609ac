//! `tabpfn_explain`: each feature's share of each row's score.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::Fields;
use datafusion::common::Result;
use datafusion::logical_expr::LogicalPlan;
use tabpfn_engine::{ExplainOptions, Job, Model};

use super::Function;
use crate::call::{Call, Label};
use crate::plan::Scorer;
use crate::serving::Serving;
use crate::session::TabPfn;
use crate::spread::Question;

pub(super) const EXPLAIN: Function =
    Function { name: "tabpfn_explain", usage: "tabpfn_explain('model', data)", plan };

#[derive(Debug)]
pub(crate) struct Explain(pub ExplainOptions);

fn plan(mut call: Call, tabpfn: &Arc<TabPfn>) -> Result<LogicalPlan> {
    let mut options = ExplainOptions::default();
    options.budget = call.option("budget")?;
    options.background = call.option("background")?;
    options.label = call.option("label")?.map(|Label(label)| label);
    options.prefix = call.option("prefix")?.unwrap_or_default();
    Serving::parse(call, EXPLAIN.name, tabpfn)?.score(Explain(options), tabpfn)
}

impl Scorer for Explain {
    fn function(&self) -> &'static str {
        EXPLAIN.name
    }

    fn fields(&self, model: &Model) -> tabpfn_engine::Result<Fields> {
        model.explanation_fields(&self.0)
    }

    fn repeats_rows(&self) -> bool {
        true
    }

    /// One row takes hundreds of predictions.
    fn rows_per_call(&self, model: &Model) -> usize {
        model.rows_per_call().div_ceil(1024)
    }

    fn bytes(&self, model: &Model, _: usize) -> usize {
        model.explain_bytes(&self.0)
    }

    fn question(&self) -> Option<Question> {
        Some(Question::Explain(self.0.clone()))
    }

    fn score(&self, model: &Model, rows: &RecordBatch, job: &Job) -> tabpfn_engine::Result<RecordBatch> {
        model.explain(job, rows, &self.0)
    }
}
