//! Reads a whole table, within the session's memory limit.

use bytesize::ByteSize;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::concat_batches;
use datafusion::common::utils::memory::RecordBatchMemoryCounter;
use datafusion::common::{Result, exec_datafusion_err, resources_datafusion_err};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use futures::TryStreamExt;
use tabpfn_engine::Fit;

use crate::memory::reserve;

/// Holds the rows, with room to encode them.
pub(crate) async fn collect(
    mut rows: SendableRecordBatchStream,
    memory: &MemoryReservation,
    context: &TaskContext,
) -> Result<Vec<RecordBatch>> {
    let (mut batches, mut count, mut held, mut counter) =
        (Vec::new(), 0, 0, RecordBatchMemoryCounter::default());
    while let Some(batch) = rows.try_next().await? {
        count += batch.num_rows();
        held += counter.count_batch(&batch);
        let columns = batch.columns().iter().filter(|column| !column.data_type().is_null()).count();
        let needed = held + Fit::planning_bytes(count, columns);
        reserve(memory, needed, context).map_err(|available| {
            resources_datafusion_err!(
                "the first {count} rows need about {} of memory but {} is available; sample the rows in the \
                 query, select fewer columns, or allow more memory",
                ByteSize(needed as u64),
                ByteSize(available as u64)
            )
        })?;
        batches.push(batch);
    }
    Ok(batches)
}

/// The rows as one batch, and the reservation that covers it.
pub(crate) async fn collect_one(
    rows: SendableRecordBatchStream,
    context: &TaskContext,
) -> Result<(RecordBatch, MemoryReservation)> {
    let (schema, memory) =
        (rows.schema(), MemoryConsumer::new("TabPFN rows").register(context.memory_pool()));
    let batches = collect(rows, &memory, context).await?;
    let whole = concat_batches(&schema, &batches).map_err(|cause| {
        exec_datafusion_err!("cannot join the rows into one batch ({cause}); cast dictionary columns to VARCHAR, or leave them out")
    })?;
    Ok((whole, memory))
}
