//! `tabpfn_relations`: what the session has declared.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{ArrayRef, RecordBatch, StringArray};
use datafusion::common::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::LogicalPlan;

use super::Function;
use crate::call::Call;
use crate::plan::{Command, command};
use crate::relational::{Declaration, TableName};
use crate::session::TabPfn;

pub(super) const RELATIONS: Function =
    Function { name: "tabpfn_relations", usage: "tabpfn_relations()", plan };

#[derive(Debug)]
struct Relations(Arc<TabPfn>);

fn plan(call: Call, tabpfn: &Arc<TabPfn>) -> Result<LogicalPlan> {
    call.finish()?;
    command(Relations(tabpfn.clone()), listing(&[])?.schema(), Vec::new())
}

#[async_trait]
impl Command for Relations {
    fn function(&self) -> &'static str {
        RELATIONS.name
    }

    async fn run(&self, _: Vec<SendableRecordBatchStream>, _: &TaskContext) -> Result<RecordBatch> {
        listing(&Vec::from_iter(self.0.declarations.0.read().clone()))
    }
}

pub(super) fn listing(tables: &[(TableName, Declaration)]) -> Result<RecordBatch> {
    let texts = |parts: fn(&TableName, &Declaration) -> Vec<String>| -> ArrayRef {
        let all = tables.iter().map(|(name, declaration)| parts(name, declaration).join(", "));
        Arc::new(all.map(|text| Some(text).filter(|text| !text.is_empty())).collect::<StringArray>())
    };
    fn reference((columns, parent): &(Vec<String>, TableName)) -> String {
        format!("({}) -> {parent}", columns.join(", "))
    }
    fn category((column, levels): (&String, &Vec<String>)) -> String {
        if levels.is_empty() { column.clone() } else { format!("{column} ({})", levels.join(", ")) }
    }
    Ok(RecordBatch::try_from_iter_with_nullable([
        ("name", texts(|name, _| vec![name.to_string()]), true),
        ("primary_key", texts(|_, table| table.primary_key.clone()), true),
        ("time", texts(|_, table| Vec::from_iter(table.time.clone())), true),
        ("foreign_keys", texts(|_, table| table.foreign_keys.iter().map(reference).collect()), true),
        ("categorical", texts(|_, table| table.categorical.iter().map(category).collect()), true),
        ("excluded", texts(|_, table| table.exclude.clone()), true),
    ])?)
}
