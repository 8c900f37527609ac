//! Opens a saved model, for a session or a worker.

use bytes::Bytes;
use datafusion::common::{Result, exec_datafusion_err};
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::MemoryReservation;
use tabpfn_engine::{Device, Model, SavedModel};

use crate::compute::compute;
use crate::session::{Running, TabPfn};

/// Makes a model of the `file` from `source`. `weights` says where external ones are, if not where they were.
/// The reservation travels with the work, which may outlive a dropped query by a moment.
pub(crate) async fn open_saved(
    tabpfn: &TabPfn,
    (file, memory): (Bytes, MemoryReservation),
    source: &str,
    weights: Option<&str>,
    device: Device,
    running: &Running,
    context: &TaskContext,
) -> Result<(Model, MemoryReservation)> {
    let saved = compute(running, move |_| SavedModel::read(file)).await;
    let saved = saved.map_err(|cause| exec_datafusion_err!("'{source}': {}", cause.message()))?;
    let weights = match saved.external_weights() {
        None => None,
        Some(name) => Some(tabpfn.weights.open(weights.unwrap_or(name), context).await.map_err(|cause| {
            let cause = cause.message();
            exec_datafusion_err!(
                "the model needs the weights '{name}'; put them there, or load it with weights => 'where they are': \
                 {cause}"
            )
        })?),
    };
    compute(running, move |_| Ok((saved.open(weights, device)?, memory))).await
}
