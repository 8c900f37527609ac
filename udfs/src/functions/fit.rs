//! `tabpfn_fit`: fits a model and keeps it in the session.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
use datafusion::common::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::LogicalPlan;

use super::Function;
use super::models::summaries;
use crate::call::Call;
use crate::fitting::Fitting;
use crate::plan::{Command, command};
use crate::session::TabPfn;

pub(super) const FIT: Function =
    Function { name: "tabpfn_fit", usage: "tabpfn_fit('model', data, target => 'column')", plan };

#[derive(Debug)]
struct Fit {
    tabpfn: Arc<TabPfn>,
    model: String,
    fitting: Fitting,
    replace: bool,
}

fn plan(mut call: Call, tabpfn: &Arc<TabPfn>) -> Result<LogicalPlan> {
    let (model, data) = (call.model()?, call.table()?);
    let replace = call.option("replace")?.unwrap_or(true);
    let (fitting, data) = Fitting::parse(call, FIT.name, tabpfn, data)?;
    command(Fit { tabpfn: tabpfn.clone(), model, fitting, replace }, summaries(&[])?.schema(), vec![data])
}

#[async_trait]
impl Command for Fit {
    fn function(&self) -> &'static str {
        FIT.name
    }

    fn arguments(&self) -> String {
        format!("model={}, {}", self.model, self.fitting)
    }

    async fn run(
        &self,
        mut inputs: Vec<SendableRecordBatchStream>,
        context: &TaskContext,
    ) -> Result<RecordBatch> {
        self.tabpfn.check_name(&self.model, self.replace)?;
        let kept = Arc::new(self.fitting.run(&self.tabpfn, inputs.remove(0), context, |_| Ok(())).await?);
        self.tabpfn.insert(&self.model, kept.clone(), self.replace)?;
        summaries(&[(self.model.clone(), kept)])
    }
}
