//! Reservations in the session's memory pool, refused with the way out.

use bytesize::ByteSize;
use datafusion::common::{Result, resources_datafusion_err};
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit, MemoryReservation};

/// Reserves the working memory of an `activity`, such as "saving".
pub(crate) fn reserve_for(activity: &str, bytes: usize, context: &TaskContext) -> Result<MemoryReservation> {
    reserve_advising(activity, bytes, "drop models, use fewer threads", context)
}

/// [`reserve_for`] with other `advice` on how `what` could need less.
pub(crate) fn reserve_advising(
    what: &str,
    bytes: usize,
    advice: &str,
    context: &TaskContext,
) -> Result<MemoryReservation> {
    let memory = MemoryConsumer::new(format!("TabPFN: {what}")).register(context.memory_pool());
    reserve(&memory, bytes, context).map_err(|available| {
        resources_datafusion_err!(
            "{what} needs about {} of memory but {} is available; {advice}, or allow more memory",
            ByteSize(bytes as u64),
            ByteSize(available as u64)
        )
    })?;
    Ok(memory)
}

/// Resizes a reservation, or returns how many bytes it could have had.
pub(crate) fn reserve(memory: &MemoryReservation, bytes: usize, context: &TaskContext) -> Result<(), usize> {
    memory.try_resize(bytes).map_err(|_| match context.memory_pool().memory_limit() {
        MemoryLimit::Finite(limit) => {
            (limit + memory.size()).saturating_sub(context.memory_pool().reserved())
        }
        _ => memory.size(),
    })
}
