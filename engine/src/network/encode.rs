//! Stages 0 to 2 in blocks: from a table's cells to an embedding for each row.

use std::ops::Range;

use candle_core::Tensor;
use rayon::prelude::*;

use super::cells::{Cells, ColumnScale};
use super::{Cache, Labels, Network, Train, split};
use crate::ops::KeyValues;
use crate::{Job, Result};

/// The cells of one block of rows after stage 1, as groups of `[members * columns, rows, width]`.
type BlockCells = Vec<Tensor>;

impl Network {
    /// Returns a cache that still lacks the later stages, and each block's embeddings.
    pub(super) fn encode_training_rows(
        &self,
        (columns, labels): Train,
        blocks: &[Range<usize>],
        job: &Job,
        (column_share, row_share): (f64, f64),
    ) -> Result<(Cache, Vec<Tensor>)> {
        let scales: Vec<_> = columns.iter().map(|column| ColumnScale::fit(column, &self.config)).collect();
        let cells = [Cells::read(columns, &scales)];
        let (column_summaries, kept) = self.summarize_columns(&cells, labels, blocks, job, column_share)?;

        let rotation = self.row_encoder.rotation(columns.len())?;
        let encode = |(rows, kept): (&Range<usize>, Option<BlockCells>)| {
            let read = || self.read_columns(&cells, rows.clone(), Some(labels), &[&column_summaries], job);
            let x = self
                .row_encoder
                .encode(&kept.map_or_else(read, Ok)?, 1, rotation.as_ref(), || job.check())?;
            job.advance(row_share / blocks.len() as f64)?;
            Ok((x + self.row_labels.embed(labels, rows.clone())?)?)
        };
        let x = blocks.par_iter().zip(kept).map(encode).collect::<Result<_>>()?;
        let (context, decoder) = (Vec::new(), Vec::new());
        Ok((
            Cache { _attach: self.attach_on_drop(), scales, rotation, column_summaries, context, decoder },
            x,
        ))
    }

    /// Stage 1 for training rows. Returns each layer's summaries and, for each block of rows, its
    /// finished cells if they were small enough to keep.
    fn summarize_columns(
        &self,
        table @ [cells]: &[Cells; 1],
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
                |rows: &Range<usize>| self.embed_cells(table, columns.clone(), rows.clone(), Some(labels));
            let mut tokens: Vec<_> = blocks.iter().map(embed).collect::<Result<_>>()?;
            let mut summaries = Vec::new();
            for layer in &self.column_layers {
                let summary = layer.summarize(&tokens)?;
                if keep || summaries.len() + 1 < self.column_layers.len() {
                    for block in &mut tokens {
                        job.check()?;
                        *block = layer.update(block, std::slice::from_ref(&summary))?;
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

    /// Stages 0 and 1 for some rows, against finished summaries. The members have equally many columns.
    pub(super) fn read_columns(
        &self,
        cells: &[Cells],
        rows: Range<usize>,
        labels: Option<&Labels>,
        summaries: &[&[KeyValues]],
        job: &Job,
    ) -> Result<BlockCells> {
        let read = |columns: Range<usize>| {
            job.check()?;
            let mut tokens = self.embed_cells(cells, columns.clone(), rows.clone(), labels)?;
            for (index, layer) in self.column_layers.iter().enumerate() {
                let own = summaries.iter().map(|member| member[index].groups(columns.clone()));
                tokens = layer.update(&tokens, &own.collect::<Result<Vec<_>, _>>()?)?;
            }
            Ok(tokens)
        };
        let at_once = self.backend.block_tokens() / (cells.len() * rows.len());
        split(cells[0].columns(), at_once).into_iter().map(read).collect()
    }

    fn embed_cells(
        &self,
        cells: &[Cells],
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
}
