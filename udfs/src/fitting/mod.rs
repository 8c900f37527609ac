//! The fit that every fitting function shares: its options, its input and its memory.

mod granted;
mod impute;
mod options;
mod related;
mod uplift;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Instant;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::common::{Result, ScalarValue, plan_err};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, lit};
use tabpfn_engine::{Fit, FitOptions, Selection, Task};

use crate::call::Call;
use crate::compute::compute;
use crate::errors::at_planning;
use crate::rows::collect;
use crate::session::{Kept, Running, TabPfn};
pub(crate) use granted::Granted;
pub(crate) use impute::Imputing;
pub(crate) use options::parse_shared;
use related::Related;
pub(crate) use related::add_features;
pub(crate) use uplift::UpliftFitting;

/// DataFusion takes quadratic time to plan a projection, so wider tables are read whole.
const MAX_PRUNED_COLUMNS: usize = 1_000;

#[derive(Debug)]
pub(crate) struct Fitting {
    /// Its weights are filled in at execution, when files may be read.
    pub options: FitOptions,
    pub weights: String,
    pub related: Option<Related>,
    /// The training table with any features from related ones, and the columns of it that the fit reads.
    table: SchemaRef,
    selection: Selection,
    /// One more column that is read, whether or not the options select it.
    treatment: Option<usize>,
}

impl Fitting {
    /// Takes the last of a call's options. Also returns `train` with any features from related tables.
    pub fn parse(
        mut call: Call,
        function: &'static str,
        tabpfn: &TabPfn,
        mut train: LogicalPlan,
    ) -> Result<(Self, LogicalPlan)> {
        let Some(target) = call.option::<String>("target")? else { return call.missing("target") };
        let (mut options, weights) = options::parse(&mut call, target)?;
        let related = Related::parse(&mut call, tabpfn, &train, &mut options)?;
        exclude_keys(&mut options, &mut call, tabpfn, &train);
        call.finish()?;
        if let Some(related) = &related {
            train = related.flattening.training(function, train, "")?;
        }
        let table = train.schema().inner().clone();
        let selection = options.select(&table).map_err(at_planning)?;
        Ok((Self { options, weights, related, table, selection, treatment: None }, train))
    }

    pub fn target(&self) -> &Field {
        self.table.field(self.selection.target())
    }

    /// The task, for a function whose output depends on it.
    pub fn planned_task(&self) -> Result<Task> {
        let (name, data_type) = (self.target().name(), self.target().data_type());
        match self.options.task_by_type(self.target()).map_err(at_planning)? {
            _ if data_type.is_null() => {
                plan_err!("no row has a value in '{name}', and at least 2 are needed")
            }
            Some(task) => Ok(task),
            None => plan_err!(
                "the target '{name}' is {data_type}, which could hold classes or amounts; add task => \
                 'classification' or task => 'regression'"
            ),
        }
    }

    /// The positions in `data` of the columns that could be features, going by their names.
    pub fn candidates(&self, data: &Schema) -> Vec<usize> {
        let read = self.table.fields().iter().enumerate().filter(|(at, _)| self.selection.reads(*at));
        let names: HashSet<_> = read.map(|(_, field)| field.name().to_lowercase()).collect();
        (0..data.fields().len()).filter(|&at| names.contains(&data.field(at).name().to_lowercase())).collect()
    }

    fn reads(&self, column: usize) -> bool {
        self.selection.reads(column) || self.treatment == Some(column)
    }

    /// `train` with NULL for each column that is left out, so that it is never read. That suits a model
    /// which is not kept, and so is never asked for its training rows.
    pub fn pruned(&self, train: LogicalPlan) -> Result<LogicalPlan> {
        let width = self.table.fields().len();
        if self.related.is_some() || width > MAX_PRUNED_COLUMNS || (0..width).all(|at| self.reads(at)) {
            return Ok(train);
        }
        let columns =
            train.schema().columns().into_iter().enumerate().map(|(at, column)| match self.reads(at) {
                true => Expr::Column(column),
                false => lit(ScalarValue::Null).alias_qualified(column.relation, column.name),
            });
        let columns: Vec<_> = columns.collect();
        LogicalPlanBuilder::from(train).project(columns)?.build()
    }

    /// Reads all of `rows` and fits. `approve` may refuse before the long part begins.
    pub async fn run(
        &self,
        tabpfn: &TabPfn,
        rows: SendableRecordBatchStream,
        context: &TaskContext,
        approve: impl FnOnce(&Fit) -> Result<()>,
    ) -> Result<Kept> {
        let started = Instant::now();
        let granted = self.prepare(tabpfn, rows, context).await?;
        approve(&granted.fit)?;
        let (model, memory) = granted.run(|fit, job| fit.run(job)).await?;
        Ok(Kept::new(model, memory, started))
    }

    /// Reads all of `rows`, and does all that comes before the network's work.
    pub async fn prepare(
        &self,
        tabpfn: &TabPfn,
        rows: SendableRecordBatchStream,
        context: &TaskContext,
    ) -> Result<Granted> {
        let running = tabpfn.start();
        let (rows, options, chosen) = self.read(tabpfn, rows, context).await?;
        let mut fit = rows.plan(options, &running).await?;
        if let Some(related) = &self.related {
            related.attach(&mut fit, &rows.schema, &rows.batches, chosen)?;
        }
        let memory = rows.memory.new_empty();
        drop(rows);
        Granted::new(fit.bytes(), fit, memory, running, context)
    }

    /// Reads all of `rows`. Also returns the options for them, and the depth if that was chosen.
    async fn read(
        &self,
        tabpfn: &TabPfn,
        rows: SendableRecordBatchStream,
        context: &TaskContext,
    ) -> Result<(Arc<TrainingRows>, FitOptions, Option<usize>)> {
        let mut options = self.options.clone();
        options.weights = tabpfn.weights.open(&self.weights, context).await?;
        let field = |(field, planned): (&Arc<Field>, &Arc<Field>)| match field.data_type().is_null() {
            true => planned.clone(),
            false => field.clone(),
        };
        let schema = Schema::new(
            rows.schema().fields().iter().zip(self.table.fields()).map(field).collect::<Vec<_>>(),
        );
        let memory = MemoryConsumer::new("TabPFN model").register(context.memory_pool());
        let rows = Arc::new(TrainingRows { batches: collect(rows, &memory, context).await?, schema, memory });
        self.related.iter().for_each(|related| related.exclude_unused(&mut options));

        let mut chosen = None;
        if let Some(related) = self.related.as_ref().filter(|related| related.chooses_depth) {
            chosen = rows.choose_depth(related, &mut options, tabpfn, context).await?;
        }
        Ok((rows, options, chosen))
    }
}

/// Leaves out declared keys, unless the features are listed. A key that the call names in any other way is
/// meant to be read.
fn exclude_keys(options: &mut FitOptions, call: &mut Call, tabpfn: &TabPfn, rows: &LogicalPlan) {
    if options.features.is_none() {
        let named = [&options.categorical[..], &options.text, std::slice::from_ref(&options.target)].concat();
        let keys = tabpfn.declarations.keys_in(rows, call).into_iter();
        options.exclude.extend(keys.filter(|key| !named.iter().any(|name| name.eq_ignore_ascii_case(key))));
    }
}

/// The training rows. They travel with the work, so their memory is reserved for as long as it is held.
struct TrainingRows {
    schema: Schema,
    batches: Vec<RecordBatch>,
    memory: MemoryReservation,
}

impl TrainingRows {
    async fn plan(self: &Arc<Self>, options: FitOptions, running: &Running) -> Result<Fit> {
        let rows = self.clone();
        compute(running, move |job| Fit::plan(&rows.schema, &rows.batches, &options, job)).await
    }

    /// The depth with the lowest loss on held-out rows, if any has one. `options` then exclude what lies deeper.
    async fn choose_depth(
        self: &Arc<Self>,
        related: &Related,
        options: &mut FitOptions,
        tabpfn: &TabPfn,
        context: &TaskContext,
    ) -> Result<Option<usize>> {
        let (mut lowest, mut best) = (f64::INFINITY, None);
        for (depth, deeper) in related.candidates() {
            let mut trial = options.clone();
            trial.exclude.extend_from_slice(&deeper);
            (trial.tune, trial.thinking) = (None, None);
            let running = tabpfn.start();
            let fit = self.plan(trial, &running).await?;
            let granted = Granted::new(fit.bytes(), fit, self.memory.new_empty(), running, context)?;
            let (loss, _) = granted.run(|fit, job| fit.validation_loss(job)).await?;
            if loss < lowest {
                (lowest, best) = (loss, Some((depth, deeper)));
            }
        }
        let (depth, deeper) = best.unzip();
        options.exclude.extend(deeper.unwrap_or_default());
        Ok(depth)
    }
}

impl std::fmt::Display for Fitting {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "target={}, weights={}", self.options.target, self.weights)?;
        self.options.estimators.map_or(Ok(()), |count| write!(f, ", estimators={count}"))
    }
}
