//! Fused GPU kernels behind safe functions on candle tensors, in bf16 with f32 sums.
//!
//! The source is in `kernels/cuda` and is compiled on first use. Launches return at once and run in
//! order. Tokens are `[groups, tokens, width]`.

mod attention;
#[cfg(feature = "cuda")]
mod cuda;
mod elementwise;
#[cfg(feature = "emulator")]
mod emulator;
mod source;

use candle_core::{DType, Device, Result, Shape, Tensor, bail};

pub use attention::Context;
use source::{Program, Source};

/// A card, or the emulator of one.
trait Driver: Send + Sync {
    fn device(&self) -> &Device;

    fn name(&self) -> String;

    fn multiprocessors(&self) -> usize;

    fn free_bytes(&self) -> Result<Option<usize>>;

    /// Where a tensor's first number is. It must be f32 or bf16, and on this device.
    fn address(&self, tensor: &Tensor) -> Result<u64>;

    /// An f32 or bf16 tensor for a kernel to fill.
    ///
    /// # Safety
    /// Nothing may read a number before it is written.
    unsafe fn empty(&self, shape: Shape, dtype: DType) -> Result<Tensor>;

    /// # Safety
    /// `arguments` must be the kernel's struct, with addresses that cover all that it reads and writes.
    unsafe fn launch(&self, source: &Source, launch: Launch, arguments: &[u64]) -> Result<()>;

    /// `[rows, inputs]` times the transpose of `[outputs, inputs]`, from bf16 to f32.
    fn multiply(&self, x: &Tensor, weight: &Tensor) -> Result<Tensor>;
}

#[derive(Clone, Copy)]
struct Launch {
    program: Program,
    kernel: &'static str,
    blocks: u32,
    threads: u32,
}

/// The kernels on one card.
pub struct Gpu {
    driver: Box<dyn Driver>,
    source: Source,
}

impl Gpu {
    fn new(driver: impl Driver + 'static) -> Result<Self> {
        Ok(Self { driver: Box::new(driver), source: Source::read()? })
    }

    /// Where tensors must be.
    pub fn device(&self) -> &Device {
        self.driver.device()
    }

    /// Such as `cuda:0 NVIDIA H100`.
    pub fn name(&self) -> String {
        self.driver.name()
    }

    /// How many rows, and how many tokens, to pass at once.
    pub fn block_sizes(&self) -> (usize, usize) {
        (self.source.tuning.block_rows, self.source.tuning.block_tokens)
    }

    /// The device memory that this process could still allocate.
    pub fn free_bytes(&self) -> Result<Option<usize>> {
        self.driver.free_bytes()
    }

    /// The address of a dense tensor, or null.
    fn dense(&self, tensor: Option<&Tensor>, dtype: DType, len: usize) -> Result<u64> {
        let Some(tensor) = tensor else { return Ok(0) };
        if !tensor.is_contiguous() || tensor.dtype() != dtype || tensor.elem_count() != len {
            bail!("a GPU kernel needs {len} dense numbers of {dtype:?}, not {:?}", tensor.layout())
        }
        self.driver.address(tensor)
    }

    /// The `Rows` of the kernels: an address and a stride. The tensor may be a slice of a wider one.
    fn rows(&self, tensor: &Tensor, shape: (usize, usize, usize)) -> Result<[u64; 2]> {
        let ((groups, tokens, width), strides) = (tensor.dims3()?, tensor.stride());
        let stride = if tokens > 1 { strides[1] } else { strides[0] };
        let evenly_spaced = (groups == 1 || strides[0] == tokens * stride) && (width == 1 || strides[2] == 1);
        if !evenly_spaced || tensor.dtype() != DType::F32 || (groups, tokens, width) != shape {
            bail!("a GPU kernel needs evenly spaced f32 rows of {shape:?}, not {:?}", tensor.layout())
        }
        Ok([self.driver.address(tensor)?, stride as u64])
    }
}

/// Kernels count rows, channels and blocks in an `int`, and divide by them.
fn count(size: usize) -> Result<u32> {
    if size == 0 || size > 1 << 30 {
        bail!("a GPU kernel takes sizes from 1 to 2^30, not {size}")
    }
    Ok(size as u32)
}
