//! The operator that lists each entity's windows and the events in them, for DataFusion to aggregate.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{
    ArrayRef, AsArray, BooleanArray, RecordBatch, TimestampNanosecondArray, UInt32Array,
};
use datafusion::arrow::compute::{cast, concat_batches, take};
use datafusion::arrow::datatypes::{DataType, Field, SchemaRef, TimeUnit};
use datafusion::catalog::Session;
use datafusion::common::{Column, Result};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use datafusion::physical_plan::ExecutionPlan;
use futures::{StreamExt, stream};
use tabpfn_relational::{Cut, Database, Error, Host, Instant, Schedule, Schema, Span, Windows};

use super::scan::scan;
use super::{Snapshot, TableName, Work};
use crate::plan::{Batches, Reader, Rows, reading};

/// The operator's own columns. They follow those of the entity's key and come before the events'.
pub(crate) const TIME: &str = "tabpfn time";
/// False in the one row that stands for the window itself.
pub(crate) const IS_EVENT: &str = "tabpfn is event";
/// False at the time to score at.
pub(crate) const COVERED: &str = "tabpfn covered";
const CHOSEN: &str = "tabpfn chosen";
/// The key under which the metadata of the time and label columns holds the horizon, so that it need not be repeated.
pub(super) const HORIZON_NOTE: &str = "tabpfn.horizon";

pub(crate) fn horizon_note(horizon: Span) -> HashMap<String, String> {
    [(HORIZON_NOTE.to_owned(), serde_json::json!(horizon).to_string())].into()
}

#[derive(Clone, Debug)]
struct Cutting {
    function: &'static str,
    schema: Arc<Schema>,
    tables: Vec<TableName>,
    schedule: Schedule,
    /// The columns of the events that are passed on.
    passed: Vec<String>,
}

/// Plans the windows over those `events` that meet the condition `chosen`, with their `passed` columns.
pub(crate) fn windows(
    function: &'static str,
    snapshot: Snapshot,
    schema: Schema,
    schedule: Schedule,
    events: LogicalPlan,
    chosen: Expr,
    passed: Vec<String>,
) -> Result<LogicalPlan> {
    let at = schedule.path[0].0;
    let field = |table: usize, name: &str| snapshot.fields[table].field_with_name(name);
    let mut fields = Vec::new();
    for (part, name) in schema.tables()[0].primary_key.iter().enumerate() {
        fields.push(Field::new(format!("tabpfn key {part}"), field(0, name)?.data_type().clone(), true));
    }
    let timed = schema
        .ancestors(at)
        .into_iter()
        .find_map(|(at, _)| field(at, schema.tables()[at].time.as_ref()?).ok());
    let zone = if let Some(DataType::Timestamp(_, zone)) = timed.map(Field::data_type) {
        zone.clone()
    } else {
        None
    };
    fields.push(
        Field::new(TIME, DataType::Timestamp(TimeUnit::Nanosecond, zone), false)
            .with_metadata(horizon_note(schedule.horizon)),
    );
    fields.extend([IS_EVENT, COVERED].map(|name| Field::new(name, DataType::Boolean, false)));
    for name in &passed {
        fields.push(Field::new(name, field(at, name)?.data_type().clone(), true));
    }

    let mut columns = [&schedule.reads(&schema)[at][..], &passed].concat();
    columns.sort();
    columns.dedup();
    let columns = columns.into_iter().map(|name| Expr::Column(Column::new_unqualified(name)));
    let events = LogicalPlanBuilder::from(events).project(columns.chain([chosen.alias(CHOSEN)]))?.build()?;
    let cutting = Cutting { function, schema: schema.into(), tables: snapshot.names, schedule, passed };
    reading(cutting, events, Rows::Consumed, fields.into())
}

impl Cutting {
    /// The tables that are needed beside the events, with their positions and columns.
    fn reads(&self) -> impl Iterator<Item = (usize, Vec<String>)> {
        let all = self.schedule.reads(&self.schema).into_iter().enumerate();
        all.filter(|(at, columns)| *at != self.schedule.path[0].0 && !columns.is_empty())
    }
}

#[async_trait]
impl Reader for Cutting {
    fn function(&self) -> &'static str {
        self.function
    }

    fn arguments(&self) -> String {
        format!("entity={}, horizon={}, every={}", self.tables[0], self.schedule.horizon, self.schedule.every)
    }

    async fn tables(&self, session: &dyn Session) -> Result<Vec<LogicalPlan>> {
        let mut plans = Vec::new();
        for (at, columns) in self.reads() {
            plans.push(scan(&self.tables[at], &self.schema.tables()[at], &columns, session).await?);
        }
        Ok(plans)
    }

    async fn run(
        &self,
        events: SendableRecordBatchStream,
        tables: Vec<Arc<dyn ExecutionPlan>>,
        output: SchemaRef,
        context: Arc<TaskContext>,
    ) -> Result<Batches> {
        let (work, this) = (Arc::new(Work::new(&context)), self.clone());
        let (events, tables) = (work.collect(events).await?, work.collect_all(tables, &context).await?);
        let prepare = move |host: &dyn Host| {
            let mut database = Database::new(&this.schema, host);
            for ((at, _), table) in this.reads().zip(&tables) {
                database.insert(at, &table.schema, &table.batches)?;
            }
            let _copy = host.reserve(events.memory.size())?;
            let (all, memory) = (concat_batches(&events.schema, &events.batches)?, events.memory);
            drop(events.batches);
            database.insert(this.schedule.path[0].0, &all.schema(), std::slice::from_ref(&all))?;
            let column = |name: &str| Ok(all.column(all.schema_ref().index_of(name)?).clone());
            let windows = Windows::new(this.schedule.clone(), database, column(CHOSEN)?.as_boolean())?;
            Ok((
                windows,
                this.passed.iter().map(|name| column(name)).collect::<Result<Vec<_>, Error>>()?,
                memory,
            ))
        };
        let (state, rows) = (work.compute(prepare).await?, context.session_config().batch_size());
        let next = move |(mut windows, passed, memory): (Windows, Vec<ArrayRef>, _)| {
            let (work, output) = (work.clone(), output.clone());
            let next = move |_: &dyn Host| {
                let batch = batch(windows.cut(rows), windows.key(), &passed, output)?;
                Ok((batch.num_rows() > 0).then_some((batch, (windows, passed, memory))))
            };
            async move { work.compute(next).await }
        };
        Ok(stream::try_unfold(state, next).boxed())
    }
}

fn batch(cut: Cut, key: &[ArrayRef], passed: &[ArrayRef], output: SchemaRef) -> Result<RecordBatch, Error> {
    let (entities, events) = (UInt32Array::from(cut.entities), UInt32Array::from(cut.events));
    let nanos = |time: Instant| {
        i64::try_from(time.0).map_err(|_| {
            Error::Input(format!(
                "the events reach {time}, which is no timestamp; leave out stray times in a view, or end the data \
                 with as_of"
            ))
        })
    };
    let times =
        TimestampNanosecondArray::from(cut.times.into_iter().map(nanos).collect::<Result<Vec<_>, _>>()?);
    let mut columns = Vec::new();
    for (column, field) in key.iter().zip(output.fields()) {
        columns.push(cast(&take(column, &entities, None)?, field.data_type())?);
    }
    columns.push(Arc::new(times.with_data_type(output.field(key.len()).data_type().clone())));
    columns.push(Arc::new(datafusion::arrow::compute::is_not_null(&events)?));
    columns.push(Arc::new(BooleanArray::from(cut.covered)));
    for column in passed {
        columns.push(take(column, &events, None)?);
    }
    Ok(RecordBatch::try_new(output, columns)?)
}
