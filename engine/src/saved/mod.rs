//! Saves a model as bytes, and opens it again on any processor.
//!
//! The file holds `model`, a [`Description`] in CBOR; the tables `rows`, `classes` and `attachment` in
//! Arrow's IPC format; the built-in `weights`; any `text_encoder`; and each member's cache. The serde names
//! of every type in the description are therefore part of the format, which the files in `tests/sql/saved` hold to.

mod container;
mod soundness;
mod text_encoder;

use std::sync::{Arc, OnceLock};

use arrow::array::RecordBatch;
use arrow::buffer::Buffer;
use arrow::ipc::reader::StreamDecoder;
use arrow::ipc::writer::StreamWriter;
use bytes::Bytes;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::ensemble::Ensemble;
use crate::ensemble::saved::SavedMember;
use crate::error::{Loaded, Problem};
use crate::predictor::{Calibration, Core, Predictor};
use crate::preprocess::target::Standardizer;
use crate::student::Student;
use crate::table::Encoder;
use crate::table::target::Classes;
use crate::training::{Labelling, Training};
use crate::weights::Origin;
use crate::{Attachment, ColumnReport, Device, Error, Model, Precision, Result, Summary, Weights};
use container::Container;
pub use container::{SAVED_MODEL_SIGNATURE_BYTES, is_saved_model};

#[derive(Serialize, Deserialize)]
struct Description {
    summary: Summary,
    columns: Vec<ColumnReport>,
    encoder: Encoder,
    /// The name of the sentence encoder in the file.
    text_encoder: Option<String>,
    target: String,
    labelling: SavedLabelling,
    labels: Vec<f64>,
    attachment: Option<String>,
    calibration: Calibration,
    core: SavedCore,
}

#[derive(Serialize, Deserialize)]
enum SavedLabelling {
    Classes { names: Vec<String>, positive: Option<usize> },
    Numbers(Standardizer),
}

#[derive(Serialize, Deserialize)]
enum SavedCore {
    Constant {
        label: f64,
        classes: usize,
    },
    /// Without a hash, the weights are in the file.
    Ensemble {
        weights_sha256: Option<String>,
        precision: Precision,
        members: Vec<SavedMember>,
        #[serde(default)]
        member_temperature: Option<f64>,
    },
    Student(Student),
}

/// A saved model that is whole and of a known format, and waits for its weights.
pub struct SavedModel {
    container: Container,
    description: Description,
}

fn unreadable(problem: Problem) -> Error {
    Error::Saved(problem.to_string())
}

impl Model {
    /// The model as the content of a file. It holds the training rows and, if they are the built-in ones,
    /// the weights.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let Training { encoder, target, labelling, columns, rows, labels, attachment, .. } = &*self.training;
        let (mut blobs, mut tensors) = (vec![("rows", write_table(rows)?)], Vec::new());
        if let Some(Attachment { rows: Some(rows), .. }) = attachment {
            blobs.push(("attachment", write_table(rows)?));
        }
        let labelling = match labelling {
            Labelling::Numbers(scale) => SavedLabelling::Numbers(*scale),
            Labelling::Classes(Classes { labels, names, positive }) => {
                blobs.push((
                    "classes",
                    write_table(&RecordBatch::try_from_iter([("label", labels.clone())])?)?,
                ));
                SavedLabelling::Classes { names: names.clone(), positive: *positive }
            }
        };
        let core = match &self.predictor.core {
            &Core::Constant { label, classes } => SavedCore::Constant { label, classes },
            Core::Student(student) => SavedCore::Student(student.clone()),
            Core::Ensemble(Ensemble { pretrained, members, member_temperature }) => {
                let members = members.par_iter().map(|member| SavedMember::new(member, &pretrained.network));
                let mut members = members.collect::<Result<Vec<_>>>()?;
                for (index, member) in members.iter_mut().enumerate() {
                    let own = member.cache.tensors.drain();
                    tensors.extend(own.map(|(name, tensor)| (member_prefix(index) + &name, tensor)));
                }
                let weights_sha256 = match &pretrained.origin {
                    Origin::External { sha256 } => Some(sha256.clone()),
                    Origin::Carried(checkpoint) => {
                        blobs.push(("weights", checkpoint.to_vec()));
                        None
                    }
                };
                SavedCore::Ensemble {
                    weights_sha256,
                    precision: pretrained.network.backend.precision(),
                    members,
                    member_temperature: *member_temperature,
                }
            }
        };
        let description = Description {
            summary: self.summary.clone(),
            columns: columns.clone(),
            encoder: encoder.clone(),
            text_encoder: encoder
                .sentence_encoder()
                .map(|found| text_encoder::write(found, &mut blobs, &mut tensors)),
            target: target.clone(),
            labelling,
            labels: labels.clone(),
            attachment: attachment.as_ref().map(|attachment| attachment.description.clone()),
            calibration: self.predictor.calibration.clone(),
            core,
        };
        let mut cbor = Vec::new();
        ciborium::into_writer(&description, &mut cbor).expect("a description is plain data");
        blobs.push(("model", cbor));
        container::write(&blobs, &tensors)
            .map_err(|problem| Error::Input(format!("cannot save the model: {problem}")))
    }

    /// Opens what [`Self::to_bytes`] gave. External weights are opened by the name that they had; see
    /// [`SavedModel`] for other ones and for the device.
    pub fn from_bytes(file: impl Into<Bytes>) -> Result<Self> {
        SavedModel::read(file)?.open(None, Device::Auto)
    }
}

impl SavedModel {
    /// Checks a file's version and checksum.
    pub fn read(file: impl Into<Bytes>) -> Result<Self> {
        let container = Container::open(&file.into()).map_err(unreadable)?;
        let description = || -> Loaded<_> { Ok(ciborium::from_reader(&container.blob("model")?[..])?) };
        Ok(Self { description: description().map_err(unreadable)?, container })
    }

    /// The name of the weights that the model needs, unless it carries them or needs none.
    pub fn external_weights(&self) -> Option<&str> {
        let external = matches!(self.description.core, SavedCore::Ensemble { weights_sha256: Some(_), .. });
        external.then_some(&self.description.summary.weights)
    }

    /// `weights` stand in for [`Self::external_weights`], and must have the same content.
    pub fn open(self, weights: Option<Arc<Weights>>, device: Device) -> Result<Model> {
        soundness::checked(|| self.assemble(weights, device))
    }

    fn assemble(self, weights: Option<Arc<Weights>>, device: Device) -> Result<Model> {
        let Self { container, description } = self;
        let Description {
            mut summary,
            columns,
            target,
            mut encoder,
            text_encoder,
            labelling,
            labels,
            attachment,
            calibration,
            core,
        } = description;
        let table = |name: &str| container.blob(name).and_then(|bytes| read_table(bytes)).map_err(unreadable);
        let rows = table("rows")?;
        if let Some(name) = text_encoder {
            encoder.restore(text_encoder::read(&name, &container).map_err(unreadable)?);
        }
        let labelling = match labelling {
            SavedLabelling::Numbers(scale) => Labelling::Numbers(scale),
            SavedLabelling::Classes { names, positive } => {
                Labelling::Classes(Classes { labels: table("classes")?.column(0).clone(), names, positive })
            }
        };
        let attached = container.blob("attachment").is_ok().then(|| table("attachment")).transpose()?;
        let attachment = attachment.map(|description| Attachment { description, rows: attached });
        let core = match core {
            SavedCore::Constant { label, classes } => Core::Constant { label, classes },
            SavedCore::Student(student)
                if student.is_sound(encoder.width(), summary.classes.unwrap_or(1)) =>
            {
                Core::Student(student)
            }
            SavedCore::Student(_) => return Err(unreadable("its student does not fit its columns".into())),
            SavedCore::Ensemble { weights_sha256, precision, members, member_temperature } => {
                let weights = match (&weights_sha256, weights) {
                    (None, _) => Weights::carried(container.blob("weights").map_err(unreadable)?),
                    (Some(_), Some(given)) => given,
                    (Some(_), None) => Weights::open(&summary.weights)?,
                };
                // A GPU that lacks the model's precision converts the cache to its own.
                let backend = device.backend(precision).or_else(|_| device.backend(Precision::Auto))?;
                let pretrained = weights.load(summary.task, backend)?;
                if let Some(wanted) = weights_sha256
                    && !matches!(&pretrained.origin, Origin::External { sha256 } if *sha256 == wanted)
                {
                    let problem = format!(
                        "the model was fitted with another checkpoint, '{}' of SHA-256 {wanted}; name a copy of that \
                         one with weights",
                        summary.weights
                    );
                    return Err(Error::Weights { file: weights.name().to_owned(), problem });
                }
                let open = |(index, mut member): (usize, SavedMember)| {
                    member.cache.tensors = container.tensors(&member_prefix(index)).map_err(unreadable)?;
                    member.open(&pretrained.network)
                };
                let members = members.into_par_iter().enumerate().map(open).collect::<Result<_>>()?;
                (summary.weights, summary.device) =
                    (weights.name().to_owned(), pretrained.network.backend.to_string());
                Core::Ensemble(Ensemble { pretrained, members, member_temperature })
            }
        };
        let typical_row = OnceLock::new();
        let training =
            Arc::new(Training { encoder, target, labelling, columns, rows, labels, attachment, typical_row });
        Ok(Model { training, predictor: Predictor { core, calibration }, summary })
    }
}

fn member_prefix(index: usize) -> String {
    format!("member.{index}.")
}

fn write_table(table: &RecordBatch) -> Result<Vec<u8>> {
    let mut writer = StreamWriter::try_new(Vec::new(), table.schema_ref())?;
    writer.write(table)?;
    Ok(writer.into_inner()?)
}

fn read_table(bytes: &[u8]) -> Loaded<RecordBatch> {
    // Unlike a `StreamReader`, it does not allocate whatever length the stream claims.
    Ok(StreamDecoder::new()
        .decode(&mut Buffer::from_slice_ref(bytes))?
        .ok_or("one of its tables is cut short")?)
}
