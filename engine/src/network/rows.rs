//! Stage 2: within each row, CLS tokens gather the cells into one embedding.

use std::sync::Arc;

use candle_core::{Result, Tensor};

use super::block::{Block, BlockSpec};
use super::load::Loader;
use super::split;
use crate::error::Loaded;
use crate::ops::{Backend, Rotation};

pub(super) struct RowEncoder {
    backend: Arc<dyn Backend>,
    cls_tokens: Tensor,
    frequencies: Option<Tensor>,
    blocks: Vec<Block>,
    out_norm: Tensor,
}

impl RowEncoder {
    pub fn load(from: &mut Loader) -> Loaded<Self> {
        let config = from.config;
        let (width, heads) = (config.embed_dim, config.feat_agg_num_heads);
        let spec = |index| BlockSpec {
            name: format!("column_aggregator.blocks.{index}"),
            attention: "attention",
            norms: ["layernorm", "layernorm", "layernorm_mlp"],
            width,
            heads,
            kv_heads: heads,
            scaled: false,
        };
        let frequencies =
            config.use_rope.then(|| from.tensor("column_aggregator.rope.freqs", &[width / heads / 2]));
        Ok(Self {
            backend: from.backend.clone(),
            cls_tokens: from
                .tensor("column_aggregator.cls_tokens", &[config.feat_agg_num_cls_tokens, width])?,
            frequencies: frequencies.transpose()?,
            blocks: (0..config.feat_agg_num_blocks)
                .map(|i| Block::load(from, spec(i)))
                .collect::<Loaded<_>>()?,
            out_norm: from.gain("column_aggregator.out_ln", width)?,
        })
    }

    /// The positions of a row's tokens: the CLS tokens, then the columns.
    pub fn rotation(&self, columns: usize) -> Result<Option<Rotation>> {
        let Some(frequencies) = &self.frequencies else { return Ok(None) };
        let positions =
            Tensor::arange(0f32, (self.cls_tokens.dim(0)? + columns) as f32, frequencies.device())?;
        let angles = positions.unsqueeze(1)?.broadcast_mul(frequencies)?;
        Ok(Some(Rotation { cos: angles.cos()?, sin: angles.sin()? }))
    }

    /// From groups of `[members * columns, rows, width]` to `[members, rows, CLS tokens * width]`. `proceed`
    /// is asked between blocks, since wide rows take long.
    pub fn encode(
        &self,
        column_groups: &[Tensor],
        members: usize,
        rotation: Option<&Rotation>,
        proceed: impl Fn() -> crate::Result<()>,
    ) -> crate::Result<Tensor> {
        let (_, rows, width) = column_groups[0].dims3()?;
        let mut parts = vec![self.cls_tokens.broadcast_left(members * rows)?.contiguous()?];
        for group in column_groups {
            parts.push(
                group.reshape((members, (), rows, width))?.transpose(1, 2)?.contiguous()?.flatten_to(1)?,
            );
        }
        let tokens = Tensor::cat(&parts, 1)?;
        let mut embeddings = Vec::new();
        for some in split(members * rows, self.backend.block_tokens() / tokens.dim(1)?) {
            proceed()?;
            embeddings.push(self.gather(tokens.narrow(0, some.start, some.len())?, rotation)?);
        }
        Ok(Tensor::cat(&embeddings, 0)?.reshape((members, rows, ()))?)
    }

    fn gather(&self, mut x: Tensor, rotation: Option<&Rotation>) -> Result<Tensor> {
        for (index, block) in self.blocks.iter().enumerate() {
            let row = block.key_values(&x, rotation)?;
            if index + 1 == self.blocks.len() {
                // Nothing reads the cells after the last block.
                x = x.narrow(1, 0, self.cls_tokens.dim(0)?)?.contiguous()?;
            }
            x = block.update(&x, &[&[row]], rotation)?;
        }
        self.backend.rms_norm(&x, &self.out_norm)
    }
}
