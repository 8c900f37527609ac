//! Cuts a table into folds: stratified, by group, or forward in time.

use std::collections::BTreeMap;

use rand::SeedableRng;
use rand::seq::SliceRandom;
use rand_chacha::ChaCha8Rng;

use crate::Result;
use crate::error::refuse;
use crate::learner::Learner;
use crate::stats::sorted;
use crate::table::{Reader, gather, pick, read_dates};

/// The most folds that a table may be cut into.
pub const MAX_FOLDS: usize = 100;

/// What keeps rows together or apart, with an entry for each of the table's rows.
pub(crate) enum Split {
    Stratified,
    Groups(Vec<usize>),
    /// A label is known `gap` after its row's time.
    Forward {
        times: Vec<f64>,
        gap: f64,
    },
}

/// Rows of the table, in ascending order.
pub(crate) struct Fold {
    pub train: Vec<usize>,
    pub test: Vec<usize>,
}

impl Split {
    pub fn read(reader: &Reader, origins: &[usize]) -> Result<Self> {
        let read = |column| gather(reader.schema, reader.batches, column);
        if let Some(column) = reader.selection.group {
            let texts = read(column)?.texts()?;
            let texts: Vec<_> = texts.iter().collect();
            let mut codes: BTreeMap<_, _> = origins.iter().map(|&row| (texts[row], 0)).collect();
            codes.values_mut().zip(0..).for_each(|(code, rank)| *code = rank);
            return Ok(Self::Groups(origins.iter().map(|&row| codes[&texts[row]]).collect()));
        }
        let Some(column) = reader.selection.time else { return Ok(Self::Stratified) };
        let (name, values) = (reader.schema.field(column).name(), read(column)?);
        let times = values.numbers(0.0)?.or_else(|_| read_dates(name, &values.array))?;
        let times = pick(&times, origins);
        match times.iter().filter(|time| !time.is_finite()).count() {
            0 => Ok(Self::Forward { times, gap: reader.options.gap.as_secs_f64() }),
            missing => refuse!("the time '{name}' is missing in {missing} labelled rows; filter them out"),
        }
    }
}

impl Learner {
    /// Up to `count` folds of `rows`. Going forward in time, the latest comes first, the earliest rows are
    /// never tested, and rows of one time are never parted, so there may be fewer.
    pub fn folds(&self, rows: &[usize], count: usize) -> Result<impl ExactSizeIterator<Item = Fold>> {
        if !(2..=MAX_FOLDS).contains(&count) {
            refuse!("folds must be from 2 to {MAX_FOLDS}");
        }
        let rng = &mut ChaCha8Rng::seed_from_u64(self.request.seed);
        let (of_row, count, starts) = match &self.split {
            Split::Stratified => (self.stratify(rows, count, rng), count.min(rows.len()), Vec::new()),
            Split::Groups(groups) => {
                let (of_row, groups) = by_group(&pick(groups, rows), count, rng);
                if groups < 2 {
                    refuse!(
                        "all rows are in one group, so none can be held out; choose another group column"
                    );
                }
                (of_row, count.min(groups), Vec::new())
            }
            Split::Forward { times, gap } => {
                let times = pick(times, rows);
                let starts = starts(&sorted(&times), *gap, count);
                if starts.is_empty() {
                    refuse!(
                        "no row comes late enough after the first ones to be tested on them; give rows of more times"
                    );
                }
                let fold = |time: &f64| starts.partition_point(|start| start > time);
                (times.iter().map(fold).collect(), starts.len(), starts)
            }
        };
        Ok((0..count).map(move |fold| {
            let known = |row: usize| match &self.split {
                Split::Forward { times, gap } => {
                    times[row] < starts[fold] && times[row] + gap <= starts[fold]
                }
                _ => true,
            };
            let rows = || rows.iter().copied().zip(&of_row);
            Fold {
                train: rows().filter(|&(row, &of)| of != fold && known(row)).map(|(row, _)| row).collect(),
                test: rows().filter(|&(_, &of)| of == fold).map(|(row, _)| row).collect(),
            }
        }))
    }

    /// Rows are sorted by label, so dealing them in turn gives each fold its share of every class, or of
    /// every range of numbers.
    fn stratify(&self, rows: &[usize], count: usize, rng: &mut ChaCha8Rng) -> Vec<usize> {
        let labels = pick(&self.table.labels, rows);
        let mut of_row: Vec<_> = (0..rows.len()).map(|row| row % count).collect();
        let mut start = 0;
        for ties in labels.chunk_by(|a, b| a == b) {
            of_row[start..start + ties.len()].shuffle(rng);
            start += ties.len();
        }
        if self.request.classes == 0 {
            of_row.chunks_mut(count).for_each(|neighbours| neighbours.shuffle(rng));
        }
        of_row
    }
}

/// Gives each group, the largest first, to the fold with the fewest rows. Also counts the groups.
fn by_group(groups: &[usize], count: usize, rng: &mut ChaCha8Rng) -> (Vec<usize>, usize) {
    let mut sizes = BTreeMap::new();
    groups.iter().for_each(|group| *sizes.entry(group).or_insert(0usize) += 1);
    let mut sizes = Vec::from_iter(sizes);
    sizes.shuffle(rng);
    sizes.sort_by_key(|&(_, size)| std::cmp::Reverse(size));
    let (mut loads, mut folds) = (vec![0; count], BTreeMap::new());
    for (group, size) in sizes {
        let lightest = (0..count).min_by_key(|&fold| loads[fold]).unwrap_or(0);
        loads[lightest] += size;
        folds.insert(group, lightest);
    }
    (groups.iter().map(|group| folds[group]).collect(), folds.len())
}

/// The first time of each fold, latest first. Each has at least two rows whose labels are known by then.
fn starts(times: &[f64], gap: f64, count: usize) -> Vec<f64> {
    let Some(&second) = times.get(1) else { return Vec::new() };
    let earliest = times.iter().copied().find(|&time| time > second && time >= second + gap);
    let Some(earliest) = earliest else { return Vec::new() };
    let mut starts: Vec<_> =
        (1..=count).rev().map(|fold| times[fold * times.len() / (count + 1)].max(earliest)).collect();
    starts.dedup();
    starts
}
