//! Deals each ensemble member its recipe, rows, features and shuffles.

use std::ops::Range;

use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::region::Region;
use crate::preprocess::Shuffler;
use crate::preprocess::derived::Derivation;
use crate::preprocess::recipe::{Recipe, RowSample, TargetTransform};
use crate::screening::Focus;
use crate::table::{Table, pick};
use crate::weights::Pretrained;
use crate::{Job, Result};

/// How far the member count is raised to cover a wide table.
const MAX_RAISED_MEMBERS: usize = 32;
/// A regression target is sampled evenly from this many quantile bands.
const REGRESSION_STRATA: usize = 10;

#[derive(Clone)]
pub(crate) struct MemberPlan<S = ChaCha8Rng> {
    /// Its position in the recipe.
    pub view: usize,
    pub target_transform: TargetTransform,
    pub rows: Vec<usize>,
    pub features: Vec<usize>,
    /// The code under which the network sees each class; empty for regression.
    pub class_codes: Vec<usize>,
    pub shuffler: S,
    pub derivations: Vec<Derivation>,
    pub region: Region,
}

impl Shuffler for ChaCha8Rng {
    fn permutation(&mut self, len: usize) -> Vec<usize> {
        let mut order: Vec<_> = (0..len).collect();
        order.shuffle(self);
        order
    }
}

/// What a fit asks of its members.
#[derive(Clone, Copy)]
pub(crate) struct Request {
    /// 0 for regression.
    pub classes: usize,
    pub members: Option<usize>,
    /// Unless `members` says how many.
    pub least_members: usize,
    /// The most rows in a context, and at least `classes`.
    pub row_limit: usize,
    pub seed: u64,
}

/// Plans an ensemble on `rows` of the table, which ascend, with notes on what it leaves out. No label has a
/// say in which features a member takes.
pub(crate) fn members(
    recipe: &Recipe,
    table: &Table,
    rows: &[usize],
    request: Request,
    job: &Job,
) -> Result<(Vec<MemberPlan>, Vec<String>)> {
    job.check()?;
    let (plans, width) = (deal_rows(recipe, table, rows, request), table.columns.len());
    let sharing =
        plans.iter().any(|plan| plan.features.len() < width).then(|| match width - used_features(&plans) {
            0 => "the members share out the features".into(),
            unused => format!("{unused} of {width} features go unused; raise estimators to cover them"),
        });
    let notes = row_note(&plans, rows).into_iter().chain(sharing).collect();
    Ok((plans, notes))
}

/// As [`members`], but on the most important features of a table that has too many.
pub(crate) fn screened_members(
    pretrained: &Pretrained,
    table: &Table,
    rows: &[usize],
    mut request: Request,
    job: &Job,
) -> Result<(Vec<MemberPlan>, Vec<String>)> {
    let (recipe, width) = (&pretrained.recipe, table.columns.len());
    let rng = &mut ChaCha8Rng::seed_from_u64(!request.seed);
    let Some(focus) = Focus::choose(pretrained, table, rows, request.classes, rng, job)? else {
        return members(recipe, table, rows, request, job);
    };
    request.members = request.members.or(focus.members().map(|count| count.max(request.least_members)));
    let mut plans = deal_rows(recipe, table, rows, request);
    let budgets: Vec<_> = plans.iter().map(|plan| recipe.views[plan.view].feature_budget()).collect();
    plans.iter_mut().zip(focus.deal(&budgets, rng)).for_each(|(plan, features)| plan.features = features);
    let screening = format!("{focus} ({} of {width} features are used)", used_features(&plans));
    let notes = row_note(&plans, rows).into_iter().chain([screening]).collect();
    Ok((plans, notes))
}

fn deal_rows(recipe: &Recipe, table: &Table, rows: &[usize], request: Request) -> Vec<MemberPlan> {
    let Request { classes, members, least_members, row_limit, seed } = request;
    let (width, labels) = (table.columns.len(), pick(&table.labels, rows));
    let members = members.unwrap_or_else(|| default_members(recipe, width).max(least_members));
    let context_rows = context_rows(recipe, rows.len(), classes, row_limit);
    let mut plans = deal(recipe, &labels, width, classes, members, context_rows, seed);
    plans.iter_mut().for_each(|plan| plan.rows = pick(rows, &plan.rows));
    plans
}

fn row_note(plans: &[MemberPlan], rows: &[usize]) -> Option<String> {
    let taken = plans[0].rows.len();
    (taken < rows.len()).then(|| {
        format!("each member takes its own stratified sample of {taken} rows (see max_context_rows)")
    })
}

fn used_features(plans: &[MemberPlan]) -> usize {
    plans.iter().flat_map(|plan| &plan.features).collect::<std::collections::HashSet<_>>().len()
}

fn default_members(recipe: &Recipe, features: usize) -> usize {
    let budget = recipe.views.iter().map(|view| view.feature_budget()).min().unwrap_or(features);
    recipe.members.max(features.div_ceil(budget).min(MAX_RAISED_MEMBERS))
}

/// The rows that each member takes as its context.
fn context_rows(recipe: &Recipe, rows: usize, classes: usize, limit: usize) -> usize {
    let sampled = match recipe.row_sample {
        Some(RowSample::Count(count)) => count,
        Some(RowSample::Share(share)) => (share * rows as f64) as usize + 1,
        None => rows,
    };
    sampled.max(classes).max(2).min(limit).min(rows)
}

/// `classes` is 0 for regression, and at most `context_rows`.
fn deal(
    recipe: &Recipe,
    labels: &[f64],
    width: usize,
    classes: usize,
    members: usize,
    context_rows: usize,
    seed: u64,
) -> Vec<MemberPlan> {
    let rng = &mut ChaCha8Rng::seed_from_u64(seed);
    let views = 0..recipe.views.len();
    let pairs: Vec<_> =
        views.flat_map(|view| recipe.target_transforms.iter().map(move |&t| (view, t))).collect();
    // In equal blocks, with the members left over starting again: AAABBB, then A.
    let blocks = pairs.iter().flat_map(|pair| std::iter::repeat_n(pair, members / pairs.len())).chain(&pairs);

    let strata = strata(labels, classes, context_rows);
    let quotas = quotas(&strata, context_rows);
    let mut row_pools: Vec<_> = strata.into_iter().map(Pool::new).collect();
    let mut feature_pool = Pool::new(0..width);
    let class_codes = class_codes(recipe.shuffle_classes, classes, members, rng);
    blocks
        .zip(class_codes)
        .map(|(&(view, target_transform), class_codes)| MemberPlan {
            view,
            target_transform,
            rows: row_pools
                .iter_mut()
                .zip(&quotas)
                .flat_map(|(pool, &quota)| pool.draw(quota, rng))
                .collect(),
            features: feature_pool.draw(recipe.views[view].feature_budget(), rng),
            class_codes,
            shuffler: ChaCha8Rng::seed_from_u64(rng.random()),
            derivations: Vec::new(),
            region: Region::default(),
        })
        .collect()
}

/// Runs of the sorted labels: the classes, or quantile bands.
fn strata(labels: &[f64], classes: usize, context_rows: usize) -> Vec<Range<usize>> {
    let bands = REGRESSION_STRATA.min(context_rows);
    let start = |stratum: usize| match classes {
        0 => stratum * labels.len() / bands,
        _ => labels.partition_point(|&label| label < stratum as f64),
    };
    (0..if classes == 0 { bands } else { classes })
        .map(|stratum| start(stratum)..start(stratum + 1))
        .filter(|stratum| !stratum.is_empty())
        .collect()
}

/// One row for each stratum, and the rest in proportion to the rows that it has left.
fn quotas(strata: &[Range<usize>], context_rows: usize) -> Vec<usize> {
    let spare = strata.iter().map(|stratum| stratum.len() - 1).sum::<usize>().max(1);
    let dealt_before = |spare_before: usize| spare_before * (context_rows - strata.len()) / spare;
    let quota = |(index, stratum): (usize, &Range<usize>)| {
        1 + dealt_before(stratum.end - index - 1) - dealt_before(stratum.start - index)
    };
    strata.iter().enumerate().map(quota).collect()
}

/// Distinct shuffles of the classes in turn, so that few classes get each order equally often.
fn class_codes(shuffle: bool, classes: usize, members: usize, rng: &mut ChaCha8Rng) -> Vec<Vec<usize>> {
    let mut orders = Vec::new();
    for _ in 0..8 * members {
        let order = if shuffle { rng.permutation(classes) } else { (0..classes).collect() };
        if orders.len() < members && !orders.contains(&order) {
            orders.push(order);
        }
    }
    orders.into_iter().cycle().take(members).collect()
}

/// Hands out items round-robin: none comes twice before all have come once.
pub(crate) struct Pool {
    items: Range<usize>,
    waiting: Vec<usize>,
}

impl Pool {
    pub fn new(items: Range<usize>) -> Self {
        Self { items, waiting: Vec::new() }
    }

    /// Up to `count` distinct items, in ascending order.
    pub fn draw(&mut self, count: usize, rng: &mut ChaCha8Rng) -> Vec<usize> {
        if count >= self.items.len() {
            return self.items.clone().collect();
        }
        let mut drawn = self.waiting.split_off(self.waiting.len().saturating_sub(count));
        drawn.sort_unstable();
        if drawn.len() < count {
            self.waiting = self.items.clone().filter(|item| drawn.binary_search(item).is_err()).collect();
            self.waiting.shuffle(rng);
            drawn.extend(self.waiting.split_off(self.waiting.len() - (count - drawn.len())));
            drawn.sort_unstable();
        }
        drawn
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Device, Precision, Task, Weights};

    fn deal_for(
        class_sizes: &[usize],
        features: usize,
        members: usize,
        context_rows: usize,
    ) -> (Table, Vec<MemberPlan>) {
        let labels =
            class_sizes.iter().enumerate().flat_map(|(class, &size)| vec![class as f64; size]).collect();
        let table = Table { columns: vec![Vec::new(); features], categorical: vec![false; features], labels };
        let pretrained = Weights::builtin()
            .load(Task::Classification, Device::Cpu.backend(Precision::F32).unwrap())
            .unwrap();
        let plans =
            deal(&pretrained.recipe, &table.labels, features, class_sizes.len(), members, context_rows, 0);
        (table, plans)
    }

    #[test]
    fn samples_keep_every_class_in_proportion_and_overlap_as_little_as_they_can() {
        let rng = &mut ChaCha8Rng::seed_from_u64(0);
        for _ in 0..200 {
            let sizes: Vec<_> = (0..rng.random_range(1..6)).map(|_| 1 << rng.random_range(0..8)).collect();
            let rows: usize = sizes.iter().sum();
            let context_rows = rng.random_range(sizes.len()..=rows);
            let (table, plans) = deal_for(&sizes, 1, 3, context_rows);
            assert!(
                plans
                    .iter()
                    .all(|plan| plan.rows.len() == context_rows && plan.rows.is_sorted_by(|a, b| a < b))
            );
            for (class, &size) in sizes.iter().enumerate() {
                let of_class = |plan: &MemberPlan| -> Vec<_> {
                    plan.rows.iter().copied().filter(|&row| table.labels[row] == class as f64).collect()
                };
                let quota = of_class(&plans[0]).len();
                assert!(quota >= 1 && quota.abs_diff(size * context_rows / rows) <= sizes.len());
                let covered: std::collections::HashSet<_> = plans.iter().flat_map(of_class).collect();
                assert_eq!(covered.len(), size.min(3 * quota));
            }
        }
    }

    #[test]
    fn views_go_in_blocks_and_two_classes_take_both_orders_equally() {
        let (_, plans) = deal_for(&[5, 5], 450, 5, 10);
        assert_eq!(plans.iter().map(|plan| plan.view).collect::<Vec<_>>(), [0, 0, 1, 1, 0]);
        assert_eq!(plans[..4].iter().filter(|plan| plan.class_codes == [1, 0]).count(), 2);
        assert!(plans.iter().all(|plan| plan.features.len() == 200));
        assert!((0..450).all(|feature| plans[..3].iter().any(|plan| plan.features.contains(&feature))));
    }
}
