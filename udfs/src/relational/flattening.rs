//! The flatten options of a call, as a value that a model can keep.

use std::collections::BTreeSet;
use std::fmt::{Display, Formatter};
use std::sync::Arc;

use datafusion::arrow::array::{Array, AsArray, BooleanArray, RecordBatch};
use datafusion::arrow::compute::{cast, concat_batches, filter_record_batch};
use datafusion::arrow::datatypes::{DataType, Field, Float64Type, Schema as ArrowSchema};
use datafusion::common::{Result, TableReference, plan_err};
use datafusion::logical_expr::LogicalPlan;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tabpfn_engine::{ColumnIndex, listed};
use tabpfn_relational::{
    Column, Feature, ForeignKey, Instant, Kind, Plan, Primitives, Schema, Settings, Skipped, Span, Table,
};

use super::findings::Findings;
use super::windows::HORIZON_NOTE;
use super::{Snapshot, TableName, lineage};
use crate::call::Call;
use crate::errors::{at_planning, refused};
use crate::session::TabPfn;

const DEFAULT_DEPTH: usize = 2;
/// The default budgets: what a model can use, and what deep feature synthesis asks for.
const DEFAULT_FEATURES: usize = 128;
const CLASSIC_FEATURES: usize = 2_000;

/// All that is needed to give rows the same features in any session that has the tables.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Flattening {
    pub(super) plan: Plan,
    /// For each table of the plan but the past labels, which come last.
    pub(super) tables: Vec<TableName>,
    /// Columns of the rows.
    pub key: Vec<String>,
    pub time: Option<String>,
    /// Set if past labels are features.
    #[serde(rename = "target")]
    pub(super) past_label: Option<String>,
    pub as_of: Option<Instant>,
    /// The columns that were taken out of the tables because they hold the label.
    #[serde(skip)]
    pub(super) label_columns: Vec<String>,
    #[serde(skip)]
    pub(super) wants_findings: bool,
    /// Filled in by a run of [`Self::training`], if they are wanted.
    #[serde(skip)]
    pub(super) findings: Arc<Mutex<Findings>>,
}

/// Takes the options that shape the features, and plans them. `Skipped` lists all that gives none.
pub(crate) fn plan_features(
    call: &mut Call,
    snapshot: Snapshot,
    horizon: Option<Span>,
) -> Result<(Plan, Vec<Skipped>)> {
    let depth = call.option("depth")?.unwrap_or(DEFAULT_DEPTH);
    let primitives =
        call.choice("primitives", &[("default", Primitives::Default), ("classic", Primitives::Classic)])?;
    let primitives = primitives.unwrap_or(Primitives::Default);
    let budget = if primitives == Primitives::Classic { CLASSIC_FEATURES } else { DEFAULT_FEATURES };
    let max_features = call.option("max_features")?.unwrap_or(budget);
    let settings = Settings { entity: 0, depth, primitives, horizon, max_features };
    let (plan, skipped) = Plan::new(Schema::new(snapshot.tables), settings).map_err(refused)?;
    Ok((plan, [snapshot.skipped, skipped].concat()))
}

impl Flattening {
    /// Takes `entity`, and if it is there the other flatten options but `target`, which a fit needs too.
    pub fn parse(
        call: &mut Call,
        tabpfn: &TabPfn,
        rows: &LogicalPlan,
        target: Option<&str>,
    ) -> Result<Option<Self>> {
        let Some(entity) = call.option::<String>("entity")? else { return Ok(None) };
        let mut snapshot = Snapshot::new(&entity, &tabpfn.declarations, call.context())?;
        let (fields, primary_key) = (rows.schema().fields(), &snapshot.tables[0].primary_key);
        let index = ColumnIndex::new(fields);
        let require = |option, name: &str| index.require(option, name).map_err(at_planning);
        let named = |option, name: &str| Ok(fields[require(option, name)?].name().clone());
        let has = |name: &str| matches!(index.find(name), Ok(Some(_)));

        let key = match call.option::<Vec<String>>("key")? {
            Some(key) => key,
            None if primary_key.iter().all(|name| has(name)) => primary_key.clone(),
            None if has("key") => vec!["key".to_owned()],
            None => return plan_err!("add key => 'column' to say which column refers to '{entity}'"),
        };
        let key: Vec<_> = key.iter().map(|name| named("key", name)).collect::<Result<_>>()?;
        if key.len() != primary_key.len() {
            return plan_err!(
                "key names {}, but the primary key of '{entity}' is {}",
                listed(&key),
                listed(primary_key)
            );
        }
        let time = call.option::<String>("time")?.or_else(|| has("time").then(|| "time".to_owned()));
        let time = time.map(|name| named("time", &name)).transpose()?;
        let note = |name: &str| -> Option<Span> {
            serde_json::from_str(fields[index.find(name).ok()??].metadata().get(HORIZON_NOTE)?).ok()
        };
        let length = |span: &Span| Instant(0).plus(*span, 1);
        let noted = time.as_deref().into_iter().chain(target).filter_map(note).max_by_key(length);
        let (as_of, horizon) = (call.option("as_of")?, call.option("horizon")?.or(noted));
        if let Some((given, noted)) = horizon.zip(target.and_then(note))
            && length(&given) < length(&noted)
        {
            return plan_err!(
                "the labels look {noted} ahead, so a horizon of {given} would show them too early"
            );
        }
        if time.is_none() && as_of.is_none() {
            return plan_err!(
                "add time => 'column' for each row's own cutoff, or as_of => '2024-06-30' for one cutoff"
            );
        }

        let (tables, mut history, mut label_columns) = (snapshot.names.clone(), None, Vec::new());
        if let Some(target) = target {
            let at = require("target", target)?;
            if key.iter().chain(&time).any(|name| name == fields[at].name()) {
                return plan_err!("the target '{target}' cannot also be the key or the time");
            }
            label_columns = hide_label(&mut snapshot, rows, at, call);
            if let (Some(time), Some(horizon)) = (&time, horizon) {
                snapshot.tables.push(past_labels(&key, time, &fields[at], horizon)?);
                history = Some(fields[at].name().clone());
            }
        }
        let (plan, _) = plan_features(call, snapshot, horizon)?;
        Ok(Some(Self {
            plan,
            tables,
            key,
            time,
            past_label: history,
            as_of,
            label_columns,
            wants_findings: false,
            findings: Arc::default(),
        }))
    }

    /// The features, shallow ones first. Each tells its name, field and depth.
    pub fn features(&self) -> &[Feature] {
        self.plan.features()
    }

    pub fn horizon(&self) -> Option<Span> {
        self.plan.settings().horizon
    }

    pub fn depth(&self) -> usize {
        self.plan.settings().depth
    }

    /// What the same call with another `depth` would have given.
    pub fn at_depth(&self, depth: usize) -> Result<Self> {
        let settings = Settings { depth, ..self.plan.settings() };
        Ok(Self { plan: Plan::new(self.plan.schema().clone(), settings).map_err(refused)?.0, ..self.clone() })
    }

    /// Drops features, and with them the need for their tables and columns. The others keep their values.
    pub fn retain(&mut self, keep: impl FnMut(&Feature) -> bool) {
        self.plan.retain(keep);
    }

    /// The positions of the key, time and label among the training rows' columns.
    pub(super) fn history_columns(&self, schema: &ArrowSchema) -> Result<BTreeSet<usize>> {
        let labels = &self.plan.schema().tables()[self.tables.len()..];
        let keys = labels.iter().flat_map(|table| &table.foreign_keys).flat_map(|key| &key.columns);
        let values = labels.iter().flat_map(|table| &table.columns).map(|column| &column.name);
        Ok(keys.chain(values).map(|name| schema.index_of(name)).collect::<Result<_, _>>()?)
    }

    /// The key, time and label of the labelled rows, if past labels are features.
    pub fn history(&self, schema: &ArrowSchema, rows: &[RecordBatch]) -> Result<Option<RecordBatch>> {
        let Some(target) = &self.past_label else { return Ok(None) };
        let columns = Vec::from_iter(self.history_columns(schema)?);
        let labelled = |batch: &RecordBatch| {
            let labels = batch.column(schema.index_of(target)?);
            let known: BooleanArray = match labels.data_type().is_floating() {
                true => {
                    let numbers = cast(labels, &DataType::Float64)?;
                    numbers.as_primitive::<Float64Type>().iter().map(|x| x.map(|x| !x.is_nan())).collect()
                }
                false => datafusion::arrow::compute::is_not_null(labels)?,
            };
            filter_record_batch(&batch.project(&columns)?, &known)
        };
        let batches = rows.iter().map(labelled).collect::<Result<Vec<_>, _>>()?;
        Ok(Some(concat_batches(&schema.project(&columns)?.into(), &batches)?))
    }
}

/// Takes the label out of the tables: the columns that the query makes it from, and, since the rows may
/// be a copy, those of its name that no time column guards.
fn hide_label(snapshot: &mut Snapshot, rows: &LogicalPlan, target: usize, call: &mut Call) -> Vec<String> {
    // An aggregate of events is guarded by their times, and one of the entity is not.
    let context = &*call.context();
    let is_entity = |table: &TableReference| TableName::new(table.clone(), context) == snapshot.names[0];
    let sources = lineage::sources(rows, target, true, &is_entity).into_iter();
    let sources: Vec<_> = sources.map(|(table, column)| (TableName::new(table, context), column)).collect();
    let (label, mut hidden) = (rows.schema().field(target).name().to_lowercase(), Vec::new());
    for (at, (table, name)) in snapshot.tables.iter_mut().zip(&snapshot.names).enumerate() {
        let unguarded = at == 0 || table.time.is_none();
        let holds_label = |column: &mut Column| {
            let is_source = sources.iter().any(|source| (&source.0, &source.1) == (name, &column.name));
            is_source || (unguarded && column.name.to_lowercase() == label)
        };
        hidden.extend(
            table.columns.extract_if(.., holds_label).map(|column| format!("{name}.{}", column.name)),
        );
    }
    hidden
}

/// The labelled rows as a child table of the entity.
fn past_labels(key: &[String], time: &str, target: &Field, horizon: Span) -> Result<Table> {
    let data_type = target.data_type();
    let Some(kind) = Kind::of(data_type).or(data_type.is_null().then_some(Kind::Number)) else {
        return plan_err!("the target '{}' is {data_type}, which cannot be a label", target.name());
    };
    Ok(Table {
        name: "past_labels".to_owned(),
        primary_key: Vec::new(),
        time: Some(time.to_owned()),
        horizon: Some(horizon),
        foreign_keys: vec![ForeignKey { columns: key.to_vec(), parent: 0, gives_time: false }],
        columns: vec![Column::new(time, Kind::Instant), Column::new(target.name(), kind)],
    })
}

/// What EXPLAIN shows.
impl Display for Flattening {
    fn fmt(&self, f: &mut Formatter) -> std::fmt::Result {
        write!(f, "entity={}, depth={}, features={}", self.tables[0], self.depth(), self.features().len())?;
        self.horizon().map_or(Ok(()), |horizon| write!(f, ", horizon={horizon}"))?;
        self.as_of.map_or(Ok(()), |as_of| write!(f, ", as_of={as_of}"))
    }
}
