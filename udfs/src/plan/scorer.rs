//! What a function gives the scoring node: its answers, and how it comes by a model.

use std::fmt::Debug;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{Fields, Schema};
use datafusion::common::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use tabpfn_engine::{Job, Model};

use crate::fitting::Fitting;
use crate::session::{Kept, TabPfn};
use crate::spread::Question;

/// Answers rows with any one model.
pub(crate) trait Scorer: Debug + Send + Sync + 'static {
    fn function(&self) -> &'static str;

    /// The columns that [`Self::score`] returns.
    fn fields(&self, model: &Model) -> tabpfn_engine::Result<Fields>;

    /// Whether each input row gets several rows of answers.
    fn repeats_rows(&self) -> bool {
        false
    }

    /// How many rows to pass to [`Self::score`] at once.
    fn rows_per_call(&self, model: &Model) -> usize {
        model.rows_per_call()
    }

    /// The working memory for that many rows.
    fn bytes(&self, model: &Model, rows: usize) -> usize {
        model.predict_bytes(rows)
    }

    /// What to ask of a worker, if this scorer can run on one.
    fn question(&self) -> Option<Question> {
        None
    }

    /// The same number of rows, at least one, for each of `rows` in turn.
    fn score(&self, model: &Model, rows: &RecordBatch, job: &Job) -> tabpfn_engine::Result<RecordBatch>;
}

/// Fits for one call alone.
#[async_trait]
pub(crate) trait Trainer: Debug + Send + Sync + 'static {
    fn function(&self) -> &'static str;

    fn fitting(&self) -> &Fitting;

    /// What EXPLAIN shows.
    fn arguments(&self) -> String {
        self.fitting().to_string()
    }

    /// Reads all of `train`. It refuses before the long part if rows of the schema `data` could not be scored.
    async fn fit(
        &self,
        tabpfn: &TabPfn,
        train: SendableRecordBatchStream,
        data: &Schema,
        context: &TaskContext,
    ) -> Result<Arc<dyn Ready>>;
}

/// As a [`Scorer`], but it holds whatever it answers with.
pub(crate) trait Ready: Debug + Send + Sync {
    fn with_model(&self) -> Option<&WithModel> {
        None
    }

    fn rows_per_call(&self) -> usize;

    fn bytes(&self, rows: usize) -> usize;

    fn score(&self, rows: &RecordBatch, job: &Job) -> tabpfn_engine::Result<RecordBatch>;
}

#[derive(Clone, Debug)]
pub(crate) struct WithModel {
    pub scorer: Arc<dyn Scorer>,
    pub kept: Arc<Kept>,
}

impl Ready for WithModel {
    fn with_model(&self) -> Option<&WithModel> {
        Some(self)
    }

    fn rows_per_call(&self) -> usize {
        self.scorer.rows_per_call(&self.kept.model)
    }

    fn bytes(&self, rows: usize) -> usize {
        self.scorer.bytes(&self.kept.model, rows)
    }

    fn score(&self, rows: &RecordBatch, job: &Job) -> tabpfn_engine::Result<RecordBatch> {
        self.scorer.score(&self.kept.model, rows, job)
    }
}
