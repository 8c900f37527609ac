//! What some rows say about a table's columns: which matter, alone and in pairs, and which are codes.

use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

use crate::learner::{Learner, Plan};
use crate::preprocess::derived::{Operation, Pair};
use crate::screening::{gains, gains_bytes};
use crate::stats::{best, levels, race, spaced};
use crate::table::{Table, pick};
use crate::{Job, Result};

const MOST_ROWS: usize = 3_000;
/// Pairs are made of this many of the most important numbers.
const PAIRED: usize = 10;
const OPERATIONS: [Operation; 3] = [Operation::Ratio, Operation::Product, Operation::Difference];
/// Whole numbers may be codes if they have this many values, and as many rows for each on average.
const CODE_LEVELS: usize = 30;
const CODE_ROWS: usize = 3;

pub(super) struct Survey {
    /// For each of the table's columns.
    gains: Vec<f64>,
    /// The columns that any member was dealt, the most important first.
    pub ranking: Vec<usize>,
    /// Those of them that are no categories.
    pub numbers: Vec<usize>,
    /// Those that are categories of over two values, or may be.
    pub codes: Vec<usize>,
    pairs: Vec<Pair>,
    pair_gains: Vec<f64>,
}

impl Survey {
    /// Looks at the plan's rows alone.
    pub fn new(learner: &Learner, plan: &Plan, job: &Job) -> Result<Self> {
        let (table, classes, rows) = (&learner.table, learner.request.classes, spaced(&plan.rows, MOST_ROWS));
        let rng = &mut ChaCha8Rng::seed_from_u64(learner.request.seed);
        let mut dealt = Vec::from_iter(plan.members.iter().flat_map(|member| &member.features).copied());
        dealt.sort_unstable();
        dealt.dedup();
        let found = gains(table, &rows, &dealt, classes, rng, job)?;
        let ranking = pick(&dealt, &best(&found, dealt.len()));
        let mut all = vec![0.0; table.columns.len()];
        dealt.iter().zip(found).for_each(|(&column, gain)| all[column] = gain);

        let values = |column: usize| pick(&table.columns[column], &rows);
        let is_code = |&column: &usize| match levels(&values(column)) {
            levels if table.categorical[column] => levels.len() > 2,
            levels => {
                (CODE_LEVELS..=plan.rows.len() / CODE_ROWS).contains(&levels.len())
                    && levels.iter().all(|level| level.fract() == 0.0)
            }
        };
        let codes = ranking.iter().copied().filter(is_code).collect();
        let numbers = Vec::from_iter(ranking.iter().copied().filter(|&column| !table.categorical[column]));

        // A pair's gain is what it adds beside the best columns and the other pairs.
        let pairs = pairs(&numbers[..numbers.len().min(PAIRED)]);
        let made = pairs.iter().map(|pair| pair.apply(&values(pair.left), &values(pair.right)));
        let columns =
            Vec::from_iter(made.chain(ranking.iter().take(2 * PAIRED).map(|&column| values(column))));
        let (every_row, every_column) = (Vec::from_iter(0..rows.len()), Vec::from_iter(0..columns.len()));
        let rivals = Table { columns, categorical: Vec::new(), labels: pick(&table.labels, &rows) };
        let mut pair_gains = gains(&rivals, &every_row, &every_column, classes, rng, job)?;
        pair_gains.truncate(pairs.len());
        Ok(Self { gains: all, ranking, numbers, codes, pairs, pair_gains })
    }

    /// What ranking the pairs allocates.
    pub fn bytes(rows: usize) -> usize {
        let (rows, columns) = (rows.min(MOST_ROWS), pairs(&[0; PAIRED]).len() + 2 * PAIRED);
        rows * columns * size_of::<f64>() + gains_bytes(rows, columns)
    }

    /// The columns in a random order, in which the important ones tend to come first.
    pub fn draw(&self, columns: &[usize], rng: &mut ChaCha8Rng) -> Vec<usize> {
        pick(columns, &favourites(&pick(&self.gains, columns), columns.len(), rng))
    }

    pub fn draw_pairs(&self, count: usize, rng: &mut ChaCha8Rng) -> impl Iterator<Item = Pair> {
        pick(&self.pairs, &favourites(&self.pair_gains, count, rng)).into_iter()
    }
}

/// Trees gain a little from any column, so the odds go by the square of the gain.
fn favourites(gains: &[f64], count: usize, rng: &mut ChaCha8Rng) -> Vec<usize> {
    race(&Vec::from_iter(gains.iter().map(|gain| gain * gain)), count, rng)
}

fn pairs(columns: &[usize]) -> Vec<Pair> {
    let couples = columns.iter().enumerate().flat_map(|(at, &a)| columns[..at].iter().map(move |&b| (b, a)));
    couples.flat_map(|(left, right)| OPERATIONS.map(|operation| Pair { left, operation, right })).collect()
}
