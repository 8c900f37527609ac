//! A sentence encoder within a saved model, which thus needs no download.

use bytes::Bytes;
use candle_core::Tensor;

use super::Container;
use crate::error::Loaded;
use crate::text::{Parts, SentenceEncoder};

const CONFIG: &str = "text_encoder.config";
const TOKENIZER: &str = "text_encoder.tokenizer";
const TENSORS: &str = "text_encoder.model.";

/// Returns its name.
pub(super) fn write(
    encoder: &SentenceEncoder,
    blobs: &mut Vec<(&str, Vec<u8>)>,
    tensors: &mut Vec<(String, Tensor)>,
) -> String {
    let parts = &encoder.parts;
    blobs.extend([(CONFIG, parts.config.to_vec()), (TOKENIZER, parts.tokenizer.to_vec())]);
    tensors.extend(parts.tensors.iter().map(|(name, tensor)| (format!("{TENSORS}{name}"), tensor.clone())));
    encoder.name.clone()
}

pub(super) fn read(name: &str, container: &Container) -> Loaded<SentenceEncoder> {
    // A slice would keep the whole file in memory.
    let copy = |name: &str| container.blob(name).map(|blob| Bytes::copy_from_slice(blob));
    let (config, tokenizer) = (copy(CONFIG)?, copy(TOKENIZER)?);
    SentenceEncoder::new(name, Parts { config, tokenizer, tensors: container.tensors(TENSORS)? })
}
