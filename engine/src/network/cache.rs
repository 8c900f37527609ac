//! All that a prediction needs of the training rows, and its tensors in a saved model.

use std::borrow::Cow;
use std::collections::HashMap;

use candle_core::{Device, Result, Tensor, bail};
use serde::{Deserialize, Serialize};

use super::Network;
use super::cells::ColumnScale;
use super::pace::AttachOnDrop;
use crate::ops::{Backend, KeyValues, Portable, Rotation, Scaled};

pub(crate) struct Cache {
    pub(super) _attach: AttachOnDrop,
    pub(super) scales: Vec<ColumnScale>,
    pub(super) rotation: Option<Rotation>,
    /// For each column layer, with a group for each column.
    pub(super) column_summaries: Vec<KeyValues>,
    /// For each in-context block.
    pub(super) context: Vec<Context>,
    pub(super) decoder: Vec<KeyValues>,
}

/// What test rows attend to in one block, with a part for each block of training rows.
pub(super) enum Context {
    Ready(Vec<KeyValues>),
    /// Widened again for every block of test rows.
    Int8(Vec<Portable>),
}

impl Context {
    pub fn new(backend: &dyn Backend, parts: Vec<KeyValues>, int8: bool) -> Result<Self> {
        if !int8 {
            return Ok(Self::Ready(parts));
        }
        parts.iter().map(|part| backend.export(part)?.to_int8()).collect::<Result<_>>().map(Self::Int8)
    }

    pub fn ready(&self, backend: &dyn Backend) -> Result<Cow<'_, [KeyValues]>> {
        match self {
            Self::Ready(parts) => Ok(parts.into()),
            Self::Int8(parts) => parts.iter().map(|part| backend.import(part)).collect(),
        }
    }

    fn bytes(&self) -> usize {
        match self {
            Self::Ready(parts) => parts.iter().map(KeyValues::bytes).sum(),
            Self::Int8(parts) => parts.iter().map(Portable::bytes).sum(),
        }
    }
}

impl Cache {
    pub fn bytes(&self) -> usize {
        let attended = self.column_summaries.iter().chain(&self.decoder).map(KeyValues::bytes);
        let context = self.context.iter().map(Context::bytes);
        attended.chain(context).chain(self.scales.iter().map(ColumnScale::bytes)).sum()
    }
}

/// A cache that any back end can take.
#[derive(Serialize, Deserialize)]
pub(crate) struct SavedCache {
    scales: Vec<ColumnScale>,
    /// Named like `context.3.0.keys`, for block 3 and part 0, with `context.3.0.keys.units` for integers.
    #[serde(skip)]
    pub tensors: HashMap<String, Tensor>,
}

impl SavedCache {
    fn put(&mut self, name: &str, parts: Vec<Portable>) {
        for (index, part) in parts.into_iter().enumerate() {
            for (side, Scaled { numbers, units }) in [("keys", part.keys), ("values", part.values)] {
                self.tensors.insert(format!("{name}.{index}.{side}"), numbers);
                self.tensors.extend(units.map(|units| (format!("{name}.{index}.{side}.units"), units)));
            }
        }
    }

    fn take(&mut self, name: &str) -> Result<Vec<Portable>> {
        let mut side = |name: String| {
            let units = self.tensors.remove(&format!("{name}.units"));
            Some(Scaled { numbers: self.tensors.remove(&name)?, units })
        };
        let part = |index: usize| {
            let keys = side(format!("{name}.{index}.keys"))?;
            Some(Portable { keys, values: side(format!("{name}.{index}.values"))? })
        };
        let parts = Vec::from_iter((0..).map_while(part));
        if !parts.iter().all(Portable::is_sound) {
            bail!("the cache's keys and values in '{name}' do not fit one another");
        }
        Ok(parts)
    }
}

fn moved(parts: &[Portable], device: &Device) -> Result<Vec<Portable>> {
    parts.iter().map(|part| part.to_device(device)).collect()
}

impl Network {
    pub fn export(&self, cache: &Cache) -> Result<SavedCache> {
        let mut saved = SavedCache { scales: cache.scales.clone(), tensors: HashMap::new() };
        let export = |parts: &[KeyValues]| {
            parts.iter().map(|part| self.backend.export(part)?.to_device(&Device::Cpu)).collect::<Result<_>>()
        };
        saved.put("columns", export(&cache.column_summaries)?);
        saved.put("decoder", export(&cache.decoder)?);
        for (block, context) in cache.context.iter().enumerate() {
            let parts = match context {
                Context::Ready(parts) => export(parts)?,
                Context::Int8(parts) => moved(parts, &Device::Cpu)?,
            };
            saved.put(&format!("context.{block}"), parts);
        }
        Ok(saved)
    }

    pub fn import(&self, mut saved: SavedCache) -> Result<Cache> {
        let import = |parts: Vec<Portable>| {
            parts.iter().map(|part| self.backend.import(part)).collect::<Result<Vec<_>>>()
        };
        let (column_summaries, decoder) =
            (import(saved.take("columns")?)?, self.backend.gather(import(saved.take("decoder")?)?)?);
        let context = |block| match saved.take(&format!("context.{block}"))? {
            parts if parts.is_empty() => bail!("the cache lacks block {block}"),
            parts if parts[0].is_int8() => moved(&parts, self.backend.device()).map(Context::Int8),
            parts => self.backend.gather(import(parts)?).map(Context::Ready),
        };
        let context = (0..self.context_blocks.len()).map(context).collect::<Result<_>>()?;
        if column_summaries.len() != self.column_layers.len() || !saved.tensors.is_empty() {
            bail!("the cache is of another network");
        }
        let rotation = self.row_encoder.rotation(saved.scales.len())?;
        Ok(Cache {
            _attach: self.attach_on_drop(),
            scales: saved.scales,
            rotation,
            column_summaries,
            context,
            decoder,
        })
    }
}
