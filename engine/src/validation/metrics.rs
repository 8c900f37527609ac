//! The metrics, as scikit-learn defines them. One that is undefined is `None`.

use serde::{Deserialize, Serialize};

use crate::Task;

const CALIBRATION_BINS: usize = 10;

/// A measure of predictions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Metric {
    /// The share of right predictions.
    Accuracy,
    /// The mean recall of the classes.
    BalancedAccuracy,
    /// The share of predicted positives that are positive.
    Precision,
    /// The share of positives that are predicted.
    Recall,
    /// The harmonic mean of precision and recall.
    F1,
    /// The chance that a positive row scores above a negative one.
    RocAuc,
    /// The mean precision at the positive rows' scores.
    AveragePrecision,
    /// The mean negative log of the true label's probability.
    LogLoss,
    /// The mean squared error of the probabilities.
    Brier,
    /// The mean gap between probability and frequency, in ten bins.
    CalibrationError,
    /// The root of the mean squared error.
    Rmse,
    /// The mean absolute error.
    Mae,
    /// The share of the variance that is explained.
    R2,
    /// The mean pinball loss of the quantiles.
    PinballLoss,
    /// The share of rows between the lowest and the highest quantile.
    IntervalCoverage,
    /// How much better estimated effects rank a trial's rows than chance does.
    Qini,
}

impl Metric {
    /// Every metric of predictions with its name, those for classifiers first.
    pub const ALL: [(&str, Self); 15] = [
        ("accuracy", Self::Accuracy),
        ("balanced_accuracy", Self::BalancedAccuracy),
        ("precision", Self::Precision),
        ("recall", Self::Recall),
        ("f1", Self::F1),
        ("roc_auc", Self::RocAuc),
        ("average_precision", Self::AveragePrecision),
        ("log_loss", Self::LogLoss),
        ("brier", Self::Brier),
        ("calibration_error", Self::CalibrationError),
        ("rmse", Self::Rmse),
        ("mae", Self::Mae),
        ("r2", Self::R2),
        ("pinball_loss", Self::PinballLoss),
        ("interval_coverage", Self::IntervalCoverage),
    ];

    /// Its name in SQL.
    pub fn name(self) -> &'static str {
        let mut named = Self::ALL.into_iter().chain([("qini", Self::Qini)]);
        named.find(|(_, metric)| *metric == self).map_or("", |(name, _)| name)
    }

    /// The task that it measures.
    pub fn task(self) -> Task {
        match self {
            Self::Rmse | Self::Mae | Self::R2 | Self::PinballLoss | Self::IntervalCoverage => {
                Task::Regression
            }
            _ => Task::Classification,
        }
    }
}

/// A classifier's answers. A true class past the end of the probabilities is one that it never saw.
pub(crate) struct Classified<'a> {
    pub truth: &'a [usize],
    pub predicted: &'a [usize],
    pub probabilities: &'a [Vec<f64>],
    /// Without one, each class in turn is positive and the defined results are averaged.
    pub positive: Option<usize>,
}

fn mean(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let (sum, count) = values.into_iter().fold((0.0, 0), |(sum, count), x| (sum + x, count + 1));
    (count > 0).then(|| sum / count as f64)
}

fn ratio(part: usize, whole: usize) -> Option<f64> {
    (whole > 0).then(|| part as f64 / whole as f64)
}

impl Classified<'_> {
    pub fn measure(&self, metric: Metric) -> Option<f64> {
        let classes = self.truth.iter().chain(self.predicted).max()? + 1;
        let classes = classes.max(self.probabilities.first().map_or(0, Vec::len));
        let averaged = |of_class: &dyn Fn(usize) -> Option<f64>| {
            self.positive.map_or_else(|| mean((0..classes).filter_map(of_class)), of_class)
        };
        let [mut right, mut actual, mut predicted] = [(); 3].map(|_| vec![0; classes]);
        for (&truth, &guess) in self.truth.iter().zip(self.predicted) {
            right[truth] += usize::from(truth == guess);
            actual[truth] += 1;
            predicted[guess] += 1;
        }
        let rows = 0..self.truth.len();
        match metric {
            Metric::Accuracy => ratio(right.iter().sum(), rows.len()),
            Metric::BalancedAccuracy => mean((0..classes).filter_map(|c| ratio(right[c], actual[c]))),
            Metric::Precision => averaged(&|c| ratio(right[c], predicted[c])),
            Metric::Recall => averaged(&|c| ratio(right[c], actual[c])),
            Metric::F1 => averaged(&|c| ratio(2 * right[c], actual[c] + predicted[c])),
            Metric::RocAuc => averaged(&|class| roc_auc(&self.ranking(class))),
            Metric::AveragePrecision => averaged(&|class| average_precision(&self.ranking(class))),
            Metric::LogLoss => {
                mean(rows.map(|row| -self.of(row, self.truth[row]).0.clamp(f64::EPSILON, 1.0).ln()))
            }
            Metric::Brier => {
                let error = |(p, is_true): (f64, bool)| (p - f64::from(is_true)).powi(2);
                let total: f64 =
                    rows.clone().flat_map(|row| (0..classes).map(move |c| error(self.of(row, c)))).sum();
                // With two classes the errors mirror each other, and the usual score counts one.
                Some(total / rows.len() as f64 / if self.probabilities[0].len() == 2 { 2.0 } else { 1.0 })
            }
            Metric::CalibrationError => {
                let mut gaps = [0.0; CALIBRATION_BINS];
                for row in rows.clone() {
                    let (p, is_true) = self.of(row, self.positive.unwrap_or(self.predicted[row]));
                    let bin = ((p * CALIBRATION_BINS as f64).ceil() as usize).clamp(1, CALIBRATION_BINS);
                    gaps[bin - 1] += p - f64::from(is_true);
                }
                Some(gaps.iter().map(|gap| gap.abs()).sum::<f64>() / rows.len() as f64)
            }
            _ => None,
        }
    }

    /// A class's probability in a row, and whether it is the true one.
    fn of(&self, row: usize, class: usize) -> (f64, bool) {
        (self.probabilities[row].get(class).copied().unwrap_or(0.0), self.truth[row] == class)
    }

    /// The rows of the class and the other rows at each distinct probability, from the highest down.
    fn ranking(&self, class: usize) -> Vec<(usize, usize)> {
        let mut scored: Vec<_> = (0..self.truth.len()).map(|row| self.of(row, class)).collect();
        scored.sort_unstable_by(|a, b| b.0.total_cmp(&a.0));
        let counts = |ties: &[(f64, bool)]| {
            let positives = ties.iter().filter(|(_, is_true)| *is_true).count();
            (positives, ties.len() - positives)
        };
        scored.chunk_by(|a, b| a.0 == b.0).map(counts).collect()
    }
}

fn roc_auc(ranking: &[(usize, usize)]) -> Option<f64> {
    let (mut positives, mut negatives, mut half_wins) = (0, 0, 0);
    for &(positive, negative) in ranking {
        half_wins += negative * (2 * positives + positive);
        (positives, negatives) = (positives + positive, negatives + negative);
    }
    ratio(half_wins, 2 * positives * negatives)
}

fn average_precision(ranking: &[(usize, usize)]) -> Option<f64> {
    let (mut positives, mut rows, mut sum) = (0, 0, 0.0);
    for &(positive, negative) in ranking {
        (positives, rows) = (positives + positive, rows + positive + negative);
        sum += (positive * positives) as f64 / rows as f64;
    }
    (positives > 0).then(|| sum / positives as f64)
}

/// A regressor's answers: in each row the point prediction, then the quantile at each level.
pub(crate) struct Regressed<'a> {
    pub truth: &'a [f64],
    pub answers: &'a [Vec<f64>],
    pub levels: &'a [f64],
}

impl Regressed<'_> {
    pub fn measure(&self, metric: Metric) -> Option<f64> {
        let rows = || self.truth.iter().zip(self.answers);
        // In units of the largest error, no square overflows.
        let unit = rows().fold(f64::MIN_POSITIVE, |unit, (y, row)| unit.max((y - row[0]).abs()));
        let rmse = || Some(mean(rows().map(|(y, row)| ((y - row[0]) / unit).powi(2)))?.sqrt() * unit);
        match metric {
            Metric::Rmse => rmse(),
            Metric::Mae => mean(rows().map(|(y, row)| (y - row[0]).abs())),
            Metric::R2 => {
                let spread = crate::stats::Moments::of(self.truth).deviation(self.truth.len());
                Some(1.0 - (rmse()? / spread).powi(2)).filter(|_| spread > 0.0)
            }
            Metric::PinballLoss => mean(rows().flat_map(|(y, row)| {
                let loss = move |(level, q): (&f64, &f64)| (level * (y - q)).max((level - 1.0) * (y - q));
                self.levels.iter().zip(&row[1..]).map(loss)
            })),
            Metric::IntervalCoverage if self.levels.len() > 1 => mean(rows().map(|(y, row)| {
                f64::from(row[1..].iter().any(|q| q <= y) && row[1..].iter().any(|q| q >= y))
            })),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use serde::Deserialize;

    use super::*;

    /// Recorded by `tools/metrics.py`.
    #[derive(Deserialize)]
    struct Case {
        truth: Vec<f64>,
        answers: Vec<Vec<f64>>,
        positive: Option<usize>,
        levels: Vec<f64>,
        expected: HashMap<String, Option<f64>>,
    }

    #[test]
    fn metrics_equal_scikit_learn() {
        let cases: Vec<Case> = serde_json::from_str(include_str!("../../fixtures/metrics.json")).unwrap();
        let mut checked = std::collections::HashSet::new();
        for (index, Case { truth, answers, positive, levels, expected }) in cases.into_iter().enumerate() {
            let classes: Vec<_> = truth.iter().map(|&class| class as usize).collect();
            let predicted: Vec<_> = answers.iter().map(|row| crate::stats::argmax(row.clone())).collect();
            for (name, theirs) in expected {
                let metric = Metric::ALL.iter().find(|known| known.0 == name).unwrap().1;
                let ours = match metric.task() {
                    Task::Regression => {
                        Regressed { truth: &truth, answers: &answers, levels: &levels }.measure(metric)
                    }
                    _ => Classified {
                        truth: &classes,
                        predicted: &predicted,
                        probabilities: &answers,
                        positive,
                    }
                    .measure(metric),
                };
                let near = ours.zip(theirs).map_or(ours == theirs, |(a, b)| (a - b).abs() < 1e-12);
                assert!(near, "case {index}, {name}: {ours:?} is not {theirs:?}");
                checked.insert(metric.name());
            }
        }
        assert_eq!(checked.len(), Metric::ALL.len());
    }
}
