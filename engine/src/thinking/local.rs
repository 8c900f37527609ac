//! Local contexts. A part of the table is scaled on its own, so the network sees finer differences in it.

use rand::seq::SliceRandom;
use rand_chacha::ChaCha8Rng;

use crate::ensemble::plan::MemberPlan;
use crate::ensemble::region::Cut;
use crate::stats::sorted;
use crate::table::{Table, pick};

/// A smaller context is not worth halving.
pub(super) const LEAST_ROWS: usize = 100;
/// Each half also takes one in this many of the rows: the nearest beyond the cut.
const MARGIN: usize = 5;

/// The most that two rounds of halving can make of a context: four parts, with twice its rows in all.
pub(super) fn largest_parts(rows: usize) -> Vec<usize> {
    if rows < LEAST_ROWS { vec![rows] } else { vec![rows, rows / 3, rows / 3, rows / 3] }
}

/// Cuts a member at the median of the first of `columns` that parts its rows evenly enough, if any does.
pub(super) fn halve(
    member: MemberPlan,
    table: &Table,
    columns: &[usize],
    rng: &mut ChaCha8Rng,
) -> Vec<MemberPlan> {
    let inside = member.rows.iter().copied().filter(|&row| member.region.holds(&table.columns, row));
    let inside = Vec::from_iter(inside);
    let cut = |&column: &usize| Some((column, threshold(&pick(&table.columns[column], &inside))?));
    let Some((column, threshold)) = columns.iter().find_map(cut) else { return vec![member] };

    // The rows are sorted by label, which must not decide between equal values.
    let (mut rows, values) = (member.rows.clone(), &table.columns[column]);
    rows.shuffle(rng);
    let value = |row: usize| values[row].max(f64::NEG_INFINITY);
    rows.sort_by(|&a, &b| value(a).total_cmp(&value(b)));
    let (below, margin) = (rows.partition_point(|&row| value(row) <= threshold), rows.len() / MARGIN);
    let half = |above: bool, rows: &[usize]| {
        let mut half = MemberPlan { rows: rows.to_vec(), ..member.clone() };
        half.rows.sort_unstable();
        half.region.0.push(Cut { column, threshold, above });
        half
    };
    vec![
        half(false, &rows[..rows.len().min(below + margin)]),
        half(true, &rows[below.saturating_sub(margin)..]),
    ]
}

/// Midway between the two distinct values nearest to the median, if each side has its share of the rows.
fn threshold(values: &[f64]) -> Option<f64> {
    let (known, rows) = (sorted(values), values.len());
    let smaller_side = |at: &usize| (known.len() - at).min(rows - (known.len() - at));
    let at = (1..known.len()).filter(|&at| known[at - 1] < known[at]).max_by_key(smaller_side)?;
    (smaller_side(&at) >= rows / MARGIN).then(|| known[at - 1].midpoint(known[at]))
}
