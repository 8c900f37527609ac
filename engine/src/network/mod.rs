//! The TabPFN network: embed cells, attend down columns, across rows, then in context.
//!
//! Test rows attend to training rows only. So [`Network::fit`] runs the training rows once and keeps
//! what test rows will attend to, and [`Network::predict`] runs any rows against that [`Cache`].

mod block;
mod cache;
mod cells;
mod columns;
mod config;
mod head;
mod inspect;
mod labels;
mod load;
mod memory;
mod rows;

use std::ops::Range;
use std::sync::Arc;

use candle_core::Tensor;
use rayon::prelude::*;

use crate::checkpoint::{Checkpoint, Loaded};
use crate::ops::{Backend, KeyValues};
use crate::{Job, Result, Task};
use block::{Block, BlockSpec};
use cache::Context;
pub(crate) use cache::{Cache, SavedCache};
use cells::{CellEmbedder, Cells, ColumnScale};
use columns::ColumnLayer;
pub(crate) use config::Config;
use config::Version;
use head::Head;
use labels::LabelEmbedder;
pub(crate) use labels::Labels;
use load::Loader;
use rows::RowEncoder;

pub(crate) struct Network {
    pub config: Config,
    /// Of the regression buckets; empty for a classifier.
    pub borders: Vec<f64>,
    /// Up to this size, training cells are kept from stage 1 for stage 2 and not computed twice.
    pub kept_cell_bytes: usize,
    pub backend: Arc<dyn Backend>,
    cell_embedder: CellEmbedder,
    cell_labels: LabelEmbedder,
    column_layers: Vec<ColumnLayer>,
    row_encoder: RowEncoder,
    row_labels: LabelEmbedder,
    context_blocks: Vec<Block>,
    head: Head,
}

/// The cells of one block of rows after stage 1, as groups of `[columns, rows, width]`.
type BlockCells = Vec<Tensor>;

/// Cuts `0..len` into ranges of `size`, which counts as at least 1.
pub(crate) fn split(len: usize, size: usize) -> Vec<Range<usize>> {
    let size = size.max(1);
    (0..len).step_by(size).map(|start| start..len.min(start + size)).collect()
}

impl Network {
    /// Logits of `[rows, classes or buckets]` for one block of rows, given column by column.
    pub fn predict(&self, cache: &Cache, columns: &[Vec<f64>], job: &Job) -> Result<Tensor> {
        let x = self.in_context(cache, columns, self.context_blocks.len(), job)?;
        Ok(self.head.logits(&x, &cache.decoder)?)
    }

    /// Test rows after the first `blocks` in-context blocks.
    fn in_context(&self, cache: &Cache, columns: &[Vec<f64>], blocks: usize, job: &Job) -> Result<Tensor> {
        let cells = Cells::read(columns, &cache.scales);
        let tokens = self.read_columns(&cells, 0..cells.rows(), None, &cache.column_summaries, job)?;
        let mut x = self.row_encoder.encode(&tokens, cache.rotation.as_ref(), || job.check())?;
        for (block, training_rows) in self.context_blocks.iter().zip(&cache.context).take(blocks) {
            job.check()?;
            x = block.update(&x, &training_rows.ready(&*self.backend)?, None)?;
        }
        Ok(x)
    }

    /// Runs the training rows, given column by column, and advances `job` by `share` on the way.
    pub fn fit(
        &self,
        columns: &[Vec<f64>],
        labels: &Labels,
        int8: bool,
        job: &Job,
        share: f64,
    ) -> Result<Cache> {
        let scales: Vec<_> = columns.iter().map(|column| ColumnScale::fit(column, &self.config)).collect();
        let cells = Cells::read(columns, &scales);
        let blocks = split(cells.rows(), self.block_rows());
        let costs = self.config.stage_costs(cells.rows(), cells.columns());
        let [column_share, row_share, context_share] =
            costs.map(|cost| share * cost / costs.iter().sum::<f64>());

        let (column_summaries, kept) = self.summarize_columns(&cells, labels, &blocks, job, column_share)?;

        let rotation = self.row_encoder.rotation(cells.columns())?;
        let encode = |(rows, kept): (&Range<usize>, Option<BlockCells>)| {
            let read = || self.read_columns(&cells, rows.clone(), Some(labels), &column_summaries, job);
            let x =
                self.row_encoder.encode(&kept.map_or_else(read, Ok)?, rotation.as_ref(), || job.check())?;
            job.advance(row_share / blocks.len() as f64)?;
            Ok((x + self.row_labels.embed(labels, rows.clone())?)?)
        };
        let mut x: Vec<Tensor> = blocks.par_iter().zip(kept).map(encode).collect::<Result<_>>()?;

        let mut context = Vec::new();
        let step = context_share / (self.context_blocks.len() * blocks.len()) as f64;
        for block in &self.context_blocks {
            let rows: Vec<_> = x.par_iter().map(|x| Ok(block.key_values(x, None)?)).collect::<Result<_>>()?;
            let cached = rows.iter().map(|part| part.first_heads(self.config.cached_kv_heads()));
            context.push(Context::new(&*self.backend, cached.collect::<Result<_, _>>()?, int8)?);
            let needed = context.len() < self.context_blocks.len() || self.head.class_decoder().is_some();
            x.par_iter_mut().try_for_each(|x| {
                if needed {
                    *x = block.update(x, &rows, None)?;
                }
                job.advance(step)
            })?;
        }

        let decoder =
            x.par_iter().zip(blocks).filter_map(|(x, rows)| self.head.remember(x, labels, rows).transpose());
        Ok(Cache { decoder: decoder.collect::<Result<_, _>>()?, scales, rotation, column_summaries, context })
    }

    /// How many rows to pass to [`Self::predict`] at once.
    pub fn block_rows(&self) -> usize {
        self.backend.block_tokens()
    }

    /// Stage 1 for training rows. Returns each layer's summaries and, for each block of rows, its
    /// finished cells if they were small enough to keep.
    fn summarize_columns(
        &self,
        cells: &Cells,
        labels: &Labels,
        blocks: &[Range<usize>],
        job: &Job,
        share: f64,
    ) -> Result<(Vec<KeyValues>, Vec<Option<BlockCells>>)> {
        let keep = self.cell_bytes(cells.rows(), cells.columns()) <= self.kept_cell_bytes;
        let groups = split(cells.columns(), self.backend.block_tokens() / cells.rows());
        let step = share / (groups.len() * self.column_layers.len()) as f64;
        let summarize = |columns: Range<usize>| {
            let embed =
                |rows: &Range<usize>| self.embed_cells(cells, columns.clone(), rows.clone(), Some(labels));
            let mut tokens: Vec<_> = blocks.iter().map(embed).collect::<Result<_>>()?;
            let mut summaries = Vec::new();
            for layer in &self.column_layers {
                let summary = layer.summarize(&tokens)?;
                if keep || summaries.len() + 1 < self.column_layers.len() {
                    for block in &mut tokens {
                        job.check()?;
                        *block = layer.update(block, summary.clone())?;
                    }
                }
                summaries.push(summary);
                job.advance(step)?;
            }
            Ok((summaries, keep.then_some(tokens)))
        };
        let (summaries, tokens): (Vec<_>, Vec<_>) =
            groups.into_par_iter().map(summarize).collect::<Result<_>>()?;
        let by_layer = (0..self.column_layers.len()).map(|layer| {
            KeyValues::join_groups(&summaries.iter().map(|group| &group[layer]).collect::<Vec<_>>())
        });
        let by_block = (0..blocks.len()).map(|block| {
            tokens.iter().map(|group| group.as_ref().map(|blocks| blocks[block].clone())).collect()
        });
        Ok((by_layer.collect::<Result<_, _>>()?, by_block.collect()))
    }

    /// Stages 0 and 1 for some rows, against finished summaries.
    fn read_columns(
        &self,
        cells: &Cells,
        rows: Range<usize>,
        labels: Option<&Labels>,
        summaries: &[KeyValues],
        job: &Job,
    ) -> Result<BlockCells> {
        let read = |columns: Range<usize>| {
            job.check()?;
            let mut tokens = self.embed_cells(cells, columns.clone(), rows.clone(), labels)?;
            for (layer, summary) in self.column_layers.iter().zip(summaries) {
                tokens = layer.update(&tokens, summary.groups(columns.clone())?)?;
            }
            Ok(tokens)
        };
        split(cells.columns(), self.backend.block_tokens() / rows.len()).into_iter().map(read).collect()
    }

    fn embed_cells(
        &self,
        cells: &Cells,
        columns: Range<usize>,
        rows: Range<usize>,
        labels: Option<&Labels>,
    ) -> Result<Tensor> {
        let tokens = self.cell_embedder.embed(cells, columns, rows.clone())?;
        match labels {
            Some(labels) => Ok(tokens.broadcast_add(&self.cell_labels.embed(labels, rows)?)?),
            None => Ok(tokens),
        }
    }

    pub fn load(mut checkpoint: Checkpoint, task: Task, backend: Arc<dyn Backend>) -> Loaded<Self> {
        let config = Config::read(&checkpoint)?;
        let from = &mut Loader { checkpoint: &mut checkpoint, config: &config, backend: &backend };
        let context_block = |index| BlockSpec {
            name: format!("icl_blocks.{index}"),
            attention: "icl_attention",
            norms: ["layernorm", "layernorm", "layernorm_mlp"],
            width: config.row_width(),
            heads: config.icl_num_heads,
            kv_heads: config.kv_heads(),
            scaled: true,
        };
        let network = Self {
            borders: if task == Task::Regression { head::load_borders(from)? } else { Vec::new() },
            kept_cell_bytes: 128 << 20,
            cell_embedder: CellEmbedder::load(from)?,
            cell_labels: LabelEmbedder::load(from, "col", task, config.embed_dim)?,
            column_layers: (0..config.dist_embed_num_blocks)
                .map(|i| ColumnLayer::load(from, i))
                .collect::<Result<_, _>>()?,
            row_encoder: RowEncoder::load(from)?,
            row_labels: LabelEmbedder::load(from, "icl", task, config.row_width())?,
            context_blocks: (0..config.nlayers)
                .map(|i| Block::load(from, context_block(i)))
                .collect::<Result<_, _>>()?,
            head: Head::load(from, task)?,
            backend: backend.clone(),
            config: config.clone(),
        };
        // A tensor that nothing read means a network that differs from ours.
        let may_be_unread = |name: &str| {
            let other_task = name.starts_with("heads.") || name.contains("_y_encoder.");
            name.starts_with("criterion.")
                || name == "regression_borders"
                || (config.version == Version::V3_5 && other_task)
        };
        match checkpoint.tensor_names().filter(|name| !may_be_unread(name)).min() {
            Some(name) => Err(format!("the tensor '{name}' is not part of the architecture").into()),
            None => Ok(network),
        }
    }
}
