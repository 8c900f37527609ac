//! The effect of a treatment on each row's outcome, from the meta-learners of Künzel et al. (2019).

mod arms;
mod learners;
mod outcome;
mod qini;

use std::sync::Arc;

use arrow::array::{Float64Array, RecordBatch};
use arrow::datatypes::Schema;

use crate::error::refuse;
use crate::table::Encoder;
use crate::table::values::Storage;
use crate::weights::Pretrained;
use crate::{ColumnIndex, Fit, FitOptions, Job, Result, Task, memory};
use learners::Effects;
use outcome::Outcome;

/// How effects are drawn from models of the outcome.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum MetaLearner {
    /// A model for each arm.
    T,
    /// One model, with the arm as a feature.
    #[default]
    S,
    /// For each arm, a model of how far its outcomes lie from what the other arm's model expects.
    X,
}

impl MetaLearner {
    /// Every learner with its name.
    pub const ALL: [(&str, Self); 3] = [("t", Self::T), ("s", Self::S), ("x", Self::X)];
}

/// What a fit of effects needs beside its [`FitOptions`], whose target is the outcome.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct UpliftOptions {
    /// The column that holds each row's arm. It has two values.
    pub treatment: String,
    /// The treated arm's value, as text. It is needed unless the two values mean true and false.
    pub treated: Option<String>,
    /// How the effects are estimated.
    pub learner: MetaLearner,
}

impl UpliftOptions {
    /// The defaults for the arms in the column `treatment`.
    pub fn new(treatment: impl Into<String>) -> Self {
        Self { treatment: treatment.into(), treated: None, learner: MetaLearner::default() }
    }

    /// Checks all that can be checked without the rows, and returns the position of the treatment.
    pub fn check(&self, schema: &Schema, options: &FitOptions) -> Result<usize> {
        let position = ColumnIndex::new(schema.fields()).require("treatment", &self.treatment)?;
        let (name, data_type) = (schema.field(position).name(), schema.field(position).data_type());
        if position == options.select(schema)?.target {
            refuse!("'{name}' is both the target and the treatment; the target is the outcome");
        }
        if matches!(Storage::of(data_type), None | Some(Storage::Instant | Storage::Span)) {
            refuse!("the treatment '{name}' is {data_type}; make it a boolean, a number or text");
        }
        if options.balance {
            refuse!("balance would distort the probabilities whose difference is the effect; remove it");
        }
        options.without(schema, position).select(schema).map(|_| position)
    }
}

/// A fit of effects whose table is read. [`Self::run`] does the network's work.
pub struct UpliftFit {
    /// Of the outcome. For the S-learner, its table's last column is the arm.
    fit: Fit,
    outcome: Outcome,
    /// For each of that table's rows.
    treated: Vec<bool>,
    method: Method,
}

enum Method {
    T,
    S,
    /// With the weights that regress the effects.
    X(Arc<Pretrained>),
}

impl UpliftFit {
    /// As [`Fit::plan`]. Each row that has an outcome needs an arm.
    pub fn plan(
        schema: &Schema,
        batches: &[RecordBatch],
        options: &FitOptions,
        uplift: &UpliftOptions,
        job: &Job,
    ) -> Result<Self> {
        let position = uplift.check(schema, options)?;
        let mut options = options.without(schema, position);
        options.task = Some(outcome::task(schema, batches, &options)?);
        let mut fit = Fit::plan_with(schema, batches, &options, false, job)?;
        let treated = arms::read(schema, batches, position, &fit.origins, uplift.treated.as_deref())?;
        arms::check_overlap(&fit.learner.table, &fit.training.encoder, &treated)?;
        let method = match uplift.learner {
            MetaLearner::T => Method::T,
            MetaLearner::S => {
                // A member without the arm would see no effect.
                fit.learner.pinned = Some(fit.learner.table.columns.len());
                fit.learner.table.columns.push(treated.iter().map(|&arm| f64::from(arm)).collect());
                fit.learner.table.categorical.push(true);
                Method::S
            }
            MetaLearner::X => Method::X(options.pretrained(Task::Regression)?),
        };
        Ok(Self { outcome: Outcome::of(&fit.training.labelling), fit, treated, method })
    }

    /// The positions in `schema` of the features; an error if one is missing or cannot be read.
    pub fn feature_positions(&self, schema: &Schema) -> Result<Vec<usize>> {
        self.fit.feature_positions(schema)
    }

    /// The estimated peak of [`Self::run`] and of [`Self::qini`]. At most two predictors are held at once.
    pub fn bytes(&self) -> usize {
        self.fit.bytes() * if matches!(self.method, Method::S) { 1 } else { 2 }
    }

    /// Runs the training rows through the network on rayon's current pool.
    pub fn run(self, job: &Job) -> Result<Uplift> {
        memory::check_free(self.bytes())?;
        let effects = self.learn(&self.fit.learner, &self.fit.learner.all_rows(), job, 1.0)?;
        Ok(Uplift { classes: self.fit.summary().classes, encoder: self.fit.training.encoder, effects })
    }
}

/// Estimates what a treatment would change for a row, from that row alone.
pub struct Uplift {
    encoder: Encoder,
    effects: Effects,
    classes: Option<usize>,
}

impl Uplift {
    /// For each row of `data`, whose features are found by name: the expected outcome if it is treated, less
    /// that if it is not. This blocks, and uses all of rayon's current pool.
    pub fn effects(&self, job: &Job, data: &RecordBatch) -> Result<Float64Array> {
        Ok(self.effects.of(self.encoder.encode_as(job, data)?, job)?.into())
    }

    /// The memory that it holds, without the weights.
    pub fn bytes(&self) -> usize {
        self.encoder.bytes() + self.effects.predictors().map(|predictor| predictor.bytes()).sum::<usize>()
    }

    /// The smallest number of rows that keeps every thread busy in [`Self::effects`].
    pub fn rows_per_call(&self) -> usize {
        self.effects.predictors().map(|predictor| predictor.rows_per_call()).min().unwrap_or(1)
    }

    /// The estimated working memory of [`Self::effects`] for `rows` rows.
    pub fn predict_bytes(&self, rows: usize) -> usize {
        let each = self.effects.predictors().map(|p| p.working_bytes(rows, self.encoder.len(), self.classes));
        each.max().unwrap_or(0)
    }
}

impl std::fmt::Debug for Uplift {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("Uplift").field("features", &self.encoder.len()).finish_non_exhaustive()
    }
}
