//! Reads related tables into memory and computes on them, within the session's memory limit.

use std::sync::Arc;

use bytesize::ByteSize;
use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::catalog::Session;
use datafusion::common::utils::memory::RecordBatchMemoryCounter;
use datafusion::common::{Column, DataFusionError, Result, plan_err, resources_datafusion_err};
use datafusion::datasource::provider_as_source;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use futures::TryStreamExt;
use tabpfn_engine::{ColumnIndex, Job};
use tabpfn_relational::{Error, Held, Host, Kind};

use super::TableName;
use crate::compute::{at_execution, at_planning, compute};
use crate::session::Running;

/// Plans the `columns` of a table as it is now, under the names that `spec` has for them.
pub(super) async fn scan(
    name: &TableName,
    spec: &tabpfn_relational::Table,
    columns: &[String],
    session: &dyn Session,
) -> Result<LogicalPlan> {
    let defaults = &session.config_options().catalog;
    let full = name.0.clone().resolve(&defaults.default_catalog, &defaults.default_schema);
    let schema =
        session.catalog_list().catalog(&full.catalog).and_then(|catalog| catalog.schema(&full.schema));
    let Some(table) = (if let Some(schema) = schema { schema.table(&full.table).await? } else { None })
    else {
        return plan_err!("the related table '{name}' does not exist; create a table or view of that name");
    };
    let fields = table.schema();
    let (index, mut selected) = (ColumnIndex::new(fields.fields()), Vec::new());
    for column in columns {
        let Some(field) = index.find(column).map_err(at_planning)?.map(|at| fields.field(at)) else {
            return plan_err!(
                "the table '{name}' no longer has the column '{column}'; its columns are {}",
                index.names()
            );
        };
        if let Some(was) = spec.columns.iter().find(|known| &known.name == column)
            && !still_fits(was, field.data_type())
        {
            let was = ["numbers", "text", "dates"][was.kind as usize];
            return plan_err!(
                "the column '{name}.{column}' held {was} and is now {}; cast it back in a view, or start over",
                field.data_type()
            );
        }
        selected.push(Expr::Column(Column::new_unqualified(field.name())).alias(column));
    }
    LogicalPlanBuilder::scan(name.0.clone(), provider_as_source(table), None)?.project(selected)?.build()
}

fn still_fits(column: &tabpfn_relational::Column, now: &DataType) -> bool {
    let fits =
        |now| now == column.kind || column.coded || (now, column.kind) == (Kind::Category, Kind::Instant);
    now.is_null() || Kind::of(now).is_some_and(fits)
}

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
        Self { memory, running: Running(Arc::default()) }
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
