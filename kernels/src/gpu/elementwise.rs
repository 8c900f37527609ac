//! Launches the kernels of `elementwise.cu`, and builds a linear layer from them and cuBLAS.

use candle_core::{DType, Result, Tensor, bail};

use super::{Gpu, Launch, Program, count};

impl Gpu {
    /// `x` times a bf16 `weight` of `[outputs, inputs]`, plus `bias`: after an RMS norm if `normalize`,
    /// then GELU if `gelu`, and then plus `residual`. Only another product reads GELU's result, so that
    /// is bf16, as `x` may be unless it is to be normalised.
    pub fn linear(
        &self,
        x: &Tensor,
        (weight, bias): (&Tensor, Option<&Tensor>),
        (normalize, gelu, residual): (bool, bool, Option<&Tensor>),
    ) -> Result<Tensor> {
        let (groups, tokens, inputs) = x.dims3()?;
        let x = match x.dtype() {
            _ if normalize => self.normalize(x, None, inputs, DType::BF16)?,
            DType::BF16 => x.clone(),
            _ => self.finish(x, None, false, None, DType::BF16)?,
        };
        let y = self.driver.multiply(&x.reshape((groups * tokens, inputs))?, weight)?;
        let y = y.reshape((groups, tokens, ()))?;
        if bias.is_none() && !gelu && residual.is_none() {
            return Ok(y);
        }
        self.finish(&y, bias, gelu, residual, if gelu { DType::BF16 } else { DType::F32 })
    }

    /// RMS norm of each run of `gain.len()` channels.
    pub fn rms_norm(&self, x: &Tensor, gain: &Tensor) -> Result<Tensor> {
        self.normalize(x, Some(gain), gain.elem_count(), DType::F32)
    }

    /// Rotary positions, from `cos` and `sin` of `[positions, head size / 2]`.
    pub fn rotate(&self, x: &Tensor, cos: &Tensor, sin: &Tensor) -> Result<Tensor> {
        let (tokens, half) = (x.dim(1)?, cos.dim(1)?);
        runs(x, 2 * half)?;
        let (cos, sin) = (cos.narrow(0, 0, tokens)?.unsqueeze(0)?, sin.narrow(0, 0, tokens)?.unsqueeze(0)?);
        let (cos, sin) = (self.rows(&cos, (1, tokens, half))?, self.rows(&sin, (1, tokens, half))?);
        // SAFETY: both tables have a row for each position, and a row of `x` is whole heads.
        unsafe {
            self.by_row("rotate_heads", x, DType::F32, &[cos, sin, [tokens as u64, half as u64]].concat())
        }
    }

    /// `x * scale * (1 + tanh(gate))`
    pub fn gate(&self, x: &Tensor, scale: &Tensor, gate: &Tensor) -> Result<Tensor> {
        let [gate, stride] = self.rows(gate, x.dims3()?)?;
        let scale = self.dense(Some(scale), DType::F32, x.dim(2)?)?;
        // SAFETY: `gate` has the shape of `x`, and `scale` a number for each channel.
        unsafe { self.by_row("gate_queries", x, DType::F32, &[gate, stride, scale]) }
    }

    /// Keys or values as [`Self::attend`] takes them: bf16 of `[groups, heads, tokens, size]`.
    pub fn split_heads(&self, x: &Tensor, size: usize) -> Result<Tensor> {
        let ((groups, tokens, _), heads) = (x.dims3()?, runs(x, size)?);
        // SAFETY: a row is whole heads, so the kernel only reorders the numbers of each group.
        let split = unsafe { self.by_row("split_heads", x, DType::BF16, &[tokens as u64, size as u64])? };
        split.reshape((groups, heads, tokens, size))
    }

    fn normalize(&self, x: &Tensor, gain: Option<&Tensor>, run: usize, dtype: DType) -> Result<Tensor> {
        runs(x, run)?;
        // SAFETY: a row is whole runs, and a gain is as long as one.
        unsafe { self.by_row("normalize", x, dtype, &[self.dense(gain, DType::F32, run)?, run as u64]) }
    }

    fn finish(
        &self,
        x: &Tensor,
        bias: Option<&Tensor>,
        gelu: bool,
        residual: Option<&Tensor>,
        dtype: DType,
    ) -> Result<Tensor> {
        let bias = self.dense(bias, DType::F32, x.dim(2)?)?;
        let [residual, stride] = residual.map_or(Ok([0, 0]), |residual| self.rows(residual, x.dims3()?))?;
        // SAFETY: a bias has a number for each channel, and a residual the shape of `x`.
        unsafe { self.by_row("finish", x, dtype, &[bias, gelu.into(), residual, stride]) }
    }

    /// Runs a kernel that makes as many numbers as `x` has.
    ///
    /// # Safety
    /// The kernel's struct must be an `Output`, the `Rows` of `x`, and `rest`, which must fit `x`.
    unsafe fn by_row(&self, kernel: &'static str, x: &Tensor, dtype: DType, rest: &[u64]) -> Result<Tensor> {
        let (shape, warps) = (x.dims3()?, self.source.tuning.row_warps as u32);
        let (rows, width, input) = (count(shape.0 * shape.1)?, count(shape.2)?, self.rows(x, shape)?);
        let launch = Launch {
            program: Program::Elementwise,
            kernel,
            blocks: rows.div_ceil(warps),
            threads: 32 * warps,
        };
        // SAFETY: every kernel writes all of its output, and the caller vouches for `rest`.
        unsafe {
            let y = self.driver.empty(shape.into(), dtype)?;
            let output = [self.driver.address(&y)?, (dtype == DType::BF16).into(), rows.into(), width.into()];
            self.driver.launch(&self.source, launch, &[&output[..], &input, rest].concat())?;
            Ok(y)
        }
    }
}

/// How many runs of `size` channels a token has.
pub(super) fn runs(x: &Tensor, size: usize) -> Result<usize> {
    let width = x.dim(2)?;
    if size == 0 || !width.is_multiple_of(size) {
        bail!("a GPU kernel cannot cut {width} channels into runs of {size}")
    }
    Ok(width / size)
}
