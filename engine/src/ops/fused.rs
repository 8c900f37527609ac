//! The CUDA back end in bf16: hands tensors to the fused kernels. Calls return before the card has done
//! the work.

use std::sync::Arc;

use candle_core::{DType, Device, Result, Tensor};
use tabpfn_kernels::gpu::{Context, Gpu};

use super::{
    Backend, Blocks, Heads, KeyValues, Linear, LinearWeights, Plain, Portable, Precision, Rotation, Then,
};

/// For compiled kernels, cuBLAS and the sums of split contexts.
const SCRATCH_BYTES: usize = 256 << 20;

pub(super) struct Fused {
    pub gpu: Arc<Gpu>,
    pub blocks: Blocks,
}

struct FusedLinear {
    gpu: Arc<Gpu>,
    /// With the matrix in bf16.
    weights: LinearWeights,
}

impl Linear for FusedLinear {
    fn apply(&self, x: &Tensor, then: Then) -> Result<Tensor> {
        let LinearWeights { weight, bias, normalize, .. } = &self.weights;
        let residual = if let Then::Add(residual) = then { Some(residual) } else { None };
        self.gpu.linear(x, (weight, bias.as_ref()), (*normalize, matches!(then, Then::Gelu), residual))
    }
}

impl std::fmt::Display for Fused {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{} bf16", self.gpu.name())
    }
}

impl Backend for Fused {
    fn precision(&self) -> Precision {
        Precision::Bf16
    }

    fn device(&self) -> &Device {
        self.gpu.device()
    }

    fn block_tokens(&self) -> usize {
        self.blocks.tokens
    }

    fn gpu_rows(&self) -> Option<usize> {
        Some(self.blocks.rows)
    }

    fn free_bytes(&self) -> Result<Option<usize>> {
        Ok(self.gpu.free_bytes()?.map(|free| free.saturating_sub(SCRATCH_BYTES)))
    }

    fn cache_number_bytes(&self) -> usize {
        DType::BF16.size_in_bytes()
    }

    fn linear(&self, weights: LinearWeights) -> Result<Box<dyn Linear>> {
        let weight = weights.weight.contiguous()?;
        if weights.exact {
            return Ok(Box::new(LinearWeights { weight, ..weights }));
        }
        let weights = LinearWeights { weight: weight.to_dtype(DType::BF16)?, ..weights };
        Ok(Box::new(FusedLinear { gpu: self.gpu.clone(), weights }))
    }

    fn rms_norm(&self, x: &Tensor, gain: &Tensor) -> Result<Tensor> {
        self.gpu.rms_norm(x, gain)
    }

    fn rotate(&self, x: &Tensor, rotation: &Rotation) -> Result<Tensor> {
        self.gpu.rotate(x, &rotation.cos, &rotation.sin)
    }

    fn gate(&self, x: &Tensor, scale: &Tensor, gate: &Tensor) -> Result<Tensor> {
        self.gpu.gate(x, scale, gate)
    }

    fn key_values(&self, keys: Heads, values: Heads) -> Result<KeyValues> {
        let split = |heads: Heads| self.gpu.split_heads(heads.tokens, heads.size);
        Ok(KeyValues { keys: split(keys)?, values: split(values)?, key_size: keys.size })
    }

    fn attend(&self, queries: Heads, parts: &[KeyValues]) -> Result<Tensor> {
        self.attend_each(queries, &[parts])
    }

    fn attend_each(&self, queries: Heads, contexts: &[&[KeyValues]]) -> Result<Tensor> {
        let joined = contexts.iter().map(|parts| KeyValues::join_keys(parts)).collect::<Result<Vec<_>>>()?;
        let contexts: Vec<_> =
            joined.iter().map(|own| Context { keys: &own.keys, values: &own.values }).collect();
        self.gpu.attend(queries.tokens, &contexts)
    }

    fn export(&self, part: &KeyValues) -> Result<Portable> {
        Plain { block_tokens: self.blocks.tokens }.export(part)
    }
}
