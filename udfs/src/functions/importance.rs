//! `tabpfn_importance`: ranks a model's features by how much they move its answers.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{ArrayRef, Float64Array, RecordBatch, StringArray};
use datafusion::common::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::LogicalPlan;

use super::Function;
use crate::call::Call;
use crate::compute::compute;
use crate::errors::at_planning;
use crate::memory::reserve_for;
use crate::plan::{Command, command};
use crate::rows::collect_one;
use crate::serving::{Named, Serving};
use crate::session::TabPfn;

pub(super) const IMPORTANCE: Function =
    Function { name: "tabpfn_importance", usage: "tabpfn_importance('model', data)", plan };

#[derive(Debug)]
struct Importance {
    tabpfn: Arc<TabPfn>,
    named: Named,
    trials: Option<usize>,
}

fn plan(mut call: Call, tabpfn: &Arc<TabPfn>) -> Result<LogicalPlan> {
    let trials = call.option("trials")?;
    let serving = Serving::parse(call, IMPORTANCE.name, tabpfn)?;
    serving.model.importance_trials(trials).map_err(at_planning)?;
    let importance = Importance { tabpfn: tabpfn.clone(), named: serving.named, trials };
    command(importance, table(Vec::new())?.schema(), vec![serving.data])
}

#[async_trait]
impl Command for Importance {
    fn function(&self) -> &'static str {
        IMPORTANCE.name
    }

    fn arguments(&self) -> String {
        format!("model={}", self.named.name)
    }

    async fn run(
        &self,
        mut inputs: Vec<SendableRecordBatchStream>,
        context: &TaskContext,
    ) -> Result<RecordBatch> {
        let (kept, trials) = (self.named.current(&self.tabpfn)?, self.trials);
        let (rows, held) = collect_one(inputs.remove(0), context).await?;
        let bytes = kept.model.predict_bytes(kept.model.importance_trials(trials).map_err(at_planning)?);
        let (memory, running) = (reserve_for("ranking", bytes, context)?, self.tabpfn.start());
        let rank = move |job: &_| {
            let _held = (held, memory);
            kept.model.importance(job, &rows, trials)
        };
        table(compute(&running, rank).await?)
    }
}

fn table(ranking: Vec<(String, f64)>) -> Result<RecordBatch> {
    let (features, importances): (Vec<_>, Vec<_>) = ranking.into_iter().unzip();
    Ok(RecordBatch::try_from_iter([
        ("feature", Arc::new(StringArray::from(features)) as ArrayRef),
        ("importance", Arc::new(Float64Array::from(importances))),
    ])?)
}
