//! `tabpfn_labels`: training rows from what entities did next, and the rows to score now.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, Result, ScalarValue, plan_err};
use datafusion::logical_expr::utils::find_aggregate_exprs;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, lit, not, when};
use tabpfn_engine::listed;
use tabpfn_relational::{Kind, Link, Schedule, Schema, Span, Table};

use super::Function;
use super::fragment::fragment;
use crate::call::Call;
use crate::relational::{COVERED, IS_EVENT, Snapshot, SpanOrOff, TIME, TableName, horizon_note, windows};
use crate::session::TabPfn;

pub(super) const LABELS: Function = Function {
    name: "tabpfn_labels",
    usage: "tabpfn_labels(entity => 'table', events => 'table', label => 'count(*) = 0', horizon => INTERVAL '30 days')",
    plan,
};

/// By default an entity is active for so many horizons after an event.
const ACTIVE_HORIZONS: u8 = 3;

fn plan(mut call: Call, tabpfn: &Arc<TabPfn>) -> Result<LogicalPlan> {
    let Some(entity) = call.option::<String>("entity")? else { return call.missing("entity") };
    let Some(events) = call.option::<String>("events")? else { return call.missing("events") };
    let Some(horizon) = call.option::<Span>("horizon")? else { return call.missing("horizon") };
    let snapshot = Snapshot::new(&entity, &tabpfn.declarations, call.context())?;
    let (schema, events) = (Schema::new(snapshot.tables.clone()), TableName::find(&events, call.context())?);
    let position = snapshot.names.iter().position(|name| name == &events);
    let path = path(&schema, position, &events, call.option("via")?)?;
    let is_dated = |(table, fields): (&Table, &SchemaRef)| {
        let time = table.time.as_ref().and_then(|time| fields.field_with_name(time).ok());
        time.is_some_and(|time| matches!(time.data_type(), DataType::Date32 | DataType::Date64))
    };
    let schedule = Schedule {
        path,
        at_midnight: snapshot.tables.iter().zip(&snapshot.fields).any(is_dated),
        horizon,
        every: call.option("every")?.unwrap_or(horizon),
        active: call.option("active")?.map_or(Some(horizon.times(ACTIVE_HORIZONS)), |SpanOrOff(span)| span),
        as_of: call.option("as_of")?,
    };
    let events = LogicalPlanBuilder::scan(events.0.clone(), events.source(call.context())?, None)?.build()?;
    let Some(label) = fragment(&mut call, "label", events.schema())? else { return call.missing("label") };
    let chosen = fragment(&mut call, "filter", events.schema())?.unwrap_or(lit(true));
    call.finish()?;
    if !find_aggregate_exprs([&chosen]).is_empty() || chosen.get_type(events.schema())? != DataType::Boolean {
        return plan_err!("filter must be a condition on one event, such as 'amount > 0'");
    }

    let names = match &schema.tables()[0].primary_key[..] {
        [_] => vec!["key".to_owned()],
        several => several.to_vec(),
    };
    if let Some(name) = names.iter().find(|name| ["time", "label"].contains(&name.as_str())) {
        return plan_err!("the entity's key has a column '{name}', as the result does; rename it in a view");
    }
    let passed: BTreeSet<_> = label.column_refs().into_iter().map(|column| column.name.clone()).collect();
    let rows = windows(LABELS.name, snapshot, schema, schedule, events, chosen, Vec::from_iter(passed))?;
    let key: Vec<_> = rows.schema().columns().into_iter().take(names.len()).map(Expr::Column).collect();
    let (label, aggregates) = split(label, &rows)?;
    let named = key.iter().zip(names).map(|(column, name)| column.clone().alias(name));
    let groups = key.iter().cloned().chain([column(TIME), column(COVERED)]);
    LogicalPlanBuilder::from(rows)
        .aggregate(groups, aggregates)?
        // A NULL label means "score this row", so a past window without an answer is left out.
        .filter(not(column(COVERED)).or(label.clone().is_not_null()))?
        .project(
            named.chain([
                column(TIME).alias("time"),
                when(column(COVERED), label)
                    .end()?
                    .alias_with_metadata("label", Some(horizon_note(horizon).into())),
            ]),
        )?
        .build()
}

fn column(name: &str) -> Expr {
    Expr::Column(Column::new_unqualified(name))
}

/// The label in terms of its aggregates, and those, made to see events alone.
fn split(label: Expr, rows: &LogicalPlan) -> Result<(Expr, Vec<Expr>)> {
    let mut aggregates = Vec::new();
    let take_out = |expr: Expr| match expr {
        Expr::AggregateFunction(mut function) => {
            if !find_aggregate_exprs(&function.params.args).is_empty() {
                return plan_err!("the aggregates in label cannot be nested");
            }
            // As text, '9' is more than '100'.
            if let (name @ ("min" | "max" | "sum" | "avg" | "median"), [value]) =
                (function.func.name(), &function.params.args[..])
                && Kind::of(&value.get_type(rows.schema())?) == Some(Kind::Category)
            {
                return plan_err!(
                    "label takes the {name} of {value}, which is text; CAST it to a number or a date"
                );
            }
            let only = function.params.filter.map_or(column(IS_EVENT), |own| column(IS_EVENT).and(*own));
            function.params.filter = Some(only.into());
            let (name, udf) = (format!("tabpfn aggregate {}", aggregates.len()), function.func.clone());
            let (aggregate, mut value) = (Expr::AggregateFunction(function), column(&name));
            let of_nothing = match udf.name() {
                "sum" => ScalarValue::new_zero(&aggregate.get_type(rows.schema())?).ok(),
                "bool_or" => Some(false.into()),
                "bool_and" => Some(true.into()),
                _ => None,
            };
            if let Some(empty) = of_nothing {
                value = when(value.clone().is_null(), lit(empty)).otherwise(value)?;
            }
            aggregates.push(aggregate.alias(name));
            Ok(Transformed::new(value, true, TreeNodeRecursion::Jump))
        }
        Expr::Column(loose) => {
            plan_err!("label uses '{}' outside an aggregate such as sum() or max()", loose.name)
        }
        other => Ok(Transformed::no(other)),
    };
    let label = label.unalias_nested().data.transform_down(take_out)?.data;
    if aggregates.is_empty() {
        return plan_err!("label must aggregate the events, as 'count(*) = 0' or 'sum(amount)' do");
    }
    Ok((label, aggregates))
}

/// The shortest chain of foreign keys from the events to the entity, through the column `via` if given.
fn path(
    schema: &Schema,
    position: Option<usize>,
    events: &TableName,
    via: Option<String>,
) -> Result<Vec<Link>> {
    let entity = &schema.tables()[0].name;
    let columns =
        |path: &[Link]| path.iter().flat_map(|&link| schema.key(link).columns.clone()).collect::<Vec<_>>();
    let is_meant = |path: &Vec<Link>| {
        via.as_ref()
            .is_none_or(|via| columns(path).iter().any(|name| name.to_lowercase() == via.to_lowercase()))
    };
    let mut paths: Vec<_> =
        position.iter().flat_map(|&at| schema.links_from(at)).map(|link| vec![link]).collect();
    for _ in 1..tabpfn_relational::MAX_DEPTH {
        let end = |path: &Vec<Link>| schema.key(path[path.len() - 1]).parent;
        match &paths.iter().filter(|path| end(path) == 0 && is_meant(path)).collect::<Vec<_>>()[..] {
            [] => {}
            [only] if schema.tables()[only[0].0].has_time_beside(0) => return Ok(only.to_vec()),
            [_] => return plan_err!("the events '{events}' have no time; declare it with tabpfn_relate"),
            several => {
                let ways = listed(several.iter().map(|path| columns(path).join(" > ")));
                return plan_err!(
                    "'{events}' refers to '{entity}' by {ways}; choose a column with via => 'column'"
                );
            }
        }
        let longer = |path: &Vec<Link>| {
            let is_new =
                |link: &Link| path.iter().chain([link]).all(|step| step.0 != schema.key(*link).parent);
            schema
                .links_from(end(path))
                .filter(is_new)
                .map(|link| [path, &[link][..]].concat())
                .collect::<Vec<_>>()
        };
        paths = paths.iter().filter(|path| end(path) != 0).flat_map(longer).collect();
    }
    let through = via.map(|via| format!(" through '{via}'")).unwrap_or_default();
    plan_err!(
        "no declared foreign key leads from '{events}' to '{entity}'{through}; declare one with tabpfn_relate"
    )
}
