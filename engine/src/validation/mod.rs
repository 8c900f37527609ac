//! Measures predictions: of a model on held-out rows, or of a fit by folds.

pub(crate) mod folds;
mod held_out;
pub(crate) mod leaks;
pub(crate) mod metrics;
mod trial;
pub(crate) mod tuning;

use crate::error::refuse;
use crate::predictor::ROWS_AT_ONCE;
use crate::table::pick;
use crate::{Fit, Job, Metric, Point, PredictOptions, Result, Task, memory};
use trial::Trial;

/// The number of folds unless another is asked for.
pub const FOLDS: usize = 5;
/// The quantiles that are measured unless others are asked for.
const LEVELS: [f64; 3] = [0.1, 0.5, 0.9];

/// What is measured of a regressor. Start from the default and set the fields that you need.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct EvaluateOptions {
    /// The levels of the pinball loss, whose ends bound the interval; by default 0.1, 0.5 and 0.9.
    pub quantiles: Vec<f64>,
    /// The statistic whose errors are measured.
    pub point: Option<Point>,
}

/// One metric of an evaluation. It is `None` where it is undefined.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Score {
    /// What was measured.
    pub metric: Metric,
    /// The model's result.
    pub value: Option<f64>,
    /// The result of always answering with the training labels' shares, mean or quantiles.
    pub baseline: Option<f64>,
}

impl EvaluateOptions {
    /// Checks the options against a task.
    pub fn check(&self, task: Task) -> Result<()> {
        self.levels(task).map(|_| ())
    }

    fn levels(&self, task: Task) -> Result<Vec<Option<f64>>> {
        let mut options =
            PredictOptions { quantiles: self.quantiles.clone(), point: self.point, ..Default::default() };
        options.fields((task == Task::Classification).then_some(&arrow::datatypes::DataType::Null))?;
        if options.quantiles.is_empty() {
            options.quantiles = LEVELS.into();
        }
        Ok(options.levels())
    }
}

impl Fit {
    /// Fits on all but one of `folds` parts of the rows at a time, and measures the pooled predictions
    /// for the parts left out. It needs about [`Self::bytes`].
    pub fn cross_validate(&self, folds: usize, options: &EvaluateOptions, job: &Job) -> Result<Vec<Score>> {
        self.validate(folds, folds, options, job)
    }

    /// The log loss or the absolute error of the median on one fold: with `time`, on the latest rows.
    pub fn validation_loss(&self, job: &Job) -> Result<f64> {
        let regression = self.summary().task == Task::Regression;
        let options = EvaluateOptions { point: regression.then_some(Point::Median), ..Default::default() };
        let scores = self.validate(FOLDS, 1, &options, job)?;
        let loss = scores.iter().find(|score| matches!(score.metric, Metric::LogLoss | Metric::Mae));
        Ok(loss.and_then(|score| score.value).unwrap_or(f64::INFINITY))
    }

    fn validate(
        &self,
        folds: usize,
        used: usize,
        options: &EvaluateOptions,
        job: &Job,
    ) -> Result<Vec<Score>> {
        let (learner, labelling, rows) = (&self.learner, &self.training.labelling, self.learner.all_rows());
        let mut trial = Trial::new(labelling, options.levels(self.summary().task)?);
        let folds = learner.folds(&rows, folds)?.take(used);
        if rows.len() < 3 {
            refuse!("{} labelled rows are too few to hold any out; at least 3 are needed", rows.len());
        }
        memory::check_free(self.bytes())?;
        let share = 1.0 / folds.len() as f64;
        for fold in folds {
            let learner = learner.within(&fold.train, job)?;
            let trained = pick(&learner.table.labels, &fold.train);
            let (predictor, _) = learner.learn(learner.plan(fold.train, job)?, job, share)?;
            for rows in fold.test.chunks(ROWS_AT_ONCE) {
                trial.answer(&predictor, &learner.columns(rows), job)?;
            }
            trial.reveal(fold.test.iter().map(|&row| labelling.restore(learner.table.labels[row])), &trained);
        }
        Ok(trial.scores())
    }
}
