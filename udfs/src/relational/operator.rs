//! The operator that adds a [`Flattening`]'s features to rows.

use std::collections::HashSet;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::datatypes::{Field, SchemaRef};
use datafusion::catalog::Session;
use datafusion::common::{Result, plan_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use datafusion::physical_plan::ExecutionPlan;
use futures::{StreamExt, TryStreamExt, stream};
use tabpfn_engine::{ColumnIndex, listed};
use tabpfn_relational::{Database, Error, Flattener, Host, Instant, Kind, Span, instants};

use super::findings::Findings;
use super::flattening::refused;
use super::work::scan;
use super::{Flattening, Work};
use crate::compute::at_planning;
use crate::plan::{Batches, Reader, Rows, reading};

/// How far past the end of the data a model without a horizon may predict.
const DEFAULT_REACH: Span = Span::days(30);
/// Rows are flattened about this many values at a time.
const BATCH_VALUES: usize = 1 << 20;

#[derive(Clone, Debug)]
enum Use {
    /// Past labels come from the rows themselves.
    Training,
    Predicting {
        history: Option<RecordBatch>,
    },
    /// They come from the key, time and label of this query.
    PredictingAfter(Box<LogicalPlan>),
}

#[derive(Clone, Debug)]
struct Flatten {
    function: &'static str,
    /// With the key and time as these rows spell them.
    flattening: Arc<Flattening>,
    usage: Use,
}

impl Flattening {
    /// `rows` and their features, with past labels from the rows themselves.
    pub fn training(&self, function: &'static str, rows: LogicalPlan, prefix: &str) -> Result<LogicalPlan> {
        self.clone().apply(function, rows, prefix, Use::Training)
    }

    /// `rows` and their features, with past labels from what [`Self::history`] gave. Rows are independent,
    /// and one more than a horizon past the end of the data is refused unless there is an `as_of`.
    pub fn predicting(
        &self,
        function: &'static str,
        rows: LogicalPlan,
        history: Option<RecordBatch>,
        as_of: Option<Instant>,
    ) -> Result<LogicalPlan> {
        self.plan.check().map_err(refused)?;
        if self.key.len() != self.plan.schema().tables()[0].primary_key.len() {
            return plan_err!("the key does not fit the feature plan; fit the model again");
        }
        if self.tables.len() + usize::from(history.is_some()) != self.plan.schema().tables().len() {
            return plan_err!("the label history does not fit the feature plan; fit the model again");
        }
        let (index, mut this) = (ColumnIndex::new(rows.schema().fields()), self.clone());
        let lacks = |names: &[String]| names.iter().any(|name| matches!(index.find(name), Ok(None)));
        // The entity's own table can be scored, at one time.
        if lacks(&this.key) {
            this.key.clone_from(&self.plan.schema().tables()[0].primary_key);
        }
        this.time.take_if(|time| as_of.is_some() && lacks(std::slice::from_ref(time)));
        if lacks(&this.key) || lacks(this.time.as_slice()) {
            return plan_err!(
                "the rows need the key and time that the model was fitted with, {}; name them so with AS, or give \
                 one time with as_of. Their columns are {}",
                listed(self.key.iter().chain(&self.time)),
                index.names()
            );
        }
        Self { as_of: as_of.or(self.as_of), ..this }.apply(function, rows, "", Use::Predicting { history })
    }

    /// As [`Self::predicting`], with past labels from the query `train` that this was parsed for.
    pub fn predicting_after(
        &self,
        function: &'static str,
        rows: LogicalPlan,
        train: LogicalPlan,
    ) -> Result<LogicalPlan> {
        if self.target.is_none() {
            return self.predicting(function, rows, None, None);
        }
        if !train.get_parameter_names()?.is_empty() {
            return plan_err!(
                "with entity and horizon, the training query takes no parameters; call tabpfn_fit first"
            );
        }
        let columns = self.history_columns(train.schema().as_arrow())?;
        let labels = LogicalPlanBuilder::from(train).select(columns)?.build()?;
        self.clone().apply(function, rows, "", Use::PredictingAfter(labels.into()))
    }

    fn apply(
        mut self,
        function: &'static str,
        rows: LogicalPlan,
        prefix: &str,
        usage: Use,
    ) -> Result<LogicalPlan> {
        let columns = rows.schema().fields();
        let index = ColumnIndex::new(columns);
        for name in &mut self.key {
            *name = columns[index.require("key", name).map_err(at_planning)?].name().clone();
        }
        if let Some(name) = &mut self.time {
            let time = &columns[index.require("time", name).map_err(at_planning)?];
            check_time(time)?;
            name.clone_from(time.name());
        }
        let fields = self.features().iter().map(|f| f.field().with_name(format!("{prefix}{}", f.name())));
        let (fields, taken): (Vec<_>, HashSet<_>) =
            (fields.collect(), columns.iter().map(|c| c.name()).collect());
        if let Some(clash) = fields.iter().find(|field| taken.contains(field.name())) {
            return plan_err!(
                "the data already has a column '{}'; leave it out, or add prefix => 'p_' to tabpfn_flatten",
                clash.name()
            );
        }
        let target = self.target.as_ref().filter(|_| matches!(usage, Use::Training));
        let needs = self.key.iter().chain(&self.time).chain(target).cloned().collect();
        let extended = Rows::Extended { needs, independent: target.is_none() };
        reading(Flatten { function, flattening: self.into(), usage }, rows, extended, fields.into())
    }

    /// The session's tables that are needed, with their positions and columns.
    fn reads(&self) -> impl Iterator<Item = (usize, Vec<String>)> {
        self.plan
            .reads()
            .into_iter()
            .take(self.tables.len())
            .enumerate()
            .filter(|(_, columns)| !columns.is_empty())
    }
}

/// Refuses a column that could never be read as times.
pub(crate) fn check_time(field: &Field) -> Result<()> {
    match (field.name(), field.data_type()) {
        (_, data_type) if data_type.is_null() || Kind::of(data_type).is_some_and(|k| k != Kind::Number) => {
            Ok(())
        }
        (name, other) => plan_err!(
            "the time column '{name}' is {other}, not a date or timestamp; convert it with to_timestamp or make_date"
        ),
    }
}

#[async_trait]
impl Reader for Flatten {
    fn function(&self) -> &'static str {
        self.function
    }

    fn arguments(&self) -> String {
        self.flattening.to_string()
    }

    async fn tables(&self, session: &dyn Session) -> Result<Vec<LogicalPlan>> {
        let (Flattening { plan, tables, .. }, mut plans) = (&*self.flattening, Vec::new());
        for (at, columns) in self.flattening.reads() {
            plans.push(scan(&tables[at], &plan.schema().tables()[at], &columns, session).await?);
        }
        if let Use::PredictingAfter(labels) = &self.usage {
            plans.push(LogicalPlan::clone(labels));
        }
        Ok(plans)
    }

    async fn run(
        &self,
        rows: SendableRecordBatchStream,
        tables: Vec<Arc<dyn ExecutionPlan>>,
        output: SchemaRef,
        context: Arc<TaskContext>,
    ) -> Result<Batches> {
        let (work, schema, flattening) =
            (Arc::new(Work::new(&context)), rows.schema(), self.flattening.clone());
        let mut tables = work.collect_all(tables, &context).await?;
        let (rows, history): (Batches, _) = match &self.usage {
            Use::PredictingAfter(_) => {
                let labels = tables.remove(tables.len() - 1);
                (rows.boxed(), flattening.history(&labels.schema, &labels.batches)?)
            }
            Use::Predicting { history } => (rows.boxed(), history.clone()),
            Use::Training if flattening.target.is_none() => (rows.boxed(), None),
            Use::Training => {
                let all = work.collect(rows).await?;
                let history = flattening.history(&schema, &all.batches)?;
                let while_held = move |batch| {
                    let _held = &all.memory;
                    Ok(batch)
                };
                (stream::iter(all.batches).map(while_held).boxed(), history)
            }
        };
        let prepare = move |host: &dyn Host| {
            let (mut database, mut held) = (Database::new(flattening.plan.schema(), host), Vec::new());
            for ((at, _), table) in flattening.reads().zip(tables) {
                database.insert(at, &table.schema, &table.batches)?;
                held.push(table.memory);
            }
            if let Some(history) = history {
                database.insert(flattening.tables.len(), &history.schema(), &[history])?;
            }
            let key = flattening.key.iter().map(|name| Ok(schema.fields()[schema.index_of(name)?].clone()));
            Flattener::new(
                &flattening.plan,
                database,
                &key.collect::<Result<Vec<_>, Error>>()?,
                flattening.as_of,
            )
        };
        let (flattener, this) = (Arc::new(work.compute(prepare).await?), self.clone());
        if matches!(self.usage, Use::Training) {
            *self.flattening.findings.lock() =
                Findings { levels: flattener.levels().clone(), ..Findings::default() };
        }

        let step = (BATCH_VALUES / output.fields().len()).max(1);
        let pieces = rows.map_ok(move |batch| {
            let starts = (0..batch.num_rows()).step_by(step);
            stream::iter(starts.map(move |at| Result::Ok(batch.slice(at, step.min(batch.num_rows() - at)))))
        });
        let extend = move |rows: RecordBatch| {
            let (this, work, flattener, output) =
                (this.clone(), work.clone(), flattener.clone(), output.clone());
            let extend = move |host: &dyn Host| {
                let features = this.features(&flattener, &rows, host)?;
                Ok(RecordBatch::try_new(output, [rows.columns(), &features].concat())?)
            };
            async move { work.compute(extend).await }
        };
        Ok(pieces.try_flatten().and_then(extend).boxed())
    }
}

impl Flatten {
    fn features(
        &self,
        flattener: &Flattener,
        rows: &RecordBatch,
        host: &dyn Host,
    ) -> Result<Vec<ArrayRef>, Error> {
        let Flattening { key, time, as_of, .. } = &*self.flattening;
        let column = |name: &String| Ok(rows.column(rows.schema_ref().index_of(name)?).clone());
        let times = match time {
            Some(name) => instants(name, &column(name)?, host)?,
            None => vec![as_of.map_or(Instant::NEVER, Instant::next); rows.num_rows()],
        };
        if let (false, None, Some(end)) =
            (matches!(self.usage, Use::Training), as_of, flattener.end_of_data())
        {
            let reach = self.flattening.horizon().unwrap_or(DEFAULT_REACH);
            let last = end.plus(reach, 1);
            if let Some(late) = times.iter().find(|&&time| time > last && time != Instant::NEVER) {
                return Err(Error::Input(format!(
                    "a row's time is {late}, more than {reach} after the related tables end at {end}, so its entity \
                     would look idle; load newer data, or add as_of => '{end}' to use the tables as they were then"
                )));
            }
        }
        let key = key.iter().map(column).collect::<Result<Vec<_>, Error>>()?;
        if matches!(self.usage, Use::Training) {
            // No lock is held while rayon's threads work.
            let mut unseen = std::mem::take(&mut self.flattening.findings.lock().unseen);
            flattener.count_unseen(&key, &times, &mut unseen, host)?;
            self.flattening.findings.lock().unseen = unseen;
        }
        flattener.flatten(&key, &times, host)
    }
}
