//! Fused CPU kernels for TabPFN, behind safe functions on slices. Each call runs on one thread, and a
//! row's result never depends on the rows passed along with it. `gpu` has those for CUDA.

mod attention;
#[allow(unsafe_code)]
mod buffers;
mod elementwise;
#[cfg(any(feature = "cuda", feature = "emulator"))]
#[allow(unsafe_code)]
pub mod gpu;
mod linear;
#[allow(unsafe_code)]
mod machine;
mod math;
mod packing;
#[allow(unsafe_code)]
mod tile;
mod transpose;

pub use attention::{Part, Sizes};
use machine::{Available, Machine, on_machine};
pub use packing::Packing;

/// PyTorch's default for an f32 RMS norm. A checkpoint does not hold it.
pub const NORM_EPSILON: f32 = f32::EPSILON;

/// Evenly spaced rows of numbers. There is at least one of each.
#[derive(Clone, Copy)]
pub struct Rows<'a> {
    pub numbers: &'a [f32],
    pub count: usize,
    pub width: usize,
    pub stride: usize,
}

impl<'a> Rows<'a> {
    #[inline(always)]
    pub fn row(&self, index: usize) -> &'a [f32] {
        &self.numbers[index * self.stride..][..self.width]
    }
}

/// The numbers that matrix products multiply. All other arithmetic is f32.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    F32,
    Bf16,
    /// Integers, with a scale for each row.
    I16,
}

/// The kernels for one instruction set and number format.
#[derive(Clone, Copy)]
pub struct Kernels(Available);

/// A linear layer, laid out for the kernels that made it.
pub struct Layer {
    kernels: Kernels,
    panels: linear::Panels,
}

impl Layer {
    /// `x` times the weights plus the bias: after an RMS norm if `normalize`, then GELU if `gelu`, and
    /// then plus `residual`.
    pub fn apply(&self, x: Rows, normalize: bool, gelu: bool, residual: Option<Rows>) -> Vec<f32> {
        on_machine!(self.kernels.0, |m| linear::linear(m, &self.panels, x, normalize, gelu, residual))
    }
}

impl Kernels {
    /// All that this processor can run, fastest first. Every format is among them.
    pub fn available() -> impl Iterator<Item = Self> {
        Available::all().map(Self)
    }

    pub fn format(self) -> Format {
        self.0.set_and_format().1
    }

    /// `weight` has a row for each output. `bias` may be empty.
    pub fn layer(self, weight: Rows, bias: &[f32]) -> Layer {
        Layer { kernels: self, panels: on_machine!(self.0, |m| linear::pack(m, weight, bias)) }
    }

    /// RMS norm of each run of `gain.len()` numbers.
    pub fn rms_norm(self, x: Rows, gain: &[f32]) -> Vec<f32> {
        on_machine!(self.0, |m| elementwise::rms_norm(m, x, gain))
    }

    /// Rotary positions. The rows of `x` take the first `positions` rows of `cos` and `sin` in turn.
    pub fn rotate(self, x: Rows, positions: usize, cos: Rows, sin: Rows) -> Vec<f32> {
        on_machine!(self.0, |m| elementwise::rotate(m, x, positions, cos, sin))
    }

    /// `x * scale * (1 + tanh(gate))`
    pub fn gate(self, x: Rows, scale: &[f32], gate: Rows) -> Vec<f32> {
        on_machine!(self.0, |m| elementwise::gate(m, x, scale, gate))
    }

    /// Lays out keys with heads of `size` as `[groups, heads, keys, words of one key]`.
    pub fn pack_keys(self, keys: Rows, groups: usize, size: usize) -> Vec<f32> {
        on_machine!(self.0, |m| attention::pack_keys(m, keys, groups, size))
    }

    /// Lays out values with heads of `size` as `[groups, heads, words of keys, size]`.
    pub fn pack_values(self, values: Rows, groups: usize, size: usize) -> Vec<f32> {
        on_machine!(self.0, |m| attention::pack_values(m, values, groups, size))
    }

    /// Softmax attention within each group. Returns `[queries.count, query heads * value_size]`.
    pub fn attend(self, queries: Rows, parts: &[Part], sizes: &Sizes) -> Vec<f32> {
        on_machine!(self.0, |m| attention::attend(m, queries, parts, sizes))
    }
}

impl std::fmt::Display for Kernels {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let (set, format) = self.0.set_and_format();
        write!(f, "cpu {set} {}", format!("{format:?}").to_lowercase())
    }
}
