//! The columns of a prediction.

use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, MapArray, StructArray, UInt32Array};
use arrow::buffer::OffsetBuffer;
use arrow::compute::take;
use arrow::datatypes::{DataType, Field, Fields, Schema};
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::error::refuse;
use crate::table::target::Classes;
use crate::table::values::value_type;
use crate::training::Labelling;

/// Which statistic of a regressor's distribution is the `prediction`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Point {
    /// Best for squared error; the default.
    Mean,
    /// Best for absolute error.
    Median,
}

/// What a prediction returns. Start from the default and set the fields that you need.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PredictOptions {
    /// For classifiers: add `probabilities`, a map from label to probability.
    pub probabilities: bool,
    /// For regressors: add a column such as `q10` for each level between 0 and 1.
    pub quantiles: Vec<f64>,
    /// For regressors: the statistic in `prediction`.
    pub point: Option<Point>,
    /// Put before each output column's name.
    pub prefix: String,
}

impl PredictOptions {
    /// The output of a classifier whose labels have `label_type`, or with `None` of a regressor.
    pub fn fields(&self, label_type: Option<&DataType>) -> Result<Fields> {
        let field = |name: &str, data_type, nullable| {
            Field::new(format!("{}{name}", self.prefix), data_type, nullable)
        };
        let Some(label_type) = label_type.map(value_type) else {
            if self.probabilities {
                refuse!(
                    "probabilities is for classifiers, and this is a regressor; use quantiles, or fit with task"
                );
            }
            let mut fields = vec![field("prediction", DataType::Float64, false)];
            for &level in &self.quantiles {
                if !(level > 0.0 && level < 1.0) {
                    refuse!(
                        "quantiles must lie strictly between 0 and 1, such as [0.1, 0.9]; {level} does not"
                    );
                }
                let quantile = field(&quantile_name(level), DataType::Float64, false);
                if fields.contains(&quantile) {
                    refuse!("quantiles lists {level} twice");
                }
                fields.push(quantile);
            }
            return Ok(fields.into());
        };
        if !self.quantiles.is_empty() || self.point.is_some() {
            refuse!(
                "quantiles and point are for regressors, and this is a classifier; fit with task => 'regression'"
            );
        }
        let mut fields = vec![
            field("prediction", label_type.clone(), false),
            field("confidence", DataType::Float64, false),
            field("probability", DataType::Float64, true),
        ];
        if self.probabilities {
            let entry = vec![
                Field::new("key", label_type.clone(), false),
                Field::new("value", DataType::Float64, true),
            ];
            let entries = Field::new_struct("entries", entry, false);
            fields.push(field("probabilities", DataType::Map(entries.into(), false), false));
        }
        Ok(fields.into())
    }

    /// The quantile level of each of a regressor's columns; `None` is the mean.
    pub(crate) fn levels(&self) -> Vec<Option<f64>> {
        let point = (self.point == Some(Point::Median)).then_some(0.5);
        std::iter::once(point).chain(self.quantiles.iter().copied().map(Some)).collect()
    }
}

/// 0.1 gives `q10`, and 0.025 `q2_5`.
fn quantile_name(level: f64) -> String {
    format!("q{:.10}", level * 100.0).trim_end_matches('0').trim_end_matches('.').replace('.', "_")
}

fn doubles(values: impl IntoIterator<Item = f64>) -> ArrayRef {
    Arc::new(Float64Array::from_iter_values(values))
}

pub(crate) fn number_columns(labelling: &Labelling, rows: &[Vec<f64>], columns: usize) -> Vec<ArrayRef> {
    (0..columns).map(|column| doubles(rows.iter().map(|row| labelling.restore(row[column])))).collect()
}

/// `rows` hold each class's probability, and `best` each row's prediction.
pub(crate) fn class_columns(
    classes: &Classes,
    rows: &[Vec<f64>],
    best: &[usize],
    schema: &Schema,
) -> Result<Vec<ArrayRef>> {
    let labels = |codes: &mut dyn Iterator<Item = usize>| {
        take(&classes.labels, &UInt32Array::from_iter_values(codes.map(|code| code as u32)), None)
    };
    let mut arrays = vec![
        labels(&mut best.iter().copied())?,
        doubles(rows.iter().zip(best).map(|(row, &best)| row[best])),
        Arc::new(rows.iter().map(|row| classes.positive.map(|at| row[at])).collect::<Float64Array>()),
    ];
    if let Some(DataType::Map(entries, _)) = schema.fields().get(arrays.len()).map(|field| field.data_type())
        && let DataType::Struct(entry) = entries.data_type()
    {
        let keys = labels(&mut rows.iter().flat_map(|row| 0..row.len()))?;
        let pairs =
            StructArray::try_new(entry.clone(), vec![keys, doubles(rows.iter().flatten().copied())], None)?;
        let offsets = OffsetBuffer::from_lengths(rows.iter().map(Vec::len));
        arrays.push(Arc::new(MapArray::try_new(entries.clone(), offsets, pairs, None, false)?));
    }
    Ok(arrays)
}
