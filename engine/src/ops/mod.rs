//! The fused operations that the network is written in.
//!
//! Tokens are f32 tensors of `[groups, tokens, width]`, with attention heads side by side in `width`.
//! Attention stays within a group: a column, a row, or the whole table. Every operation gives a token
//! a result that does not depend on the tokens passed along with it; on a GPU, beyond rounding.

mod cpu;
mod device;
#[cfg(any(feature = "cuda", test))]
mod fused;
#[cfg(test)]
pub(crate) mod gpu_tests;
mod plain;
mod portable;
#[cfg(test)]
mod tests;
mod twins;

use candle_core::{Result, Tensor};
use serde::{Deserialize, Serialize};

pub(crate) use cpu::Cpu;
pub use device::Device;
pub(crate) use plain::Plain;
pub(crate) use portable::{Portable, Scaled};

/// The number format of matrix products. All other arithmetic is f32.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Precision {
    /// The processor's fastest: bf16 with AVX-512 bf16, i16 with AVX2 but no AVX-512, else f32. On
    /// CUDA it is bf16, and on Metal f32.
    #[default]
    Auto,
    /// Matches the reference package's f32 mode.
    F32,
    /// Halves the cache. Emulated, and so slower than f32, without AVX-512 bf16.
    Bf16,
    /// Scaled 16-bit integers. Halves the cache, and is closer to f32 than bf16 is. Emulated without AVX2.
    I16,
}

/// The most ensemble members in one pass.
pub(crate) const MOST_MEMBERS: usize = 32;

/// How much a GPU is given at once.
#[derive(Clone, Copy)]
struct Blocks {
    rows: usize,
    tokens: usize,
}

/// Displays as its device, instruction set and precision.
pub(crate) trait Backend: std::fmt::Display + Send + Sync {
    /// Never [`Precision::Auto`].
    fn precision(&self) -> Precision;

    /// How many tokens to pass to an operation at once.
    fn block_tokens(&self) -> usize;

    /// Where tensors are.
    fn device(&self) -> &candle_core::Device {
        &candle_core::Device::Cpu
    }

    /// How many rows a GPU takes at once, counting all members. It wants few large operations, and keeps
    /// keys and values as `[groups, heads, keys, size]`.
    fn gpu_rows(&self) -> Option<usize> {
        None
    }

    /// A GPU's free memory, less what operations need for themselves.
    fn free_bytes(&self) -> Result<Option<usize>> {
        Ok(None)
    }

    /// Bytes per number in [`KeyValues`].
    fn cache_number_bytes(&self) -> usize;

    fn linear(&self, weights: LinearWeights) -> Result<Box<dyn Linear>>;

    /// RMS norm of each run of `gain.len()` channels.
    fn rms_norm(&self, x: &Tensor, gain: &Tensor) -> Result<Tensor>;

    /// Rotary positions: turns channel `i` of each head with channel `i + head_size / 2`.
    fn rotate(&self, x: &Tensor, rotation: &Rotation) -> Result<Tensor>;

    /// `x * scale * (1 + tanh(gate))`, with one `scale` for each channel.
    fn gate(&self, x: &Tensor, scale: &Tensor, gate: &Tensor) -> Result<Tensor>;

    /// Lays out keys and values for [`Self::attend`]. One value head may serve all key heads.
    fn key_values(&self, keys: Heads, values: Heads) -> Result<KeyValues>;

    /// Softmax attention over the keys of all `parts`. Neighbouring query heads share a key head
    /// when there are fewer of those. The result may be in bf16, which a linear layer takes.
    fn attend(&self, queries: Heads, parts: &[KeyValues]) -> Result<Tensor>;

    /// [`Self::attend`] for up to [`MOST_MEMBERS`] contexts of one shape, which serve the groups in turn.
    fn attend_each(&self, queries: Heads, contexts: &[&[KeyValues]]) -> Result<Tensor> {
        let groups = queries.tokens.dim(0)? / contexts.len();
        let attend = |(index, parts): (usize, &&[KeyValues])| {
            self.attend(
                Heads { tokens: &queries.tokens.narrow(0, index * groups, groups)?, ..queries },
                parts,
            )
        };
        Tensor::cat(&contexts.iter().enumerate().map(attend).collect::<Result<Vec<_>>>()?, 0)
    }

    /// The parts of a context as they are best kept: for a GPU, in one piece.
    fn gather(&self, parts: Vec<KeyValues>) -> Result<Vec<KeyValues>> {
        if self.gpu_rows().is_some() && parts.len() > 1 {
            Ok(vec![KeyValues::join_keys(&parts)?])
        } else {
            Ok(parts)
        }
    }

    /// Loses nothing, so that [`Self::import`] gives back the same bits.
    fn export(&self, part: &KeyValues) -> Result<Portable>;

    /// Takes what any back end exported.
    fn import(&self, part: &Portable) -> Result<KeyValues> {
        convert(self, part)
    }
}

/// Imports by way of f32.
fn convert(backend: &(impl Backend + ?Sized), part: &Portable) -> Result<KeyValues> {
    let tokens = |side: &Scaled| side.to_tokens()?.to_device(backend.device());
    let keys = Heads { tokens: &tokens(&part.keys)?, size: part.keys.numbers.dim(3)? };
    backend.key_values(keys, Heads { tokens: &tokens(&part.values)?, size: part.values.numbers.dim(3)? })
}

fn tensor_bytes(tensor: &Tensor) -> usize {
    tensor.elem_count() * tensor.dtype().size_in_bytes()
}

pub(crate) struct LinearWeights {
    /// `[outputs, inputs]`
    pub weight: Tensor,
    pub bias: Option<Tensor>,
    /// Whether inputs are first divided by their root mean square.
    pub normalize: bool,
    /// Whether to stay in f32 whatever the precision.
    pub exact: bool,
}

pub(crate) trait Linear: Send + Sync {
    fn apply(&self, x: &Tensor, then: Then) -> Result<Tensor>;
}

/// What a linear layer does with its product.
#[derive(Clone, Copy)]
pub(crate) enum Then<'a> {
    Keep,
    /// The result may be in bf16, which another linear layer takes.
    Gelu,
    Add(&'a Tensor),
}

/// Tokens whose width is split into attention heads.
#[derive(Clone, Copy)]
pub(crate) struct Heads<'a> {
    pub tokens: &'a Tensor,
    pub size: usize,
}

/// Cosines and sines of `[positions, head_size / 2]`.
pub(crate) struct Rotation {
    pub cos: Tensor,
    pub sin: Tensor,
}

/// Keys and values of `[groups, heads, _, _]`. The layout of the last two axes is the back end's own.
#[derive(Clone)]
pub(crate) struct KeyValues {
    keys: Tensor,
    values: Tensor,
    key_size: usize,
}

impl KeyValues {
    /// Keys in each group.
    pub fn len(&self) -> usize {
        self.keys.dims()[2]
    }

    pub fn bytes(&self) -> usize {
        tensor_bytes(&self.keys) + tensor_bytes(&self.values)
    }

    pub fn groups(&self, range: std::ops::Range<usize>) -> Result<Self> {
        self.map(|tensor| tensor.narrow(0, range.start, range.len()))
    }

    /// Copies the first heads, so that the others can be freed.
    pub fn first_heads(&self, heads: usize) -> Result<Self> {
        self.map(|tensor| tensor.narrow(1, 0, heads)?.force_contiguous())
    }

    pub fn join_groups(parts: &[&Self]) -> Result<Self> {
        Self::join(parts, 0)
    }

    /// Only for a GPU's layout.
    fn join_keys(parts: &[Self]) -> Result<Self> {
        Self::join(&Vec::from_iter(parts), 2)
    }

    fn join(parts: &[&Self], axis: usize) -> Result<Self> {
        let (keys, values): (Vec<_>, Vec<_>) = parts.iter().map(|part| (&part.keys, &part.values)).unzip();
        Ok(Self {
            keys: Tensor::cat(&keys, axis)?,
            values: Tensor::cat(&values, axis)?,
            key_size: parts[0].key_size,
        })
    }

    fn map(&self, change: impl Fn(&Tensor) -> Result<Tensor>) -> Result<Self> {
        Ok(Self { keys: change(&self.keys)?, values: change(&self.values)?, key_size: self.key_size })
    }
}
