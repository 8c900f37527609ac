//! What an effect changes: the chance of one label, or the mean of an amount.

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;

use super::arms::true_of_two;
use crate::error::refuse;
use crate::predictor::Predictor;
use crate::preprocess::target::Standardizer;
use crate::stats::finite;
use crate::table::gather;
use crate::table::target::Target;
use crate::training::Labelling;
use crate::{FitOptions, Job, Result, Task, listed};

#[derive(Clone, Copy)]
pub(super) enum Outcome {
    Chance(usize),
    Amount(Standardizer),
}

/// An effect comes with no summary that could name a guessed label, and a wrong guess would flip its sign.
/// So labels need a `positive` one unless they mean true and false, and other numbers are amounts.
pub(super) fn task(schema: &Schema, batches: &[RecordBatch], options: &FitOptions) -> Result<Task> {
    let position = options.select(schema)?.target;
    let target = Target::read(schema.field(position), &gather(schema, batches, position)?, options)?;
    let Some(classes) = target.classes else { return Ok(Task::Regression) };
    let (name, labels) = (schema.field(position).name(), listed(&classes.names));
    if classes.names.len() == 1 {
        refuse!(
            "the target '{name}' is {labels} in every row, so it shows no effect; give rows of both outcomes"
        );
    }
    if options.positive.is_some() || true_of_two(&classes.names).is_some() {
        return Ok(Task::Classification);
    }
    if options.task.is_some() || classes.names.iter().any(|label| label.trim().parse::<f64>().is_err()) {
        refuse!(
            "the target '{name}' holds {labels}; add positive => 'label' to say whose probability the effect changes"
        );
    }
    Ok(Task::Regression)
}

impl Outcome {
    pub fn of(labelling: &Labelling) -> Self {
        match labelling {
            Labelling::Classes(classes) => {
                Self::Chance(classes.positive.expect("the task is regression unless a label is positive"))
            }
            Labelling::Numbers(scale) => Self::Amount(*scale),
        }
    }

    /// What a table's label stands for: 1 or 0, or the amount in its own unit.
    pub fn observed(self, label: f64) -> f64 {
        match self {
            Self::Chance(class) => f64::from(label == class as f64),
            Self::Amount(scale) => finite(scale.invert(label)),
        }
    }

    /// The mean of [`Self::observed`] that `predictor` expects for each row.
    pub fn expected(self, predictor: &Predictor, columns: &[Vec<f64>], job: &Job) -> Result<Vec<f64>> {
        let mean = |answer: Vec<f64>| match self {
            Self::Chance(class) => answer[class],
            Self::Amount(_) => self.observed(answer[0]),
        };
        Ok(predictor.answers(columns, &[None], job)?.into_iter().map(mean).collect())
    }
}
