//! Runs work off Python's thread, which meanwhile gives up the GIL and looks out for Ctrl-C.

use std::num::NonZeroUsize;
use std::sync::LazyLock;
use std::time::Duration;

use datafusion::common::Result;
use datafusion::common::runtime::SpawnedTask;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use tokio::runtime::{Builder, Runtime};

use crate::{Error, exception};

const SIGNAL_INTERVAL: Duration = Duration::from_millis(50);
/// As much as a main thread has, on which the shell plans its statements.
const STACK_BYTES: usize = 8 << 20;

/// With the id of the process that has its threads.
static RUNTIME: LazyLock<(Runtime, u32)> = LazyLock::new(|| {
    let mut builder = Builder::new_multi_thread();
    builder.worker_threads(rayon::current_num_threads()).thread_stack_size(STACK_BYTES).enable_all();
    (builder.build().expect("the process can start threads"), std::process::id())
});

/// All sessions share rayon's global pool, which the first one sizes.
pub fn set_count(threads: Option<NonZeroUsize>) -> PyResult<()> {
    let Some(wanted) = threads.map(NonZeroUsize::get) else { return Ok(()) };
    _ = rayon::ThreadPoolBuilder::new().num_threads(wanted).build_global();
    match rayon::current_num_threads() {
        count if count == wanted => Ok(()),
        count => Err(PyValueError::new_err(format!(
            "this process already computes on {count} threads; give threads to its first session"
        ))),
    }
}

/// The work stops if a signal handler raises an exception.
pub fn wait<T: Send + 'static>(
    py: Python,
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> PyResult<T> {
    let (runtime, process) = &*RUNTIME;
    if *process != std::process::id() {
        return Err(Error::new_err(
            "a forked process lacks the threads of its parent's sessions; use multiprocessing's 'spawn' method",
        ));
    }
    let mut task = {
        let _inside = runtime.enter();
        SpawnedTask::spawn(work)
    };
    loop {
        let patiently = async { tokio::time::timeout(SIGNAL_INTERVAL, &mut task).await };
        match py.detach(|| runtime.block_on(patiently)) {
            Ok(Ok(outcome)) => return outcome.map_err(exception),
            Ok(Err(panic)) => return Err(Error::new_err(format!("an internal fault: {panic}"))),
            Err(_) => py.check_signals()?,
        }
    }
}
