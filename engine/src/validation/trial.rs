//! Answers to rows whose labels are known, beside those of a constant predictor.

use super::Score;
use super::metrics::{Classified, Regressed};
use crate::predictor::Predictor;
use crate::stats::{Moments, argmax, class_counts};
use crate::training::Labelling;
use crate::{Job, Metric, Result, Task};

pub(super) struct Trial<'a> {
    labelling: &'a Labelling,
    levels: Vec<Option<f64>>,
    /// Classes, or numbers in the target's own unit.
    truth: Vec<f64>,
    model: Answers,
    baseline: Answers,
}

#[derive(Default)]
struct Answers {
    rows: Vec<Vec<f64>>,
    predicted: Vec<usize>,
}

impl<'a> Trial<'a> {
    pub fn new(labelling: &'a Labelling, levels: Vec<Option<f64>>) -> Self {
        Self { labelling, levels, truth: Vec::new(), model: Answers::default(), baseline: Answers::default() }
    }

    pub fn answer(&mut self, predictor: &Predictor, columns: &[Vec<f64>], job: &Job) -> Result<()> {
        for row in predictor.answers(columns, &self.levels, job)? {
            self.model.predicted.push(predictor.calibration.decide(&row));
            self.model.rows.push(row.into_iter().map(|answer| self.labelling.restore(answer)).collect());
        }
        Ok(())
    }

    /// Gives the rows answered since the last call their labels, and a baseline from the labels that their
    /// predictor was `trained` on, which ascend.
    pub fn reveal(&mut self, truth: impl IntoIterator<Item = f64>, trained: &[f64]) {
        let statistic = |level: &Option<f64>| match level {
            Some(level) => trained[(level * trained.len() as f64) as usize],
            None => Moments::of(trained).mean,
        };
        let constant: Vec<_> = match self.labelling.classes() {
            Some(classes) => {
                let counts = class_counts(trained.iter().copied(), classes.names.len());
                counts.into_iter().map(|count| count as f64 / trained.len() as f64).collect()
            }
            None => self.levels.iter().map(|level| self.labelling.restore(statistic(level))).collect(),
        };
        self.truth.extend(truth);
        self.baseline.predicted.resize(self.truth.len(), argmax(constant.iter().copied()));
        self.baseline.rows.resize(self.truth.len(), constant);
    }

    pub fn scores(&self) -> Vec<Score> {
        // The folds' constants differ a little, which is no ranking.
        let tied =
            Answers { rows: vec![Vec::new(); self.truth.len()], predicted: self.baseline.predicted.clone() };
        let score = |(_, metric): (_, Metric)| {
            let ranks = matches!(metric, Metric::RocAuc | Metric::AveragePrecision);
            let baseline = self.measure(if ranks { &tied } else { &self.baseline }, metric);
            Score { metric, value: self.measure(&self.model, metric), baseline }
        };
        let task = if self.labelling.classes().is_some() { Task::Classification } else { Task::Regression };
        Metric::ALL.into_iter().filter(|(_, metric)| metric.task() == task).map(score).collect()
    }

    fn measure(&self, Answers { rows, predicted }: &Answers, metric: Metric) -> Option<f64> {
        let Some(classes) = self.labelling.classes() else {
            let levels: Vec<_> = self.levels[1..].iter().flatten().copied().collect();
            return Regressed { truth: &self.truth, answers: rows, levels: &levels }.measure(metric);
        };
        let truth: Vec<_> = self.truth.iter().map(|&class| class as usize).collect();
        Classified { truth: &truth, predicted, probabilities: rows, positive: classes.positive }
            .measure(metric)
    }
}
