//! Reads related tables into memory and computes on them, within the session's memory limit.

use std::sync::Arc;

use bytesize::ByteSize;
use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::utils::memory::RecordBatchMemoryCounter;
use datafusion::common::{DataFusionError, Result, resources_datafusion_err};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use futures::TryStreamExt;
use tabpfn_engine::Job;
use tabpfn_relational::{Error, Held, Host};

use crate::compute::compute;
use crate::errors::at_execution;
use crate::session::Running;

/// All the rows of a table.
pub(crate) struct Table {
    pub schema: SchemaRef,
    pub batches: Vec<RecordBatch>,
    pub memory: MemoryReservation,
}

/// One operator's share of the pool. Its computations stop when it is dropped.
pub(crate) struct Work {
    memory: MemoryReservation,
    running: Running,
}

impl Work {
    pub fn new(context: &TaskContext) -> Self {
        let memory = MemoryConsumer::new("TabPFN related tables").register(context.memory_pool());
        Self { memory, running: Running::default() }
    }

    pub async fn collect(&self, mut rows: SendableRecordBatchStream) -> Result<Table> {
        let mut table = Table { schema: rows.schema(), batches: Vec::new(), memory: self.memory.new_empty() };
        let mut counter = RecordBatchMemoryCounter::default();
        while let Some(batch) = rows.try_next().await? {
            grow(&table.memory, counter.count_batch(&batch))?;
            table.batches.push(batch);
        }
        Ok(table)
    }

    pub async fn collect_all(
        &self,
        plans: Vec<Arc<dyn ExecutionPlan>>,
        context: &Arc<TaskContext>,
    ) -> Result<Vec<Table>> {
        let mut tables = Vec::new();
        for plan in plans {
            tables.push(self.collect(execute_stream(plan, context.clone())?).await?);
        }
        Ok(tables)
    }

    pub async fn compute<T: Send + 'static>(
        &self,
        work: impl FnOnce(&dyn Host) -> tabpfn_relational::Result<T> + Send + 'static,
    ) -> Result<T> {
        let memory = self.memory.new_empty();
        let outcome = compute(&self.running, move |job| Ok(work(&Pool { memory, job }))).await?;
        outcome.map_err(|error| match error {
            Error::Host(error) => error.downcast().map_or_else(DataFusionError::External, |own| *own),
            other => DataFusionError::Execution(other.to_string()),
        })
    }
}

fn grow(memory: &MemoryReservation, bytes: usize) -> Result<()> {
    memory.try_grow(bytes).map_err(|_| {
        resources_datafusion_err!(
            "the related tables do not fit in memory, and another {} was refused; exclude columns, filter the \
             tables in views, lower depth or max_features, or allow more memory",
            ByteSize(bytes as u64)
        )
    })
}

struct Pool<'a> {
    memory: MemoryReservation,
    job: &'a Job,
}

impl Host for Pool<'_> {
    fn reserve(&self, bytes: usize) -> tabpfn_relational::Result<Held> {
        let memory = self.memory.new_empty();
        let granted = self.job.check().map_err(at_execution).and_then(|()| grow(&memory, bytes));
        granted.map_err(|error| Error::Host(error.into()))?;
        Ok(Box::new(memory))
    }

    fn dates(&self, column: &str, texts: &ArrayRef) -> tabpfn_relational::Result<Vec<f64>> {
        tabpfn_engine::read_dates(column, texts).map_err(|error| Error::Input(error.to_string()))
    }

    fn latest_date(&self, text: &str) -> Option<f64> {
        tabpfn_engine::latest_date(text)
    }

    fn is_missing(&self, text: &str) -> bool {
        tabpfn_engine::is_missing_marker(text)
    }
}
