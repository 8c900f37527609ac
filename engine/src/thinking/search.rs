//! Tries views by folds, one member each, and keeps their answers for the held-out rows.

use std::borrow::Cow;

use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use rayon::prelude::*;

use super::selection;
use super::survey::Survey;
use super::view::View;
use crate::ensemble::Ensemble;
use crate::ensemble::plan::MemberPlan;
use crate::learner::Learner;
use crate::predictor::{Core, Predictor};
use crate::stats::{best, spaced};
use crate::table::pick;
use crate::{Job, Result};

/// A fold that trains on fewer rows says nothing about a view.
const LEAST_TRAINING_ROWS: usize = 20;
/// Enough to weigh a few dozen views. Large tables need only one fold for it.
const MOST_HELD_OUT: usize = 4_000;
/// Views take turns on this many of a fold's members, and so on their recipes.
const MEMBERS: usize = 4;

pub(super) struct Search<'a> {
    learner: &'a Learner,
    folds: Vec<Fold<'a>>,
    rng: ChaCha8Rng,
    at_once: usize,
    /// Of the held-out rows, fold after fold.
    pub labels: Vec<f64>,
    /// Those tried so far, the plain one first.
    pub views: Vec<View>,
    /// For each view and held-out row: the probability of each class, or the mean.
    answers: Vec<Vec<Vec<f64>>>,
}

struct Fold<'a> {
    learner: Cow<'a, Learner>,
    members: Vec<MemberPlan>,
    survey: Survey,
    held_out: Vec<Vec<f64>>,
}

impl<'a> Search<'a> {
    /// `None` if `rows` give no fold to learn from.
    pub fn new(learner: &'a Learner, rows: &[usize], count: usize, job: &Job) -> Result<Option<Self>> {
        let Ok(cuts) = learner.folds(rows, count) else { return Ok(None) };
        let (mut folds, mut labels, mut at_once) = (Vec::new(), Vec::new(), rayon::current_num_threads());
        for cut in cuts {
            let test = spaced(&cut.test, MOST_HELD_OUT - labels.len());
            if test.is_empty() || cut.train.len() < LEAST_TRAINING_ROWS {
                continue;
            }
            let learner = learner.within(&cut.train, job)?;
            let plan = learner.plan(cut.train, job)?;
            if plan.members.is_empty() {
                continue;
            }
            at_once = at_once.min(plan.members.len());
            let some = spaced(&Vec::from_iter(&plan.members), MEMBERS).into_iter().cloned().collect();
            let survey = Survey::new(&learner, &plan, job)?;
            labels.extend(pick(&learner.table.labels, &test));
            folds.push(Fold { members: some, survey, held_out: learner.columns(&test), learner });
        }
        let (rng, views, answers) =
            (ChaCha8Rng::seed_from_u64(!learner.request.seed), Vec::new(), Vec::new());
        Ok((!folds.is_empty()).then_some(Self { learner, folds, rng, at_once, labels, views, answers }))
    }

    /// What it holds beside the members that it fits.
    pub fn bytes(rows: usize, width: usize, classes: usize, folds: usize, views: usize) -> usize {
        let answer = size_of::<Vec<f64>>() + (classes + 2) * size_of::<f64>();
        rows.min(MOST_HELD_OUT) * ((views + 4) * answer + width * size_of::<f64>())
            + (folds * MEMBERS + 3) * (rows + width) * size_of::<usize>()
    }

    pub fn listed(&self, count: usize) -> Vec<View> {
        let Fold { members, survey, .. } = &self.folds[0];
        View::listed(&self.learner.pretrained.recipe, survey, &members[0]).into_iter().take(count).collect()
    }

    /// New views that each join two of those tried, starting with the two that weigh most.
    pub fn combined(&self, count: usize) -> Vec<View> {
        let (ranking, mut views) = (best(&self.weights(), self.views.len()), Vec::new());
        for (place, &worse) in ranking.iter().enumerate() {
            for &better in &ranking[..place] {
                let view = self.views[better].and(&self.views[worse]);
                if views.len() < count && !views.contains(&view) && !self.views.contains(&view) {
                    views.push(view);
                }
            }
        }
        views
    }

    /// Advances `job` by `share`.
    pub fn try_views(&mut self, views: Vec<View>, job: &Job, share: f64) -> Result<()> {
        let first = self.views.len();
        let mut trials = Vec::new();
        for (index, view) in (first..).zip(&views) {
            for (turn, fold) in (index..).zip(&self.folds) {
                let member = fold.members[turn % fold.members.len()].clone();
                trials.push((index, fold, view.dress(member, &fold.learner, &fold.survey, &mut self.rng)));
            }
        }
        let step = share / trials.len() as f64;
        let run = |(index, fold, parts): &(usize, &Fold, Vec<MemberPlan>)| {
            let Learner { pretrained, table, int8, .. } = &*fold.learner;
            let ensemble = Ensemble::fit(pretrained.clone(), table, parts.clone(), *int8, job, step)?;
            let predictor = Predictor { core: Core::Ensemble(ensemble), calibration: Default::default() };
            Ok((*index, predictor.answers(&fold.held_out, &[None], job)?))
        };
        self.answers.resize(first + views.len(), Vec::new());
        for trials in trials.chunks(self.at_once) {
            for (index, answers) in trials.par_iter().map(run).collect::<Result<Vec<_>>>()? {
                self.answers[index].extend(answers);
            }
        }
        self.views.extend(views);
        job.advance(if trials.is_empty() { share } else { 0.0 })
    }

    /// Each view's share of the ensemble.
    pub fn weights(&self) -> Vec<f64> {
        selection::weights(&self.answers, &self.labels, self.learner.request.seed)
    }

    /// For members with these views.
    pub fn temperature(&self, seats: &[usize]) -> f64 {
        match self.learner.request.classes {
            0 => 1.0,
            _ => {
                let average = selection::average(seats.iter().map(|&seat| &self.answers[seat]));
                selection::temperature(&average, &self.labels)
            }
        }
    }
}
