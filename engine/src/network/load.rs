//! Turns a checkpoint's tensors into the back end's layers.

use std::sync::Arc;

use candle_core::Tensor;

use super::config::Config;
use crate::checkpoint::Checkpoint;
use crate::error::Loaded;
use crate::ops::{Backend, Linear, LinearWeights};

pub(super) struct Loader<'a> {
    pub checkpoint: &'a mut Checkpoint,
    pub config: &'a Config,
    pub backend: &'a Arc<dyn Backend>,
}

impl Loader<'_> {
    pub fn tensor(&mut self, name: &str, shape: &[usize]) -> Loaded<Tensor> {
        Ok(self.checkpoint.take(name, shape)?.to_device(self.backend.device())?)
    }

    /// The gain of an RMS norm.
    pub fn gain(&mut self, name: &str, width: usize) -> Loaded<Tensor> {
        if self.config.layernorm_elementwise_affine {
            self.tensor(&format!("{name}.weight"), &[width])
        } else {
            Ok(Tensor::ones(width, candle_core::DType::F32, self.backend.device())?)
        }
    }

    pub fn layer_norm(&mut self, name: &str, width: usize) -> Loaded<candle_nn::LayerNorm> {
        let gain = self.tensor(&format!("{name}.weight"), &[width])?;
        Ok(candle_nn::LayerNorm::new(gain, self.tensor(&format!("{name}.bias"), &[width])?, 1e-5))
    }

    pub fn matrix(&mut self, name: &str, inputs: usize, outputs: usize) -> Loaded<LinearWeights> {
        let weight = self.tensor(&format!("{name}.weight"), &[outputs, inputs])?;
        Ok(LinearWeights { weight, bias: None, normalize: false, exact: false })
    }

    pub fn affine(&mut self, name: &str, inputs: usize, outputs: usize) -> Loaded<LinearWeights> {
        let bias = Some(self.tensor(&format!("{name}.bias"), &[outputs])?);
        Ok(LinearWeights { bias, ..self.matrix(name, inputs, outputs)? })
    }

    pub fn linear(&self, weights: LinearWeights) -> Loaded<Box<dyn Linear>> {
        Ok(self.backend.linear(weights)?)
    }

    /// A layer that stays in f32, because its inputs are the table's own numbers.
    pub fn exact_linear(&self, weights: LinearWeights) -> Loaded<Box<dyn Linear>> {
        self.linear(LinearWeights { exact: true, ..weights })
    }

    /// An RMS norm and the layer after it as one: the norm's gain is folded into the matrix.
    pub fn normed_linear(&self, gain: &Tensor, weights: LinearWeights) -> Loaded<Box<dyn Linear>> {
        self.linear(LinearWeights { weight: weights.weight.broadcast_mul(gain)?, normalize: true, ..weights })
    }
}
