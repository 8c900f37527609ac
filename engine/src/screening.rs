//! Importance-based feature selection: ranks columns by what small trees gain from them.

use rand_chacha::ChaCha8Rng;

use crate::boosting::{Boosting, Examples};
use crate::ensemble::plan::Pool;
use crate::options::MAX_CLASSES;
use crate::stats::{best, race, spaced};
use crate::table::{Table, pick};
use crate::weights::Pretrained;
use crate::{Job, Result};

/// The paper's rule: above this many rows, every member takes the most important features.
const LONG_TABLE_ROWS: usize = 100_000;
const COMMON_FEATURES: usize = 150;

/// The built-in model was pretrained on a few dozen features, and loses its way among many more. From
/// these sizes on, it does better with more members that each take few.
const WIDE_TABLE_COLUMNS: usize = 101;
const WIDE_TABLE_ROWS: usize = 50;
const NARROW_MEMBERS: usize = 8;
const NARROW_FEATURES: usize = 32;

/// The trees learn from fewer than [`LONG_TABLE_ROWS`] rows if those would have more numbers than this.
const MAX_NUMBERS: usize = 20_000_000;

/// How members get their features, given each column's gain.
pub(crate) enum Focus {
    /// All take the best, and share out the others.
    Common(Vec<f64>),
    /// Each draws a few, with odds in proportion to their gain.
    Narrow(Vec<f64>),
}

impl Focus {
    /// `None` if the members should share out the features evenly. Only `rows` are looked at.
    pub fn choose(
        pretrained: &Pretrained,
        table: &Table,
        rows: &[usize],
        classes: usize,
        rng: &mut ChaCha8Rng,
        job: &Job,
    ) -> Result<Option<Self>> {
        let width = table.columns.len();
        let Some(focus) = Self::rule(pretrained, rows.len(), width) else { return Ok(None) };
        let gains = gains(table, rows, &Vec::from_iter(0..width), classes, rng, job)?;
        Ok(gains.iter().any(|&gain| gain > 0.0).then(|| focus(gains)))
    }

    fn rule(pretrained: &Pretrained, rows: usize, width: usize) -> Option<fn(Vec<f64>) -> Self> {
        let over_budget = pretrained.recipe.views.iter().any(|view| view.feature_budget() < width);
        if pretrained.is_builtin() && width >= WIDE_TABLE_COLUMNS && rows >= WIDE_TABLE_ROWS {
            Some(Self::Narrow)
        } else if over_budget && width > COMMON_FEATURES && rows > LONG_TABLE_ROWS {
            Some(Self::Common)
        } else {
            None
        }
    }

    /// The default number of members, if this changes it.
    pub fn members(&self) -> Option<usize> {
        matches!(self, Self::Narrow(_)).then_some(NARROW_MEMBERS)
    }

    /// For each member, at most its budget of features, in ascending order.
    pub fn deal(&self, budgets: &[usize], rng: &mut ChaCha8Rng) -> Vec<Vec<usize>> {
        let mut dealt: Vec<Vec<usize>> = match self {
            Self::Common(gains) => {
                let ranking = best(gains, gains.len());
                let (common, others) = ranking.split_at(COMMON_FEATURES);
                let mut pool = Pool::new(0..others.len());
                let take = |&budget: &usize| {
                    let drawn = pick(others, &pool.draw(budget.saturating_sub(common.len()), rng));
                    common.iter().copied().take(budget).chain(drawn).collect()
                };
                budgets.iter().map(take).collect()
            }
            Self::Narrow(gains) => {
                let draw = |&budget: &usize| {
                    let drawn = race(gains, budget.min(NARROW_FEATURES), rng);
                    drawn.into_iter().filter(|&column| gains[column] > 0.0).collect()
                };
                budgets.iter().map(draw).collect()
            }
        };
        dealt.iter_mut().for_each(|features| features.sort_unstable());
        dealt
    }
}

impl std::fmt::Display for Focus {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("small trees ranked the features, and each member ")?;
        match self {
            Self::Common(_) => write!(f, "takes the best {COMMON_FEATURES} and a share of the others"),
            Self::Narrow(_) => write!(f, "draws up to {NARROW_FEATURES} by their importance"),
        }
    }
}

fn boosting(rows: usize, columns: usize) -> Boosting {
    let (depth, bins) = if rows < 1_000 { (3, 16) } else { (5, 32) };
    // Few columns at each split keep the best of several similar ones from taking all their gain.
    Boosting { rounds: 50, depth, bins, learning_rate: 0.1, column_share: (300.0 / columns as f64).min(0.5) }
}

/// About what screening a table of this size allocates.
pub(crate) fn bytes(rows: usize, columns: usize) -> usize {
    if columns < WIDE_TABLE_COLUMNS { 0 } else { gains_bytes(rows, columns) }
}

/// About what [`gains`] allocates.
pub(crate) fn gains_bytes(rows: usize, columns: usize) -> usize {
    let with = |classes: usize| {
        let rows = rows.min(sample_rows(columns, classes));
        Examples::bytes(rows, columns, classes) + boosting(rows, columns).bytes(rows, columns, classes)
    };
    // The classes are not known yet. Many of them mean fewer rows, but more numbers for each.
    with(2).max(with(MAX_CLASSES))
}

fn sample_rows(columns: usize, classes: usize) -> usize {
    LONG_TABLE_ROWS.min(MAX_NUMBERS / (columns + 2 * classes))
}

/// The gain of each of `columns`, which is 0 if no tree used it. `classes` is 0 for regression.
pub(crate) fn gains(
    table: &Table,
    rows: &[usize],
    columns: &[usize],
    classes: usize,
    rng: &mut ChaCha8Rng,
    job: &Job,
) -> Result<Vec<f64>> {
    // Rows are sorted by label, so even spacing is a stratified sample.
    let rows = spaced(rows, sample_rows(columns.len(), classes));
    let mut cells = vec![0.0; rows.len() * columns.len()];
    for (at, &column) in columns.iter().enumerate() {
        let places = cells[at..].iter_mut().step_by(columns.len());
        places.zip(&rows).for_each(|(cell, &row)| *cell = table.columns[column][row]);
    }
    let labels = pick(&table.labels, &rows);
    let one_hot = |&label: &f64| (0..classes).map(move |class| f64::from(class as f64 == label));
    let answers = if classes == 0 { labels } else { labels.iter().flat_map(one_hot).collect() };
    let examples = Examples { width: columns.len(), outputs: classes.max(1), cells, answers };
    Ok(boosting(rows.len(), columns.len()).run(&examples, rng, (job, 0.0))?.1)
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;

    use super::*;
    use crate::ensemble::plan::{Request, screened_members};
    use crate::{Device, Precision, Task, Weights};

    /// Noise, with the first half of the rows in class 0.
    fn table(rows: usize, width: usize) -> Table {
        let mut state = 1u32;
        let mut noise = |_| {
            state = state.wrapping_mul(747_796_405).wrapping_add(2_891_336_453);
            f64::from(state >> 30)
        };
        let columns = (0..width).map(|_| (0..rows).map(&mut noise).collect()).collect();
        let labels = (0..rows).map(|row| f64::from(row >= rows / 2)).collect();
        Table { columns, categorical: vec![false; width], labels }
    }

    fn load(weights: &str) -> std::sync::Arc<Pretrained> {
        let backend = Device::Cpu.backend(Precision::F32).unwrap();
        Weights::open(weights).unwrap().load(Task::Classification, backend).unwrap()
    }

    fn features(table: &Table, rows: &[usize]) -> Vec<Vec<usize>> {
        let request = Request { classes: 2, members: Some(4), least_members: 0, row_limit: 100, seed: 0 };
        let (plans, _) = screened_members(&load("builtin"), table, rows, request, &Job::default()).unwrap();
        plans.into_iter().map(|plan| plan.features).collect()
    }

    #[test]
    fn the_rule_goes_by_the_weights_and_the_tables_size() {
        let (builtin, other) = (load("builtin"), load("fixtures/weights/v3-classifier.ckpt"));
        let rule = |weights: &Pretrained, rows, width| {
            Focus::rule(weights, rows, width).map(|focus| focus(Vec::new()))
        };
        assert!(matches!(rule(&other, 100_001, 201), Some(Focus::Common(_))));
        assert!(rule(&other, 100_000, 201).is_none() && rule(&other, 100_001, 200).is_none());
        assert!(matches!(rule(&builtin, 50, 101), Some(Focus::Narrow(_))));
        assert!(rule(&builtin, 49, 101).is_none() && rule(&builtin, 100_001, 100).is_none());
    }

    #[test]
    fn members_take_the_best_features_and_share_out_the_others() {
        let gains = (0..300).map(f64::from).collect();
        let dealt = Focus::Common(gains).deal(&[200, 200, 200, 100], &mut ChaCha8Rng::seed_from_u64(0));
        assert!(dealt[..3].iter().all(|features| features[50..] == Vec::from_iter(150..300)));
        assert!((0..150).all(|feature| dealt[..3].iter().any(|features| features.contains(&feature))));
        assert_eq!(dealt[3], Vec::from_iter(200..300));
    }

    #[test]
    fn held_out_rows_have_no_say() {
        let (mut table, rows) = (table(200, 120), Vec::from_iter((0..200).step_by(2)));
        let before = features(&table, &rows);
        (1..200).step_by(2).for_each(|row| table.columns[7][row] = 9.0 * table.labels[row]);
        assert_eq!(features(&table, &rows), before);
        assert!(features(&table, &Vec::from_iter(0..200)).iter().all(|dealt| dealt.contains(&7)));
    }

    #[test]
    fn gains_see_missing_values_and_numbers_that_an_f32_cannot_hold() {
        for values in [[f64::NAN, 1.0], [1e15, 1e15 + 1.0], [1e100, 2e100], [1e-300, 2e-300]] {
            let mut table = table(60, 4);
            table.columns[2] = table.labels.iter().map(|&label| values[label as usize]).collect();
            let (rows, rng) = (Vec::from_iter(0..60), &mut ChaCha8Rng::seed_from_u64(0));
            let gains = gains(&table, &rows, &[0, 1, 2, 3], 2, rng, &Job::default()).unwrap();
            assert!(gains[2] > 0.8 * gains.iter().sum::<f64>(), "{values:?}: {gains:?}");
        }
    }
}
