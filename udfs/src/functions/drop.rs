//! `tabpfn_drop`: frees a model. Queries that are using it finish first.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{ArrayRef, BooleanArray, RecordBatch, StringArray};
use datafusion::common::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::LogicalPlan;

use super::Function;
use crate::call::Call;
use crate::plan::{Command, command};
use crate::session::TabPfn;

pub(super) const DROP: Function = Function { name: "tabpfn_drop", usage: "tabpfn_drop('model')", plan };

#[derive(Debug)]
struct DropModel {
    tabpfn: Arc<TabPfn>,
    model: String,
    if_exists: bool,
}

fn plan(mut call: Call, tabpfn: &Arc<TabPfn>) -> Result<LogicalPlan> {
    let (model, if_exists) = (call.model()?, call.option("if_exists")?.unwrap_or(false));
    call.finish()?;
    let drop = DropModel { tabpfn: tabpfn.clone(), model, if_exists };
    drop.check()?;
    let schema = drop.report(false)?.schema();
    command(drop, schema, Vec::new())
}

impl DropModel {
    fn check(&self) -> Result<()> {
        if self.if_exists { Ok(()) } else { self.tabpfn.get(&self.model).map(|_| ()) }
    }

    fn report(&self, dropped: bool) -> Result<RecordBatch> {
        Ok(RecordBatch::try_from_iter([
            ("model", Arc::new(StringArray::from_iter_values([&self.model])) as ArrayRef),
            ("dropped", Arc::new(BooleanArray::from(vec![dropped]))),
        ])?)
    }
}

#[async_trait]
impl Command for DropModel {
    fn function(&self) -> &'static str {
        DROP.name
    }

    fn arguments(&self) -> String {
        format!("model={}", self.model)
    }

    async fn run(&self, _: Vec<SendableRecordBatchStream>, _: &TaskContext) -> Result<RecordBatch> {
        self.check()?;
        self.report(self.tabpfn.remove(&self.model))
    }
}
