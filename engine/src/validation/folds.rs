//! Cuts a table into folds: stratified, by group, or forward in time.

use std::collections::BTreeMap;

use rand::SeedableRng;
use rand::seq::SliceRandom;
use rand_chacha::ChaCha8Rng;

use crate::Result;
use crate::error::refuse;
use crate::learner::Learner;
use crate::stats::sorted;
use crate::table::{Split, pick};

const MAX_FOLDS: usize = 100;

/// Refuses a number of folds that is out of range.
pub fn check_folds(count: usize) -> Result<usize> {
    if !(2..=MAX_FOLDS).contains(&count) {
        refuse!("folds must be from 2 to {MAX_FOLDS}");
    }
    Ok(count)
}

/// Rows of the table, in ascending order.
pub(crate) struct Fold {
    pub train: Vec<usize>,
    pub test: Vec<usize>,
}

impl Learner {
    /// Up to `count` folds of `rows`. Going forward in time, the latest comes first, the earliest rows are
    /// never tested, and rows of one time are never parted, so there may be fewer.
    pub fn folds(&self, rows: &[usize], count: usize) -> Result<impl ExactSizeIterator<Item = Fold>> {
        check_folds(count)?;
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
                        "no row comes late enough after the first ones to be tested on them; give rows of more times, or a shorter gap or horizon"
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

/// The first time of each fold, latest first. The rows before the earliest, and known by then, are as many
/// as one of `count + 1` parts; if that leaves nothing to test, the last time is tested on what there is.
fn starts(times: &[f64], gap: f64, count: usize) -> Vec<f64> {
    let first_after = |known: usize| {
        let last = times.get(known.max(2) - 1)?;
        Some(times.partition_point(|time| time <= last || *time < last + gap)).filter(|&at| at < times.len())
    };
    let last = || first_after(2).map(|_| times.len() - 1);
    let Some(first) = first_after(times.len() / (count + 1)).or_else(last) else { return Vec::new() };
    let mut starts: Vec<_> =
        (0..count).rev().map(|fold| times[first + fold * (times.len() - first) / count]).collect();
    starts.dedup();
    starts
}

#[cfg(test)]
mod tests {
    use super::starts;

    #[test]
    fn the_earliest_fold_has_its_share_of_rows_whatever_the_gap() {
        let days: Vec<_> = (0..120).map(f64::from).collect();
        assert_eq!(starts(&days, 0.0, 3), [90.0, 60.0, 30.0]);
        assert_eq!(starts(&days, 61.0, 3), [110.0, 100.0, 90.0]);
        assert_eq!(starts(&days, 110.0, 3), [119.0]);
        assert_eq!(starts(&days, 119.0, 3), [0.0; 0]);
        assert_eq!(starts(&[1.0, 1.0, 1.0, 2.0, 2.0, 3.0], 0.0, 5), [3.0, 2.0]);
    }
}
