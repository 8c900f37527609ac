//! The kernels' memory.

use std::cell::Cell;
use std::ops::{Deref, DerefMut};

pub(crate) const LINE_WORDS: usize = 16;

/// Starts on a cache line, so that no vector load straddles two.
#[derive(Default)]
pub(crate) struct Aligned {
    storage: Vec<f32>,
    start: usize,
}

impl Aligned {
    pub fn zeros(len: usize) -> Self {
        let storage = vec![0.0; len + LINE_WORDS];
        let start = (storage.as_ptr().addr() / size_of::<f32>()).wrapping_neg() % LINE_WORDS;
        Self { storage, start }
    }
}

impl Deref for Aligned {
    type Target = [f32];

    #[inline(always)]
    fn deref(&self) -> &[f32] {
        &self.storage[self.start..]
    }
}

impl DerefMut for Aligned {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [f32] {
        &mut self.storage[self.start..]
    }
}

thread_local!(static SPARE: Cell<Aligned> = Cell::default());

/// Working memory that a thread keeps from one kernel to the next, still in cache and never cleared.
pub(crate) struct Scratch(pub Aligned);

impl Scratch {
    /// At least `len` words of any content.
    pub fn take(len: usize) -> Self {
        let spare = SPARE.take();
        Self(if spare.len() >= len { spare } else { Aligned::zeros(len) })
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        SPARE.set(std::mem::take(&mut self.0));
    }
}

/// Room for a kernel's output, of any content. Clearing it would take 7% of a small network's time.
pub(crate) fn unwritten(len: usize) -> Vec<f32> {
    // Tests have this feature, and so notice a number that a kernel does not write.
    if cfg!(any(feature = "emulator", not(any(target_arch = "x86_64", target_arch = "aarch64")))) {
        return vec![f32::NAN; len];
    }
    let mut numbers = Vec::<f32>::with_capacity(len);
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    // SAFETY: the empty assembly may write anywhere in the allocation, so the compiler takes it for
    // initialised, and any bits are an f32. Kernels write each number before they read it.
    unsafe {
        std::arch::asm!("/* {0} */", in(reg) numbers.as_mut_ptr(), options(nostack, preserves_flags));
        numbers.set_len(len);
    }
    numbers
}
