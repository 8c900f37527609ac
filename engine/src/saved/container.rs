//! The file of a saved model: safetensors, with a format version and a checksum in its metadata.

use std::collections::HashMap;

use bytes::Bytes;
use candle_core::{Device, Tensor};
use safetensors::SafeTensors;
use safetensors::tensor::{Dtype, TensorView};
use sha2::{Digest, Sha256};

use crate::error::Loaded;

const VERSION_KEY: &str = "tabpfn_model_format";
const VERSION: u32 = 1;
/// Of the whole file with the checksum's own digits as zeros.
const CHECKSUM_KEY: &str = "sha256";
const BLANK: [u8; 64] = [b'0'; 64];

/// How much of a file's start [`is_saved_model`] needs. Metadata comes first in the header.
pub const SAVED_MODEL_SIGNATURE_BYTES: usize = 256;

/// Whether a file that starts with these bytes was saved as a model, by any release.
pub fn is_saved_model(start: &[u8]) -> bool {
    value_position(start, VERSION_KEY).is_some()
}

/// Where the text of a metadata entry begins. The header itself cannot be parsed once it is cut short.
fn value_position(file: &[u8], key: &str) -> Option<usize> {
    let (start, label) = (&file[..file.len().min(SAVED_MODEL_SIGNATURE_BYTES)], format!("\"{key}\":\""));
    start.windows(label.len()).position(|window| window == label.as_bytes()).map(|at| at + label.len())
}

/// The checksum that the file should have, and where it stands.
fn checksum(file: &[u8]) -> Option<(String, std::ops::Range<usize>)> {
    let start = value_position(file, CHECKSUM_KEY)?;
    let hasher = Sha256::new().chain_update(&file[..start]).chain_update(BLANK);
    let digest = hasher.chain_update(file.get(start + BLANK.len()..)?).finalize();
    Some((format!("{digest:x}"), start..start + BLANK.len()))
}

/// `blobs` become tensors of bytes.
pub(super) fn write(blobs: &[(&str, Vec<u8>)], tensors: &[(String, Tensor)]) -> Loaded<Vec<u8>> {
    let as_tensor = |(name, bytes): &(&str, Vec<u8>)| {
        Ok((name.to_string(), Tensor::from_slice(bytes, bytes.len(), &Device::Cpu)?))
    };
    let blobs = blobs.iter().map(as_tensor).collect::<Loaded<Vec<_>>>()?;
    let metadata = HashMap::from([
        (VERSION_KEY.to_owned(), VERSION.to_string()),
        (CHECKSUM_KEY.to_owned(), String::from_utf8(BLANK.into())?),
    ]);
    let all = blobs.iter().chain(tensors).map(|(name, tensor)| (name, tensor));
    let mut file = safetensors::serialize(all, Some(metadata))?;
    let (digits, place) = checksum(&file).ok_or("the header lost its checksum")?;
    file[place].copy_from_slice(digits.as_bytes());
    Ok(file)
}

/// A file whose version and checksum are right.
pub(super) struct Container(HashMap<String, (Dtype, Vec<usize>, Bytes)>);

impl Container {
    pub fn open(file: &Bytes) -> Loaded<Self> {
        let start = value_position(file, VERSION_KEY).ok_or("it is not a model that tabpfn_save wrote")?;
        let version = file[start..].split(|&byte| byte == b'"').next().unwrap_or_default();
        let version = str::from_utf8(version).ok().and_then(|digits| digits.parse::<u32>().ok());
        if let Some(version) = version.filter(|&version| version > VERSION) {
            return Err(format!(
                "its format is version {version}, and this release reads up to {VERSION}; upgrade"
            )
            .into());
        }
        if checksum(file).is_none_or(|(digits, place)| file[place] != *digits.as_bytes()) {
            return Err(
                "its checksum is wrong, so it was cut short or altered; restore it, or save it again".into(),
            );
        }
        let entry = |(name, view): (&str, TensorView)| {
            (name.to_owned(), (view.dtype(), view.shape().to_vec(), file.slice_ref(view.data())))
        };
        Ok(Self(SafeTensors::deserialize(file)?.iter().map(entry).collect()))
    }

    pub fn blob(&self, name: &str) -> Loaded<&Bytes> {
        Ok(&self.0.get(name).ok_or_else(|| format!("it lacks '{name}'"))?.2)
    }

    /// The tensors whose names start with `prefix`, named without it.
    pub fn tensors(&self, prefix: &str) -> Loaded<HashMap<String, Tensor>> {
        let found = self.0.iter().filter_map(|(name, stored)| Some((name.strip_prefix(prefix)?, stored)));
        let tensor = |(name, (dtype, shape, bytes)): (&str, &(Dtype, Vec<usize>, Bytes))| {
            Ok((name.to_owned(), Tensor::from_raw_buffer(bytes, (*dtype).try_into()?, shape, &Device::Cpu)?))
        };
        found.map(tensor).collect()
    }
}
