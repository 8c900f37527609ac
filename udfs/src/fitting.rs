//! The fit options that every fitting function takes, and the fit itself.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Instant;

use bytesize::ByteSize;
use datafusion::arrow::array::{ArrayData, RecordBatch};
use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::common::{Result, ScalarValue, resources_datafusion_err};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, lit};
use futures::TryStreamExt;
use tabpfn_engine::{Error, Fit, FitOptions, Selection, Task};

use crate::call::{Call, CountOrAuto, Label};
use crate::compute::{at_execution, at_planning, compute, reserve};
use crate::session::{Activity, Kept, TabPfn};

#[derive(Debug)]
pub(crate) struct Fitting {
    /// Its weights are filled in at execution, when files may be read.
    pub options: FitOptions,
    weights: String,
    /// The training table as it was given, and the columns of it that the fit reads.
    table: SchemaRef,
    selection: Selection,
}

impl Fitting {
    /// Takes the last of a call's options, and checks them against `train`.
    pub fn parse(mut call: Call, train: &LogicalPlan) -> Result<Self> {
        let settings = call.settings();
        let Some(target) = call.option::<String>("target")? else { return call.missing("target") };
        let mut options = FitOptions::new(target);
        options.features = call.option("features")?;
        options.exclude = call.option("exclude")?.unwrap_or_default();
        options.categorical = call.option("categorical")?.unwrap_or_default();
        options.text = call.option("text")?.unwrap_or_default();
        options.task = call
            .choice("task", &[("classification", Task::Classification), ("regression", Task::Regression)])?;
        options.positive = call.option("positive")?.map(|Label(label)| label);
        options.estimators =
            call.option("estimators")?.map_or(settings.estimators, |CountOrAuto(count)| count);
        options.seed = call.option::<usize>("seed")?.unwrap_or_default() as u64;
        options.max_context_rows = call.option("max_context_rows")?;
        options.precision = settings.precision;
        let weights = call.option("weights")?.unwrap_or(settings.weights);
        call.finish()?;
        let table = train.schema().inner().clone();
        Ok(Self { selection: options.select(&table).map_err(at_planning)?, options, weights, table })
    }

    pub fn target(&self) -> &Field {
        self.table.field(self.selection.target())
    }

    /// The positions in `data` of the columns that could be features, going by their names.
    pub fn candidates(&self, data: &Schema) -> Vec<usize> {
        let read = self.table.fields().iter().enumerate().filter(|(at, _)| self.selection.reads(*at));
        let names: HashSet<_> = read.map(|(_, field)| field.name().to_lowercase()).collect();
        (0..data.fields().len()).filter(|&at| names.contains(&data.field(at).name().to_lowercase())).collect()
    }

    /// `train` with NULL for each column that is left out, so that it is never read.
    pub fn pruned(&self, train: LogicalPlan) -> Result<LogicalPlan> {
        let columns = train.schema().columns().into_iter().enumerate().map(|(at, column)| {
            match self.selection.reads(at) {
                true => Expr::Column(column),
                false => lit(ScalarValue::Null).alias_qualified(column.relation, column.name),
            }
        });
        let columns: Vec<_> = columns.collect();
        if columns.iter().all(|column| matches!(column, Expr::Column(_))) {
            return Ok(train);
        }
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
        let mut options = self.options.clone();
        options.weights = tabpfn.weights.open(&self.weights, context).await?;
        let running = tabpfn.start(Activity::default());
        let memory = MemoryConsumer::new("TabPFN model").register(context.memory_pool());
        let field = |(at, field): (usize, &Arc<Field>)| match self.selection.reads(at) {
            true => field.clone(),
            false => self.table.fields()[at].clone(),
        };
        let schema = Schema::new(rows.schema().fields().iter().enumerate().map(field).collect::<Vec<_>>());
        let batches = collect(rows, &memory, context).await?;

        // The reservation travels with the work, so it is held for as long as the memory is.
        let plan = move |job: &_| Ok((Fit::plan(&schema, &batches, &options, job)?, memory));
        let (fit, memory) = compute(&running, plan).await?;
        approve(&fit)?;
        let needed = fit.bytes();
        reserve(&memory, needed, context)
            .map_err(|available| at_execution(Error::OutOfMemory { needed, available }))?;
        let (model, memory) = compute(&running, move |job| Ok((fit.run(job)?, memory))).await?;
        memory.resize(model.bytes());
        Ok(Kept { model: Arc::new(model), seconds: started.elapsed().as_secs_f64(), _memory: memory })
    }
}

impl std::fmt::Display for Fitting {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "target={}, weights={}", self.options.target, self.weights)?;
        self.options.estimators.map_or(Ok(()), |count| write!(f, ", estimators={count}"))
    }
}

/// Holds the training rows, with room to encode them.
async fn collect(
    mut rows: SendableRecordBatchStream,
    memory: &MemoryReservation,
    context: &TaskContext,
) -> Result<Vec<RecordBatch>> {
    let (mut batches, mut count, mut held, mut buffers) = (Vec::new(), 0, 0, HashSet::new());
    while let Some(batch) = rows.try_next().await? {
        count += batch.num_rows();
        held +=
            batch.columns().iter().map(|column| new_bytes(&column.to_data(), &mut buffers)).sum::<usize>();
        let columns = batch.columns().iter().filter(|column| !column.data_type().is_null()).count();
        let needed = held + Fit::planning_bytes(count, columns);
        reserve(memory, needed, context).map_err(|available| {
            resources_datafusion_err!(
                "the first {count} training rows need about {} of memory but {} is available; sample the rows in \
                 the query, select fewer columns, or allow more memory",
                ByteSize(needed as u64),
                ByteSize(available as u64)
            )
        })?;
        batches.push(batch);
    }
    Ok(batches)
}

/// The bytes of the buffers not `seen` before. Batches are often slices of one large buffer.
fn new_bytes(data: &ArrayData, seen: &mut HashSet<usize>) -> usize {
    let buffers = data.buffers().iter().chain(data.nulls().map(|nulls| nulls.buffer()));
    let own: usize =
        buffers.filter(|buffer| seen.insert(buffer.data_ptr().addr().get())).map(|b| b.capacity()).sum();
    own + data.child_data().iter().map(|child| new_bytes(child, seen)).sum::<usize>()
}
