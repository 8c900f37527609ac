//! `tabpfn_columns`: how each training column was read, or why it was left out.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{ArrayRef, RecordBatch, StringArray};
use datafusion::common::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use tabpfn_engine::ColumnReport;

use super::Function;
use crate::call::Call;
use crate::plan::{Command, command};
use crate::session::TabPfn;

pub(super) const COLUMNS: Function =
    Function { name: "tabpfn_columns", usage: "tabpfn_columns('model')", plan };

#[derive(Debug)]
struct Columns {
    tabpfn: Arc<TabPfn>,
    model: String,
}

fn plan(mut call: Call, tabpfn: &Arc<TabPfn>) -> Result<LogicalPlan> {
    let model = call.model()?;
    call.finish()?;
    tabpfn.get(&model)?;
    command(Columns { tabpfn: tabpfn.clone(), model }, table(&[])?.schema(), Vec::new())
}

#[async_trait]
impl Command for Columns {
    fn function(&self) -> &'static str {
        COLUMNS.name
    }

    fn arguments(&self) -> String {
        format!("model={}", self.model)
    }

    async fn run(&self, _: Vec<SendableRecordBatchStream>, _: &TaskContext) -> Result<RecordBatch> {
        table(self.tabpfn.get(&self.model)?.model.columns())
    }
}

fn table(columns: &[ColumnReport]) -> Result<RecordBatch> {
    let texts = |text: fn(&ColumnReport) -> Option<String>| -> ArrayRef {
        Arc::new(columns.iter().map(text).collect::<StringArray>())
    };
    Ok(RecordBatch::try_from_iter_with_nullable([
        ("name", texts(|column| Some(column.name.clone())), false),
        ("type", texts(|column| Some(column.data_type.clone())), false),
        ("role", texts(|column| Some(column.role.clone())), false),
        ("read_as", texts(|column| column.read_as.clone()), true),
        ("detail", texts(|column| column.detail.clone()), true),
    ])?)
}
