//! The `.ckpt` container: a zip of raw storages and one pickle, which is read as data and never run.

use std::collections::HashMap;
use std::ops::Range;

use candle_core::DType;
use candle_core::pickle::{Object, Stack};
use serde_json::Value;
use zip::{CompressionMethod, ZipArchive};

use super::{Index, Source, Stored};
use crate::error::Loaded;

/// A real checkpoint nests six deep.
const MAX_DEPTH: usize = 32;
/// Bounds the reader's copying, which a few bytes of back references could make exponential.
/// A full-size checkpoint uses a small part of it.
const MAX_WORK: usize = 1 << 28;

pub(super) fn index(source: &mut Source) -> Loaded<Index> {
    let files = unzip(source)?;
    let root = files.keys().find_map(|name| name.strip_suffix("/data.pkl")).ok_or("it has no data.pkl")?;
    let mut index = Index::default();
    for (key, value) in named(unpickle(&source.read(files[&format!("{root}/data.pkl")].clone())?)?)? {
        match key.as_str() {
            "state_dict" => {
                for (name, tensor) in named(value)?.into_iter().filter(|(name, _)| name != "_metadata") {
                    let stored = locate(&tensor, |key| files.get(&format!("{root}/data/{key}")))
                        .ok_or_else(|| format!("'{name}' is not a float tensor within its storage"))?;
                    index.tensors.insert(name, stored);
                }
            }
            "config" | "inference_config" | "architecture_name" => {
                index.entries.insert(key, to_json(value)?);
            }
            _ => {}
        }
    }
    Ok(index)
}

/// `torch.save` does not compress, so each file is a slice of the archive.
fn unzip(source: &mut Source) -> Loaded<HashMap<String, Range<usize>>> {
    let mut archive =
        ZipArchive::new(&mut source.reader).map_err(|cause| format!("it may be cut short ({cause})"))?;
    (0..archive.len())
        .map(|index| {
            let file = archive.by_index_raw(index)?;
            let name = String::from_utf8_lossy(file.name_raw()).into_owned();
            let content = file
                .data_start()
                .filter(|_| file.compression() == CompressionMethod::Stored)
                .and_then(|start| part(&(0..source.len), start as usize, file.size() as usize))
                .ok_or_else(|| format!("'{name}' is compressed or cut short"))?;
            Ok((name, content))
        })
        .collect()
}

/// `len` bytes from `offset` on, if they lie within `whole`.
fn part(whole: &Range<usize>, offset: usize, len: usize) -> Option<Range<usize>> {
    (offset.checked_add(len)? <= whole.len()).then(|| whole.start + offset..whole.start + offset + len)
}

fn unpickle(mut bytes: &[u8]) -> Loaded<Object> {
    const LONG: u8 = 0x8a;
    const TEXT: u8 = b'X';
    let (mut stack, mut work) = (Stack::empty(), 0);
    loop {
        // candle trusts these two lengths.
        let too_long = match *bytes {
            [LONG, len, ..] => len > 8,
            [TEXT, a, b, c, d, ..] => u32::from_le_bytes([a, b, c, d]) as usize > bytes.len(),
            _ => false,
        };
        if too_long {
            return Err("its pickle holds an oversized value".into());
        }
        if stack.read(&mut bytes)? {
            return Ok(stack.finalize()?);
        }
        if let Some(newest) = stack.stack().last() {
            inspect(newest, 0, &mut work)?;
        }
    }
}

/// Refuses foreign globals and runaway size.
fn inspect(object: &Object, depth: usize, work: &mut usize) -> Loaded<()> {
    *work += size_of::<Object>() + if let Object::Unicode(text) = object { text.len() } else { 0 };
    if depth > MAX_DEPTH || *work > MAX_WORK {
        return Err("its pickle is too large or too deeply nested".into());
    }
    let mut inner = |object: &Object| inspect(object, depth + 1, work);
    match object {
        Object::Class { module_name, class_name } => match (module_name.as_str(), class_name.as_str()) {
            ("torch._utils", "_rebuild_tensor_v2") | ("collections", "OrderedDict") => Ok(()),
            (
                "torch",
                "FloatStorage" | "HalfStorage" | "BFloat16Storage" | "DoubleStorage" | "LongStorage",
            ) => Ok(()),
            _ => Err(format!("its pickle calls {module_name}.{class_name}, and no code is run").into()),
        },
        Object::Tuple(items) | Object::List(items) => items.iter().try_for_each(inner),
        Object::Dict(pairs) => {
            pairs.iter().try_for_each(|(key, value)| inner(key).and_then(|()| inner(value)))
        }
        Object::Reduce { callable, args } | Object::Build { callable, args } => {
            inner(callable).and_then(|()| inner(args))
        }
        Object::PersistentLoad(id) => inner(id),
        _ => Ok(()),
    }
}

fn named(object: Object) -> Loaded<Vec<(String, Object)>> {
    let pairs = object.dict().map_err(|_| "expected a dictionary")?;
    pairs
        .into_iter()
        .map(|(key, value)| Ok((key.unicode().map_err(|_| "expected text keys")?, value)))
        .collect()
}

fn to_json(object: Object) -> Loaded<Value> {
    Ok(match object {
        Object::None => Value::Null,
        Object::Bool(value) => value.into(),
        Object::Int(value) => value.into(),
        Object::Long(value) => value.into(),
        Object::Float(value) => value.into(),
        Object::Unicode(value) => value.into(),
        Object::Tuple(items) | Object::List(items) => {
            items.into_iter().map(to_json).collect::<Result<_, _>>()?
        }
        Object::Dict(_) => named(object)?
            .into_iter()
            .map(|(key, value)| Ok((key, to_json(value)?)))
            .collect::<Loaded<_>>()?,
        _ => return Err("a config holds more than plain values".into()),
    })
}

/// Reads `_rebuild_tensor_v2(storage, offset, shape, strides, ...)`.
fn locate<'a>(tensor: &Object, storage: impl Fn(&str) -> Option<&'a Range<usize>>) -> Option<Stored> {
    let Object::Reduce { args, .. } = tensor else { return None };
    let Object::Tuple(args) = &**args else { return None };
    let [Object::PersistentLoad(id), offset, Object::Tuple(shape), Object::Tuple(strides), ..] = &args[..]
    else {
        return None;
    };
    let Object::Tuple(id) = &**id else { return None };
    let [_, Object::Class { class_name, .. }, Object::Unicode(key), ..] = &id[..] else { return None };
    let dtype = match class_name.as_str() {
        "FloatStorage" => DType::F32,
        "HalfStorage" => DType::F16,
        "BFloat16Storage" => DType::BF16,
        "DoubleStorage" => DType::F64,
        _ => DType::I64,
    };
    let size = |object: &Object| usize::try_from(object.clone().int_or_long().ok()?).ok();
    let shape: Vec<_> = shape.iter().map(size).collect::<Option<_>>()?;
    let strides: Vec<_> = strides.iter().map(size).collect::<Option<_>>()?;

    let (mut count, mut span, mut row_major) = (1usize, 1usize, true);
    for (&dim, &stride) in shape.iter().zip(&strides).rev() {
        row_major &= dim == 1 || stride == count;
        count = count.checked_mul(dim)?;
        span = span.checked_add(dim.checked_sub(1)?.checked_mul(stride)?)?;
    }
    let (storage, width) = (storage(key)?, dtype.size_in_bytes());
    let bytes = part(storage, size(offset)?.checked_mul(width)?, span.checked_mul(width)?)?;
    (shape.len() == strides.len() && count <= span).then(|| Stored {
        bytes,
        dtype,
        shape,
        strides: (!row_major).then_some(strides),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runaway_pickles_are_refused() {
        // None, then over and over: wrap it in a tuple; or remember it, recall it and pair the two.
        let (deep, doubling) = (b"\x85".repeat(100_000), b"q\x00h\x00\x86".repeat(30));
        let (long_text, long_number) =
            (b"X\xff\xff\xff\xffa".to_vec(), [&b"\x8a\x10"[..], &[1; 16]].concat());
        for (body, problem) in
            [(deep, "nested"), (doubling, "too large"), (long_text, "oversized"), (long_number, "oversized")]
        {
            let refusal = unpickle(&[b"N", &body[..], b"."].concat()).err().unwrap().to_string();
            assert!(refusal.contains(problem), "{refusal}");
        }
    }
}
