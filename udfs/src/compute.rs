//! Runs the engine off tokio's threads, within the session's memory limit.

use std::panic::{AssertUnwindSafe, catch_unwind};

use bytesize::ByteSize;
use datafusion::common::{DataFusionError, Result, internal_datafusion_err, resources_datafusion_err};
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit, MemoryReservation};
use tabpfn_engine::{Error, Job};

use crate::session::Running;

/// Runs `work` on rayon's global pool. It is told to stop through its job once `running` is dropped.
pub(crate) async fn compute<T: Send + 'static>(
    running: &Running,
    work: impl FnOnce(&Job) -> tabpfn_engine::Result<T> + Send + 'static,
) -> Result<T> {
    let (sender, receiver) = tokio::sync::oneshot::channel();
    let activity = running.0.clone();
    rayon::spawn(move || {
        // An escaping panic would make rayon abort the whole process.
        let outcome = catch_unwind(AssertUnwindSafe(|| work(&activity.job)));
        drop(activity);
        _ = outcome.map(|result| sender.send(result));
    });
    receiver.await.map_err(|_| internal_datafusion_err!("the TabPFN engine panicked"))?.map_err(at_execution)
}

pub(crate) fn at_planning(error: Error) -> DataFusionError {
    DataFusionError::Plan(error.to_string())
}

pub(crate) fn at_execution(error: Error) -> DataFusionError {
    match error {
        Error::OutOfMemory { .. } | Error::DeviceMemory(_) => {
            DataFusionError::ResourcesExhausted(error.to_string())
        }
        _ => DataFusionError::Execution(error.to_string()),
    }
}

/// Puts the function's name before the message, and keeps the kind of error.
pub(crate) fn blame(function: &str, error: DataFusionError) -> DataFusionError {
    let named = |message: String| {
        if message.starts_with("tabpfn_") { message } else { format!("{function}: {message}") }
    };
    match error {
        DataFusionError::Plan(message) => DataFusionError::Plan(named(message)),
        DataFusionError::Execution(message) => DataFusionError::Execution(named(message)),
        DataFusionError::ResourcesExhausted(message) => DataFusionError::ResourcesExhausted(named(message)),
        other => other,
    }
}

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
