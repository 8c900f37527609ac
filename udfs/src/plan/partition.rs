//! One partition of the scoring operator at work: a few hundred rows at a time, here or on workers.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use datafusion::arrow::array::{RecordBatch, UInt32Array};
use datafusion::arrow::compute::{concat_batches, take_arrays};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::metrics::{BaselineMetrics, Count, Gauge, RecordOutput};
use futures::stream::Fuse;
use futures::{Stream, StreamExt, TryStreamExt};
use tokio::sync::Mutex;

use super::scorer::Ready;
use crate::compute::compute;
use crate::errors::blame;
use crate::memory::reserve_for;
use crate::session::Running;
use crate::spread::{ModelTasks, spawned};

pub(super) struct Partition {
    pub function: &'static str,
    pub ready: Arc<dyn Ready>,
    pub tasks: Option<Arc<ModelTasks>>,
    pub schema: SchemaRef,
    pub turn: Arc<Mutex<()>>,
    pub running: Running,
    pub context: Arc<TaskContext>,
    pub metrics: BaselineMetrics,
    pub peak_memory: Gauge,
    pub worker_tasks: Count,
}

impl Partition {
    /// The rows in their order, with their answers.
    pub fn answers(self, input: SendableRecordBatchStream) -> impl Stream<Item = Result<RecordBatch>> {
        let window = self.tasks.as_ref().map_or(1, |tasks| tasks.window());
        let this = Arc::new(self);
        let slicing = this.clone();
        let slices = futures::stream::try_unfold(input.fuse(), move |mut input| {
            let this = slicing.clone();
            async move {
                let batches = this.gather(&mut input).await?;
                let (any, slices) =
                    (!batches.is_empty(), batches.into_iter().flat_map(move |b| this.clone().slices(b)));
                Result::<_>::Ok(any.then(|| (futures::stream::iter(slices), input)))
            }
        });
        let slices = slices.try_flatten();
        let answer = move |(at, rows): (usize, Result<_>)| Ok(this.clone().answer(rows?, at == 0));
        slices.enumerate().map(answer).try_buffered(window)
    }

    /// The next batch or, for workers, enough of them for a task. None is left at the input's end.
    async fn gather(&self, input: &mut Fuse<SendableRecordBatchStream>) -> Result<Vec<RecordBatch>> {
        let wanted = self.tasks.as_ref().map_or(1, |tasks| tasks.rows_per_task());
        let (mut batches, mut count) = (Vec::new(), 0);
        while count < wanted
            && let Some(batch) = input.try_next().await?
        {
            count += batch.num_rows();
            batches.extend((batch.num_rows() > 0).then_some(batch));
        }
        // Dictionaries with small keys may not join.
        let joined = (batches.len() > 1).then(|| concat_batches(batches[0].schema_ref(), &batches).ok());
        Ok(joined.flatten().map_or(batches, |batch| vec![batch]))
    }

    fn slices(self: Arc<Self>, mut rest: RecordBatch) -> impl Iterator<Item = Result<RecordBatch>> {
        std::iter::from_fn(move || {
            let most = self.tasks.as_ref().map_or(self.ready.rows_per_call(), |tasks| tasks.rows_per_task());
            let count = most.min(rest.num_rows());
            let rows = rest.slice(0, count);
            rest = rest.slice(count, rest.num_rows() - count);
            (count > 0).then_some(Ok(rows))
        })
    }

    async fn answer(self: Arc<Self>, rows: RecordBatch, is_first: bool) -> Result<RecordBatch> {
        let count = rows.num_rows();
        // A query of a few rows is answered sooner here.
        let answers = match self.tasks.clone().filter(|_| !is_first || count >= self.ready.rows_per_call()) {
            Some(tasks) => {
                self.worker_tasks.add(1);
                let (this, rows) = (self.clone(), rows.clone());
                spawned(async move { tasks.score(rows, &this.running, &this.context).await }).await
            }
            None => self.score_here(rows.clone()).await,
        };
        let answers = answers.map_err(|error| blame(self.function, error))?;
        self.running.0.predicted.iter().for_each(|predicted| _ = predicted.fetch_add(count, Relaxed));
        let mut columns = rows.columns().to_vec();
        if answers.num_rows() > count {
            let repeats =
                (0..count as u32).flat_map(|row| std::iter::repeat_n(row, answers.num_rows() / count));
            columns = take_arrays(&columns, &UInt32Array::from_iter_values(repeats), None)?;
        }
        columns.extend_from_slice(answers.columns());
        Ok(RecordBatch::try_new(self.schema.clone(), columns)?.record_output(&self.metrics))
    }

    async fn score_here(&self, rows: RecordBatch) -> Result<RecordBatch> {
        let turn = self.turn.clone().lock_owned().await;
        let _timer = self.metrics.elapsed_compute().timer();
        let needed = self.ready.bytes(rows.num_rows());
        let memory = reserve_for("predicting", needed, &self.context)?;
        self.peak_memory.set_max(needed);
        let ready = self.ready.clone();
        // Both are let go when the work ends, whether or not this stream is polled again.
        compute(&self.running, move |job| {
            let _held = (memory, turn);
            ready.score(&rows, job)
        })
        .await
    }
}
