//! `tabpfn_distill`: teaches a small model to answer like a fitted one, and keeps it in the session.

use std::sync::Arc;
use std::time::Instant;

use async_trait::async_trait;
use datafusion::arrow::array::{ArrayRef, Float64Array, Int64Array, RecordBatch, StringArray};
use datafusion::common::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use tabpfn_engine::{Distill, DistillOptions, Fidelity, StudentKind};

use super::Function;
use crate::call::Call;
use crate::compute::compute;
use crate::errors::{at_execution, at_planning};
use crate::memory::reserve_advising;
use crate::plan::{Command, command};
use crate::session::{Kept, TabPfn};

pub(super) const DISTILL: Function =
    Function { name: "tabpfn_distill", usage: "tabpfn_distill('student', 'teacher')", plan };

#[derive(Debug)]
struct Distilling {
    tabpfn: Arc<TabPfn>,
    student: String,
    teacher: String,
    options: DistillOptions,
    replace: bool,
}

fn plan(mut call: Call, tabpfn: &Arc<TabPfn>) -> Result<LogicalPlan> {
    let (student, teacher, mut options) = (call.model()?, call.model()?, DistillOptions::default());
    let kinds = [("mlp", StudentKind::Mlp), ("trees", StudentKind::Trees)];
    options.kind = call.choice("kind", &kinds)?.unwrap_or_default();
    options.rows = call.option("rows")?;
    options.seed = call.option::<usize>("seed")?.unwrap_or_default() as u64;
    let replace = call.option("replace")?.unwrap_or(true);
    call.finish()?;
    Distill::plan(&tabpfn.get(&teacher)?.model, &options).map_err(at_planning)?;
    let distilling = Distilling { tabpfn: tabpfn.clone(), student, teacher, options, replace };
    let schema = distilling.report(None)?.schema();
    command(distilling, schema, Vec::new())
}

impl Distilling {
    /// With no outcome the table is empty.
    fn report(&self, outcome: Option<(Fidelity, f64)>) -> Result<RecordBatch> {
        let text = |text: &str| Arc::new(StringArray::from_iter_values(outcome.map(|_| text))) as ArrayRef;
        let count = |count: fn(Fidelity) -> usize| {
            Arc::new(Int64Array::from_iter_values(outcome.map(|(fidelity, _)| count(fidelity) as i64)))
                as ArrayRef
        };
        let number = |number: fn((Fidelity, f64)) -> Option<f64>| {
            Arc::new(Float64Array::from_iter(outcome.map(number))) as ArrayRef
        };
        Ok(RecordBatch::try_from_iter_with_nullable([
            ("model", text(&self.student), false),
            ("teacher", text(&self.teacher), false),
            ("kind", text(&self.options.kind.to_string()), false),
            ("taught_rows", count(|fidelity| fidelity.taught_rows), false),
            ("checked_rows", count(|fidelity| fidelity.checked_rows), false),
            ("fidelity", number(|(fidelity, _)| fidelity.r2), true),
            ("agreement", number(|(fidelity, _)| fidelity.agreement), true),
            ("seconds", number(|(_, seconds)| Some(seconds)), false),
        ])?)
    }
}

#[async_trait]
impl Command for Distilling {
    fn function(&self) -> &'static str {
        DISTILL.name
    }

    fn arguments(&self) -> String {
        format!("student={}, teacher={}, kind={}", self.student, self.teacher, self.options.kind)
    }

    async fn run(&self, _: Vec<SendableRecordBatchStream>, context: &TaskContext) -> Result<RecordBatch> {
        self.tabpfn.check_name(&self.student, self.replace)?;
        let (started, teacher, options) = (Instant::now(), self.tabpfn.get(&self.teacher)?, self.options);
        let needed = Distill::plan(&teacher.model, &options).map_err(at_execution)?.bytes();
        let memory = reserve_advising("distilling", needed, "lower rows", context)?;
        let running = self.tabpfn.start();
        let work = move |job: &_| Ok((Distill::plan(&teacher.model, &options)?.run(job)?, memory));
        let ((model, fidelity), memory) = compute(&running, work).await?;
        let kept = Kept::new(model, memory, started);
        let seconds = kept.seconds;
        self.tabpfn.insert(&self.student, Arc::new(kept), self.replace)?;
        self.report(Some((fidelity, seconds)))
    }
}
