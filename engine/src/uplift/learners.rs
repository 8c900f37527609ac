//! The three meta-learners, on any of a table's rows: all of them for a model, some for a fold.

use std::sync::Arc;

use super::outcome::Outcome;
use super::{Method, UpliftFit};
use crate::ensemble::plan::Request;
use crate::error::refuse;
use crate::learner::Learner;
use crate::predictor::{Predictor, ROWS_AT_ONCE};
use crate::preprocess::target::Standardizer;
use crate::stats::{finite, spaced};
use crate::table::{Split, Table};
use crate::weights::Pretrained;
use crate::{Job, Result};

const MIN_ARM_ROWS: usize = 2;

/// An effect is a weighted sum of what two predictors expect, or of what one expects in each arm.
pub(super) struct Effects {
    /// For the control arm and for the treated one.
    terms: [Term; 2],
    predictors: Vec<(Predictor, Outcome)>,
}

struct Term {
    weight: f64,
    predictor: usize,
    /// The value of one more feature, after the row's own.
    arm: Option<bool>,
}

impl Effects {
    fn from_two(predictors: [(Predictor, Outcome); 2], weights: [f64; 2]) -> Self {
        let terms = [0, 1].map(|predictor| Term { weight: weights[predictor], predictor, arm: None });
        Self { terms, predictors: predictors.into() }
    }

    /// `columns` are the encoded features, without the arm.
    pub fn of(&self, mut columns: Vec<Vec<f64>>, job: &Job) -> Result<Vec<f64>> {
        let (width, mut effects) = (columns.len(), vec![0.0; columns[0].len()]);
        for Term { weight, predictor, arm } in &self.terms {
            columns.truncate(width);
            columns.extend(arm.map(|arm| vec![f64::from(arm); effects.len()]));
            let (predictor, outcome) = &self.predictors[*predictor];
            for (effect, mean) in effects.iter_mut().zip(outcome.expected(predictor, &columns, job)?) {
                *effect = finite(*effect + weight * mean);
            }
        }
        Ok(effects)
    }

    pub fn predictors(&self) -> impl Iterator<Item = &Predictor> {
        self.predictors.iter().map(|(predictor, _)| predictor)
    }
}

impl UpliftFit {
    /// `rows` ascend. Advances `job` by `share` on the way.
    pub(super) fn learn(&self, learner: &Learner, rows: &[usize], job: &Job, share: f64) -> Result<Effects> {
        let [control, treated] = [false, true]
            .map(|arm| Vec::from_iter(rows.iter().copied().filter(|&row| self.treated[row] == arm)));
        if control.len().min(treated.len()) < MIN_ARM_ROWS {
            let advice =
                if rows.len() < self.treated.len() { "cut the folds otherwise" } else { "give more rows" };
            refuse!(
                "there are {} treated and {} control rows to learn from, and each arm needs {MIN_ARM_ROWS}; {advice}",
                treated.len(),
                control.len()
            );
        }
        Ok(match &self.method {
            Method::T => {
                let of_arm = |rows| self.outcomes(learner, rows, job, share / 2.0);
                Effects::from_two([of_arm(&control)?, of_arm(&treated)?], [-1.0, 1.0])
            }
            Method::S => {
                let term = |weight, arm| Term { weight, predictor: 0, arm: Some(arm) };
                let rows = even_out([control, treated], learner.request.row_limit);
                Effects {
                    terms: [term(-1.0, false), term(1.0, true)],
                    predictors: vec![self.outcomes(learner, &rows, job, share)?],
                }
            }
            Method::X(regressor) => {
                let of_arm = |own: &[usize], other: &[usize]| {
                    self.differences(learner, regressor, [own, other], job, share / 2.0)
                };
                // The smaller arm's differences count for more, since the larger arm's model is behind them.
                let propensity = treated.len() as f64 / rows.len() as f64;
                Effects::from_two(
                    [of_arm(&control, &treated)?, of_arm(&treated, &control)?],
                    [-propensity, 1.0 - propensity],
                )
            }
        })
    }

    /// The encoded features of some rows, without the arm.
    pub(super) fn features(&self, learner: &Learner, rows: &[usize]) -> Vec<Vec<f64>> {
        let mut columns = learner.columns(rows);
        columns.truncate(self.fit.training.encoder.width());
        columns
    }

    fn outcomes(
        &self,
        learner: &Learner,
        rows: &[usize],
        job: &Job,
        share: f64,
    ) -> Result<(Predictor, Outcome)> {
        let plan = learner.plan(rows.to_vec(), job)?;
        let one_arm = plan.rows.iter().all(|&row| self.treated[row] == self.treated[plan.rows[0]]);
        if matches!(self.method, Method::S) && one_arm {
            refuse!("the newest rows are all in one arm; remove time, or raise max_context_rows");
        }
        Ok((learner.learn(plan, job, share)?.0, self.outcome))
    }

    /// Predicts by how much an outcome in the arm `own` exceeds what it would have been in the `other`.
    fn differences(
        &self,
        learner: &Learner,
        regressor: &Arc<Pretrained>,
        [own, other]: [&[usize]; 2],
        job: &Job,
        share: f64,
    ) -> Result<(Predictor, Outcome)> {
        let Learner { table, request, .. } = learner;
        // No more rows than the members' contexts can hold between them.
        let own = spaced(own, request.row_limit.saturating_mul(self.fit.summary().estimators.max(1)));
        let (otherwise, mut differences) = (self.outcomes(learner, other, job, share / 2.0)?.0, Vec::new());
        for rows in own.chunks(ROWS_AT_ONCE) {
            let expected = self.outcome.expected(&otherwise, &self.features(learner, rows), job)?;
            let difference = |(&row, mean)| (finite(self.outcome.observed(table.labels[row]) - mean), row);
            differences.extend(rows.iter().zip(expected).map(difference));
        }
        drop(otherwise);

        differences.sort_by(|a, b| a.0.total_cmp(&b.0));
        let (differences, rows): (Vec<_>, Vec<_>) = differences.into_iter().unzip();
        let scale = Standardizer::fit(&differences);
        let learner = Learner {
            pretrained: regressor.clone(),
            table: Table {
                columns: self.features(learner, &rows),
                categorical: table.categorical.clone(),
                labels: scale.apply(&differences),
            },
            split: Split::Stratified,
            request: Request { classes: 0, ..*request },
            positive: None,
            tune: None,
            corpora: Default::default(),
            ..*learner
        };
        let (predictor, _) = learner.learn(learner.plan(learner.all_rows(), job)?, job, share / 2.0)?;
        Ok((predictor, Outcome::Amount(scale)))
    }
}

/// Both arms' rows in ascending order. The larger arm is thinned until a context of `row_limit` rows holds the
/// whole of the smaller one or a third of its own rows from it, since a plain sample could all but miss a small arm.
fn even_out(mut arms: [Vec<usize>; 2], row_limit: usize) -> Vec<usize> {
    arms.sort_by_key(Vec::len);
    let [mut rows, larger] = arms;
    rows.extend(spaced(&larger, (2 * rows.len()).max(row_limit.saturating_sub(rows.len()))));
    rows.sort_unstable();
    rows
}
