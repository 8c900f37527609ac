//! Holds a fit's memory from before its long part until the result is dropped.

use datafusion::common::Result;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::MemoryReservation;
use tabpfn_engine::{Error, Fit, Job};

use crate::compute::compute;
use crate::errors::at_execution;
use crate::memory::reserve;
use crate::session::Running;

/// A fit whose memory is granted.
pub(crate) struct Granted<F = Fit> {
    pub fit: F,
    memory: MemoryReservation,
    running: Running,
}

impl<F: Send + 'static> Granted<F> {
    pub(super) fn new(
        needed: usize,
        fit: F,
        memory: MemoryReservation,
        running: Running,
        context: &TaskContext,
    ) -> Result<Self> {
        reserve(&memory, needed, context)
            .map_err(|available| at_execution(Error::OutOfMemory { needed, available }))?;
        Ok(Self { fit, memory, running })
    }

    /// Also returns the reservation, for what the result keeps.
    pub async fn run<T: Send + 'static>(
        self,
        work: impl FnOnce(F, &Job) -> tabpfn_engine::Result<T> + Send + 'static,
    ) -> Result<(T, MemoryReservation)> {
        let Self { fit, memory, running } = self;
        compute(&running, move |job| Ok((work(fit, job)?, memory))).await
    }
}
