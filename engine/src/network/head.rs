//! From a row's final embedding to logits: one for each class, or for each bucket of the target.

use std::ops::Range;
use std::sync::Arc;

use candle_core::{DType, Device, Result, Tensor};

use super::block::{Mlp, QueryScale};
use super::config::Version;
use super::labels::Labels;
use super::load::Loader;
use crate::Task;
use crate::error::Loaded;
use crate::ops::{Backend, Heads, KeyValues, Linear, Then};

pub(super) struct Head {
    backend: Arc<dyn Backend>,
    output_norm: Tensor,
    /// TabPFN-3.5 has a residual MLP for each task.
    adapter: Option<Mlp>,
    decoder: Decoder,
}

enum Decoder {
    Classes(ClassDecoder),
    Buckets { hidden: Option<Box<dyn Linear>>, output: Box<dyn Linear> },
}

/// A class's probability is the attention paid to the training rows of that class.
pub(super) struct ClassDecoder {
    query: Box<dyn Linear>,
    key: Box<dyn Linear>,
    scale: Option<QueryScale>,
    head_size: usize,
}

impl ClassDecoder {
    pub fn queries(&self, backend: &dyn Backend, x: &Tensor, training_rows: &[KeyValues]) -> Result<Tensor> {
        let queries = self.query.apply(x, Then::Keep)?;
        match &self.scale {
            Some(scale) => {
                scale.apply(backend, Heads { tokens: &queries, size: self.head_size }, training_rows)
            }
            None => Ok(queries),
        }
    }
}

impl Head {
    pub fn load(from: &mut Loader, task: Task) -> Loaded<Self> {
        let config = from.config;
        let (width, newer) = (config.row_width(), config.version == Version::V3_5);
        let mut affine = |name: &str, inputs, outputs| {
            let weights = from.affine(name, inputs, outputs)?;
            from.linear(weights)
        };
        let decoder = match task {
            Task::Classification => {
                let name = if newer { "heads.many_class_decoder" } else { "many_class_decoder" };
                let (heads, head_size) = (config.decoder_num_heads, config.decoder_head_dim);
                let query = affine(&format!("{name}.q_projection"), width, heads * head_size)?;
                let key = affine(&format!("{name}.k_projection"), width, heads * head_size)?;
                let scale = config
                    .decoder_use_softmax_scaling
                    .then(|| QueryScale::load(from, name, heads, head_size));
                Decoder::Classes(ClassDecoder { query, key, scale: scale.transpose()?, head_size })
            }
            Task::Regression if newer => Decoder::Buckets {
                hidden: None,
                output: affine("heads.output_projection", width, config.num_buckets)?,
            },
            Task::Regression => Decoder::Buckets {
                hidden: Some(affine("output_projection.0", width, width * config.ff_factor)?),
                output: affine("output_projection.2", width * config.ff_factor, config.num_buckets)?,
            },
        };
        let name = format!("heads.mlp_{task}");
        let adapter = newer.then(|| Mlp::load(from, &format!("{name}.mlp"), &format!("{name}.norm"), width));
        let output_norm = from.gain("output_norm", width)?;
        Ok(Self { backend: from.backend.clone(), output_norm, adapter: adapter.transpose()?, decoder })
    }

    /// Only a classifier has one, and with it a use for the training rows' final embeddings.
    pub fn class_decoder(&self) -> Option<&ClassDecoder> {
        if let Decoder::Classes(decoder) = &self.decoder { Some(decoder) } else { None }
    }

    /// The class decoder's view of some training rows: their keys, and their classes as values.
    pub fn remember(&self, x: &Tensor, labels: &Labels, rows: Range<usize>) -> Result<Option<KeyValues>> {
        let (Decoder::Classes(decoder), Labels::Classes { codes, count }) = (&self.decoder, labels) else {
            return Ok(None);
        };
        let keys = decoder.key.apply(&self.embedding(x)?, Then::Keep)?;
        let codes = Tensor::new(&codes[rows], &Device::Cpu)?.unsqueeze(0)?;
        let classes = candle_nn::encoding::one_hot(codes, *count, 1f32, 0f32)?.to_device(x.device())?;
        let keys = Heads { tokens: &keys, size: decoder.head_size };
        self.backend.key_values(keys, Heads { tokens: &classes, size: *count }).map(Some)
    }

    /// Returns `[members, rows, classes or buckets]`.
    pub fn logits(&self, x: &Tensor, training_rows: &[&[KeyValues]]) -> Result<Tensor> {
        let x = self.embedding(x)?;
        match &self.decoder {
            Decoder::Classes(decoder) => {
                let size = decoder.head_size;
                let queries = decoder.queries(&*self.backend, &x, training_rows[0])?;
                let (members, rows, width) = queries.dims3()?;
                let shares = self.backend.attend_each(Heads { tokens: &queries, size }, training_rows)?;
                let shares = shares.to_dtype(DType::F32)?.reshape((members * rows, width / size, ()))?;
                (shares.mean(1)?.maximum(1e-5)? + 3e-5)?.log()?.reshape((members, rows, ()))
            }
            Decoder::Buckets { hidden, output } => {
                let x = hidden.as_ref().map_or(Ok(x.clone()), |hidden| hidden.apply(&x, Then::Gelu))?;
                output.apply(&x, Then::Keep)
            }
        }
    }

    pub fn normed(&self, x: &Tensor) -> Result<Tensor> {
        self.backend.rms_norm(x, &self.output_norm)
    }

    /// What the decoder reads.
    pub fn embedding(&self, x: &Tensor) -> Result<Tensor> {
        let x = self.normed(x)?;
        match &self.adapter {
            Some(mlp) => mlp.apply(&x, Then::Add(&x)),
            None => Ok(x),
        }
    }
}

/// The borders of the regression buckets, in standard deviations of the target.
pub(super) fn load_borders(from: &mut Loader) -> Loaded<Vec<f64>> {
    let name = ["criterion.borders", "heads.regression_borders"]
        .into_iter()
        .find(|&name| from.checkpoint.tensor_names().any(|stored| stored == name))
        .unwrap_or("regression_borders");
    let borders = from.tensor(name, &[from.config.num_buckets + 1])?.to_vec1::<f32>()?;
    if !borders.is_sorted() || borders[0] == borders[borders.len() - 1] {
        return Err(format!("the tensor '{name}' does not ascend").into());
    }
    Ok(borders.into_iter().map(f64::from).collect())
}
