//! Every operation in candle's own operators: the twins that the kernels are tested against.

use candle_core::{D, Result, Tensor};
use tabpfn_kernels::NORM_EPSILON;

use super::{Backend, Heads, KeyValues, Linear, LinearWeights, Portable, Precision, Rotation, Scaled, Then};

pub(crate) struct Plain {
    pub block_tokens: usize,
}

fn divide_by_rms(x: &Tensor) -> Result<Tensor> {
    x.broadcast_div(&(x.sqr()?.mean_keepdim(D::Minus1)? + f64::from(NORM_EPSILON))?.sqrt()?)
}

/// `[groups, heads, tokens, size]`
fn by_head(heads: Heads) -> Result<Tensor> {
    let (groups, tokens, _) = heads.tokens.dims3()?;
    heads.tokens.reshape((groups, tokens, (), heads.size))?.transpose(1, 2)?.contiguous()
}

fn repeat_heads(x: &Tensor, heads: usize) -> Result<Tensor> {
    let (groups, own, tokens, size) = x.dims4()?;
    x.unsqueeze(2)?.expand((groups, own, heads / own, tokens, size))?.reshape((groups, heads, tokens, size))
}

impl Linear for LinearWeights {
    fn apply(&self, x: &Tensor, then: Then) -> Result<Tensor> {
        let x = if self.normalize { divide_by_rms(x)? } else { x.contiguous()? };
        let y = x.apply(&candle_nn::Linear::new(self.weight.clone(), self.bias.clone()))?;
        match then {
            Then::Keep => Ok(y),
            Then::Gelu => y.gelu_erf(),
            Then::Add(residual) => y + residual,
        }
    }
}

impl std::fmt::Display for Plain {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("plain f32")
    }
}

impl Backend for Plain {
    fn precision(&self) -> Precision {
        Precision::F32
    }

    fn block_tokens(&self) -> usize {
        self.block_tokens
    }

    fn cache_number_bytes(&self) -> usize {
        size_of::<f32>()
    }

    fn linear(&self, weights: LinearWeights) -> Result<Box<dyn Linear>> {
        Ok(Box::new(weights))
    }

    fn rms_norm(&self, x: &Tensor, gain: &Tensor) -> Result<Tensor> {
        divide_by_rms(&x.reshape(((), gain.elem_count()))?)?.broadcast_mul(gain)?.reshape(x.shape())
    }

    fn rotate(&self, x: &Tensor, rotation: &Rotation) -> Result<Tensor> {
        let heads = by_head(Heads { tokens: x, size: 2 * rotation.cos.dim(1)? })?;
        candle_nn::rotary_emb::rope_slow(&heads, &rotation.cos, &rotation.sin)?
            .transpose(1, 2)?
            .flatten_from(2)
    }

    fn gate(&self, x: &Tensor, scale: &Tensor, gate: &Tensor) -> Result<Tensor> {
        x.broadcast_mul(scale)? * (gate.tanh()? + 1.0)?
    }

    fn key_values(&self, keys: Heads, values: Heads) -> Result<KeyValues> {
        Ok(KeyValues { keys: by_head(keys)?, values: by_head(values)?, key_size: keys.size })
    }

    fn export(&self, part: &KeyValues) -> Result<Portable> {
        let plain = |numbers: &Tensor| Scaled { numbers: numbers.clone(), units: None };
        Ok(Portable { keys: plain(&part.keys), values: plain(&part.values) })
    }

    fn attend(&self, queries: Heads, parts: &[KeyValues]) -> Result<Tensor> {
        let q = (by_head(queries)? / (queries.size as f64).sqrt())?;
        let (keys, values): (Vec<_>, Vec<_>) = parts.iter().map(|part| (&part.keys, &part.values)).unzip();
        let k = repeat_heads(&Tensor::cat(&keys, 2)?, q.dim(1)?)?;
        let v = repeat_heads(&Tensor::cat(&values, 2)?, q.dim(1)?)?;
        let weights = candle_nn::ops::softmax(&q.matmul(&k.t()?)?, D::Minus1)?;
        weights.matmul(&v)?.transpose(1, 2)?.flatten_from(2)
    }
}
