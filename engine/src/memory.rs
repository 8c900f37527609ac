//! Refuses work that the machine has no room for.

use bytesize::ByteSize;

use crate::ops::Backend;
use crate::{Error, Result};

/// Smaller needs skip the look at the machine's free memory, which takes a moment.
const SMALL_BYTES: usize = 256 << 20;

pub(crate) fn check_free(needed: usize) -> Result<()> {
    match (needed > SMALL_BYTES).then(free_memory).flatten() {
        Some(available) if available < needed => Err(Error::OutOfMemory { needed, available }),
        _ => Ok(()),
    }
}

pub(crate) fn check_device(backend: &dyn Backend, needed: usize) -> Result<()> {
    match backend.free_bytes()? {
        Some(free) if free < needed => Err(Error::DeviceMemory(format!(
            "the fit needs about {} on {backend} but {} is free",
            ByteSize(needed as u64),
            ByteSize(free as u64)
        ))),
        _ => Ok(()),
    }
}

/// What the machine, or its container, has left.
fn free_memory() -> Option<usize> {
    let mut system = sysinfo::System::new();
    system.refresh_memory();
    let contained =
        system.cgroup_limits().map_or(u64::MAX, |limits| limits.total_memory.saturating_sub(limits.rss));
    Some(system.available_memory().min(contained) as usize).filter(|_| system.total_memory() > 0)
}
