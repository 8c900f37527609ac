//! The CPU back end: hands tensors' memory to the kernels. Each call runs on one thread; the network
//! spreads blocks of tokens over the cores.

use candle_core::{DType, Device, Result, Storage, Tensor, bail};
use tabpfn_kernels::{Format, Kernels, Layer, Packing, Part, Rows, Sizes};

use super::{Backend, Heads, KeyValues, Linear, LinearWeights, Portable, Precision, Rotation, Scaled, Then};

#[derive(Clone, Copy)]
pub(crate) struct Cpu(Kernels);

impl Cpu {
    pub fn fastest(precision: Precision) -> Self {
        Self::all(precision).next().expect("the portable kernels are always available")
    }

    /// Every back end of that precision that this processor can run.
    pub fn all(precision: Precision) -> impl Iterator<Item = Self> {
        Kernels::available()
            .map(Self)
            .filter(move |cpu| precision == Precision::Auto || cpu.precision() == precision)
    }

    /// The type that holds this format's numbers exactly.
    fn dtype(self) -> DType {
        match self.0.format() {
            Format::F32 => DType::F32,
            Format::Bf16 => DType::BF16,
            Format::I16 => DType::I16,
        }
    }

    fn unpack(self, words: &Tensor, of_keys: bool, count: usize, size: usize) -> Result<Scaled> {
        let (groups, heads, ..) = words.dims4()?;
        let packing = Packing { format: self.0.format(), of_keys, count, size };
        let (numbers, units) = packing.unpack(&words.flatten_all()?.to_vec1()?);
        let numbers = Tensor::from_vec(numbers, (groups, heads, count, size), &Device::Cpu)?;
        let shape = if of_keys { (groups, heads, count, 1) } else { (groups, heads, 1, size) };
        let units = (!units.is_empty()).then(|| Tensor::from_vec(units, shape, &Device::Cpu));
        Ok(Scaled { numbers: numbers.to_dtype(self.dtype())?, units: units.transpose()? })
    }

    fn pack(self, scaled: &Scaled, of_keys: bool) -> Result<Tensor> {
        let (groups, heads, count, size) = scaled.numbers.dims4()?;
        let packing = Packing { format: self.0.format(), of_keys, count, size };
        let flat = |tensor: &Tensor| tensor.to_dtype(DType::F32)?.flatten_all()?.to_vec1();
        let units = scaled.units.as_ref().map(flat).transpose()?.unwrap_or_default();
        let (rows, columns) = packing.shape();
        let words = packing.pack(&flat(&scaled.numbers)?, &units);
        Tensor::from_vec(words, (groups, heads, rows, columns), &Device::Cpu)
    }
}

impl std::fmt::Display for Cpu {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

/// A tensor's memory, locked for reading.
struct Locked<'a> {
    storage: Box<dyn std::ops::Deref<Target = Storage> + 'a>,
    tensor: &'a Tensor,
}

impl<'a> Locked<'a> {
    fn new(tensor: &'a Tensor) -> Self {
        Self { storage: Box::new(tensor.storage_and_layout().0), tensor }
    }

    /// One row for each token. The tensor may be a slice of a wider one.
    fn rows(&self) -> Result<Rows<'_>> {
        self.rows_of_last(1)
    }

    fn rows_of_last(&self, axes: usize) -> Result<Rows<'_>> {
        let Storage::Cpu(storage) = &**self.storage else { bail!("a CPU kernel was given a device tensor") };
        let layout = self.tensor.layout();
        let split = layout.dims().len() - axes;
        let span = |axes: std::ops::Range<usize>| {
            let mut long =
                axes.rev().map(|axis| (layout.dims()[axis], layout.stride()[axis])).filter(|a| a.0 > 1);
            let innermost = long.next().unwrap_or((1, 1));
            long.try_fold(innermost, |(len, step), (dim, stride)| {
                (stride == len * step).then_some((len * dim, step))
            })
        };
        let (Some((count, stride)), Some((width, 1))) = (span(0..split), span(split..split + axes)) else {
            bail!("a CPU kernel needs evenly spaced rows, not {layout:?}")
        };
        Ok(Rows { numbers: &storage.as_slice()?[layout.start_offset()..], count, width, stride })
    }
}

/// Wraps a kernel's output, which has a row for each token of `like`.
fn tokens_like(like: &Tensor, numbers: Vec<f32>) -> Result<Tensor> {
    let (groups, tokens, _) = like.dims3()?;
    Tensor::from_vec(numbers, (groups, tokens, ()), &Device::Cpu)
}

struct PackedLinear {
    layer: Layer,
    normalize: bool,
}

impl Linear for PackedLinear {
    fn apply(&self, x: &Tensor, then: Then) -> Result<Tensor> {
        let residual = if let Then::Add(residual) = then { Some(Locked::new(residual)) } else { None };
        let residual = residual.as_ref().map(Locked::rows).transpose()?;
        let y =
            self.layer.apply(Locked::new(x).rows()?, self.normalize, matches!(then, Then::Gelu), residual);
        tokens_like(x, y)
    }
}

impl Backend for Cpu {
    fn precision(&self) -> Precision {
        match self.0.format() {
            Format::F32 => Precision::F32,
            Format::Bf16 => Precision::Bf16,
            Format::I16 => Precision::I16,
        }
    }

    fn block_tokens(&self) -> usize {
        // A multiple of every tile's rows and lanes, whose activations stay near L2.
        192
    }

    fn cache_number_bytes(&self) -> usize {
        if self.0.format() == Format::F32 { 4 } else { 2 }
    }

    fn linear(&self, weights: LinearWeights) -> Result<Box<dyn Linear>> {
        let Self(kernels) = if weights.exact { Self::fastest(Precision::F32) } else { *self };
        let bias = weights.bias.map(|bias| bias.to_vec1()).transpose()?.unwrap_or_default();
        let layer = kernels.layer(Locked::new(&weights.weight.contiguous()?).rows()?, &bias);
        Ok(Box::new(PackedLinear { layer, normalize: weights.normalize }))
    }

    fn rms_norm(&self, x: &Tensor, gain: &Tensor) -> Result<Tensor> {
        let (input, gain) = (Locked::new(x), Locked::new(gain));
        let (rows, gain) = (input.rows()?, gain.rows()?.row(0));
        tokens_like(x, self.0.rms_norm(rows, gain))
    }

    fn rotate(&self, x: &Tensor, rotation: &Rotation) -> Result<Tensor> {
        let (input, cos, sin) = (Locked::new(x), Locked::new(&rotation.cos), Locked::new(&rotation.sin));
        let (rows, positions, cos, sin) = (input.rows()?, x.dim(1)?, cos.rows()?, sin.rows()?);
        tokens_like(x, self.0.rotate(rows, positions, cos, sin))
    }

    fn gate(&self, x: &Tensor, scale: &Tensor, gate: &Tensor) -> Result<Tensor> {
        let (input, scale, gate) = (Locked::new(x), Locked::new(scale), Locked::new(gate));
        let (rows, scale, gate) = (input.rows()?, scale.rows()?.row(0), gate.rows()?);
        tokens_like(x, self.0.gate(rows, scale, gate))
    }

    fn key_values(&self, keys: Heads, values: Heads) -> Result<KeyValues> {
        let (groups, count, _) = keys.tokens.dims3()?;
        let (locked_keys, locked_values) = (Locked::new(keys.tokens), Locked::new(values.tokens));
        let (key_rows, value_rows) = (locked_keys.rows()?, locked_values.rows()?);
        let key_words = self.0.pack_keys(key_rows, groups, keys.size);
        let value_words = self.0.pack_values(value_rows, groups, values.size);
        let key_shape = (groups, key_rows.width / keys.size, count, ());
        let value_shape = (groups, value_rows.width / values.size, (), values.size);
        Ok(KeyValues {
            keys: Tensor::from_vec(key_words, key_shape, &Device::Cpu)?,
            values: Tensor::from_vec(value_words, value_shape, &Device::Cpu)?,
            key_size: keys.size,
        })
    }

    fn export(&self, part: &KeyValues) -> Result<Portable> {
        Ok(Portable {
            keys: self.unpack(&part.keys, true, part.len(), part.key_size)?,
            values: self.unpack(&part.values, false, part.len(), part.values.dim(3)?)?,
        })
    }

    fn import(&self, part: &Portable) -> Result<KeyValues> {
        if part.keys.numbers.dtype() != self.dtype() {
            return super::convert(self, part);
        }
        let key_size = part.keys.numbers.dim(3)?;
        Ok(KeyValues {
            keys: self.pack(&part.keys, true)?,
            values: self.pack(&part.values, false)?,
            key_size,
        })
    }

    fn attend(&self, queries: Heads, parts: &[KeyValues]) -> Result<Tensor> {
        let Some(first) = parts.first() else { bail!("attention needs keys") };
        let (groups, value_heads, _, value_size) = first.values.dims4()?;
        let sizes =
            Sizes { groups, key_heads: first.keys.dim(1)?, key_size: queries.size, value_heads, value_size };
        let locked: Vec<_> =
            parts.iter().map(|p| (Locked::new(&p.keys), Locked::new(&p.values), p.len())).collect();
        let parts = locked
            .iter()
            .map(|(keys, values, len)| {
                Ok(Part { keys: keys.rows_of_last(2)?, values: values.rows_of_last(2)?, len: *len })
            })
            .collect::<Result<Vec<_>>>()?;
        let input = Locked::new(queries.tokens);
        let rows = input.rows()?;
        tokens_like(queries.tokens, self.0.attend(rows, &parts, &sizes))
    }
}
