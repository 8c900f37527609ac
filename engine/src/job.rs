use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use crate::{Error, Result};

/// Lets another thread watch and stop a fit or a prediction.
#[derive(Debug, Default)]
pub struct Job {
    cancelled: AtomicBool,
    done: AtomicU64,
}

/// `done` counts in these parts of the whole.
const PARTS: f64 = 1e15;

impl Job {
    /// Makes the work return [`Error::Cancelled`] after its current block of rows.
    pub fn cancel(&self) {
        self.cancelled.store(true, Relaxed);
    }

    /// The share of a fit that is done, from 0 to 1.
    pub fn progress(&self) -> f64 {
        (self.done.load(Relaxed) as f64 / PARTS).min(1.0)
    }

    /// Fails once the job is cancelled.
    pub fn check(&self) -> Result<()> {
        if self.cancelled.load(Relaxed) { Err(Error::Cancelled) } else { Ok(()) }
    }

    /// Records that another `share` of the work is done, and stops it if it was cancelled.
    #[doc(hidden)]
    pub fn advance(&self, share: f64) -> Result<()> {
        self.done.fetch_add((share * PARTS) as u64, Relaxed);
        self.check()
    }
}
