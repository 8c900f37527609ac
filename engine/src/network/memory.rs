//! How much memory the network needs, known before it runs.

use super::Network;
use super::config::Version;

const F32: usize = size_of::<f32>();

impl Network {
    /// The size of one cache. `classes` is 0 for regression.
    pub fn cache_bytes(&self, rows: usize, columns: usize, classes: usize, int8: bool) -> usize {
        let config = &self.config;
        let head_size = config.row_width() / config.icl_num_heads;
        let decoder =
            if classes > 0 { config.decoder_num_heads * config.decoder_head_dim + classes } else { 0 };
        let number = self.backend.cache_number_bytes();
        // An int8 key has a unit of its own, and values share theirs with a block of rows.
        let head = if int8 { 2 * (head_size + F32) } else { 2 * head_size * number };
        let per_row = config.nlayers * config.cached_kv_heads() * head + decoder * number;
        let per_column =
            config.dist_embed_num_blocks * 2 * config.dist_embed_num_inducing_points * config.embed_dim;
        let ranks = if config.version == Version::V3_5 { rows.min(config.cell_ecdf_num_buckets) } else { 0 };
        rows * per_row + columns * per_column * number + columns * (ranks + 2) * 3 * size_of::<f64>()
    }

    /// What one fit holds at its peak, beside its cache and the threads' blocks.
    pub fn fit_bytes(&self, rows: usize, columns: usize) -> usize {
        let standardized = rows * columns * 3 * F32;
        let kept = Some(self.cell_bytes(rows, columns)).filter(|&bytes| bytes <= self.kept_cell_bytes);
        // Every row's embedding, keys and values.
        let in_context = rows * self.config.row_width() * (F32 + 2 * self.backend.cache_number_bytes());
        standardized + kept.unwrap_or(0) + in_context
    }

    /// What one thread holds while it works on a block of rows, or on a whole column of `rows`.
    pub fn thread_bytes(&self, rows: usize, columns: usize) -> usize {
        let config = &self.config;
        let cells = 3 * self.cell_bytes(self.block_rows(), columns + config.feat_agg_num_cls_tokens);
        let activations = self.block_rows() * config.row_width() * (6 + config.ff_factor) * F32;
        (cells + activations).max(3 * self.cell_bytes(rows, 1))
    }

    /// What a GPU holds at the peak of one pass of a fit, beside the caches.
    pub fn gpu_fit_bytes(&self, rows: usize, columns: usize, members: usize) -> usize {
        let (config, number) = (&self.config, self.backend.cache_number_bytes());
        let (block, row_tokens) = (rows.min(self.block_rows()), columns + config.feat_agg_num_cls_tokens);
        let tokens = self.backend.block_tokens().min(rows * row_tokens).max(block);
        let kept = Some(self.cell_bytes(rows, columns)).filter(|&bytes| bytes <= self.kept_cell_bytes);
        // Tokens and their successors, and keys and values both in parts and joined.
        let attended = 2 * F32 + 4 * number;
        let down_columns = rows.max(tokens) * config.embed_dim * attended;
        let across_rows = 3 * self.cell_bytes(block, row_tokens);
        let in_context = members * rows * config.row_width() * attended;
        let operands = (tokens * config.embed_dim).max(members * block * config.row_width());
        kept.unwrap_or(0)
            + down_columns.max(across_rows)
            + in_context
            + operands * (6 + 2 * config.ff_factor) * F32
    }

    pub(super) fn cell_bytes(&self, rows: usize, columns: usize) -> usize {
        rows * columns * self.config.embed_dim * F32
    }
}
