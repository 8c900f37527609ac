//! The pre-norm transformer block that all three stages are made of.

use std::sync::Arc;

use candle_core::{Result, Tensor};
use parking_lot::Mutex;

use super::config::Version;
use super::load::Loader;
use crate::error::Loaded;
use crate::ops::{Backend, Heads, KeyValues, Linear, LinearWeights, Rotation, Then};

/// Linear, GELU, linear.
pub(super) struct Mlp(pub Box<dyn Linear>, pub Box<dyn Linear>);

impl Mlp {
    /// The MLP of a residual branch, with its norm.
    pub fn load(from: &mut Loader, name: &str, norm: &str, width: usize) -> Loaded<Self> {
        let hidden = width * from.config.ff_factor;
        let gain = from.gain(norm, width)?;
        let up = from.matrix(&format!("{name}.0"), width, hidden)?;
        let down = from.matrix(&format!("{name}.2"), hidden, width)?;
        Ok(Self(from.normed_linear(&gain, up)?, from.linear(down)?))
    }

    pub fn apply(&self, x: &Tensor, then: Then) -> Result<Tensor> {
        self.1.apply(&self.0.apply(x, Then::Gelu)?, then)
    }
}

/// Scales queries by the length of their context, so that attention stays sharp as it grows.
pub(super) struct QueryScale {
    base: Mlp,
    query: Mlp,
    /// The last length, and what `base` made of it.
    last: Mutex<Option<(usize, Tensor)>>,
}

impl QueryScale {
    pub fn load(from: &mut Loader, parent: &str, heads: usize, size: usize) -> Loaded<Self> {
        let hidden = from.config.softmax_scaling_mlp_hidden_dim;
        let mut mlp = |name: &str, inputs, outputs, exact| -> Loaded<Mlp> {
            let up = from.affine(&format!("{parent}.softmax_scaling_layer.{name}.0"), inputs, hidden)?;
            let down = from.affine(&format!("{parent}.softmax_scaling_layer.{name}.2"), hidden, outputs)?;
            Ok(Mlp(
                from.linear(LinearWeights { exact, ..up })?,
                from.linear(LinearWeights { exact, ..down })?,
            ))
        };
        Ok(Self {
            base: mlp("base_mlp", 1, heads * size, true)?,
            query: mlp("query_mlp", size, size, false)?,
            last: Mutex::default(),
        })
    }

    pub fn apply(&self, backend: &dyn Backend, queries: Heads, context: &[KeyValues]) -> Result<Tensor> {
        let q = queries.tokens;
        let length = context.iter().map(KeyValues::len).sum::<usize>();
        let known = self.last.lock().clone();
        let base = match known {
            Some((last, base)) if last == length => base,
            _ => {
                let base =
                    self.base.apply(&Tensor::new(&[[[(length as f32).ln()]]], q.device())?, Then::Keep)?;
                *self.last.lock() = Some((length, base.clone()));
                base
            }
        };
        let gate = self.query.apply(&q.reshape((1, (), queries.size))?, Then::Keep)?;
        backend.gate(q, &base, &gate.reshape(q.shape())?)
    }
}

/// Where a block's tensors are in the checkpoint, and its sizes.
pub(super) struct BlockSpec<'a> {
    pub name: String,
    pub attention: &'a str,
    /// The norms before the queries, before the keys and values, and before the MLP.
    pub norms: [&'a str; 3],
    pub width: usize,
    pub heads: usize,
    pub kv_heads: usize,
    pub scaled: bool,
}

pub(super) struct Block {
    backend: Arc<dyn Backend>,
    head_size: usize,
    query: Box<dyn Linear>,
    key_value: Box<dyn Linear>,
    /// TabPFN-3.5 norms each head of queries and of keys.
    query_norm: Option<Tensor>,
    key_norm: Option<Tensor>,
    scale: Option<QueryScale>,
    out: Box<dyn Linear>,
    mlp: Mlp,
}

impl Block {
    pub fn load(from: &mut Loader, spec: BlockSpec) -> Loaded<Self> {
        let BlockSpec { name, width, heads, kv_heads, .. } = spec;
        let (attention, head_size) = (format!("{name}.{}", spec.attention), width / heads);
        let [query_norm, context_norm, mlp_norm] = spec.norms.map(|norm| format!("{name}.{norm}"));
        let query_gain = from.gain(&query_norm, width)?;
        let context_gain =
            if context_norm == query_norm { query_gain.clone() } else { from.gain(&context_norm, width)? };

        let mut projection = |kind: &str, heads: usize| {
            from.matrix(&format!("{attention}.{kind}_projection"), width, heads * head_size)
        };
        let (query, out) = (projection("q", heads)?, projection("out", heads)?);
        let (key, value) = (projection("k", kv_heads)?, projection("v", kv_heads)?);
        let key_value = LinearWeights { weight: Tensor::cat(&[&key.weight, &value.weight], 0)?, ..key };

        let has_head_norms = from.config.version == Version::V3_5;
        let mut head_norm = |kind: &str| {
            has_head_norms.then(|| from.gain(&format!("{attention}.{kind}_norm"), head_size)).transpose()
        };
        Ok(Self {
            query_norm: head_norm("q")?,
            key_norm: head_norm("k")?,
            backend: from.backend.clone(),
            head_size,
            query: from.normed_linear(&query_gain, query)?,
            key_value: from.normed_linear(&context_gain, key_value)?,
            scale: spec.scaled.then(|| QueryScale::load(from, &attention, heads, head_size)).transpose()?,
            out: from.linear(out)?,
            mlp: Mlp::load(from, &format!("{name}.mlp"), &mlp_norm, width)?,
        })
    }

    /// What other tokens see of `context` when they attend to it.
    pub fn key_values(&self, context: &Tensor, rotation: Option<&Rotation>) -> Result<KeyValues> {
        let both = self.key_value.apply(context, Then::Keep)?;
        let width = both.dim(2)? / 2;
        let keys = self.position_and_norm(both.narrow(2, 0, width)?, rotation, &self.key_norm)?;
        self.backend.key_values(self.heads(&keys), self.heads(&both.narrow(2, width, width)?))
    }

    /// What the tokens `x` look for in `context`.
    pub fn queries(&self, x: &Tensor, context: &[KeyValues], rotation: Option<&Rotation>) -> Result<Tensor> {
        let queries = self.position_and_norm(self.query.apply(x, Then::Keep)?, rotation, &self.query_norm)?;
        match &self.scale {
            Some(scale) => scale.apply(&*self.backend, self.heads(&queries), context),
            None => Ok(queries),
        }
    }

    /// Attention, then the MLP, each added to `x`. There is a context for each member whose groups `x` has.
    pub fn update(
        &self,
        x: &Tensor,
        contexts: &[&[KeyValues]],
        rotation: Option<&Rotation>,
    ) -> Result<Tensor> {
        let queries = self.queries(x, contexts[0], rotation)?;
        let x = self.out.apply(&self.backend.attend_each(self.heads(&queries), contexts)?, Then::Add(x))?;
        self.mlp.apply(&x, Then::Add(&x))
    }

    fn position_and_norm(
        &self,
        mut x: Tensor,
        rotation: Option<&Rotation>,
        norm: &Option<Tensor>,
    ) -> Result<Tensor> {
        if let Some(rotation) = rotation {
            x = self.backend.rotate(&x, rotation)?;
        }
        match norm {
            Some(gain) => self.backend.rms_norm(&x, gain),
            None => Ok(x),
        }
    }

    fn heads<'a>(&self, tokens: &'a Tensor) -> Heads<'a> {
        Heads { tokens, size: self.head_size }
    }
}
