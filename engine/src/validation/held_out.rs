//! Measures a fitted model on rows that it has not seen.

use std::collections::HashMap;

use arrow::array::RecordBatch;
use arrow::compute::filter_record_batch;
use arrow::datatypes::Schema;

use super::{EvaluateOptions, Score, Trial};
use crate::error::refuse;
use crate::stats::class_counts;
use crate::table::target::{Target, find_label};
use crate::table::{digest, gather, pick};
use crate::training::Labelling;
use crate::{ColumnIndex, FitOptions, Job, Model, Result, is_missing_marker, listed};

/// Each label is ranked on its own, so their number bounds the work.
const MAX_UNSEEN_LABELS: usize = 1_000;

impl Model {
    /// The position in `schema` of the model's target; an error if it is missing or cannot be read.
    pub fn target_position(&self, schema: &Schema) -> Result<usize> {
        let position =
            ColumnIndex::new(schema.fields()).require("the model's target", &self.training.target)?;
        self.target_options().task_by_type(schema.field(position))?;
        Ok(position)
    }

    /// Measures the predictions for the labelled rows of `data`. It refuses data that holds every one of the
    /// model's training rows; see [`Fit::cross_validate`](crate::Fit::cross_validate) for that.
    pub fn evaluate(&self, job: &Job, data: &RecordBatch, options: &EvaluateOptions) -> Result<Vec<Score>> {
        let mut levels = options.levels(self.summary.task)?;
        if self.is_student() {
            // Refuses what a student cannot give, and leaves out what was not asked for.
            let EvaluateOptions { quantiles, point } = options.clone();
            self.output_fields(&crate::PredictOptions { quantiles, point, ..Default::default() })?;
            levels.truncate(1);
        }
        let (schema, position) = (data.schema_ref(), self.target_position(data.schema_ref())?);
        let values = gather(schema, std::slice::from_ref(data), position)?;
        let target = Target::read(schema.field(position), &values, &self.target_options())?;
        let labels = self.in_own_classes(&target)?;
        let rows: Vec<_> = (0..labels.len()).filter(|&row| !labels[row].is_nan()).collect();
        let mut columns =
            self.training.encoder.encode_as(job, &filter_record_batch(data, &target.labelled)?)?;
        columns.iter_mut().for_each(|column| *column = pick(column, &rows));
        let labels = pick(&labels, &rows);
        if self.has_seen_all(&columns, &labels)? {
            refuse!(
                "the data holds every row that the model was fitted on, so its scores would be far too good; give \
                 held-out rows, or use tabpfn_evaluate(data, target => '{}', folds => 5)",
                self.training.target.replace('\'', "''")
            );
        }
        let mut trial = Trial::new(&self.training.labelling, levels);
        trial.answer(&self.predictor, &columns, job)?;
        trial.reveal(labels, &self.training.labels);
        Ok(trial.scores())
    }

    fn target_options(&self) -> FitOptions {
        FitOptions { task: Some(self.summary.task), ..FitOptions::new(&self.training.target) }
    }

    /// The labels under the model's class numbers. Those that it never saw get numbers after its own, or NaN
    /// if they spell "no value".
    fn in_own_classes(&self, target: &Target) -> Result<Vec<f64>> {
        let (Some(own), Some(given)) = (self.training.labelling.classes(), &target.classes) else {
            return Ok(target.values.clone());
        };
        let (known, mut unseen) = (own.names.len(), Vec::new());
        let mut code = |name: &String| match find_label(&own.names, name)
            .or_else(|| find_label(&own.names, name.trim()))
        {
            Some(code) => code as f64,
            None if is_missing_marker(name) => f64::NAN,
            None => {
                unseen.push(name.clone());
                (known + unseen.len() - 1) as f64
            }
        };
        let codes: Vec<_> = given.names.iter().map(&mut code).collect();
        let labels: Vec<_> = target.values.iter().map(|&class| codes[class as usize]).collect();
        let counts =
            class_counts(labels.iter().copied().filter(|label| !label.is_nan()), known + unseen.len());
        let (seen, strange): (usize, usize) = (counts[..known].iter().sum(), counts[known..].iter().sum());
        // A few rows may have a new label. Many, or one in the place of an old one, is another spelling.
        let replaced = known == 2 && strange > 0 && counts[..known].contains(&0);
        if seen == 0 || 4 * strange > seen || replaced || unseen.len() > MAX_UNSEEN_LABELS {
            let (target, own) = (&self.training.target, listed(&own.names));
            let given = listed(if unseen.is_empty() { &given.names } else { &unseen });
            refuse!(
                "'{target}' holds {given}, but the model's labels are {own}; spell them the same way, or filter \
                 those rows out"
            );
        }
        Ok(labels)
    }

    /// Where rows often repeat, fresh data holds them all by chance, so only the very same rows count.
    fn has_seen_all(&self, columns: &[Vec<f64>], labels: &[f64]) -> Result<bool> {
        if labels.len() < self.training.labels.len() {
            return Ok(false);
        }
        let count = |columns: &[Vec<f64>], labels: &[f64]| {
            let mut counts = HashMap::new();
            for (row, label) in labels.iter().enumerate() {
                *counts
                    .entry(digest(columns.iter().map(|column| &column[row]).chain([label])))
                    .or_insert(0usize) += 1;
            }
            counts
        };
        let given = match &self.training.labelling {
            Labelling::Numbers(scale) => count(columns, &scale.apply(labels)),
            Labelling::Classes(_) => count(columns, labels),
        };
        let (seen, kept) =
            (count(&self.training.table()?.columns, &self.training.labels), self.training.labels.len());
        let all_there = seen.iter().all(|(row, times)| given.get(row).is_some_and(|given| given >= times));
        Ok(all_there && (2 * seen.len() > kept || labels.len() == kept))
    }
}
