//! From Arrow columns to columns of f64.

mod dates;
mod feature;
mod identifier;
pub(crate) mod spelling;
pub(crate) mod target;
mod typing;
pub(crate) mod values;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{DataType, Schema};
use rayon::prelude::*;

use crate::error::refuse;
use crate::options::{ColumnIndex, Selection};
use crate::preprocess::recipe::Typing;
use crate::{FitOptions, Job, Result, listed};
use feature::Feature;
use target::Target;
use typing::{Column, Declared};
use values::Values;

/// How a column of the training table was read.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ColumnReport {
    /// Its name in the training table.
    pub name: String,
    /// Its Arrow type.
    pub data_type: DataType,
    /// `target`, `feature` or `left out`.
    pub role: &'static str,
    /// For a feature: `number`, `category`, `text`, `date` or `duration`.
    pub read_as: Option<&'static str>,
    /// More on how it was read, or why it was left out.
    pub detail: Option<String>,
}

/// The features of a model, in the training table's order.
pub(crate) struct Encoder(Vec<Feature>);

/// The labelled rows as numbers, sorted by label and then by feature, so that the order in which they
/// arrived cannot matter.
pub(crate) struct Table {
    pub columns: Vec<Vec<f64>>,
    pub categorical: Vec<bool>,
    pub labels: Vec<f64>,
}

pub(crate) struct Typed {
    pub encoder: Encoder,
    pub table: Table,
    pub reports: Vec<ColumnReport>,
    pub notes: Vec<String>,
}

pub(crate) fn gather(schema: &Schema, batches: &[RecordBatch], column: usize) -> Result<Values> {
    Values::gather(schema.field(column).data_type(), batches.iter().map(|batch| batch.column(column)))
}

/// Reads a column of text as seconds since 1970 in UTC, with NaN for a missing value. Day and month are
/// in the one order that fits every row.
pub fn read_dates(name: &str, texts: &ArrayRef) -> Result<Vec<f64>> {
    let texts = Values::gather(&DataType::Utf8View, [texts])?.texts()?;
    if let Some(text) = texts.iter().flatten().find(|text| !dates::is_date(text)) {
        refuse!("the column '{name}' holds '{text}', which is no date; convert it with to_timestamp");
    }
    Ok(dates::detect(&texts).map_err(|why| feature::unreadable(name, why))?.1)
}

/// Decides how each column is read, and encodes the labelled rows.
pub(crate) fn read(
    (schema, batches): (&Schema, &[RecordBatch]),
    (options, selection): (&FitOptions, &Selection),
    target: &Target,
    typing: Typing,
    job: &Job,
) -> Result<Typed> {
    let fit = |&column: &usize| {
        job.check()?;
        let mut values = gather(schema, batches, column)?;
        values.array = arrow::compute::filter(&values.array, &target.labelled)?;
        let declared = match options.features {
            _ if selection.text.binary_search(&column).is_ok() => Declared::Text,
            _ if selection.categorical.binary_search(&column).is_ok() => Declared::Categorical,
            Some(_) => Declared::Feature,
            None => Declared::Nothing,
        };
        Ok(
            match (Column { name: schema.field(column).name(), values: &values, declared, typing })
                .decide()?
            {
                Ok(feature) => Ok((feature.encode(&values)?, feature)),
                Err(reason) => Err(reason),
            },
        )
    };
    // Collected whole first, so that of several faults the same one is always reported.
    let verdicts: Vec<Result<_>> = selection.features.par_iter().map(fit).collect();

    let report = |(column, field): (usize, &arrow::datatypes::FieldRef)| {
        let is_target = column == selection.target;
        ColumnReport {
            name: field.name().clone(),
            data_type: field.data_type().clone(),
            role: if is_target { "target" } else { "left out" },
            read_as: None,
            detail: Some(if is_target { target.task().to_string() } else { "by features or exclude".into() }),
        }
    };
    let mut reports: Vec<_> = schema.fields().iter().enumerate().map(report).collect();
    let (mut features, mut columns, mut categorical) = (Vec::new(), Vec::new(), Vec::new());
    let mut left_out = std::collections::BTreeMap::<_, Vec<_>>::new();
    for (&column, verdict) in selection.features.iter().zip(verdicts) {
        let report = &mut reports[column];
        match verdict? {
            Ok((encoded, feature)) => {
                (report.role, report.read_as, report.detail) =
                    ("feature", Some(feature.kind()), feature.detail());
                columns.extend(encoded);
                categorical.resize(columns.len(), feature.is_categorical());
                features.push(feature);
            }
            Err(reason) => {
                report.detail = Some(reason.into());
                left_out.entry(reason).or_default().push(schema.field(column).name());
            }
        }
    }
    let mut notes: Vec<_> =
        left_out.iter().map(|(why, names)| format!("left out as {why}: {}", listed(names))).collect();
    if features.is_empty() {
        refuse!("there is nothing to learn from, since every feature was {}", notes.join("; "));
    }
    let encoder = Encoder(features);
    notes.extend(encoder.notes());
    Ok(Typed { encoder, table: Table::sorted(columns, categorical, &target.values), reports, notes })
}

impl Table {
    fn sorted(mut columns: Vec<Vec<f64>>, categorical: Vec<bool>, labels: &[f64]) -> Self {
        let mut order: Vec<_> = (0..labels.len()).collect();
        order.par_sort_unstable_by(|&a, &b| {
            let mut keys = std::iter::once(labels).chain(columns.iter().map(Vec::as_slice));
            keys.find_map(|key| Some(key[a].total_cmp(&key[b])).filter(|o| o.is_ne()))
                .unwrap_or(std::cmp::Ordering::Equal)
        });
        columns.par_iter_mut().for_each(|column| *column = pick(column, &order));
        Self { columns, categorical, labels: pick(labels, &order) }
    }
}

pub(crate) fn pick(values: &[f64], rows: &[usize]) -> Vec<f64> {
    rows.iter().map(|&row| values[row]).collect()
}

impl Encoder {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn bytes(&self) -> usize {
        self.0.iter().map(Feature::bytes).sum()
    }

    /// Each feature's position in `schema`.
    pub fn locate(&self, schema: &Schema) -> Result<Vec<usize>> {
        let index = ColumnIndex::new(schema.fields());
        let found = self.0.iter().map(|feature| index.find(&feature.name)).collect::<Result<Vec<_>>>()?;
        let Some(positions) = found.iter().copied().collect::<Option<Vec<_>>>() else {
            let missing =
                self.0.iter().zip(&found).filter(|(_, at)| at.is_none()).map(|(feature, _)| &feature.name);
            refuse!(
                "the data lacks the model's features {}; its columns are {}",
                listed(missing),
                index.names()
            );
        };
        let mut taken = std::collections::HashMap::new();
        for (feature, &at) in self.0.iter().zip(&positions) {
            if let Some(other) = taken.insert(at, &feature.name) {
                refuse!("the features '{other}' and '{}' each need a column of their own", feature.name);
            }
            feature.check(schema.field(at))?;
        }
        Ok(positions)
    }

    pub fn encode(&self, batch: &RecordBatch) -> Result<Vec<Vec<f64>>> {
        let (schema, mut columns) = (batch.schema_ref(), Vec::new());
        for (feature, at) in self.0.iter().zip(self.locate(schema)?) {
            columns.extend(feature.encode(&gather(schema, std::slice::from_ref(batch), at)?)?);
        }
        Ok(columns)
    }

    fn notes(&self) -> impl Iterator<Item = String> {
        let parsed = [("numbers", false), ("dates", true)].into_iter().filter_map(|(kind, dates)| {
            let mut names =
                self.0.iter().filter(|f| f.is_parsed() && (f.kind() == "date") == dates).peekable();
            names.peek().is_some().then(|| format!("text read as {kind}: {}", listed(names.map(|f| &f.name))))
        });
        parsed.chain(self.0.iter().filter_map(Feature::note_on_strays))
    }
}
