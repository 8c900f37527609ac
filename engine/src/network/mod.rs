//! The TabPFN network: embed cells, attend down columns, across rows, then in context.
//!
//! Test rows attend to training rows only. So [`Network::fit_each`] runs the training rows once and keeps
//! what test rows will attend to, and [`Network::predict_each`] runs any rows against that [`Cache`].
//! A CPU passes one ensemble member at a time, and a GPU several.

mod block;
mod cache;
mod cells;
mod columns;
mod config;
mod encode;
mod head;
mod inspect;
mod labels;
mod load;
mod memory;
mod pace;
mod rows;

use std::ops::Range;
use std::sync::Arc;

use candle_core::Tensor;
use rayon::prelude::*;

use crate::checkpoint::Checkpoint;
use crate::error::Loaded;
use crate::ops::Backend;
use crate::{Job, Result, Task};
use block::{Block, BlockSpec};
use cache::Context;
pub(crate) use cache::{Cache, SavedCache};
use cells::{CellEmbedder, Cells};
use columns::ColumnLayer;
pub(crate) use config::Config;
use config::Version;
use head::Head;
use labels::LabelEmbedder;
pub(crate) use labels::Labels;
use load::Loader;
use pace::{AttachOnDrop, Lanes};
use rows::RowEncoder;

pub(crate) struct Network {
    _attach: AttachOnDrop,
    pub config: Config,
    /// Of the regression buckets; empty for a classifier.
    pub borders: Vec<f64>,
    /// Up to this size, training cells are kept from stage 1 for stage 2 and not computed twice.
    pub kept_cell_bytes: usize,
    pub backend: Arc<dyn Backend>,
    lanes: Option<Lanes>,
    cell_embedder: CellEmbedder,
    cell_labels: LabelEmbedder,
    column_layers: Vec<ColumnLayer>,
    row_encoder: RowEncoder,
    row_labels: LabelEmbedder,
    context_blocks: Vec<Block>,
    head: Head,
}

/// A member's training rows, column by column, and their labels.
pub(crate) type Train<'a> = (&'a [Vec<f64>], &'a Labels);
/// A member's cache, and its view of some test rows, column by column.
pub(crate) type Test<'a> = (&'a Cache, &'a [Vec<f64>]);

/// Cuts `0..len` into ranges of `size`, which counts as at least 1.
pub(crate) fn split(len: usize, size: usize) -> Vec<Range<usize>> {
    let size = size.max(1);
    (0..len).step_by(size).map(|start| start..len.min(start + size)).collect()
}

impl Network {
    /// Logits of `[members, rows, classes or buckets]` for one block of rows. Members that run together
    /// have equally many training rows, and are no more than [`Self::members_at_once`].
    pub fn predict_each(&self, members: &[Test], job: &Job) -> Result<Tensor> {
        self.in_turn(|| {
            let x = self.in_context(members, self.context_blocks.len(), job)?;
            Ok(self.head.logits(&x, &Vec::from_iter(members.iter().map(|(cache, _)| &*cache.decoder)))?)
        })
    }

    /// Test rows after the first `blocks` in-context blocks.
    fn in_context(&self, members: &[Test], blocks: usize, job: &Job) -> Result<Tensor> {
        let encode = |alike: &[Test]| {
            let cells =
                Vec::from_iter(alike.iter().map(|(cache, columns)| Cells::read(columns, &cache.scales)));
            let summaries = Vec::from_iter(alike.iter().map(|(cache, _)| &*cache.column_summaries));
            let tokens = self.read_columns(&cells, 0..cells[0].rows(), None, &summaries, job)?;
            self.row_encoder.encode(&tokens, alike.len(), alike[0].0.rotation.as_ref(), || job.check())
        };
        let rows = members.chunk_by(|(_, a), (_, b)| a.len() == b.len()).map(encode);
        let mut x = Tensor::cat(&rows.collect::<Result<Vec<_>>>()?, 0)?;
        for (index, block) in self.context_blocks.iter().enumerate().take(blocks) {
            job.check()?;
            let training_rows = members.iter().map(|(cache, _)| cache.context[index].ready(&*self.backend));
            let training_rows = training_rows.collect::<Result<Vec<_>, _>>()?;
            x = block.update(&x, &Vec::from_iter(training_rows.iter().map(|parts| &**parts)), None)?;
        }
        Ok(x)
    }

    /// [`Self::fit_each`] for one member.
    pub fn fit(
        &self,
        columns: &[Vec<f64>],
        labels: &Labels,
        int8: bool,
        job: &Job,
        share: f64,
    ) -> Result<Cache> {
        Ok(self.fit_each(&[(columns, labels)], int8, job, share)?.remove(0))
    }

    /// Runs the training rows of members that have equally many, and advances `job` by `share` for each.
    pub fn fit_each(&self, members: &[Train], int8: bool, job: &Job, share: f64) -> Result<Vec<Cache>> {
        self.fit_in_turn(|| {
            let rows = members[0].0[0].len();
            let blocks = split(rows, self.block_rows());
            let (mut caches, mut encoded, mut context_share) = (Vec::new(), Vec::new(), 0.0);
            for &member in members {
                let costs = self.config.stage_costs(rows, member.0.len());
                let shares = costs.map(|cost| share * cost / costs.iter().sum::<f64>());
                let (cache, x) = self.encode_training_rows(member, &blocks, job, (shares[0], shares[1]))?;
                caches.push(cache);
                encoded.push(x);
                context_share += shares[2];
            }
            let stack = |block| Tensor::cat(&Vec::from_iter(encoded.iter().map(|x| &x[block])), 0);
            let mut x: Vec<Tensor> = (0..blocks.len()).map(stack).collect::<Result<_, _>>()?;
            drop(encoded);

            let step = context_share / (self.context_blocks.len() * blocks.len()) as f64;
            for (index, block) in self.context_blocks.iter().enumerate() {
                let rows = x.par_iter().map(|x| block.key_values(x, None)).collect::<Result<_, _>>()?;
                let rows = self.backend.gather(rows)?;
                for (member, cache) in caches.iter_mut().enumerate() {
                    let heads = self.config.cached_kv_heads();
                    let cached = rows.iter().map(|part| part.groups(member..member + 1)?.first_heads(heads));
                    cache.context.push(Context::new(
                        &*self.backend,
                        cached.collect::<Result<_, _>>()?,
                        int8,
                    )?);
                }
                let needed = index + 1 < self.context_blocks.len() || self.head.class_decoder().is_some();
                x.par_iter_mut().try_for_each(|x| {
                    if needed {
                        *x = block.update(x, &[&rows], None)?;
                    }
                    if blocks.len() > 1 {
                        // Or a GPU would be minutes behind the progress, and slow to cancel.
                        self.backend.device().synchronize()?;
                    }
                    job.advance(step)
                })?;
            }

            for (member, (cache, (_, labels))) in caches.iter_mut().zip(members).enumerate() {
                let remember = |(x, rows): (&Tensor, &Range<usize>)| {
                    self.head.remember(&x.narrow(0, member, 1)?, labels, rows.clone())
                };
                let parts = x.par_iter().zip(&blocks).map(remember).filter_map(Result::transpose);
                cache.decoder = self.backend.gather(parts.collect::<Result<_, _>>()?)?;
            }
            self.backend.device().synchronize()?;
            Ok(caches)
        })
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
            _attach: AttachOnDrop(backend.device().clone()),
            borders: if task == Task::Regression { head::load_borders(from)? } else { Vec::new() },
            kept_cell_bytes: if backend.gpu_rows().is_some() { 1 << 30 } else { 128 << 20 },
            lanes: backend.gpu_rows().map(|_| Lanes::new()).transpose()?,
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
