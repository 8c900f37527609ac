//! What the network makes of a row on the way to its answer.

use candle_core::Tensor;
use rten_simd::SimdOp;
use rten_vecmath::Softmax;

use super::{Cache, Network};
use crate::ops::{KeyValues, LinearWeights, Then};
use crate::{Job, Result};

impl Network {
    /// The output of the in-context blocks for one block of rows, as `[rows, width]`.
    pub fn embed(&self, cache: &Cache, columns: &[Vec<f64>], job: &Job) -> Result<Tensor> {
        self.in_turn(|| {
            let x = self.in_context(&[(cache, columns)], self.context_blocks.len(), job)?;
            Ok(self.head.normed(&x)?.squeeze(0)?)
        })
    }

    /// The attention of one block of rows to each training row, averaged over the heads of the class
    /// decoder or, for a regressor, of the last block.
    pub fn attention(&self, cache: &Cache, columns: &[Vec<f64>], job: &Job) -> Result<Vec<Vec<f32>>> {
        let (blocks, member) = (self.context_blocks.len(), [(cache, columns)]);
        self.in_turn(|| {
            if let Some(decoder) = self.head.class_decoder() {
                let x = self.head.embedding(&self.in_context(&member, blocks, job)?)?;
                return self.weights(&decoder.queries(&*self.backend, &x, &cache.decoder)?, &cache.decoder);
            }
            let x = self.in_context(&member, blocks - 1, job)?;
            let context = cache.context[blocks - 1].ready(&*self.backend)?;
            self.weights(&self.context_blocks[blocks - 1].queries(&x, &context, None)?, &context)
        })
    }

    /// Keys act as a linear layer, whose answer for a row does not depend on its batch.
    fn weights(&self, queries: &Tensor, parts: &[KeyValues]) -> Result<Vec<Vec<f32>>> {
        let keys = parts.iter().map(|part| self.backend.export(part)?.keys.to_f32());
        let keys = Tensor::cat(&keys.collect::<Result<Vec<_>, _>>()?, 2)?.squeeze(0)?;
        let (key_heads, count, size) = keys.dims3()?;
        let (_, rows, width) = queries.dims3()?;
        let (sharing, queries) = (width / size / key_heads, (queries / (size as f64).sqrt())?);
        let (mut totals, share) = (vec![vec![0.0; count]; rows], size as f32 / width as f32);
        for key_head in 0..key_heads {
            let weight = keys.get(key_head)?;
            let layer =
                self.backend.linear(LinearWeights { weight, bias: None, normalize: false, exact: true })?;
            for head in key_head * sharing..(key_head + 1) * sharing {
                let scores = layer.apply(&queries.narrow(2, head * size, size)?, Then::Keep)?;
                // Not in candle, whose large operations start threads of their own.
                for (totals, mut row) in totals.iter_mut().zip(scores.squeeze(0)?.to_vec2::<f32>()?) {
                    let weights = Softmax::new_mut(&mut row).dispatch();
                    totals.iter_mut().zip(weights).for_each(|(total, weight)| *total += share * *weight);
                }
            }
        }
        Ok(totals)
    }
}
