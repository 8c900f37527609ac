//! The checkpoint's `config`: the network's sizes, and the work and memory that follow from them.

use serde::Deserialize;
use serde_json::{Value, json};

use crate::Task;
use crate::checkpoint::Checkpoint;
use crate::error::Loaded;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Version {
    #[default]
    V3,
    V3_5,
}

#[derive(Clone, Debug, Deserialize)]
pub(crate) struct Config {
    #[serde(skip)]
    pub version: Version,
    pub max_num_classes: i64,
    pub num_buckets: usize,
    pub embed_dim: usize,
    pub feature_group_size: usize,
    pub use_nan_indicators: bool,
    pub fourier_encoding_num_frequencies: usize,
    pub cell_ecdf_num_frequencies: usize,
    pub cell_ecdf_num_buckets: usize,
    pub dist_embed_num_blocks: usize,
    pub dist_embed_num_heads: usize,
    pub dist_embed_num_inducing_points: usize,
    pub feat_agg_num_blocks: usize,
    pub feat_agg_num_heads: usize,
    pub feat_agg_num_cls_tokens: usize,
    pub use_rope: bool,
    pub nlayers: usize,
    pub icl_num_heads: usize,
    icl_num_kv_heads: Option<usize>,
    icl_num_kv_heads_test: Option<usize>,
    pub decoder_head_dim: usize,
    pub decoder_num_heads: usize,
    pub decoder_use_softmax_scaling: bool,
    pub ff_factor: usize,
    pub softmax_scaling_mlp_hidden_dim: usize,
    pub layernorm_elementwise_affine: bool,
}

/// Far above any real size, and low enough that products of sizes cannot overflow.
const MAX_SIZE: usize = 1 << 20;

impl Config {
    pub fn read(checkpoint: &Checkpoint) -> Loaded<Self> {
        let version = match checkpoint.entry("architecture_name")? {
            name if name == "tabpfn_v3" => Version::V3,
            name if name == "tabpfn_v3_5" => Version::V3_5,
            name => {
                return Err(format!("expected TabPFN-3 or TabPFN-3.5, not the architecture {name}").into());
            }
        };
        let newer = version == Version::V3_5;
        let mut fields = json!({
            "max_num_classes": -1, "num_buckets": 5000,
            "embed_dim": 128, "feature_group_size": 3, "use_nan_indicators": true,
            "fourier_encoding_num_frequencies": 32, "cell_ecdf_num_frequencies": 4, "cell_ecdf_num_buckets": 8192,
            "dist_embed_num_blocks": 3, "dist_embed_num_heads": 8, "dist_embed_num_inducing_points": 128,
            "feat_agg_num_blocks": 3, "feat_agg_num_heads": 8, "feat_agg_num_cls_tokens": if newer { 8 } else { 4 },
            "use_rope": true, "nlayers": 24, "icl_num_heads": if newer { 16 } else { 8 },
            "icl_num_kv_heads_test": newer.then_some(1),
            "decoder_head_dim": 64, "decoder_num_heads": 6, "decoder_use_softmax_scaling": newer,
            "ff_factor": 2, "softmax_scaling_mlp_hidden_dim": 64, "layernorm_elementwise_affine": true,
        });
        for (key, value) in checkpoint.entry("config")?.as_object().ok_or("its config is not a dictionary")? {
            let is_size = key.starts_with("icl_num_kv") || fields.get(key).is_some_and(Value::is_u64);
            // A classifier has no use for buckets, and may say so with any number.
            if key == "num_buckets" && value.as_i64().is_some_and(|buckets| buckets < 1) {
                continue;
            }
            if is_size && value.as_u64().is_some_and(|size| size == 0 || size > MAX_SIZE as u64) {
                return Err(format!("its config has {key} = {value}; expected 1 to {MAX_SIZE}").into());
            }
            fields[key] = value.clone();
        }
        let config =
            Self::deserialize(fields).map_err(|cause| format!("its config is malformed: {cause}"))?;
        let config = Self { version, ..config };
        config.check()?;
        Ok(config)
    }

    fn check(&self) -> Loaded<()> {
        let rotated = 1 + usize::from(self.use_rope);
        let rules = [
            ("dist_embed_num_heads", self.embed_dim.is_multiple_of(self.dist_embed_num_heads)),
            ("feat_agg_num_heads", self.embed_dim.is_multiple_of(self.feat_agg_num_heads * rotated)),
            ("icl_num_heads", self.row_width().is_multiple_of(self.icl_num_heads)),
            ("icl_num_kv_heads", self.icl_num_heads.is_multiple_of(self.kv_heads())),
            ("icl_num_kv_heads_test", self.icl_num_heads.is_multiple_of(self.cached_kv_heads())),
            ("icl_num_kv_heads_test", self.cached_kv_heads() <= self.kv_heads()),
            ("feature_group_size", self.feature_group_size <= 16),
            ("cell_ecdf_num_buckets", self.cell_ecdf_num_buckets >= 2),
            ("num_buckets", self.num_buckets >= 3),
        ];
        match rules.iter().find(|(_, holds)| !holds) {
            Some((key, _)) => Err(format!("its config's {key} does not fit its other sizes").into()),
            None => Ok(()),
        }
    }

    pub fn serves(&self, task: Task) -> bool {
        self.version == Version::V3_5 || (self.max_num_classes >= 2) == (task == Task::Classification)
    }

    pub fn max_classes(&self) -> usize {
        self.max_num_classes.max(0) as usize
    }

    /// The width of a row's embedding: its CLS tokens side by side.
    pub fn row_width(&self) -> usize {
        self.embed_dim * self.feat_agg_num_cls_tokens
    }

    pub fn kv_heads(&self) -> usize {
        self.icl_num_kv_heads.unwrap_or(self.icl_num_heads)
    }

    /// The key heads that test rows attend to.
    pub fn cached_kv_heads(&self) -> usize {
        self.icl_num_kv_heads_test.unwrap_or(self.kv_heads())
    }

    /// Multiplications for one row in the column, row and in-context stages, in proportion.
    pub fn stage_costs(&self, rows: usize, columns: usize) -> [f64; 3] {
        let block =
            |width: usize, keys: usize| (width * ((4 + 2 * self.ff_factor) * width + 2 * keys)) as f64;
        let column_block = block(self.embed_dim, 2 * self.dist_embed_num_inducing_points);
        [
            (columns * self.dist_embed_num_blocks) as f64 * column_block,
            (columns * self.feat_agg_num_blocks) as f64 * block(self.embed_dim, columns),
            self.nlayers as f64 * block(self.row_width(), rows),
        ]
    }
}
