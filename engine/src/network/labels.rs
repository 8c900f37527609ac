//! Embeds the training rows' labels.

use std::ops::Range;

use candle_core::{Device, Result, Tensor};

use super::config::Version;
use super::load::Loader;
use crate::Task;
use crate::error::Loaded;
use crate::ops::{Linear, Then};
use crate::table::pick;

/// The labels of the training rows, as the network sees them.
pub(crate) enum Labels {
    Classes { codes: Vec<u32>, count: usize },
    Numbers(Vec<f32>),
}

impl Labels {
    pub fn pick(&self, rows: &[usize]) -> Self {
        match self {
            Self::Classes { codes, count } => Self::Classes { codes: pick(codes, rows), count: *count },
            Self::Numbers(numbers) => Self::Numbers(pick(numbers, rows)),
        }
    }
}

pub(super) struct LabelEmbedder {
    device: Device,
    encoder: Encoder,
    norm: Option<candle_nn::LayerNorm>,
}

enum Encoder {
    Classes(Tensor),
    Numbers(Box<dyn Linear>),
}

impl LabelEmbedder {
    /// `stage` is `col` or `icl`.
    pub fn load(from: &mut Loader, stage: &str, task: Task, width: usize) -> Loaded<Self> {
        let newer = from.config.version == Version::V3_5;
        let name = |part: &str| {
            if newer { format!("{stage}_y_encoder.{part}") } else { format!("{stage}_y_encoder") }
        };
        let encoder = match task {
            Task::Classification => {
                let shape = [from.config.max_classes(), width];
                Encoder::Classes(from.tensor(&format!("{}.embedding.weight", name("multiclass")), &shape)?)
            }
            Task::Regression => {
                let weights = from.affine(&name("regression"), 1, width)?;
                Encoder::Numbers(from.exact_linear(weights)?)
            }
        };
        Ok(Self {
            device: from.backend.device().clone(),
            encoder,
            norm: newer.then(|| from.layer_norm(&format!("{stage}_y_layernorm"), width)).transpose()?,
        })
    }

    /// Returns `[1, rows, width]`.
    pub fn embed(&self, labels: &Labels, rows: Range<usize>) -> Result<Tensor> {
        let embedded = match (&self.encoder, labels) {
            (Encoder::Classes(table), Labels::Classes { codes, .. }) => {
                table.embedding(&Tensor::new(&codes[rows], &self.device)?)?.unsqueeze(0)?
            }
            (Encoder::Numbers(linear), Labels::Numbers(numbers)) => {
                linear.apply(&Tensor::from_slice(&numbers[rows], (1, (), 1), &self.device)?, Then::Keep)?
            }
            _ => candle_core::bail!("the labels are not of the network's task"),
        };
        match &self.norm {
            Some(norm) => embedded.apply(norm),
            None => Ok(embedded),
        }
    }
}
