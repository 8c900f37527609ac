//! Chooses a temperature and decision thresholds from out-of-fold predictions.

use super::metrics::{Classified, Regressed};
use super::{FOLDS, LEVELS};
use crate::learner::Learner;
use crate::predictor::{Calibration, Predictor, block, in_blocks};
use crate::stats::{argmax, spaced, temper};
use crate::thinking::Choice;
use crate::{Job, Metric, Result};

/// Enough to settle a few numbers. Large tables need only one fold for it.
const MAX_HELD_OUT: usize = 20_000;

/// From a third to three, evenly in logs. Those nearest to 1 come first, and win ties.
fn temperatures() -> impl Iterator<Item = f64> {
    outwards(16).map(|step| 3f64.powf(step as f64 / 16.0))
}

/// 0, -1, 1, -2, 2 and so on.
fn outwards(reach: i32) -> impl Iterator<Item = i32> {
    (0..=2 * reach).map(|step| if step % 2 == 0 { step / 2 } else { -(step + 1) / 2 })
}

/// Sets the temperature and the decision weights, and returns a note on them. The folds' members take the
/// views that thinking chose.
pub(crate) fn tune(
    learner: &Learner,
    rows: &[usize],
    choice: &Choice,
    metric: Metric,
    calibration: &mut Calibration,
    job: &Job,
    share: f64,
) -> Result<String> {
    let (labels, answers) = out_of_fold(learner, rows, choice, job, share)?;
    let (name, count) = (metric.name(), labels.len());
    let note = |temperature: f64| format!("tuned for {name} on {count} rows: temperature {temperature:.2}");
    if learner.request.classes == 0 {
        calibration.temperature = regression_temperature(&labels, &answers, metric);
        return Ok(note(calibration.temperature));
    }
    let (truth, positive) = (Vec::from_iter(labels.iter().map(|&label| label as usize)), learner.positive);
    let tempered = |temperature: f64| {
        let mut probabilities = answers.clone();
        probabilities.iter_mut().for_each(|row| temper(row, temperature));
        probabilities
    };
    // A temperature barely moves decisions or ranks, so those metrics leave it to the log loss.
    let loss =
        if matches!(metric, Metric::Brier | Metric::CalibrationError) { metric } else { Metric::LogLoss };
    let predicted: Vec<_> = answers.iter().map(|row| argmax(row.iter().copied())).collect();
    calibration.temperature = best_temperature(|_, temperature| {
        let probabilities = &tempered(temperature);
        Classified { truth: &truth, predicted: &predicted, probabilities, positive }.measure(loss)
    });
    let mut note = note(calibration.temperature);
    if matches!(metric, Metric::Accuracy | Metric::BalancedAccuracy | Metric::F1) {
        let mut probabilities = tempered(calibration.temperature);
        probabilities.iter_mut().for_each(|row| calibration.reweigh(row));
        let score = |predicted: &[usize]| {
            Classified { truth: &truth, predicted, probabilities: &[], positive }
                .measure(metric)
                .unwrap_or(0.0)
        };
        calibration.decision_weights = decision_weights(&probabilities, score, job)?;
        note += &match (&calibration.decision_weights[..], positive) {
            (weights @ [a, b], Some(positive)) => {
                format!(", threshold {:.3}", weights[1 - positive] / (a + b))
            }
            _ => ", and a threshold for each class".into(),
        };
    }
    Ok(note)
}

/// Held-out labels with their probabilities or, for regression, their statistics at every temperature.
fn out_of_fold(
    learner: &Learner,
    rows: &[usize],
    choice: &Choice,
    job: &Job,
    share: f64,
) -> Result<(Vec<f64>, Vec<Vec<f64>>)> {
    let (mut labels, mut answers) = (Vec::new(), Vec::new());
    let levels: Vec<_> = [None].into_iter().chain(LEVELS.map(Some)).collect();
    let folds = learner.folds(rows, FOLDS)?;
    let share = share / folds.len() as f64;
    for fold in folds {
        let test = spaced(&fold.test, MAX_HELD_OUT - labels.len());
        if test.is_empty() {
            job.advance(share)?;
            continue;
        }
        let learner = &*learner.within(&fold.train, job)?;
        let core = learner.core(choice.apply(learner, learner.plan(fold.train, job)?, job)?, job, share)?;
        let (predictor, columns) =
            (Predictor { core, calibration: Default::default() }, learner.columns(&test));
        answers.extend(match predictor.ensemble() {
            _ if learner.request.classes > 0 => predictor.answers(&columns, &[], job)?,
            None => predictor.answers(&columns, &levels.repeat(temperatures().count()), job)?,
            Some(ensemble) => in_blocks(test.len(), predictor.block_rows(), |rows| {
                let at_every_temperature = |masses: Vec<f64>| {
                    temperatures().flat_map(|t| ensemble.decode(masses.clone(), &levels, t)).collect()
                };
                Ok(ensemble
                    .distributions(&block(&columns, rows), job)?
                    .into_iter()
                    .map(at_every_temperature)
                    .collect())
            })?,
        });
        labels.extend(test.iter().map(|&row| learner.table.labels[row]));
    }
    Ok((labels, answers))
}

pub(crate) fn best_temperature(loss: impl Fn(usize, f64) -> Option<f64>) -> f64 {
    let gains = temperatures().enumerate().map(|(at, temperature)| -loss(at, temperature).unwrap_or(0.0));
    temperatures().nth(argmax(gains)).unwrap_or(1.0)
}

fn regression_temperature(truth: &[f64], statistics: &[Vec<f64>], metric: Metric) -> f64 {
    let width = LEVELS.len() + 1;
    best_temperature(|at, _| {
        let answers: Vec<_> = statistics.iter().map(|row| row[at * width..][..width].to_vec()).collect();
        let value = Regressed { truth, answers: &answers, levels: &LEVELS }.measure(metric)?;
        Some(match metric {
            Metric::R2 => -value,
            Metric::IntervalCoverage => (value - (LEVELS[LEVELS.len() - 1] - LEVELS[0])).abs(),
            _ => value,
        })
    })
}

/// Moves one class's weight at a time to where the score, averaged over nearby weights, is highest.
/// The average keeps a threshold off a lucky spike.
fn decision_weights(
    probabilities: &[Vec<f64>],
    score: impl Fn(&[usize]) -> f64,
    job: &Job,
) -> Result<Vec<f64>> {
    const STEP: f64 = 0.1;
    const REACH: i32 = 80;
    const NEARBY: i32 = 3;
    let classes = probabilities[0].len();
    let mut weights = vec![1.0; classes];
    // With two classes, one weight is all there is to choose.
    for class in usize::from(classes == 2)..classes {
        job.check()?;
        weights[class] = 0.0;
        let rival = |row: &Vec<f64>| {
            let rival = argmax(row.iter().zip(&weights).map(|(p, weight)| p * weight));
            (rival, row[rival] * weights[rival])
        };
        let rivals: Vec<_> = probabilities.iter().map(rival).collect();
        let score_at = |step: i32| {
            let weight = (f64::from(step) * STEP).exp();
            let choose =
                |(row, &(rival, bid)): (&Vec<f64>, _)| if row[class] * weight > bid { class } else { rival };
            score(&probabilities.iter().zip(&rivals).map(choose).collect::<Vec<_>>())
        };
        let scores: Vec<_> = (-REACH - NEARBY..=REACH + NEARBY).map(score_at).collect();
        let nearby = |step: i32| scores[(step + REACH) as usize..][..2 * NEARBY as usize + 1].iter().sum();
        let best = outwards(REACH).nth(argmax(outwards(REACH).map(nearby))).unwrap_or(0);
        weights[class] = (f64::from(best) * STEP).exp();
    }
    Ok(weights)
}
