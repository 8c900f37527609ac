//! Keys and values in a form that no back end owns: what a saved model holds, and an int8 cache.

use candle_core::{DType, Device, Result, Tensor};

/// candle has no signed byte, so an int8 is stored plus this.
const INT8_OFFSET: f64 = 128.0;

#[derive(Clone)]
pub(crate) struct Portable {
    pub keys: Scaled,
    pub values: Scaled,
}

/// Numbers of `[groups, heads, keys, size]` in f32, bf16, i16 or int8.
#[derive(Clone)]
pub(crate) struct Scaled {
    pub numbers: Tensor,
    /// What integers are multiplied by: one for each key, or for each channel of the values.
    pub units: Option<Tensor>,
}

impl Portable {
    pub fn to_int8(&self) -> Result<Self> {
        Ok(Self { keys: self.keys.to_int8(3)?, values: self.values.to_int8(2)? })
    }

    pub fn to_device(&self, device: &Device) -> Result<Self> {
        let moved = |side: &Scaled| -> Result<Scaled> {
            let units = side.units.as_ref().map(|units| units.to_device(device)).transpose()?;
            Ok(Scaled { numbers: side.numbers.to_device(device)?, units })
        };
        Ok(Self { keys: moved(&self.keys)?, values: moved(&self.values)? })
    }

    /// Whether keys, values and units have the shapes that belong together, which a file need not give.
    pub fn is_sound(&self) -> bool {
        let fits = |side: &Scaled, shared_axis: usize| {
            let mut shape = side.numbers.dims().to_vec();
            shape[shared_axis] = 1;
            let is_integer = matches!(side.numbers.dtype(), DType::U8 | DType::I16);
            side.units.as_ref().map(Tensor::dims) == is_integer.then_some(&shape)
        };
        let (Ok(keys), Ok(values)) = (self.keys.numbers.dims4(), self.values.numbers.dims4()) else {
            return false;
        };
        (keys.0, keys.2, self.keys.numbers.dtype()) == (values.0, values.2, self.values.numbers.dtype())
            && self.keys.numbers.elem_count() * self.values.numbers.elem_count() > 0
            && fits(&self.keys, 3)
            && fits(&self.values, 2)
    }

    pub fn is_int8(&self) -> bool {
        self.keys.numbers.dtype() == DType::U8
    }

    pub fn bytes(&self) -> usize {
        let sides = [&self.keys, &self.values].into_iter();
        sides.flat_map(|side| side.units.iter().chain([&side.numbers])).map(super::tensor_bytes).sum()
    }
}

impl Scaled {
    pub fn to_f32(&self) -> Result<Tensor> {
        let mut numbers = self.numbers.to_dtype(DType::F32)?;
        if self.numbers.dtype() == DType::U8 {
            numbers = (numbers - INT8_OFFSET)?;
        }
        self.units.as_ref().map_or(Ok(numbers.clone()), |units| numbers.broadcast_mul(units))
    }

    /// As `[groups, keys, heads * size]`.
    pub fn to_tokens(&self) -> Result<Tensor> {
        self.to_f32()?.transpose(1, 2)?.contiguous()?.flatten_from(2)
    }

    /// The numbers along `axis` share a unit.
    fn to_int8(&self, axis: usize) -> Result<Self> {
        let numbers = self.to_f32()?;
        let units = (numbers.abs()?.max_keepdim(axis)?.maximum(1e-30)? / (INT8_OFFSET - 1.0))?;
        let numbers = (numbers.broadcast_div(&units)?.round()? + INT8_OFFSET)?.to_dtype(DType::U8)?;
        Ok(Self { numbers, units: Some(units) })
    }
}

#[test]
fn shapes_that_disagree_are_unsound() -> Result<()> {
    let side = |keys| -> Result<_> {
        Ok(Scaled { numbers: Tensor::ones((1, 2, keys, 4), DType::F32, &Device::Cpu)?, units: None })
    };
    let part = Portable { keys: side(3)?, values: side(3)? };
    let int8 = part.to_int8()?;
    assert!(part.is_sound() && int8.is_sound());
    assert!(!Portable { values: side(2)?, ..part }.is_sound());
    assert!(!Portable { keys: int8.values.clone(), ..int8 }.is_sound());
    Ok(())
}
