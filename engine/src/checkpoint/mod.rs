//! Reads the two official containers into named tensors and JSON configs.

mod torch;

use std::collections::HashMap;

use bytes::Bytes;
use candle_core::{DType, Device, Tensor};
use safetensors::SafeTensors;
use serde_json::{Map, Value};

use crate::Task;

/// What is wrong with a file. The caller adds the file's name.
pub(crate) type Problem = Box<dyn std::error::Error + Send + Sync>;
pub(crate) type Loaded<T> = Result<T, Problem>;

pub(crate) const EXTENSIONS: [&str; 2] = ["ckpt", "safetensors"];

pub(crate) struct Checkpoint {
    /// Every top-level entry but the tensors.
    entries: Map<String, Value>,
    tensors: HashMap<String, Stored>,
}

/// A tensor that still lies in the file's bytes.
struct Stored {
    bytes: Bytes,
    dtype: DType,
    shape: Vec<usize>,
    /// `None` for row-major.
    strides: Option<Vec<usize>>,
}

impl Checkpoint {
    pub fn parse(bytes: &Bytes) -> Loaded<Self> {
        if bytes.starts_with(b"PK\x03\x04") {
            torch::parse(bytes)
                .map_err(|cause| format!("expected a whole .ckpt file from torch.save: {cause}").into())
        } else {
            Self::parse_safetensors(bytes)
                .map_err(|cause| format!("expected a whole .safetensors or .ckpt file: {cause}").into())
        }
    }

    fn parse_safetensors(bytes: &Bytes) -> Loaded<Self> {
        let mut tensors = HashMap::new();
        for (name, view) in SafeTensors::deserialize(bytes)?.iter() {
            let (bytes, shape) = (bytes.slice_ref(view.data()), view.shape().to_vec());
            tensors.insert(
                name.to_owned(),
                Stored { bytes, dtype: view.dtype().try_into()?, shape, strides: None },
            );
        }
        let (_, header) = SafeTensors::read_metadata(bytes)?;
        let entries = header.metadata().iter().flatten();
        let entries = entries.filter_map(|(key, json)| Some((key.clone(), serde_json::from_str(json).ok()?)));
        Ok(Self { entries: entries.collect(), tensors })
    }

    /// A file may hold both tasks on one trunk. What belongs to one of them then has that task's name
    /// and a dot in front, and the rest is stored once.
    pub fn for_task(self, task: Task) -> Self {
        Self { entries: of_task(self.entries, task), tensors: of_task(self.tensors, task) }
    }

    pub fn entry(&self, key: &str) -> Loaded<&Value> {
        Ok(self
            .entries
            .get(key)
            .ok_or_else(|| format!("expected a TabPFN checkpoint, but it has no '{key}'"))?)
    }

    pub fn tensor_names(&self) -> impl Iterator<Item = &str> {
        self.tensors.keys().map(String::as_str)
    }

    /// Removes a tensor and returns it as f32.
    pub fn take(&mut self, name: &str, shape: &[usize]) -> Loaded<Tensor> {
        let stored = self.tensors.remove(name).ok_or_else(|| format!("the tensor '{name}' is missing"))?;
        if stored.shape != shape {
            return Err(format!(
                "the tensor '{name}' is {:?}, but the config implies {shape:?}",
                stored.shape
            )
            .into());
        }
        if !matches!(stored.dtype, DType::F32 | DType::F16 | DType::BF16) {
            return Err(
                format!("the tensor '{name}' is {:?}; expected f32, f16 or bf16", stored.dtype).into()
            );
        }
        let len = stored.bytes.len() / stored.dtype.size_in_bytes();
        let mut flat = Tensor::from_raw_buffer(&stored.bytes, stored.dtype, &[len], &Device::Cpu)?;
        if let Some(strides) = &stored.strides {
            let positions = shape.iter().zip(strides).fold(vec![0], |starts: Vec<i64>, (&dim, &stride)| {
                starts.iter().flat_map(|start| (0..dim).map(move |i| start + (i * stride) as i64)).collect()
            });
            flat = flat.index_select(&Tensor::new(positions, &Device::Cpu)?, 0)?;
        }
        let flat = flat.to_dtype(DType::F32)?;
        if !flat.sum_all()?.to_scalar::<f32>()?.is_finite() {
            return Err(format!("the tensor '{name}' holds NaN or infinite values").into());
        }
        Ok(flat.reshape(shape)?)
    }
}

fn of_task<T, Named: IntoIterator<Item = (String, T)> + FromIterator<(String, T)>>(
    all: Named,
    task: Task,
) -> Named {
    let own = task.to_string();
    let rename = |(name, value): (String, T)| match name.split_once('.') {
        Some((owner @ ("classification" | "regression"), rest)) => {
            (owner == own).then(|| (rest.to_owned(), value))
        }
        _ => Some((name, value)),
    };
    all.into_iter().filter_map(rename).collect()
}
