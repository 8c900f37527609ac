//! What a coordinator and a worker tell each other: a head in CBOR, then tables in Arrow's IPC format.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::concat_batches;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::arrow::ipc::reader::StreamReader;
use datafusion::arrow::ipc::writer::StreamWriter;
use datafusion::common::{Result, exec_datafusion_err, exec_err};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tabpfn_engine::{ExplainOptions, ForecastOptions, PredictOptions};

use crate::functions::{Explain, Predict};
use crate::plan::Scorer;

/// A file on the shelf.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Address {
    pub url: String,
    pub sha256: String,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Task {
    /// Asks whether a worker is back.
    Ping,
    /// Followed by the rows' features.
    Score {
        model: Address,
        question: Question,
    },
    Forecast {
        tables: Address,
        series: Range<usize>,
    },
}

/// A scorer that can travel.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Question {
    Predict(PredictOptions),
    Explain(ExplainOptions),
}

impl Question {
    pub(super) fn scorer(self) -> Arc<dyn Scorer> {
        match self {
            Self::Predict(options) => Arc::new(Predict(options)),
            Self::Explain(options) => Arc::new(Explain(options)),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub(super) enum Reply {
    /// Followed by the answers.
    Done { seconds: f64 },
    /// The input is at fault, so another worker would say the same.
    Refused(String),
}

/// The head of a forecast's file. It is followed by the columns that are read of the data and of the future.
#[derive(Serialize, Deserialize)]
pub(super) struct ForecastHead {
    pub options: ForecastOptions,
    pub weights: String,
    pub weights_sha256: String,
}

pub(super) struct Table {
    pub schema: SchemaRef,
    pub batches: Vec<RecordBatch>,
}

impl Table {
    pub fn of(batches: Vec<RecordBatch>) -> Self {
        Self { schema: batches.first().map_or_else(|| Schema::empty().into(), RecordBatch::schema), batches }
    }

    pub fn only(tables: Vec<Self>) -> Result<RecordBatch> {
        let [table] = &tables[..] else { return exec_err!("a message lacks its table") };
        Ok(concat_batches(&table.schema, &table.batches)?)
    }
}

pub(super) fn write(head: &impl Serialize, tables: &[Table]) -> tabpfn_engine::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    ciborium::into_writer(head, &mut bytes).expect("a head is plain data");
    for table in tables {
        let mut writer = StreamWriter::try_new(&mut bytes, &table.schema)?;
        table.batches.iter().try_for_each(|batch| writer.write(batch))?;
        writer.finish()?;
    }
    Ok(bytes)
}

pub(super) fn read<T: DeserializeOwned>(mut bytes: &[u8]) -> Result<(T, Vec<Table>)> {
    let head = ciborium::from_reader(&mut bytes).map_err(|cause| {
        exec_datafusion_err!("a message is unreadable ({cause}); run the same build everywhere")
    })?;
    let mut tables = Vec::new();
    while !bytes.is_empty() {
        let reader = StreamReader::try_new(&mut bytes, None)?;
        tables.push(Table { schema: reader.schema(), batches: reader.collect::<Result<_, _>>()? });
    }
    Ok((head, tables))
}
