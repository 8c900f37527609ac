//! Makes a predictor from any of a table's rows: all of them for a model, some for a fold.

use std::sync::Arc;

use crate::ensemble::Ensemble;
use crate::ensemble::plan::{self, MemberPlan, Request};
use crate::error::refuse;
use crate::predictor::{Calibration, Core, Predictor};
use crate::stats::{class_counts, varies};
use crate::table::{Split, Table, pick};
use crate::text::Corpora;
use crate::thinking::{Choice, with_usual_views};
use crate::validation::{FOLDS, tuning};
use crate::weights::Pretrained;
use crate::{Job, Metric, Result, Thinking};

/// Rows in time order are sampled from the newest, this many contexts' worth, as in TabPFN-REL.
const NEWEST_CONTEXTS: usize = 4;
/// Its intervals are too wide without this. New weights need it chosen again.
const BUILTIN_REGRESSION_TEMPERATURE: f64 = 0.85;

#[derive(Clone)]
pub(crate) struct Learner {
    pub pretrained: Arc<Pretrained>,
    /// A regression table's labels are standardised.
    pub table: Table,
    /// For [`Self::within`], which every fold goes through.
    pub corpora: Corpora,
    pub split: Split,
    pub request: Request,
    pub positive: Option<usize>,
    pub int8: bool,
    pub balance: bool,
    pub tune: Option<Metric>,
    pub thinking: Option<Thinking>,
    /// Whether to make up for the built-in model's weaknesses: by [`with_usual_views`] unless it thinks, and by
    /// [`BUILTIN_REGRESSION_TEMPERATURE`].
    pub aided: bool,
    /// The table's last column, if no member may go without it.
    pub pinned: Option<usize>,
}

pub(crate) struct Plan {
    /// The rows that the members were dealt from, in ascending order.
    pub rows: Vec<usize>,
    /// Empty when those rows all have one label.
    pub members: Vec<MemberPlan>,
    pub notes: Vec<String>,
    is_fold: bool,
}

impl Learner {
    pub fn all_rows(&self) -> Vec<usize> {
        (0..self.table.labels.len()).collect()
    }

    /// `rows` ascend.
    pub fn plan(&self, mut rows: Vec<usize>, job: &Job) -> Result<Plan> {
        let is_fold = rows.len() < self.table.labels.len();
        let mut notes = Vec::from_iter(self.keep_newest(&mut rows));
        if !varies(&pick(&self.table.labels, &rows)) {
            notes.push("the target has one value, which is always predicted".into());
            return Ok(Plan { rows, members: Vec::new(), notes, is_fold });
        }
        let (mut members, more) =
            plan::screened_members(&self.pretrained, &self.table, &rows, self.request, job)?;
        members.iter_mut().for_each(|member| self.pin(member));
        notes.extend(more);
        let plan = Plan { rows, members, notes, is_fold };
        if self.aided && self.thinking.is_none() { with_usual_views(self, plan, job) } else { Ok(plan) }
    }

    pub fn pin(&self, member: &mut MemberPlan) {
        member.features.extend(self.pinned.filter(|column| !member.features.contains(column)));
    }

    /// Rows of one time stay or go together, and a class with no recent row keeps its old ones.
    fn keep_newest(&self, rows: &mut Vec<usize>) -> Option<String> {
        let Split::Forward { times, .. } = &self.split else { return None };
        let (before, labels) = (rows.len(), &self.table.labels);
        let older = before.checked_sub(self.request.row_limit.saturating_mul(NEWEST_CONTEXTS))?;
        let since = *pick(times, rows).select_nth_unstable_by(older, f64::total_cmp).1;
        let recent = rows.iter().filter(|&&row| times[row] >= since).map(|&row| labels[row]);
        let counts = class_counts(recent, self.request.classes);
        rows.retain(|&row| times[row] >= since || counts.get(labels[row] as usize) == Some(&0));
        (rows.len() < before).then(|| format!("the context comes from the newest {} rows", rows.len()))
    }

    /// Advances `job` by `share` on the way, and returns notes on the thinking and the tuning.
    pub fn learn(&self, plan: Plan, job: &Job, share: f64) -> Result<(Predictor, Vec<String>)> {
        let mut calibration = Calibration::default();
        if self.balance {
            let labels = plan.rows.iter().map(|&row| self.table.labels[row]);
            let counts = class_counts(labels, self.request.classes).into_iter();
            calibration.class_weights = counts.map(|n| if n > 0 { 1.0 / n as f64 } else { 0.0 }).collect();
        }
        let mut metric = self.tune.filter(|_| !plan.members.is_empty());
        if let Some(Err(cause)) = metric.map(|_| self.folds(&plan.rows, FOLDS).map(drop)) {
            if !plan.is_fold {
                refuse!("tune needs folds of its own, but {cause}");
            }
            // The first fold in time, say, may be too small to cut again.
            metric = None;
        }
        let thinking = self.thinking.filter(|_| !plan.members.is_empty());

        // In fits of one member. Each fold of the tuning costs about what the fit itself does.
        let members = plan.members.len().max(1);
        let work = [thinking.map_or(0, Thinking::trials), metric.map_or(0, |_| FOLDS * members), members];
        let [to_think, to_tune, to_fit] =
            work.map(|part| share * part as f64 / work.iter().sum::<usize>() as f64);

        let choice = thinking.map_or(Ok(Choice::PLAIN), |level| level.think(self, &plan, job, to_think))?;
        calibration.temperature = choice.temperature;
        let tune = |metric| tuning::tune(self, &plan.rows, &choice, metric, &mut calibration, job, to_tune);
        let tuned = metric.map(tune).transpose()?;
        let core = self.core(choice.apply(self, plan, job)?, job, to_fit)?;
        Ok((Predictor { core, calibration }, choice.note.into_iter().chain(tuned).collect()))
    }

    /// A predictor's core, with no calibration.
    pub fn core(&self, plan: Plan, job: &Job, share: f64) -> Result<Core> {
        if plan.members.is_empty() {
            job.advance(share)?;
            return Ok(Core::Constant {
                label: self.table.labels[plan.rows[0]],
                classes: self.request.classes,
            });
        }
        let ensemble =
            Ensemble::fit(self.pretrained.clone(), &self.table, plan.members, self.int8, job, share)?;
        let member_temperature =
            (self.aided && self.request.classes == 0).then_some(BUILTIN_REGRESSION_TEMPERATURE);
        Ok(Core::Ensemble(Ensemble { member_temperature, ..ensemble }))
    }

    /// The encoded columns of some rows.
    pub fn columns(&self, rows: &[usize]) -> Vec<Vec<f64>> {
        self.table.columns.iter().map(|column| pick(column, rows)).collect()
    }
}
