//! A fitted model, and its predictions.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Fields, Schema};
use serde::{Deserialize, Serialize};

use crate::error::refuse;
use crate::output::{class_columns, number_columns};
use crate::predictor::{Core, Predictor};
use crate::training::{Labelling, Training};
use crate::{Attachment, ColumnReport, Fit, FitOptions, Job, PredictOptions, Result, Task};

/// A table's labelled rows, run through TabPFN once and ready to predict other rows.
///
/// A model is an immutable snapshot that any number of threads may share. A row's prediction depends
/// on that row alone.
pub struct Model {
    pub(crate) training: Arc<Training>,
    pub(crate) predictor: Predictor,
    pub(crate) summary: Summary,
}

/// What a model was fitted on, and how.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Summary {
    /// Classification or regression.
    pub task: Task,
    /// Training rows that have a label.
    pub rows: usize,
    /// How many of them each member takes.
    pub context_rows: usize,
    /// Columns that the model uses.
    pub features: usize,
    /// `None` for regression.
    pub classes: Option<usize>,
    /// Ensemble members; 0 for a student, and when the target has a single value.
    pub estimators: usize,
    /// The name of the weights.
    pub weights: String,
    /// The device, instruction set and precision, such as `cpu AVX2 f32`.
    pub device: String,
    /// What was dropped, sampled or reinterpreted.
    pub notes: Vec<String>,
}

impl Model {
    /// Fits on a batch. This blocks, and uses all of rayon's current pool; see [`Fit`] for several
    /// batches, progress and cancellation.
    pub fn fit(data: &RecordBatch, options: &FitOptions) -> Result<Self> {
        let job = Job::default();
        Fit::plan(data.schema_ref(), std::slice::from_ref(data), options, &job)?.run(&job)
    }

    /// One row of answers for each row of `data`, whose features are found by name. This blocks, and
    /// uses all of rayon's current pool.
    pub fn predict(&self, data: &RecordBatch, options: &PredictOptions) -> Result<RecordBatch> {
        self.predict_as(&Job::default(), data, options)
    }

    /// [`Self::predict`] as a job that another thread can cancel.
    pub fn predict_as(&self, job: &Job, data: &RecordBatch, options: &PredictOptions) -> Result<RecordBatch> {
        let schema = Arc::new(Schema::new(self.output_fields(options)?));
        let levels = options.levels();
        let answers = self.predictor.answers(&self.training.encoder.encode_as(job, data)?, &levels, job)?;
        let arrays = match &self.training.labelling {
            Labelling::Classes(classes) => {
                let best: Vec<_> = answers.iter().map(|row| self.predictor.calibration.decide(row)).collect();
                class_columns(classes, &answers, &best, &schema)?
            }
            numbers => number_columns(numbers, &answers, levels.len()),
        };
        Ok(RecordBatch::try_new(schema, arrays)?)
    }

    /// The columns that [`Self::predict`] returns.
    pub fn output_fields(&self, options: &PredictOptions) -> Result<Fields> {
        let fields = options.fields(self.training.labelling.classes().map(|c| c.labels.data_type()))?;
        if self.is_student() && options.levels().iter().any(Option::is_some) {
            refuse!(
                "a distilled regressor gives only the mean; ask its teacher for quantiles and the median"
            );
        }
        Ok(fields)
    }

    /// The positions in `schema` of the features; an error if one is missing or cannot be read.
    pub fn feature_positions(&self, schema: &Schema) -> Result<Vec<usize>> {
        self.training.encoder.locate(schema)
    }

    /// What the model was fitted on, and how.
    pub fn summary(&self) -> &Summary {
        &self.summary
    }

    /// How each column of the training table was read.
    pub fn columns(&self) -> &[ColumnReport] {
        &self.training.columns
    }

    /// What [`Fit::attach`] was given.
    pub fn attachment(&self) -> Option<&Attachment> {
        self.training.attachment.as_ref()
    }

    /// The memory that the model holds, without the weights, which models share.
    pub fn bytes(&self) -> usize {
        self.training.bytes() + self.predictor.bytes()
    }

    /// The smallest number of rows that keeps every thread busy in [`Self::predict`].
    pub fn rows_per_call(&self) -> usize {
        self.predictor.rows_per_call()
    }

    /// The estimated working memory of predicting `rows` rows in one call.
    pub fn predict_bytes(&self, rows: usize) -> usize {
        self.predictor.working_bytes(rows, self.summary.features, self.summary.classes)
    }

    /// Whether the model was distilled from another.
    pub fn is_student(&self) -> bool {
        matches!(self.predictor.core, Core::Student(_))
    }
}

impl std::fmt::Debug for Model {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_tuple("Model").field(&self.summary).finish()
    }
}
