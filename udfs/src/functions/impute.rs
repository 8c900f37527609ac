//! `tabpfn_impute`: the same rows, with their missing values predicted from the other columns.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
use datafusion::common::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::LogicalPlan;

use super::Function;
use crate::call::Call;
use crate::fitting::Imputing;
use crate::plan::{Command, command};
use crate::rows::collect_one;
use crate::session::TabPfn;

pub(super) const IMPUTE: Function = Function {
    name: "tabpfn_impute",
    usage: "tabpfn_impute(data) or tabpfn_impute(data, columns => ['a', 'b'])",
    plan,
};

#[derive(Debug)]
struct Impute {
    tabpfn: Arc<TabPfn>,
    imputing: Imputing,
}

fn plan(mut call: Call, tabpfn: &Arc<TabPfn>) -> Result<LogicalPlan> {
    let data = call.table()?;
    let (imputing, schema) = (Imputing::parse(call, tabpfn, &data)?, data.schema().inner().clone());
    command(Impute { tabpfn: tabpfn.clone(), imputing }, schema, vec![data])
}

#[async_trait]
impl Command for Impute {
    fn function(&self) -> &'static str {
        IMPUTE.name
    }

    fn arguments(&self) -> String {
        format!("weights={}", self.imputing.weights)
    }

    fn keeps_input(&self) -> bool {
        true
    }

    async fn run(
        &self,
        mut inputs: Vec<SendableRecordBatchStream>,
        context: &TaskContext,
    ) -> Result<RecordBatch> {
        let (data, _held) = collect_one(inputs.remove(0), context).await?;
        self.imputing.fill(&self.tabpfn, data, context).await
    }
}
