//! `tabpfn_relate`: declares a table's keys and event time for the session.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::concat_batches;
use datafusion::common::{Column, Constraint, Result, plan_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, TableSource};
use tabpfn_engine::{ColumnIndex, listed};
use tabpfn_relational::{Host, Kind, Table, check_unique};

use super::Function;
use super::relations::listing;
use crate::call::Call;
use crate::errors::at_planning;
use crate::plan::{Command, command};
use crate::relational::{Declaration, Map, TableName, Work, check_time};
use crate::session::TabPfn;

pub(in crate::functions) const RELATE: Function = Function {
    name: "tabpfn_relate",
    usage: "tabpfn_relate('table', primary_key => 'column', time => 'column', foreign_keys => {'column': 'parent'})",
    plan,
};

#[derive(Debug)]
struct Relate {
    tabpfn: Arc<TabPfn>,
    table: TableName,
    /// `None` withdraws the table's declaration.
    declaration: Option<Declaration>,
}

fn plan(mut call: Call, tabpfn: &Arc<TabPfn>) -> Result<LogicalPlan> {
    let (name, mut inputs) = (call.table_name()?, Vec::new());
    let (table, declaration) = if call.option("forget")?.unwrap_or(false) {
        let declared = tabpfn.declarations.0.read();
        let mut readings = TableName::readings(&name, call.context()).into_iter();
        let Some(table) = readings.find(|table| declared.contains_key(table)) else {
            return plan_err!(
                "'{name}' is not declared; the declared tables are {}",
                listed(declared.keys())
            );
        };
        (table, None)
    } else {
        let table = TableName::find(&name, call.context())?;
        let source = table.source(call.context())?;
        let declaration = declare(&mut call, &*source)?;
        let is_keyless = declaration.primary_key.is_empty() && declaration.foreign_keys.is_empty();
        if is_keyless && tabpfn.declarations.0.read().contains_key(&table) {
            return plan_err!(
                "this would replace the declaration of '{table}' with one without keys; repeat them"
            );
        }
        if !declaration.primary_key.is_empty() {
            let key = declaration.primary_key.iter().map(|name| Expr::Column(Column::new_unqualified(name)));
            inputs.push(LogicalPlanBuilder::scan(table.0.clone(), source, None)?.project(key)?.build()?);
        }
        (table, Some(declaration))
    };
    call.finish()?;
    command(Relate { tabpfn: tabpfn.clone(), table, declaration }, listing(&[])?.schema(), inputs)
}

fn declare(call: &mut Call, source: &dyn TableSource) -> Result<Declaration> {
    let schema = source.schema();
    let index = ColumnIndex::new(schema.fields());
    let field =
        |option, name: &str| index.require(option, name).map(|at| schema.field(at)).map_err(at_planning);
    let columns = |option, names: Vec<String>| -> Result<Vec<String>> {
        // 'a, b' is two columns, unless one is called that.
        let split = |name: &'_ String| match index.find(name) {
            Ok(None) => name.split(',').map(|part| part.trim().to_owned()).collect(),
            _ => vec![name.clone()],
        };
        let mut found = Vec::new();
        for name in names.iter().flat_map(split) {
            let name = field(option, &name)?.name();
            if found.contains(name) {
                return plan_err!("{option} names the column '{name}' twice");
            }
            found.push(name.clone());
        }
        Ok(found)
    };
    let constraint =
        source.constraints().iter().flat_map(|all| all.iter()).find_map(|constraint| match constraint {
            Constraint::PrimaryKey(key) => {
                Some(key.iter().map(|&at| schema.field(at).name().clone()).collect())
            }
            Constraint::Unique(_) => None,
        });
    let primary_key = columns("primary_key", call.option("primary_key")?.or(constraint).unwrap_or_default())?;
    let time = call.option::<String>("time")?.map(|name| field("time", &name)).transpose()?;
    time.map(check_time).transpose()?;

    let mut foreign_keys = Vec::new();
    for (names, parent) in call.option::<Map<String>>("foreign_keys")?.unwrap_or_default().0 {
        let key = (columns("foreign_keys", vec![names])?, TableName::find(&parent, call.context())?);
        foreign_keys.extend((!foreign_keys.contains(&key)).then_some(key));
    }
    let exclude = columns("exclude", call.option("exclude")?.unwrap_or_default())?;

    let plain = columns("categorical", call.option("categorical")?.unwrap_or_default())?;
    let with_levels = call.option::<Map<Vec<String>>>("levels")?.unwrap_or_default().0;
    let mut categorical = BTreeMap::new();
    for (name, levels) in plain.into_iter().map(|name| (name, Vec::new())).chain(with_levels) {
        let column = field("levels", &name)?;
        if time == Some(column) || Kind::of(column.data_type()).is_none_or(|kind| kind == Kind::Instant) {
            return plan_err!(
                "the column '{name}' cannot be a category; only text, numbers and booleans can"
            );
        }
        categorical.insert(column.name().clone(), levels);
    }
    Ok(Declaration {
        primary_key,
        time: time.map(|time| time.name().clone()),
        foreign_keys,
        exclude,
        categorical,
    })
}

#[async_trait]
impl Command for Relate {
    fn function(&self) -> &'static str {
        RELATE.name
    }

    fn arguments(&self) -> String {
        format!("table={}", self.table)
    }

    async fn run(
        &self,
        mut inputs: Vec<SendableRecordBatchStream>,
        context: &TaskContext,
    ) -> Result<RecordBatch> {
        let declared = &self.tabpfn.declarations.0;
        let Some(declaration) = self.declaration.clone() else {
            return listing(&Vec::from_iter(declared.write().remove_entry(&self.table)));
        };
        if let Some(keys) = inputs.pop() {
            let work = Work::new(context);
            let keys = work.collect(keys).await?;
            let primary_key = declaration.primary_key.clone();
            let table = Table { name: self.table.to_string(), primary_key, ..Table::default() };
            let check = move |host: &dyn Host| {
                let _copy = host.reserve(keys.memory.size())?;
                check_unique(&table, concat_batches(&keys.schema, &keys.batches)?.columns(), host)
            };
            work.compute(check).await?;
        }
        declared.write().insert(self.table.clone(), declaration.clone());
        listing(&[(self.table.clone(), declaration)])
    }
}
