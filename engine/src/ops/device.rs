//! Where the network runs.

use std::sync::Arc;

use super::{Backend, Cpu, Precision};
use crate::Result;

/// The processor that a model runs on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Device {
    /// The fastest that this build can use.
    #[default]
    Auto,
    /// The CPU.
    Cpu,
}

impl Device {
    pub(crate) fn backend(self, precision: Precision) -> Result<Arc<dyn Backend>> {
        Ok(Arc::new(Cpu::fastest(precision)))
    }
}
