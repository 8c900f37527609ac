//! `tabpfn_models`: the session's models, each with the summary of its fit.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{ArrayRef, Float64Array, Int64Array, RecordBatch, StringArray};
use datafusion::common::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use tabpfn_engine::Summary;

use super::Function;
use crate::call::Call;
use crate::plan::{Command, command};
use crate::session::{Kept, TabPfn};

pub(super) const MODELS: Function = Function { name: "tabpfn_models", usage: "tabpfn_models()", plan };

#[derive(Debug)]
struct Models(Arc<TabPfn>);

fn plan(call: Call, tabpfn: &Arc<TabPfn>) -> Result<LogicalPlan> {
    call.finish()?;
    command(Models(tabpfn.clone()), summaries(&[])?.schema(), Vec::new())
}

#[async_trait]
impl Command for Models {
    fn function(&self) -> &'static str {
        MODELS.name
    }

    async fn run(&self, _: Vec<SendableRecordBatchStream>, _: &TaskContext) -> Result<RecordBatch> {
        summaries(&Vec::from_iter(self.0.all()))
    }
}

pub(super) fn summaries(models: &[(String, Arc<Kept>)]) -> Result<RecordBatch> {
    let summaries = || models.iter().map(|(_, kept)| kept.model.summary());
    let texts = |text: fn(&Summary) -> String| {
        Arc::new(StringArray::from_iter_values(summaries().map(text))) as ArrayRef
    };
    let counts = |count: fn(&Summary) -> Option<usize>| {
        Arc::new(summaries().map(|summary| count(summary).map(|count| count as i64)).collect::<Int64Array>())
            as ArrayRef
    };
    let bytes = models.iter().map(|(_, kept)| kept.model.bytes() as i64);
    let seconds = models.iter().map(|(_, kept)| kept.seconds);
    Ok(RecordBatch::try_from_iter_with_nullable([
        (
            "model",
            Arc::new(StringArray::from_iter_values(models.iter().map(|(name, _)| name))) as ArrayRef,
            false,
        ),
        ("task", texts(|summary| summary.task.to_string()), false),
        ("rows", counts(|summary| Some(summary.rows)), false),
        ("context_rows", counts(|summary| Some(summary.context_rows)), false),
        ("features", counts(|summary| Some(summary.features)), false),
        ("classes", counts(|summary| summary.classes), true),
        ("estimators", counts(|summary| Some(summary.estimators)), false),
        ("weights", texts(|summary| summary.weights.clone()), false),
        ("cache_bytes", Arc::new(Int64Array::from_iter_values(bytes)), false),
        ("seconds", Arc::new(Float64Array::from_iter_values(seconds)), false),
        ("notes", texts(|summary| summary.notes.join("; ")), false),
    ])?)
}
