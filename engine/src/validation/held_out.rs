//! Measures a fitted model on rows that it has not seen.

use std::collections::HashMap;

use arrow::array::RecordBatch;
use arrow::compute::filter_record_batch;
use arrow::datatypes::Schema;

use super::{EvaluateOptions, Score, Trial};
use crate::error::refuse;
use crate::table::target::{Target, find_label};
use crate::table::{digest, gather};
use crate::{ColumnIndex, FitOptions, Job, Model, Result, listed};

impl Model {
    /// The position in `schema` of the model's target; an error if it is missing or cannot be read.
    pub fn target_position(&self, schema: &Schema) -> Result<usize> {
        let position =
            ColumnIndex::new(schema.fields()).require("the model's target", self.training.target())?;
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
        let columns = self.training.encoder.encode(&filter_record_batch(data, &target.labelled)?)?;
        let mut trial = Trial::new(&self.training.labelling, levels);
        trial.truth = self.in_own_classes(target)?;
        if self.has_seen_all(&columns)? {
            refuse!(
                "the data holds every row that the model was fitted on, so its scores would be far too good; give \
                 held-out rows, or use tabpfn_evaluate(data, target => '{}', folds => 5)",
                self.training.target().replace('\'', "''")
            );
        }
        trial.answer(&self.predictor, &columns, job)?;
        Ok(trial.scores(&self.training.labels))
    }

    fn target_options(&self) -> FitOptions {
        FitOptions { task: Some(self.summary.task), ..FitOptions::new(self.training.target()) }
    }

    /// The labels under the model's class numbers. Those that it never saw get numbers after its own.
    fn in_own_classes(&self, target: Target) -> Result<Vec<f64>> {
        let (Some(own), Some(given)) = (self.training.labelling.classes(), &target.classes) else {
            return Ok(target.values);
        };
        let found: Vec<_> = given.names.iter().map(|name| find_label(&own.names, name)).collect();
        if found.iter().all(Option::is_none) || given.names.len() > 10 * own.names.len() + 100 {
            let (target, given, own) = (self.training.target(), listed(&given.names), listed(&own.names));
            refuse!("'{target}' holds {given}, but the model's labels are {own}; spell them the same way");
        }
        let mut unseen = own.names.len()..;
        let codes: Vec<_> = found.into_iter().filter_map(|code| code.or_else(|| unseen.next())).collect();
        Ok(target.values.iter().map(|&class| codes[class as usize] as f64).collect())
    }

    /// Where rows often repeat, fresh data holds them all by chance, so only the very same rows count.
    fn has_seen_all(&self, columns: &[Vec<f64>]) -> Result<bool> {
        let count = |columns: &[Vec<f64>]| {
            let mut counts = HashMap::new();
            let digests = (0..columns[0].len()).map(|row| digest(columns.iter().map(|column| &column[row])));
            digests.for_each(|digest| *counts.entry(digest).or_insert(0usize) += 1);
            counts
        };
        let (seen, given) = (count(&self.training.table()?.columns), count(columns));
        let all_there = seen.iter().all(|(row, times)| given.get(row).is_some_and(|given| given >= times));
        let telling = 2 * seen.len() > self.training.labels.len() || columns[0].len() == self.summary.rows;
        Ok(all_there && telling)
    }
}
