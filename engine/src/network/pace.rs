//! How much the network takes at once, and on which threads.

use rayon::{ThreadPool, ThreadPoolBuildError, ThreadPoolBuilder};

use super::Network;
use crate::ops::MOST_MEMBERS;

/// A GPU does one thing at a time, so further threads would only multiply its memory. One thread feeds it
/// fits and another predictions, which thus need not wait for a long fit to end.
pub(super) struct Lanes {
    fits: ThreadPool,
    predictions: ThreadPool,
}

impl Lanes {
    pub fn new() -> Result<Self, ThreadPoolBuildError> {
        let lane = || ThreadPoolBuilder::new().num_threads(1).build();
        Ok(Self { fits: lane()?, predictions: lane()? })
    }
}

/// The first field of whatever holds tensors for long. cudarc frees them without attaching the thread to
/// their card, which waiting for the card does.
pub(super) struct AttachOnDrop(pub candle_core::Device);

impl Drop for AttachOnDrop {
    fn drop(&mut self) {
        _ = self.0.synchronize();
    }
}

impl Network {
    pub(super) fn attach_on_drop(&self) -> AttachOnDrop {
        AttachOnDrop(self.backend.device().clone())
    }

    pub fn on_gpu(&self) -> bool {
        self.lanes.is_some()
    }

    /// The most rows to predict at once.
    pub fn block_rows(&self) -> usize {
        self.backend.gpu_rows().unwrap_or(self.backend.block_tokens())
    }

    /// How many members to run together if each has this many rows.
    pub fn members_at_once(&self, rows: usize) -> usize {
        self.backend.gpu_rows().map_or(1, |most| (most / rows.max(1)).clamp(1, MOST_MEMBERS))
    }

    /// Runs work on test rows: on a GPU once that of other threads is queued, on a CPU at once.
    pub fn in_turn<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        on(self.lanes.as_ref().map(|lanes| &lanes.predictions), work)
    }

    pub(super) fn fit_in_turn<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        on(self.lanes.as_ref().map(|lanes| &lanes.fits), work)
    }
}

fn on<T: Send>(lane: Option<&ThreadPool>, work: impl FnOnce() -> T + Send) -> T {
    match lane {
        Some(lane) => lane.install(work),
        None => work(),
    }
}
