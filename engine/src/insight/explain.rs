//! Shares a row's score out among its features, by swapping them for a reference row's.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, RecordBatch, StringArray};
use arrow::compute::take_record_batch;
use arrow::datatypes::{DataType, Field, Fields, Schema};
use serde::{Deserialize, Serialize};

use super::row_of;
use super::shapley::{Coalition, least_budget, shapley};
use crate::error::refuse;
use crate::stats::spaced;
use crate::table::target::find_label;
use crate::table::{digest, indices};
use crate::{Job, Model, Result, listed};

/// Exact for ten features.
const BUDGET: usize = 1 << 10;
const MAX_BUDGET: usize = 1 << 16;
const MAX_BACKGROUND: usize = 1_000;

/// How rows are explained. Start from the default and set the fields that you need.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ExplainOptions {
    /// The most predictions for one row and reference row. By default 1,024, or four for each feature.
    pub budget: Option<usize>,
    /// Average over this many training rows as references. By default the reference is one typical row.
    pub background: Option<usize>,
    /// The label whose probability is explained. By default the positive one, else each row's prediction.
    pub label: Option<String>,
    /// Put before each output column's name.
    pub prefix: String,
}

/// The options, checked against a model.
struct Explainer<'a> {
    model: &'a Model,
    features: Vec<(usize, Range<usize>)>,
    budget: usize,
    /// Which of a row's answers is explained, unless that depends on the row.
    answer: Option<usize>,
}

impl Model {
    /// The columns that [`Self::explain`] returns.
    pub fn explanation_fields(&self, options: &ExplainOptions) -> Result<Fields> {
        Explainer::new(self, options)?;
        let field = |name: &str, data_type| Field::new(format!("{}{name}", options.prefix), data_type, false);
        let numbers = ["attribution", "baseline", "score"].map(|name| field(name, DataType::Float64));
        Ok([field("feature", DataType::Utf8)].into_iter().chain(numbers).collect())
    }

    /// The estimated working memory of [`Self::explain`], beside its result.
    pub fn explain_bytes(&self, options: &ExplainOptions) -> usize {
        let Ok(Explainer { features, budget, .. }) = Explainer::new(self, options) else { return 0 };
        let solver = 2 * features.len() * (budget + features.len() * size_of::<f64>());
        self.predict_bytes(self.rows_per_call()) + solver
    }

    /// For each row of `data`, one row for each feature with its Shapley value. These add up to the row's
    /// `score`, a probability or the mean, less the `baseline`, which is the reference's score.
    pub fn explain(&self, job: &Job, data: &RecordBatch, options: &ExplainOptions) -> Result<RecordBatch> {
        let schema = Arc::new(Schema::new(self.explanation_fields(options)?));
        let (explainer, references) = (Explainer::new(self, options)?, self.references(options.background)?);
        let (encoder, count) = (&self.training.encoder, references.len() as f64);
        let columns = encoder.encode_as(job, data)?;
        let [mut attributions, mut baselines, mut scores] = [(); 3].map(|_| Vec::new());
        for row in (0..data.num_rows()).map(|row| row_of(&columns, row)) {
            let answer = explainer.answer_for(&row, job)?;
            let (mut values, mut baseline, mut score) = (vec![0.0; encoder.len()], 0.0, 0.0);
            for reference in &references {
                // A feature that is the same in both rows has no share, and costs no predictions.
                let differs = |(_, span): &&(_, Range<_>)| {
                    digest(&row[span.clone()]) != digest(&reference[span.clone()])
                };
                let players: Vec<_> = explainer.features.iter().filter(differs).collect();
                let shares = shapley(players.len(), explainer.budget, |coalitions| {
                    explainer.worths(coalitions, &players, [reference, &row], answer, job)
                })?;
                players
                    .iter()
                    .zip(shares.values)
                    .for_each(|((feature, _), value)| values[*feature] += value / count);
                (baseline, score) = (baseline + shares.none / count, shares.all);
            }
            attributions.extend(values);
            baselines.resize(attributions.len(), baseline);
            scores.resize(attributions.len(), score);
        }
        let names =
            (0..data.num_rows()).flat_map(|_| encoder.spans().map(|(feature, _)| Some(&feature.name)));
        let mut arrays: Vec<ArrayRef> = vec![Arc::new(names.collect::<StringArray>())];
        arrays.extend(
            [attributions, baselines, scores].map(|numbers| Arc::new(Float64Array::from(numbers)) as _),
        );
        Ok(RecordBatch::try_new(schema, arrays)?)
    }

    /// Encoded rows: `background` training rows across the range of labels, or the typical one.
    pub(super) fn references(&self, background: Option<usize>) -> Result<Vec<Vec<f64>>> {
        let training = &self.training;
        let Some(count) = background else {
            if training.typical_row.get().is_none() {
                _ = training.typical_row.set(self.typical_row()?);
            }
            return Ok(training.typical_row.get().into_iter().cloned().collect());
        };
        let rows = indices(&spaced(&Vec::from_iter(0..training.labels.len()), count));
        let columns = training.encoder.encode(&take_record_batch(&training.rows, &rows)?)?;
        Ok((0..rows.len()).map(|row| row_of(&columns, row)).collect())
    }

    /// Each category's and text's commonest value, each number's and date's median, and the prose of the median
    /// score. Being missing competes with those as a value of its own.
    fn typical_row(&self) -> Result<Vec<f64>> {
        let (columns, mut typical) = (self.training.table()?.columns, Vec::new());
        for (feature, span) in self.training.encoder.spans() {
            let values = &columns[span.start];
            let (missing, mut present): (Vec<_>, Vec<_>) =
                (0..values.len()).partition(|&row| values[row].is_nan());
            present.sort_by(|&a, &b| values[a].total_cmp(&values[b]));
            let candidates = match feature.kind() {
                "category" | "text" => present
                    .chunk_by(|&a, &b| values[a] == values[b])
                    .max_by_key(|ties| ties.len())
                    .unwrap_or(&[]),
                _ => &present,
            };
            let row =
                if missing.len() > candidates.len() { missing[0] } else { candidates[candidates.len() / 2] };
            typical.extend(row_of(&columns[span], row));
        }
        Ok(typical)
    }
}

impl<'a> Explainer<'a> {
    fn new(model: &'a Model, options: &ExplainOptions) -> Result<Self> {
        let features = model.used_features()?;
        let (budget, least) =
            (options.budget.unwrap_or(BUDGET.max(4 * features.len())), least_budget(features.len()));
        if !(least..=MAX_BUDGET).contains(&budget) {
            refuse!(
                "budget must be from {least}, for this model's {} features, to {MAX_BUDGET}",
                features.len()
            );
        }
        if options.background.is_some_and(|rows| !(1..=MAX_BACKGROUND).contains(&rows)) {
            refuse!("background must be from 1 to {MAX_BACKGROUND} rows");
        }
        let answer = match (model.training.labelling.classes(), &options.label) {
            (None, None) => Some(0),
            (None, Some(_)) => refuse!("label is for classifiers, and this is a regressor; remove it"),
            (Some(classes), None) => classes.positive,
            (Some(classes), Some(label)) => match find_label(&classes.names, label) {
                None => {
                    refuse!("the model has no label '{label}'; its labels are {}", listed(&classes.names))
                }
                found => found,
            },
        };
        Ok(Self { model, features, budget, answer })
    }

    fn answer_for(&self, row: &[f64], job: &Job) -> Result<usize> {
        let (predictor, columns) = (&self.model.predictor, Vec::from_iter(row.iter().map(|&x| vec![x])));
        self.answer
            .map_or_else(|| Ok(predictor.calibration.decide(&predictor.answers(&columns, &[], job)?[0])), Ok)
    }

    /// The score of each mix of two rows, in which a coalition's features come from the second.
    fn worths(
        &self,
        coalitions: &[Coalition],
        players: &[&(usize, Range<usize>)],
        rows: [&[f64]; 2],
        answer: usize,
        job: &Job,
    ) -> Result<Vec<f64>> {
        let mut worths = Vec::with_capacity(coalitions.len());
        for coalitions in coalitions.chunks(4 * self.model.rows_per_call()) {
            let mut columns: Vec<_> = rows[1].iter().map(|&x| vec![x; coalitions.len()]).collect();
            for (player, (_, span)) in players.iter().enumerate() {
                for column in span.clone() {
                    let mixed =
                        coalitions.iter().map(|coalition| rows[usize::from(coalition[player])][column]);
                    columns[column] = mixed.collect();
                }
            }
            let answers = self.model.predictor.answers(&columns, &[None], job)?;
            worths.extend(answers.iter().map(|row| self.model.training.labelling.restore(row[answer])));
        }
        Ok(worths)
    }
}
