//! Measures predictions: of a model on held-out rows, or of a fit by folds.

pub(crate) mod folds;
mod held_out;
pub(crate) mod leaks;
pub(crate) mod metrics;
pub(crate) mod tuning;

use crate::error::refuse;
use crate::predictor::Predictor;
use crate::stats::{Moments, argmax, class_counts};
use crate::table::pick;
use crate::training::Labelling;
use crate::{Fit, Job, Metric, Point, PredictOptions, Result, Task, memory};
use metrics::{Classified, Regressed};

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

/// Answers to rows whose labels are known.
struct Trial<'a> {
    labelling: &'a Labelling,
    levels: Vec<Option<f64>>,
    /// Classes, or numbers in the target's own unit.
    truth: Vec<f64>,
    answers: Vec<Vec<f64>>,
    predicted: Vec<usize>,
}

impl<'a> Trial<'a> {
    fn new(labelling: &'a Labelling, levels: Vec<Option<f64>>) -> Self {
        Self { labelling, levels, truth: Vec::new(), answers: Vec::new(), predicted: Vec::new() }
    }

    fn answer(&mut self, predictor: &Predictor, columns: &[Vec<f64>], job: &Job) -> Result<()> {
        for row in predictor.answers(columns, &self.levels, job)? {
            self.predicted.push(predictor.calibration.decide(&row));
            self.answers.push(row.into_iter().map(|answer| self.labelling.restore(answer)).collect());
        }
        Ok(())
    }

    /// `labels` are the training rows', in ascending order.
    fn scores(mut self, labels: &[f64]) -> Vec<Score> {
        let values = self.measure();
        let share = |count: usize| count as f64 / labels.len() as f64;
        let statistic = |level: &Option<f64>| match level {
            Some(level) => labels[(level * labels.len() as f64) as usize],
            None => Moments::of(labels).mean,
        };
        let constant: Vec<_> = match self.labelling.classes() {
            Some(classes) => {
                class_counts(labels.iter().copied(), classes.names.len()).into_iter().map(share).collect()
            }
            None => self.levels.iter().map(|level| self.labelling.restore(statistic(level))).collect(),
        };
        self.predicted.fill(argmax(constant.iter().copied()));
        self.answers.iter_mut().for_each(|row| row.copy_from_slice(&constant));
        let score = |((metric, value), (_, baseline))| Score { metric, value, baseline };
        values.into_iter().zip(self.measure()).map(score).collect()
    }

    fn measure(&self) -> Vec<(Metric, Option<f64>)> {
        let levels: Vec<_> = self.levels[1..].iter().flatten().copied().collect();
        let truth: Vec<_> = self.truth.iter().map(|&class| class as usize).collect();
        let measure = |(_, metric): (_, Metric)| match (self.labelling.classes(), metric.task()) {
            (Some(classes), Task::Classification) => {
                let Self { predicted, answers: probabilities, .. } = self;
                let classified =
                    Classified { truth: &truth, predicted, probabilities, positive: classes.positive };
                Some((metric, classified.measure(metric)))
            }
            (None, Task::Regression) => {
                let regressed = Regressed { truth: &self.truth, answers: &self.answers, levels: &levels };
                Some((metric, regressed.measure(metric)))
            }
            _ => None,
        };
        Metric::ALL.into_iter().filter_map(measure).collect()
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
            let (predictor, _) = learner.learn(learner.plan(fold.train, job)?, job, share)?;
            for rows in fold.test.chunks(ROWS_AT_ONCE) {
                trial.answer(&predictor, &learner.columns(rows), job)?;
            }
            trial
                .truth
                .extend(pick(&learner.table.labels, &fold.test).into_iter().map(|y| labelling.restore(y)));
        }
        Ok(trial.scores(&learner.table.labels))
    }
}

/// Bounds the copy of the held-out rows.
const ROWS_AT_ONCE: usize = 8192;
