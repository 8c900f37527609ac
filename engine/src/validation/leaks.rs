//! Finds features that give the label away.

use rand::SeedableRng;
use rand::seq::SliceRandom;
use rand_chacha::ChaCha8Rng;
use rayon::prelude::*;

use crate::listed;
use crate::stats::spaced;
use crate::table::{Encoder, Table};

const SAMPLE_ROWS: std::ops::Range<usize> = 50..5_000;
/// A feature is named when rows next to each other in it differ in their labels this much less than any
/// two rows do.
const CLOSENESS: f64 = 0.15;

/// `classes` is 0 for regression.
pub(crate) fn note(table: &Table, encoder: &Encoder, classes: usize) -> Option<String> {
    let mut rows = spaced(&Vec::from_iter(0..table.labels.len()), SAMPLE_ROWS.end);
    if rows.len() < SAMPLE_ROWS.start {
        return None;
    }
    // The table is sorted by label, which ties in a feature must not inherit.
    rows.shuffle(&mut ChaCha8Rng::seed_from_u64(0));
    let ranks: Vec<_> =
        rows.iter().map(|&row| table.labels.partition_point(|&y| y < table.labels[row])).collect();
    let distance = |a: usize, b: usize| if classes > 0 { usize::from(a != b) } else { a.abs_diff(b) };
    let roughness = |order: &[usize]| {
        order.windows(2).map(|pair| distance(ranks[pair[0]], ranks[pair[1]])).sum::<usize>()
    };
    let shuffled = Vec::from_iter(0..rows.len());
    let telling = |column: &Vec<f64>| {
        let mut order = shuffled.clone();
        order.sort_by(|&a, &b| column[rows[a]].total_cmp(&column[rows[b]]));
        (roughness(&order) as f64) < CLOSENESS * roughness(&shuffled) as f64
    };
    let telling: Vec<_> = table.columns.par_iter().map(telling).collect();
    let names = encoder.names_where(&telling);
    (!names.is_empty()).then(|| {
        format!("nearly gives the label away, so exclude it if it holds the future: {}", listed(names))
    })
}
