//! More work for a lower error: tries views of the table on held-out rows, and deals the members those that
//! predict best together. What comes out is the plan of an ordinary ensemble. The built-in model takes two
//! of these views even without the search.

mod local;
mod search;
mod selection;
mod survey;
#[cfg(test)]
mod tests;
mod view;

use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use serde::{Deserialize, Serialize};

use crate::ensemble::Ensemble;
use crate::ensemble::plan::MemberPlan;
use crate::learner::{Learner, Plan};
use crate::preprocess::derived::Derivation;
use crate::{Job, Result, screening};
use search::Search;
use survey::Survey;
use view::View;

/// How much work a fit spends on finding the views of its table that predict best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Thinking {
    /// Up to ten times the work of a plain fit.
    Low,
    /// Up to fifty times.
    High,
}

/// A level's work.
struct Effort {
    folds: usize,
    /// How many views are tried from the list, and then in each round that combines the best so far.
    rounds: &'static [usize],
    members: usize,
}

/// Fewer say too little about a column to derive others from it unchecked.
const LEAST_ROWS_FOR_VIEWS: usize = 50;
/// The most views that a note names.
const NOTED_VIEWS: usize = 4;

impl Thinking {
    fn effort(self) -> Effort {
        match self {
            Self::Low => Effort { folds: 3, rounds: &[7], members: 10 },
            Self::High => Effort { folds: 4, rounds: &[18, 4, 3], members: 32 },
        }
    }

    pub(crate) fn members(self) -> usize {
        self.effort().members
    }

    pub(crate) fn folds(self) -> usize {
        self.effort().folds
    }

    /// The search's work, in fits of one member.
    pub(crate) fn trials(self) -> usize {
        let Effort { folds, rounds, .. } = self.effort();
        folds * rounds.iter().sum::<usize>()
    }

    /// Searches on the plan's rows alone, and advances `job` by `share`.
    pub(crate) fn think(self, learner: &Learner, plan: &Plan, job: &Job, share: f64) -> Result<Choice> {
        let (effort, members) = (self.effort(), plan.members.len());
        let search = if members > 1 { Search::new(learner, &plan.rows, effort.folds, job)? } else { None };
        let Some(mut search) = search else {
            job.advance(share)?;
            let lack = if members > 1 { "rows to hold out" } else { "estimators" };
            let note = format!("thinking had too few {lack}, so all members are plain");
            return Ok(Choice { note: Some(note), ..Choice::PLAIN });
        };
        for (round, &count) in effort.rounds.iter().enumerate() {
            let views = if round == 0 { search.listed(count) } else { search.combined(count) };
            search.try_views(views, job, share * (count * effort.folds) as f64 / self.trials() as f64)?;
        }
        let seats = selection::seats(&search.weights(), members);
        let views = Vec::from_iter(seats.iter().map(|&seat| search.views[seat].clone()));
        let (tried, rows) = (search.views.len(), search.labels.len());
        let mut note = format!("thinking tried {tried} views on {rows} rows and chose {}", tally(&views));
        let temperature = search.temperature(&seats);
        if temperature != 1.0 && learner.tune.is_none() {
            note += &format!(", at temperature {temperature:.2}");
        }
        Ok(Choice { views, temperature, note: Some(note) })
    }

    /// An upper bound on the peak of thinking and of the fit after it, whichever views win. The search fits no
    /// more members at a time than the plan has.
    pub(crate) fn bytes(self, learner: &Learner, plan: &Plan) -> usize {
        let Effort { folds, rounds, .. } = self.effort();
        let Learner { pretrained, table, request, int8, .. } = learner;
        let (rows, width) = (plan.members.first().map_or(0, |member| member.rows.len()), table.columns.len());
        let largest = |member: &MemberPlan| {
            let features = vec![0; view::most_columns(member.features.len())];
            let part =
                |rows| MemberPlan { rows: vec![0; rows], features: features.clone(), ..member.clone() };
            Vec::from_iter(local::largest_parts(member.rows.len()).into_iter().map(part))
        };
        let at_once = rayon::current_num_threads().min(plan.members.len());
        Ensemble::fit_bytes(pretrained, &Vec::from_iter(plan.members.iter().flat_map(largest)), *int8)
            + at_once * Derivation::working_bytes(rows, request.classes)
            + screening::gains_bytes(plan.rows.len(), width)
            + Survey::bytes(plan.rows.len())
            + Search::bytes(plan.rows.len(), width, request.classes, folds, rounds.iter().sum())
    }
}

/// What thinking settled on.
pub(crate) struct Choice {
    /// One for each member, or none if all stay plain.
    views: Vec<View>,
    pub temperature: f64,
    pub note: Option<String>,
}

impl Choice {
    pub const PLAIN: Self = Self { views: Vec::new(), temperature: 1.0, note: None };

    /// Gives a plan's members their views. What these take from the labels comes from the plan's rows alone.
    pub fn apply(&self, learner: &Learner, plan: Plan, job: &Job) -> Result<Plan> {
        if self.views.is_empty() || plan.members.is_empty() {
            return Ok(plan);
        }
        let survey = Survey::new(learner, &plan, job)?;
        Ok(dress(&self.views, learner, plan, &survey))
    }
}

/// Gives a plan's members the views that make up most for the built-in model's small size.
pub(crate) fn with_usual_views(learner: &Learner, plan: Plan, job: &Job) -> Result<Plan> {
    if plan.members[0].rows.len() < LEAST_ROWS_FOR_VIEWS {
        return Ok(plan);
    }
    let survey = Survey::new(learner, &plan, job)?;
    let views = View::usual(&learner.pretrained.recipe, &survey, &plan.members[0]);
    Ok(dress(&views, learner, plan, &survey))
}

fn dress(views: &[View], learner: &Learner, mut plan: Plan, survey: &Survey) -> Plan {
    let rng = &mut ChaCha8Rng::seed_from_u64(learner.request.seed);
    let members = plan.members.into_iter().zip(views.iter().cycle());
    plan.members = members.flat_map(|(member, view)| view.dress(member, learner, survey, rng)).collect();
    plan
}

/// Such as `plain (5), pairs + local (3)`, the commonest first.
fn tally(views: &[View]) -> String {
    let mut views = views.to_vec();
    views.sort();
    let mut counts = Vec::from_iter(views.chunk_by(|a, b| a == b));
    counts.sort_by_key(|same| std::cmp::Reverse(same.len()));
    let others: usize = counts.iter().skip(NOTED_VIEWS).map(|same| same.len()).sum();
    let named = counts.iter().take(NOTED_VIEWS).map(|same| format!("{} ({})", same[0], same.len()));
    Vec::from_iter(named.chain((others > 0).then(|| format!("others ({others})")))).join(", ")
}
