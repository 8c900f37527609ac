//! Ways to sort rows into categories, for columns and for classes.

use std::borrow::Borrow;

use crate::dice::Dice;
use crate::values::{Values, combine, flag, look_up, map};

/// Ascending borders that part the rows in about these shares, from a sample. Each lies in a gap
/// between values, so that ties stay together.
pub(crate) fn cuts(dice: &mut Dice, x: &[f32], shares: &[f32]) -> Vec<f32> {
    let rarest = shares.iter().fold(1.0, |rarest: f32, &share| rarest.min(share));
    let size = ((6.0 / rarest) as usize).min(2 * x.len()).clamp(16, 512);
    let mut sample = dice.repeat(size, |dice| x[dice.below(x.len())]);
    sample.sort_unstable_by(f32::total_cmp);
    let mut below = 0.0;
    let cut = |share: &f32| {
        below += share;
        let value = sample[((below * size as f32) as usize).clamp(1, size - 1) - 1];
        let end = sample.partition_point(|&x| x <= value);
        let above = if end < size { end } else { sample.partition_point(|&x| x < value).max(1) };
        sample[above - 1].midpoint(sample[above])
    };
    shares[..shares.len() - 1].iter().map(cut).collect()
}

/// A border with about `share` of the rows below it.
pub(crate) fn cut(dice: &mut Dice, x: &[f32], share: f32) -> f32 {
    cuts(dice, x, &[share, 1.0 - share])[0]
}

/// Ordered categories of about these shares.
pub(crate) fn bins(dice: &mut Dice, x: &[f32], shares: &[f32]) -> Values {
    place(x, &cuts(dice, x, shares))
}

/// How many of the ascending cuts lie below each value.
fn place(x: &[f32], cuts: &[f32]) -> Values {
    if cuts.len() > 32 {
        return map(x, |x| cuts.partition_point(|&cut| cut < x) as f32);
    }
    let mut codes = vec![0.0; x.len()];
    for &cut in cuts {
        codes.iter_mut().zip(x).for_each(|(code, &x)| *code += flag(x > cut));
    }
    codes
}

/// Categories that have nothing to do with any variable.
pub(crate) fn at_random(dice: &mut Dice, shares: &[f32]) -> Values {
    let uniform = dice.repeat(dice.rows, |dice| dice.uniform(0.0, 1.0));
    let cuts: Vec<f32> = (1..shares.len()).map(|end| shares[..end].iter().sum()).collect();
    place(&uniform, &cuts)
}

/// Which of `count` rows, chosen as centres, each row is nearest to.
pub(crate) fn nearest(dice: &mut Dice, axes: &[impl Borrow<Values>], count: usize) -> Values {
    let (mut best, mut codes) = (vec![f32::MIN; dice.rows], vec![0.0; dice.rows]);
    let first = dice.below(dice.rows);
    for code in 0..count {
        // Spaced evenly, so that no row is chosen twice.
        let row = (first + code * dice.rows / count) % dice.rows;
        let centre: Vec<_> = axes.iter().map(|axis| axis.borrow()[row]).collect();
        let (offset, code) = (centre.iter().map(|x| x * x / 2.0).sum::<f32>(), code as f32);
        for ((best, nearest), product) in best.iter_mut().zip(&mut codes).zip(combine(axes, &centre)) {
            let score = product - offset;
            (*best, *nearest) = if score > *best { (score, code) } else { (*best, *nearest) };
        }
    }
    codes
}

/// Gives `levels` categories new codes in no order, merging them evenly into `merged`.
pub(crate) fn relabel(dice: &mut Dice, codes: &[f32], levels: usize, merged: usize) -> Values {
    let table: Vec<_> = dice.permutation(levels).into_iter().map(|code| (code % merged) as f32).collect();
    look_up(codes, &table)
}

/// A standard normal for each category, at each row.
pub(crate) fn effects(dice: &mut Dice, codes: &[f32], levels: usize) -> Values {
    look_up(codes, &dice.normals(levels))
}
