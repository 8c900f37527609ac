//! How well estimated effects rank the rows of a randomised trial.

use super::UpliftFit;
use super::outcome::Outcome;
use crate::predictor::ROWS_AT_ONCE;
use crate::stats::Moments;
use crate::{Job, Metric, Result, Score, memory};

struct Ranked {
    effect: f64,
    treated: bool,
    outcome: f64,
}

impl UpliftFit {
    /// Fits on all but one of `folds` parts of the rows at a time, and averages the Qini scores of the parts
    /// left out: the area between the Qini curve and random targeting, in outcomes for each 1,000 rows. Parts
    /// that lack an arm have none.
    pub fn qini(&self, folds: usize, job: &Job) -> Result<Score> {
        let (learner, rows) = (&self.fit.learner, self.fit.learner.all_rows());
        let folds = learner.folds(&rows, folds)?;
        memory::check_free(self.bytes())?;
        let (share, mut scores) = (1.0 / folds.len() as f64, Vec::new());
        // Each fold's effects have an offset of their own, so they are never ranked together.
        for fold in folds {
            let learner = &*learner.within(&fold.train, job)?;
            let (effects, mut ranked) = (self.learn(learner, &fold.train, job, share)?, Vec::new());
            for rows in fold.test.chunks(ROWS_AT_ONCE) {
                let rank = |(&row, effect)| Ranked {
                    effect,
                    treated: self.treated[row],
                    outcome: self.outcome.observed(learner.table.labels[row]),
                };
                ranked.extend(rows.iter().zip(effects.of(self.features(learner, rows), job)?).map(rank));
            }
            if matches!(self.outcome, Outcome::Amount(_)) {
                // Or the amounts' level, times the arms' chance imbalance, would swamp the effects.
                let mean = Moments::of(&Vec::from_iter(ranked.iter().map(|row| row.outcome))).mean;
                ranked.iter_mut().for_each(|row| row.outcome -= mean);
            }
            scores.extend(qini(ranked));
        }
        let value = Some(Moments::of(&scores)).filter(|scores| scores.count > 0).map(|scores| scores.mean);
        Ok(Score { metric: Metric::Qini, value, baseline: Some(0.0) })
    }
}

fn qini(mut rows: Vec<Ranked>) -> Option<f64> {
    let treated = rows.iter().filter(|row| row.treated).count();
    let control = rows.len() - treated;
    let gain = |row: &Ranked| row.outcome / if row.treated { treated as f64 } else { -(control as f64) };
    rows.sort_by(|a, b| a.effect.total_cmp(&b.effect));
    let (mut below, mut area) = (0, 0.0);
    for ties in rows.chunk_by(|a, b| a.effect == b.effect) {
        let middle = (below as f64 + ties.len() as f64 / 2.0) / rows.len() as f64;
        area += (middle - 0.5) * ties.iter().map(gain).sum::<f64>();
        below += ties.len();
    }
    (treated > 0 && control > 0).then_some(1000.0 * area)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(effect: impl Fn(usize) -> f64, treated: impl Fn(usize) -> bool) -> Option<f64> {
        let row =
            |row| Ranked { effect: effect(row), treated: treated(row), outcome: (row * row % 11) as f64 };
        qini((0..100).map(row).collect())
    }

    /// The expected values are from `qini` in `benches/uplift.py`.
    #[test]
    fn the_score_equals_the_benchmarks_with_ties_and_unequal_arms() {
        for (levels, expected) in [(101, 2.24598930481), (7, 73.93939393939), (1, 0.0)] {
            let ours = of(|row| (row * 37 % levels) as f64, |row| row % 3 == 0).unwrap();
            assert!((ours - expected).abs() < 1e-9, "{ours} is not {expected}");
        }
    }

    #[test]
    fn one_arm_has_no_score() {
        assert_eq!([true, false].map(|arm| of(|row| row as f64, |_| arm)), [None; 2]);
    }
}
