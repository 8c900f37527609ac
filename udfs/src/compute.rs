//! Runs the engine off tokio's threads.

use std::panic::{AssertUnwindSafe, catch_unwind};

use datafusion::common::{Result, internal_datafusion_err};
use tabpfn_engine::Job;

use crate::errors::at_execution;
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
