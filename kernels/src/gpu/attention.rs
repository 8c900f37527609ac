//! Launches the kernels of `attention.cu`.

use candle_core::{DType, Result, Tensor, bail};

use super::elementwise::runs;
use super::{Gpu, Launch, Program, count};

/// How many contexts one launch can attend to. `attention.cu` has the same number.
const MOST_CONTEXTS: usize = 32;
const NARROW: usize = 16;
const WIDE: usize = 64;

/// Keys and values from [`Gpu::split_heads`]. Neighbouring key heads may share a value head.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub keys: &'a Tensor,
    pub values: &'a Tensor,
}

impl Gpu {
    /// Softmax attention within each group, as bf16 of `[groups, tokens, query heads * value size]`.
    /// Up to 32 contexts have one shape, and serve the groups of `queries` in turn.
    pub fn attend(&self, queries: &Tensor, contexts: &[Context]) -> Result<Tensor> {
        let [first, ..] = contexts else { bail!("attention needs keys") };
        let (groups, tokens, _) = queries.dims3()?;
        let (own_groups, key_heads, keys, key_size) = first.keys.dims4()?;
        let (_, value_heads, _, value_size) = first.values.dims4()?;
        if key_size > WIDE {
            bail!(
                "the GPU's bf16 attention takes heads of up to {WIDE} channels, not {key_size}; use precision 'f32'"
            )
        }
        for size in [groups * tokens, key_heads, value_heads, keys, value_size * WIDE * WIDE] {
            count(size)?;
        }
        let heads = runs(queries, key_size)?;
        let (key_shape, value_shape) = (first.keys.dims(), [own_groups, value_heads, keys, value_size]);
        let fits = contexts.len() <= MOST_CONTEXTS
            && contexts.iter().all(|c| c.keys.dims() == key_shape && c.values.dims() == value_shape)
            && own_groups * contexts.len() == groups
            && heads.is_multiple_of(key_heads)
            && key_heads.is_multiple_of(value_heads);
        if !fits {
            bail!("queries of {:?} do not fit {} contexts of {key_shape:?}", queries.shape(), contexts.len())
        }
        let mut addresses = [[0; MOST_CONTEXTS]; 2];
        for (at, context) in contexts.iter().enumerate() {
            (addresses[0][at], addresses[1][at]) = (self.heads(context.keys)?, self.heads(context.values)?);
        }

        let (tuning, sharing) = (&self.source.tuning, heads / key_heads);
        let (stacked, warp_queries) = (count(tokens * sharing)? as usize, 16 * tuning.query_tiles);
        let warps = if stacked <= warp_queries { 1 } else { tuning.most_warps };
        let [key_width, value_width] =
            [key_size, value_size].map(|size| if size <= NARROW { NARROW } else { WIDE });
        let blocks =
            groups * key_heads * stacked.div_ceil(warps * warp_queries) * value_size.div_ceil(value_width);
        let wanted_splits = (self.driver.multiprocessors() * tuning.blocks_per_processor / blocks)
            .min(keys / tuning.fewest_keys_per_split)
            .clamp(1, tuning.most_splits);
        let keys_per_split = keys.div_ceil(wanted_splits).next_multiple_of(tuning.key_tile);
        let (splits, rows) = (keys.div_ceil(keys_per_split), groups * tokens * heads);

        let ragged = (key_size, value_size) != (key_width, value_width);
        let program = Program::Attention { key_width, value_width, warps, ragged };
        let launch = |kernel, blocks| {
            count(blocks).map(|blocks| Launch { program, kernel, blocks, threads: 32 * warps as u32 })
        };
        let queries = self.rows(queries, queries.dims3()?)?;
        let sizes = [tokens, key_heads, value_heads, sharing, keys, keys_per_split, key_size, own_groups];
        // SAFETY: the shapes were checked above, and no split is empty. The blocks write all of the output,
        // or with several splits all of `partial`, from which the second kernel does. That is freed in
        // order with the launches.
        unsafe {
            let output = self.driver.empty((groups, tokens, heads * value_size).into(), DType::BF16)?;
            let partial_len = splits * rows * (value_size + 2);
            let partial =
                (splits > 1).then(|| self.driver.empty(partial_len.into(), DType::F32)).transpose()?;
            let sums = self.dense(partial.as_ref(), DType::F32, partial_len)?;
            let softmax = sums + (splits * rows * value_size * size_of::<f32>()) as u64;
            let out =
                [sums, softmax, splits as u64, rows as u64, value_size as u64, self.driver.address(&output)?];
            let arguments =
                [&out[..], &queries, &sizes.map(|size| size as u64), addresses.as_flattened()].concat();
            self.driver.launch(&self.source, launch("attend", blocks * splits)?, &arguments)?;
            if splits > 1 {
                let blocks = (rows * value_size).div_ceil(32 * warps);
                self.driver.launch(&self.source, launch("merge_splits", blocks)?, &out)?;
            }
            Ok(output)
        }
    }

    /// The kernel copies 16 bytes at a time from heads that need no padding.
    fn heads(&self, tensor: &Tensor) -> Result<u64> {
        let address = self.dense(Some(tensor), DType::BF16, tensor.elem_count())?;
        if [NARROW, WIDE].contains(&tensor.dim(3)?) && !address.is_multiple_of(16) {
            bail!("keys and values must be aligned to 16 bytes")
        }
        Ok(address)
    }
}
