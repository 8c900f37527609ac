//! The plain twins as a GPU back end, in f32: all that Metal has, and CUDA's exact mode.

use candle_core::{Device, Result, Tensor};

use super::{Backend, Blocks, Heads, KeyValues, Linear, LinearWeights, Plain, Portable, Precision, Rotation};

pub(super) struct Twins {
    pub name: String,
    pub device: Device,
    pub blocks: Blocks,
    /// The device's free memory, if it can tell.
    pub free_bytes: Box<dyn Fn() -> Result<Option<usize>> + Send + Sync>,
}

/// Attention holds this many scores at once for each token of a block.
const SCORES_PER_TOKEN: usize = 256;
/// A softmax in plain operators holds about this many copies of them.
const SCORE_COPIES: usize = 5;

impl Twins {
    fn plain(&self) -> Plain {
        Plain { block_tokens: self.blocks.tokens }
    }

    fn most_scores(&self) -> usize {
        SCORES_PER_TOKEN * self.blocks.tokens
    }
}

impl std::fmt::Display for Twins {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{} f32", self.name)
    }
}

impl Backend for Twins {
    fn precision(&self) -> Precision {
        Precision::F32
    }

    fn device(&self) -> &Device {
        &self.device
    }

    fn block_tokens(&self) -> usize {
        self.blocks.tokens
    }

    fn gpu_rows(&self) -> Option<usize> {
        Some(self.blocks.rows)
    }

    fn free_bytes(&self) -> Result<Option<usize>> {
        let scores = SCORE_COPIES * self.most_scores() * size_of::<f32>();
        Ok((self.free_bytes)()?.map(|free| free.saturating_sub(scores)))
    }

    fn cache_number_bytes(&self) -> usize {
        size_of::<f32>()
    }

    fn linear(&self, weights: LinearWeights) -> Result<Box<dyn Linear>> {
        self.plain().linear(LinearWeights { weight: weights.weight.contiguous()?, ..weights })
    }

    fn rms_norm(&self, x: &Tensor, gain: &Tensor) -> Result<Tensor> {
        self.plain().rms_norm(x, gain)
    }

    fn rotate(&self, x: &Tensor, rotation: &Rotation) -> Result<Tensor> {
        self.plain().rotate(x, rotation)
    }

    fn gate(&self, x: &Tensor, scale: &Tensor, gate: &Tensor) -> Result<Tensor> {
        self.plain().gate(x, scale, gate)
    }

    fn key_values(&self, keys: Heads, values: Heads) -> Result<KeyValues> {
        self.plain().key_values(keys, values)
    }

    /// A few queries at a time, so that scores never grow to rows by rows.
    fn attend(&self, queries: Heads, parts: &[KeyValues]) -> Result<Tensor> {
        let (context, (groups, tokens, width)) = ([KeyValues::join_keys(parts)?], queries.tokens.dims3()?);
        let step = (self.most_scores() / (groups * width / queries.size * context[0].len())).max(1);
        let attend = |start: usize| {
            let some = queries.tokens.narrow(1, start, step.min(tokens - start))?;
            self.plain().attend(Heads { tokens: &some, ..queries }, &context)
        };
        Tensor::cat(&(0..tokens).step_by(step).map(attend).collect::<Result<Vec<_>>>()?, 1)
    }

    fn export(&self, part: &KeyValues) -> Result<Portable> {
        self.plain().export(part)
    }
}
