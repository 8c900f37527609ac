//! The terms of the mechanisms that have jumps and corners.

use super::{Inputs, scaled, smooth};
use crate::category::{cut, effects, nearest};
use crate::dice::Dice;
use crate::values::{Values, blend, flag, look_up, standardize, zip};

pub(super) fn forest(dice: &mut Dice, inputs: &Inputs, size: usize) -> Vec<Values> {
    // Deep splits matter less when they fade, which leaves main effects beside the interactions.
    let (deepest, fading) = (1 + dice.below(5), dice.uniform(0.5, 1.1));
    let trees = dice.count(1, size);
    dice.repeat(trees, |dice| tree(dice, inputs, deepest.max(4 / trees), fading))
}

fn tree(dice: &mut Dice, inputs: &Inputs, depth: usize, fading: f32) -> Values {
    let (mut nodes, mut values) = (vec![0.0; dice.rows], vec![0.0]);
    for level in 0..depth {
        // Both halves of the tree have a split of their own at each level.
        let [(x, x_cut), (y, y_cut)] = [(); 2].map(|()| split(dice, inputs));
        let half = (values.len() / 2) as f32;
        for ((node, &x), &y) in nodes.iter_mut().zip(x).zip(y) {
            *node = 2.0 * *node + if *node < half { flag(x > x_cut) } else { flag(y > y_cut) };
        }
        let step = fading.powi(level as i32);
        values = (0..2 * values.len()).map(|node| values[node / 2] + step * dice.normal()).collect();
    }
    look_up(&nodes, &values)
}

fn split<'a>(dice: &mut Dice, inputs: &Inputs<'a>) -> (&'a Values, f32) {
    let (x, share) = (inputs.one(dice), dice.uniform(0.1, 0.9));
    (x, cut(dice, x, share))
}

pub(super) fn rules(dice: &mut Dice, inputs: &Inputs, size: usize) -> Vec<Values> {
    dice.repeat(size, |dice| {
        let mut holds = vec![dice.log_normal(0.5); dice.rows];
        for _ in 0..dice.pick(&[(1, 1.0), (2, 3.0), (3, 2.0), (4, 1.0)]) {
            let ((x, cut), above) = (split(dice, inputs), dice.chance(0.5));
            let narrowed = zip(&holds, x, |holds, x| holds * flag((x > cut) == above));
            // A condition that contradicts the others is left out.
            if 50 * narrowed.iter().filter(|&&holds| holds > 0.0).count() > dice.rows {
                holds = narrowed;
            }
        }
        holds
    })
}

pub(super) fn cells(dice: &mut Dice, inputs: &Inputs, width: usize) -> Vec<Values> {
    let (axes, count) = (dice.count(2, 5), dice.count(3, 24));
    let axes = inputs.projections(dice, axes);
    let codes = nearest(dice, &axes, count);
    dice.repeat(width, |dice| effects(dice, &codes, count))
}

pub(super) fn extremes(dice: &mut Dice, inputs: &Inputs, width: usize) -> Vec<Values> {
    dice.repeat(width, |dice| {
        let mut largest = inputs.projection(dice);
        for _ in 0..dice.count(1, 4) {
            let offset = 0.5 * dice.normal();
            largest = zip(&largest, &inputs.projection(dice), |largest, x| largest.max(x + offset));
        }
        standardize(largest)
    })
}

pub(super) fn regimes(dice: &mut Dice, inputs: &Inputs) -> Vec<Values> {
    let ((gate, cut), jump) = (split(dice, inputs), 1.5 * dice.normal());
    let curves = smooth::additive(dice, inputs);
    let everywhere = scaled(blend(dice, &curves), dice.log_uniform(0.2, 1.0));
    vec![everywhere, zip(gate, &blend(dice, &curves), |gate, x| flag(gate > cut) * (x + jump))]
}
