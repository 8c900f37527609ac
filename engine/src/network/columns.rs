//! Stage 1: within each column, a few inducing points summarise the training cells, and every cell
//! reads that summary.

use candle_core::{Result, Tensor};

use super::block::{Block, BlockSpec};
use super::load::Loader;
use crate::error::Loaded;
use crate::ops::KeyValues;

pub(super) struct ColumnLayer {
    inducing: Tensor,
    gather: Block,
    spread: Block,
}

impl ColumnLayer {
    pub fn load(from: &mut Loader, index: usize) -> Loaded<Self> {
        let name = format!("feature_distribution_embedder.layers.{index}");
        let (width, heads) = (from.config.embed_dim, from.config.dist_embed_num_heads);
        let shape = [from.config.dist_embed_num_inducing_points, width];
        let spec = |number: usize, scaled| BlockSpec {
            name: format!("{name}.cross_attn_block{number}"),
            attention: "attn",
            norms: ["layernorm_q", "layernorm_kv", "layernorm2"],
            width,
            heads,
            kv_heads: heads,
            scaled,
        };
        Ok(Self {
            inducing: from.tensor(&format!("{name}.inducing_vectors"), &shape)?,
            gather: Block::load(from, spec(1, true))?,
            spread: Block::load(from, spec(2, false))?,
        })
    }

    /// Summarises columns from all their training cells, given as blocks of `[columns, rows, width]`.
    pub fn summarize(&self, blocks: &[Tensor]) -> Result<KeyValues> {
        let cells =
            blocks.iter().map(|block| self.gather.key_values(block, None)).collect::<Result<Vec<_>>>()?;
        let inducing = self.inducing.broadcast_left(blocks[0].dim(0)?)?.contiguous()?;
        self.spread.key_values(&self.gather.update(&inducing, &[&cells], None)?, None)
    }

    /// There is a summary for each member whose columns `cells` has.
    pub fn update(&self, cells: &Tensor, summaries: &[KeyValues]) -> Result<Tensor> {
        self.spread.update(cells, &Vec::from_iter(summaries.chunks(1)), None)
    }
}
