//! Fused CPU kernels for TabPFN, behind safe functions on slices. Each call runs on one thread, and a
//! row's result never depends on the rows passed along with it.

mod attention;
mod elementwise;
mod linear;
#[allow(unsafe_code)]
mod machine;
mod math;
#[allow(unsafe_code)]
mod tile;

pub use attention::{Part, Sizes};
use machine::{Available, on_machine};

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

/// The kernels for one instruction set and number format.
#[derive(Clone, Copy)]
pub struct Kernels {
    set: Available,
    /// Whether products are taken in bf16. Sums are always f32.
    pub bf16: bool,
}

/// A linear layer, laid out for the kernels that made it.
pub struct Layer {
    kernels: Kernels,
    panels: linear::Panels,
}

impl Layer {
    /// `x` times the weights plus the bias: after an RMS norm if `normalize`, then GELU if `gelu`, and
    /// then plus `residual`.
    pub fn apply(&self, x: Rows, normalize: bool, gelu: bool, residual: Option<Rows>) -> Vec<f32> {
        on_machine!(self.kernels, |m| linear::linear(m, &self.panels, x, normalize, gelu, residual))
    }
}

impl Kernels {
    /// Each instruction set that this processor has, fastest first, in its own fastest format.
    pub fn available() -> impl Iterator<Item = Self> {
        Available::all().map(|set| Self { set, bf16: set.has_bf16() })
    }

    /// `weight` has a row for each output. `bias` may be empty.
    pub fn layer(self, weight: Rows, bias: &[f32]) -> Layer {
        Layer { kernels: self, panels: on_machine!(self, |m| linear::pack(m, weight, bias)) }
    }

    /// RMS norm of each run of `gain.len()` numbers.
    pub fn rms_norm(self, x: Rows, gain: &[f32]) -> Vec<f32> {
        on_machine!(self, |m| elementwise::rms_norm(m, x, gain))
    }

    /// Rotary positions. The rows of `x` take the first `positions` rows of `cos` and `sin` in turn.
    pub fn rotate(self, x: Rows, positions: usize, cos: Rows, sin: Rows) -> Vec<f32> {
        on_machine!(self, |m| elementwise::rotate(m, x, positions, cos, sin))
    }

    /// `x * scale * (1 + tanh(gate))`
    pub fn gate(self, x: Rows, scale: &[f32], gate: Rows) -> Vec<f32> {
        on_machine!(self, |m| elementwise::gate(m, x, scale, gate))
    }

    /// Lays out keys with heads of `size` as `[groups, heads, keys, words of one key]`.
    pub fn pack_keys(self, keys: Rows, groups: usize, size: usize) -> Vec<f32> {
        on_machine!(self, |m| attention::pack_keys(m, keys, groups, size))
    }

    /// Lays out values with heads of `size` as `[groups, heads, words of keys, size]`.
    pub fn pack_values(self, values: Rows, groups: usize, size: usize) -> Vec<f32> {
        on_machine!(self, |m| attention::pack_values(m, values, groups, size))
    }

    /// Softmax attention within each group. Returns `[queries.count, query heads * value_size]`.
    pub fn attend(self, queries: Rows, parts: &[Part], sizes: &Sizes) -> Vec<f32> {
        on_machine!(self, |m| attention::attend(m, queries, parts, sizes))
    }
}

impl std::fmt::Display for Kernels {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "cpu {} {}", self.set.name(), if self.bf16 { "bf16" } else { "f32" })
    }
}
