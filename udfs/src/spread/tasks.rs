//! Makes tasks of a query's rows or of a forecast's series.

use std::sync::Arc;

use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::datatypes::{Float64Type, SchemaRef};
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::{DataFusionError, Result};
use datafusion::execution::TaskContext;
use futures::{StreamExt, TryStreamExt};
use tabpfn_engine::{Forecast, ForecastOptions, copy_rows};
use tokio::sync::OnceCell;

use super::message::{Address, ForecastHead, Question, Table, Task, write};
use super::shelf::Content;
use super::workers::{Round, Workers};
use crate::compute::compute;
use crate::errors::at_execution;
use crate::memory::reserve_for;
use crate::plan::WithModel;
use crate::session::{Kept, Running, TabPfn};

/// Scores rows with one model on the workers.
pub(crate) struct ModelTasks {
    round: Round,
    kept: Arc<Kept>,
    question: Question,
    address: OnceCell<Address>,
}

impl ModelTasks {
    /// `None` if the work stays here. A student answers sooner than its rows would travel.
    pub fn new(tabpfn: &TabPfn, WithModel { scorer, kept }: &WithModel) -> Option<Arc<Self>> {
        let workers = tabpfn.workers.get().filter(|_| !kept.model.is_student())?;
        let round = Round::new(workers.clone(), scorer.rows_per_call(&kept.model));
        Some(Arc::new(Self {
            round,
            kept: kept.clone(),
            question: scorer.question()?,
            address: OnceCell::new(),
        }))
    }

    pub fn rows_per_task(&self) -> usize {
        self.round.size()
    }

    pub fn window(&self) -> usize {
        self.round.window()
    }

    pub async fn score(
        &self,
        rows: RecordBatch,
        running: &Running,
        context: &TaskContext,
    ) -> Result<RecordBatch> {
        let model = self.address.get_or_try_init(|| self.shelve(running, context)).await?.clone();
        let features =
            rows.project(&self.kept.model.feature_positions(rows.schema_ref()).map_err(at_execution)?)?;
        let task = Task::Score { model, question: self.question.clone() };
        let task = compute(running, move |_| {
            // A slice would take along the text of all its batch.
            let count = features.num_rows();
            let features =
                if features.num_columns() > 0 { copy_rows(&[features], 0..count)? } else { features };
            write(&task, &[Table::of(vec![features])])
        })
        .await?;
        let _memory = reserve_for("a worker's task", task.len(), context)?;
        self.round.run(task, rows.num_rows()).await
    }

    async fn shelve(&self, running: &Running, context: &TaskContext) -> Result<Address> {
        let mut shelved = self.kept.shelved.lock().await;
        if let Some(shelved) = &*shelved
            && shelved.exists(context).await?
        {
            return Ok(shelved.address.clone());
        }
        let model = self.kept.model.clone();
        let memory = reserve_for("writing the model for the workers", 2 * model.bytes(), context)?;
        let (file, _memory) = compute(running, move |_| Ok((model.to_bytes()?.into(), memory))).await?;
        Ok(shelved.insert(self.round.workers.shelf.put(file, context).await?).address.clone())
    }
}

/// The answers for all series. Each worker gets the whole `tables`, since a series' step and the reading of its
/// columns depend on the others. `schemas` are those of the data and any future before columns were selected.
pub(crate) async fn forecast(
    workers: &Arc<Workers>,
    forecast: Arc<Forecast>,
    (options, weights): (ForecastOptions, String),
    (schemas, tables): (Vec<SchemaRef>, [Vec<RecordBatch>; 2]),
    running: &Running,
    context: &TaskContext,
) -> Result<Vec<f64>> {
    let count = forecast.series();
    let bytes = tables.iter().flatten().map(RecordBatch::get_array_memory_size).sum();
    let memory = reserve_for("writing the series for the workers", bytes, context)?;
    let (file, memory) = compute(running, move |_| {
        let head = ForecastHead { options, weights, weights_sha256: forecast.weights_sha256()? };
        let schemas = schemas.into_iter().map(|schema| Table { schema, batches: Vec::new() });
        let tables = Vec::from_iter(tables.into_iter().map(Table::of).chain(schemas));
        Ok((Content::from(write(&head, &tables)?), memory))
    })
    .await?;
    let shelved = workers.shelf.put(file, context).await?;
    drop(memory);

    let (round, mut done) = (Arc::new(Round::new(workers.clone(), 1)), 0);
    let parts = std::iter::from_fn(|| {
        let series = done..count.min(done + round.size());
        done = series.end;
        (!series.is_empty()).then_some(series)
    });
    let run = |series: std::ops::Range<usize>| {
        let (round, size) = (round.clone(), series.len());
        let task = Task::Forecast { tables: shelved.address.clone(), series };
        async move {
            let task = write(&task, &[]).map_err(at_execution)?;
            let answers = spawned(async move { round.run(task, size).await }).await?;
            running.0.job.advance(size as f64 / count as f64).map_err(at_execution)?;
            Ok(answers.column(0).as_primitive::<Float64Type>().values().to_vec())
        }
    };
    futures::stream::iter(parts).map(run).buffered(round.window()).try_concat().await
}

/// Runs a task whether or not its stream is polled, so that a stalled query cannot hold up a worker's places.
pub(crate) async fn spawned<T: Send + 'static>(
    task: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    SpawnedTask::spawn(task)
        .join_unwind()
        .await
        .map_err(|cause| DataFusionError::ExecutionJoin(cause.into()))?
}
