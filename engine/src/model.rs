//! A fitted model.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Fields, Schema};
use rayon::prelude::*;

use crate::ensemble::Ensemble;
use crate::ensemble::bars::Bars;
use crate::network::split;
use crate::output::{class_columns, number_columns};
use crate::preprocess::target::Standardizer;
use crate::table::Encoder;
use crate::table::target::Classes;
use crate::{ColumnReport, Fit, FitOptions, Job, PredictOptions, Result, Task};

/// A table's labelled rows, run through TabPFN once and ready to predict other rows.
///
/// A model is an immutable snapshot that any number of threads may share. A row's prediction depends
/// on that row alone.
pub struct Model {
    pub(crate) encoder: Encoder,
    pub(crate) ensemble: Ensemble,
    pub(crate) labelling: Labelling,
    pub(crate) summary: Summary,
    pub(crate) columns: Vec<ColumnReport>,
}

pub(crate) enum Labelling {
    Classes(Classes),
    Numbers(Standardizer),
}

/// What a model was fitted on, and how.
#[derive(Clone, Debug)]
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
    /// Ensemble members; 0 when the target has a single value.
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
        let columns = self.encoder.encode(data)?;
        let levels = options.levels();
        let answer_block = |rows: &std::ops::Range<usize>| -> Result<Vec<Vec<f64>>> {
            let block: Vec<_> = columns.iter().map(|column| &column[rows.clone()]).collect();
            let distributions = self.ensemble.distributions(&block, job)?;
            let bars = Bars(&self.ensemble.pretrained.network.borders);
            Ok(match &self.labelling {
                Labelling::Classes(_) if distributions.is_empty() => vec![vec![1.0]; rows.len()],
                Labelling::Classes(_) => distributions,
                Labelling::Numbers(scale) if distributions.is_empty() => {
                    vec![vec![scale.invert(0.0); levels.len()]; rows.len()]
                }
                Labelling::Numbers(scale) => {
                    let statistic = |masses: &[f64], level: Option<f64>| {
                        scale.invert(
                            level.map_or_else(|| bars.mean(masses), |level| bars.quantile(masses, level)),
                        )
                    };
                    let row =
                        |masses: &Vec<f64>| levels.iter().map(|&level| statistic(masses, level)).collect();
                    distributions.iter().map(row).collect()
                }
            })
        };
        let mut answers = Vec::with_capacity(data.num_rows());
        // A bounded number of blocks at a time keeps the working memory flat.
        for blocks in split(data.num_rows(), self.block_rows()).chunks(rayon::current_num_threads()) {
            answers.extend(
                blocks.par_iter().map(answer_block).collect::<Result<Vec<_>>>()?.into_iter().flatten(),
            );
        }
        let arrays = match &self.labelling {
            Labelling::Classes(classes) => class_columns(classes, &answers, &schema)?,
            Labelling::Numbers(_) => number_columns(&answers, levels.len()),
        };
        Ok(RecordBatch::try_new(schema, arrays)?)
    }

    /// The columns that [`Self::predict`] returns.
    pub fn output_fields(&self, options: &PredictOptions) -> Result<Fields> {
        options.fields(self.label_type())
    }

    /// The positions in `schema` of the features; an error if one is missing or cannot be read.
    pub fn feature_positions(&self, schema: &Schema) -> Result<Vec<usize>> {
        self.encoder.locate(schema)
    }

    /// What the model was fitted on, and how.
    pub fn summary(&self) -> &Summary {
        &self.summary
    }

    /// How each column of the training table was read.
    pub fn columns(&self) -> &[ColumnReport] {
        &self.columns
    }

    /// The memory that the model holds, without the weights, which models share.
    pub fn bytes(&self) -> usize {
        self.encoder.bytes() + self.ensemble.members.iter().map(|member| member.bytes()).sum::<usize>()
    }

    /// The smallest number of rows that keeps every thread busy in [`Self::predict`].
    pub fn rows_per_call(&self) -> usize {
        self.block_rows() * rayon::current_num_threads()
    }

    /// The estimated working memory of predicting `rows` rows in one call.
    pub fn predict_bytes(&self, rows: usize) -> usize {
        let outputs = self.summary.classes.unwrap_or(self.ensemble.pretrained.network.borders.len());
        let busy =
            (rows.div_ceil(self.block_rows()) * self.summary.estimators).min(rayon::current_num_threads());
        let per_row = self.summary.features + 2 * self.summary.classes.unwrap_or(4);
        busy * self.ensemble.block_bytes(outputs) * rows.min(self.block_rows()) / self.block_rows()
            + rows * per_row * size_of::<f64>()
    }

    fn block_rows(&self) -> usize {
        self.ensemble.pretrained.network.block_rows()
    }

    fn label_type(&self) -> Option<&DataType> {
        if let Labelling::Classes(classes) = &self.labelling {
            Some(classes.labels.data_type())
        } else {
            None
        }
    }
}

impl std::fmt::Debug for Model {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_tuple("Model").field(&self.summary).finish()
    }
}
