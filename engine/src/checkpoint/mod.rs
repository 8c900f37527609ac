//! Reads the two official containers into named tensors and JSON configs.

mod source;
mod torch;

use std::collections::HashMap;
use std::ops::Range;

use candle_core::{DType, Device, Tensor};
use safetensors::tensor::{Metadata, TensorInfo};
use serde_json::{Map, Value};

use crate::Task;
use crate::error::Loaded;
pub(crate) use source::Source;

pub(crate) const EXTENSIONS: [&str; 2] = ["ckpt", "safetensors"];
/// The format's own limit on a safetensors header.
const MAX_HEADER_BYTES: usize = 100_000_000;

pub(crate) struct Checkpoint {
    source: Source,
    index: Index,
}

#[derive(Default)]
struct Index {
    /// Every top-level entry but the tensors.
    entries: Map<String, Value>,
    tensors: HashMap<String, Stored>,
}

/// A tensor that still lies in the file, so that loading never holds more than one as it is stored.
struct Stored {
    bytes: Range<usize>,
    dtype: DType,
    shape: Vec<usize>,
    /// `None` for row-major.
    strides: Option<Vec<usize>>,
}

fn index_safetensors(source: &mut Source) -> Loaded<Index> {
    let header_len = u64::from_le_bytes(source.read(0..8)?[..].try_into()?) as usize;
    if header_len > MAX_HEADER_BYTES {
        return Err("it has no header".into());
    }
    let start = 8 + header_len;
    // Reading a header checks that its tensors lie end to end and fill their ranges.
    let header: Metadata = serde_json::from_slice(&source.read(8..start)?)?;
    if header.data_len() != source.len - start {
        return Err("it is not as long as its header says".into());
    }
    let mut tensors = HashMap::new();
    for (name, TensorInfo { dtype, shape, data_offsets: (from, to) }) in header.tensors() {
        let (bytes, dtype) = (start + from..start + to, (*dtype).try_into()?);
        tensors.insert(name, Stored { bytes, dtype, shape: shape.clone(), strides: None });
    }
    let entries = header.metadata().iter().flatten();
    let entries = entries.filter_map(|(key, json)| Some((key.clone(), serde_json::from_str(json).ok()?)));
    Ok(Index { entries: entries.collect(), tensors })
}

impl Checkpoint {
    pub fn parse(mut source: Source) -> Loaded<Self> {
        let index = if source.read(0..4).is_ok_and(|start| start == b"PK\x03\x04") {
            torch::index(&mut source)
                .map_err(|cause| format!("expected a whole .ckpt file from torch.save: {cause}"))
        } else {
            index_safetensors(&mut source)
                .map_err(|cause| format!("expected a whole .safetensors or .ckpt file: {cause}"))
        };
        Ok(Self { index: index?, source })
    }

    /// A file may hold both tasks on one trunk. What belongs to one of them then has that task's name
    /// and a dot in front, and the rest is stored once.
    pub fn for_task(self, task: Task) -> Self {
        let Index { entries, tensors } = self.index;
        Self { index: Index { entries: of_task(entries, task), tensors: of_task(tensors, task) }, ..self }
    }

    pub fn entry(&self, key: &str) -> Loaded<&Value> {
        Ok(self
            .index
            .entries
            .get(key)
            .ok_or_else(|| format!("expected a TabPFN checkpoint, but it has no '{key}'"))?)
    }

    pub fn tensor_names(&self) -> impl Iterator<Item = &str> {
        self.index.tensors.keys().map(String::as_str)
    }

    /// Removes a tensor and returns it as f32.
    pub fn take(&mut self, name: &str, shape: &[usize]) -> Loaded<Tensor> {
        let stored =
            self.index.tensors.remove(name).ok_or_else(|| format!("the tensor '{name}' is missing"))?;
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
        let mut flat =
            Tensor::from_raw_buffer(&self.source.read(stored.bytes)?, stored.dtype, &[len], &Device::Cpu)?;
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
