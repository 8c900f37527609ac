//! Where the network runs.

use std::sync::Arc;

use super::twins::Twins;
use super::{Backend, Blocks, Cpu, Precision};
use crate::error::refuse;
use crate::{Error, Result};

/// The processor that a model runs on. As text it is `auto`, `cpu`, `cuda`, `cuda:N` or `metal`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Device {
    /// The first GPU, if this build can open one that has the precision; else the CPU.
    #[default]
    Auto,
    /// The CPU.
    Cpu,
    /// The NVIDIA card with this number. It needs the cargo feature `cuda`.
    Cuda(usize),
    /// Apple's GPU, in f32. It needs the cargo feature `metal`, and is untested.
    Metal,
    /// The first card in a build for CUDA, else its stand-ins on the CPU; with blocks so small that a
    /// test has many.
    #[cfg(test)]
    Test,
}

impl Device {
    /// An error that says what is missing, unless this device can be used.
    pub fn check(self) -> Result<()> {
        self.backend(Precision::Auto).map(drop)
    }

    pub(crate) fn backend(self, precision: Precision) -> Result<Arc<dyn Backend>> {
        match self {
            Self::Auto => {
                let on_gpu = Self::Cuda(0).backend(precision).or_else(|_| Self::Metal.backend(precision));
                on_gpu.or_else(|_| Self::Cpu.backend(precision))
            }
            Self::Cpu => Ok(Arc::new(Cpu::fastest(precision))),
            #[cfg(feature = "cuda")]
            Self::Cuda(ordinal) => cuda::backend(cuda::card(ordinal)?, precision, None),
            #[cfg(not(feature = "cuda"))]
            Self::Cuda(_) => Err(not_built("cuda")),
            Self::Metal => metal(precision),
            #[cfg(test)]
            Self::Test => {
                cuda::backend(cuda::test_card()?, precision, Some(Blocks { rows: 160, tokens: 400 }))
            }
        }
    }
}

fn not_built(feature: &str) -> Error {
    Error::Input(format!(
        "this build has no GPU back end for {feature}; build with `--features {feature}` (see docs/gpu.md), or use \
         the device 'cpu'"
    ))
}

fn metal(precision: Precision) -> Result<Arc<dyn Backend>> {
    static DEVICE: std::sync::OnceLock<candle_core::Result<candle_core::Device>> = std::sync::OnceLock::new();
    if !cfg!(feature = "metal") {
        return Err(not_built("metal"));
    }
    if !matches!(precision, Precision::Auto | Precision::F32) {
        refuse!("Metal computes in f32 only; use that precision, or the device 'cpu'");
    }
    match DEVICE.get_or_init(|| candle_core::Device::new_metal(0)) {
        Ok(device) => Ok(Arc::new(Twins {
            name: "metal".into(),
            device: device.clone(),
            blocks: Blocks { rows: 2048, tokens: 1 << 16 },
            free_bytes: Box::new(|| Ok(None)),
        })),
        Err(cause) => refuse!("cannot open the Metal device: {cause}; use the device 'cpu'"),
    }
}

#[cfg(any(feature = "cuda", test))]
mod cuda {
    use tabpfn_kernels::gpu::Gpu;

    use super::*;
    use crate::ops::fused::Fused;

    /// Each card is opened once, since tensors belong to one opening.
    #[cfg(feature = "cuda")]
    pub fn card(ordinal: usize) -> Result<Arc<Gpu>> {
        use std::collections::BTreeMap;

        static CARDS: parking_lot::Mutex<BTreeMap<usize, Arc<Gpu>>> =
            parking_lot::Mutex::new(BTreeMap::new());
        let mut cards = CARDS.lock();
        if let Some(card) = cards.get(&ordinal) {
            return Ok(card.clone());
        }
        match Gpu::cuda(ordinal) {
            Ok(card) => Ok(cards.entry(ordinal).or_insert(Arc::new(card)).clone()),
            Err(cause) => refuse!(
                "cannot open cuda:{ordinal}: {cause}; `nvidia-smi` lists the cards and their driver, or use the \
                 device 'cpu'"
            ),
        }
    }

    #[cfg(test)]
    pub fn test_card() -> Result<Arc<Gpu>> {
        #[cfg(feature = "cuda")]
        return card(0);
        #[cfg(not(feature = "cuda"))]
        Ok(Arc::new(Gpu::emulated()?))
    }

    pub fn backend(gpu: Arc<Gpu>, precision: Precision, blocks: Option<Blocks>) -> Result<Arc<dyn Backend>> {
        let (rows, tokens) = gpu.block_sizes();
        let blocks = blocks.unwrap_or(Blocks { rows, tokens });
        match precision {
            Precision::Auto | Precision::Bf16 => Ok(Arc::new(Fused { gpu, blocks })),
            Precision::F32 => Ok(Arc::new(Twins {
                name: gpu.name(),
                device: gpu.device().clone(),
                blocks,
                free_bytes: Box::new(move || gpu.free_bytes()),
            })),
            Precision::I16 => {
                refuse!("only a CPU computes in i16; use another precision, or the device 'cpu'")
            }
        }
    }
}

impl std::str::FromStr for Device {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.to_lowercase().as_str() {
            "auto" => Ok(Self::Auto),
            "cpu" => Ok(Self::Cpu),
            "cuda" => Ok(Self::Cuda(0)),
            "metal" => Ok(Self::Metal),
            other => match other.strip_prefix("cuda:").and_then(|ordinal| ordinal.parse::<u8>().ok()) {
                Some(ordinal) => Ok(Self::Cuda(ordinal.into())),
                None => refuse!("use 'auto', 'cpu', 'cuda', 'cuda:N' or 'metal'"),
            },
        }
    }
}

impl std::fmt::Display for Device {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Cuda(ordinal) => write!(f, "cuda:{ordinal}"),
            other => f.write_str(&format!("{other:?}").to_lowercase()),
        }
    }
}
