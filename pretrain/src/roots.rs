//! Variables that have no causes in the model.

use crate::category::{at_random, effects};
use crate::dice::Dice;
use crate::values::{Values, blend, map, mix, noisy, round, standardize};

pub(crate) fn draw(dice: &mut Dice, width: usize) -> Vec<Values> {
    type Family = fn(&mut Dice, usize) -> Vec<Values>;
    let families: [(Family, f32); 5] =
        [(normal, 2.0), (uniform, 2.0), (clusters, 2.0), (factors, 3.0), (chain, 0.8)];
    dice.pick(&families)(dice, width)
}

pub(crate) fn normal(dice: &mut Dice, width: usize) -> Vec<Values> {
    dice.repeat(width, Dice::noise)
}

pub(crate) fn uniform(dice: &mut Dice, width: usize) -> Vec<Values> {
    let reach = 3f32.sqrt();
    dice.repeat(width, |dice| dice.repeat(dice.rows, |dice| dice.uniform(-reach, reach)))
}

/// The settings of an experiment: most variables take a few evenly spaced levels.
pub(crate) fn design(dice: &mut Dice, width: usize) -> Vec<Values> {
    let (mut variables, stepped) = (uniform(dice, width), dice.uniform(0.3, 1.3));
    for x in &mut variables {
        if dice.chance(stepped) {
            let levels = dice.count(2, 12) as f32;
            *x = standardize(map(x, |x| round((x / 12f32.sqrt() + 0.5) * levels - 0.5)));
        }
    }
    variables
}

pub(crate) fn clusters(dice: &mut Dice, width: usize) -> Vec<Values> {
    let (count, blur) = (dice.count(2, 16), dice.log_uniform(0.03, 0.6));
    let shares = dice.shares(count, 0.8);
    let codes = at_random(dice, &shares);
    dice.repeat(width, |dice| {
        let centres = standardize(effects(dice, &codes, count));
        noisy(dice, &centres, blur)
    })
}

/// Measures of a few common factors, often with one that outweighs the rest, as size does.
fn factors(dice: &mut Dice, width: usize) -> Vec<Values> {
    let (count, blur, dominance) = (dice.count(1, 6), dice.log_uniform(0.01, 0.6), dice.uniform(-0.6, 0.95));
    let factors = normal(dice, count + 1);
    dice.repeat(width, |dice| {
        let common = mix(&blend(dice, &factors[1..]), &factors[0], dominance.max(0.0));
        let blur = (blur * dice.log_normal(0.5)).min(0.9);
        noisy(dice, &common, blur)
    })
}

/// Each is close to the one before, as along a spectrum or a row of sensors.
fn chain(dice: &mut Dice, width: usize) -> Vec<Values> {
    let (step, mut last) = (dice.log_uniform(0.02, 0.6), dice.noise());
    dice.repeat(width, |dice| {
        last = noisy(dice, &last, step);
        last.clone()
    })
}
