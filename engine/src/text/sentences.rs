//! A BERT sentence encoder: the mean of a text's last hidden states, at a length of 1.

use std::collections::HashMap;

use bytes::Bytes;
use candle_core::{DType, Device, Tensor};
use candle_nn::VarBuilder;
use candle_transformers::models::bert::{BertModel, Config};
use tokenizers::{Tokenizer, TruncationParams};

use super::hub;
use crate::error::{Loaded, Problem};
use crate::{Error, Job, Result};

/// Later tokens are not read. This is all-MiniLM-L6-v2's own limit.
const MAX_TOKENS: usize = 256;
/// Room for the tokens that mark a text's ends, and some of the text.
const MIN_TOKENS: usize = 8;

/// What an encoder is made from, and what a saved model keeps of it.
pub(crate) struct Parts {
    pub config: Bytes,
    pub tokenizer: Bytes,
    pub tensors: HashMap<String, Tensor>,
}

pub(crate) struct SentenceEncoder {
    pub name: String,
    /// The network shares their tensors.
    pub parts: Parts,
    tokenizer: Tokenizer,
    network: BertModel,
    width: usize,
}

impl SentenceEncoder {
    /// Opens a folder, or a model on Hugging Face.
    pub fn open(name: &str, job: &Job) -> Result<Self> {
        hub::check_text_encoder(name)?;
        let read = |file: &'static str| -> Loaded<Bytes> {
            let content = std::fs::read(hub::path(name, file, job)?);
            Ok(content.map_err(|cause| format!("cannot read its {file}: {cause}"))?.into())
        };
        let open = || {
            let config = read("config.json")?;
            // Before the long download.
            parse_config(&config)?;
            let tokenizer = read("tokenizer.json")?;
            let tensors = candle_core::safetensors::load_buffer(&read("model.safetensors")?, &Device::Cpu)
                .map_err(|cause| format!("expected a whole model.safetensors: {cause}"))?;
            Self::new(name, Parts { config, tokenizer, tensors })
        };
        open().or_else(|problem| job.check().and(Err(blame(name, problem))))
    }

    pub fn new(name: &str, parts: Parts) -> Loaded<Self> {
        let config = parse_config(&parts.config)?;
        let mut tokenizer = Tokenizer::from_bytes(&parts.tokenizer)
            .map_err(|cause| format!("tokenizer.json is unreadable: {cause}"))?;
        if tokenizer.get_vocab_size(true) > config.vocab_size {
            return Err("tokenizer.json has more tokens than the model; take both from one encoder".into());
        }
        let max_length = config.max_position_embeddings.min(MAX_TOKENS);
        tokenizer
            .with_padding(None)
            .with_truncation(Some(TruncationParams { max_length, ..Default::default() }))?;
        let network = BertModel::load(
            VarBuilder::from_tensors(parts.tensors.clone(), DType::F32, &Device::Cpu),
            &config,
        )
        .map_err(|cause| format!("model.safetensors does not fit config.json: {cause}"))?;
        Ok(Self { name: name.to_owned(), parts, tokenizer, network, width: config.hidden_size })
    }

    pub fn width(&self) -> usize {
        self.width
    }

    pub fn bytes(&self) -> usize {
        // Tensors of other types are held as f32 too.
        let size =
            |dtype: DType| size_of::<f32>() + if dtype == DType::F32 { 0 } else { dtype.size_in_bytes() };
        let tensors = self.parts.tensors.values().map(|tensor| tensor.elem_count() * size(tensor.dtype()));
        tensors.sum::<usize>() + self.parts.tokenizer.len()
    }

    /// One text at a time, since padding or a larger matrix would change its last bits.
    pub fn embed(&self, text: &str) -> Result<Vec<f32>> {
        let embed = || -> Loaded<_> {
            let tokens = self.tokenizer.encode_fast(text, true)?;
            if tokens.is_empty() {
                return Ok(vec![0.0; self.width]);
            }
            let tokens = Tensor::new(tokens.get_ids(), &Device::Cpu)?.unsqueeze(0)?;
            let states = self.network.forward(&tokens, &tokens.zeros_like()?, None)?;
            let sum = states.squeeze(0)?.sum(0)?.to_vec1::<f32>()?;
            let length = sum.iter().map(|x| x * x).sum::<f32>().sqrt();
            if !length.is_finite() {
                return Err("it gives NaN or infinite values; fetch its files again".into());
            }
            Ok(sum.iter().map(|x| x / length.max(f32::MIN_POSITIVE)).collect())
        };
        embed().map_err(|problem| blame(&self.name, problem))
    }
}

fn parse_config(json: &[u8]) -> Loaded<Config> {
    let unreadable = |cause| format!("config.json is unreadable: {cause}");
    let json: serde_json::Value = serde_json::from_slice(json).map_err(unreadable)?;
    if json["model_type"] != "bert" {
        let advice = "use a BERT encoder such as 'sentence-transformers/all-MiniLM-L6-v2'";
        return Err(format!("its model_type is {}; {advice}", json["model_type"]).into());
    }
    let config: Config = serde_json::from_value(json).map_err(unreadable)?;
    if config.hidden_size.checked_rem(config.num_attention_heads) != Some(0)
        || config.max_position_embeddings < MIN_TOKENS
    {
        return Err(format!(
            "config.json needs heads that divide hidden_size, and {MIN_TOKENS} positions or more"
        )
        .into());
    }
    Ok(config)
}

fn blame(name: &str, problem: Problem) -> Error {
    Error::Input(format!("cannot use the text encoder '{name}': {problem}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The first numbers that the Python package sentence-transformers gives.
    #[test]
    #[ignore = "downloads 90 MB from Hugging Face"]
    fn the_encoder_by_name_matches_python() {
        let encoder =
            SentenceEncoder::open("sentence-transformers/all-MiniLM-L6-v2", &Job::default()).unwrap();
        let cases = [
            ("The parcel arrived late, and the box was crushed.", [-0.043424, 0.077416, 0.039065, 0.035577]),
            ("Crème brûlée, très bon! 很好吃 😀", [-0.003035, -0.010554, 0.073386, -0.045199]),
            ("", [-0.118838, 0.048299, -0.002548, -0.011011]),
            (&"so very good ".repeat(200), [-0.031045, -0.001314, 0.022050, -0.070741]),
        ];
        for (text, expected) in cases {
            let ours = encoder.embed(text).unwrap();
            assert_eq!(ours.len(), 384);
            assert!(ours.iter().zip(expected).all(|(a, b)| (a - b).abs() < 5e-6), "{text}: {:?}", &ours[..4]);
        }
    }
}
