//! The terms of the mechanisms that vary smoothly.

use std::f32::consts::TAU;

use super::{Inputs, scaled, weighted};
use crate::curve::{Curve, periodic};
use crate::dice::Dice;
use crate::values::{Values, blend, combine, exp, ln, map, mean, sin, standardize, zip};

pub(super) fn additive(dice: &mut Dice, inputs: &Inputs) -> Vec<Values> {
    weighted(inputs, |x| Curve::draw(dice).apply(dice, x))
}

pub(super) fn interactions(dice: &mut Dice, inputs: &Inputs, size: usize) -> Vec<Values> {
    let strength = dice.log_uniform(0.4, 2.5) / (size as f32).sqrt();
    let mut terms = dice.repeat(size, |dice| {
        let other = if dice.chance(0.6) { inputs.one(dice) } else { &inputs.projection(dice) };
        let (weight, p, q) = (strength * dice.log_normal(0.5), 0.7 * dice.normal(), 0.7 * dice.normal());
        zip(inputs.one(dice), other, |x, y| weight * (x + p) * (y + q))
    });
    terms.push(inputs.projection(dice));
    terms
}

pub(super) fn power_laws(dice: &mut Dice, inputs: &Inputs, least: usize) -> Vec<Values> {
    let logarithm = |x: &&Values| {
        let floor = x.iter().fold(0.0, |floor: f32, &x| floor.min(x)) - dice.log_uniform(0.3, 4.0);
        ln(map(x, |x| x - floor))
    };
    let logarithms: Vec<_> = inputs.variables.iter().take(8).map(logarithm).collect();
    let count = least.max(dice.count(1, 3));
    dice.repeat(count, |dice| {
        let powers = [(0.0, 2.0), (1.0, 4.0), (-1.0, 2.0), (0.5, 1.5), (-0.5, 1.0), (2.0, 1.0)];
        let mut powers = dice.repeat(logarithms.len(), |dice| dice.pick(&powers));
        powers[dice.below(logarithms.len())] = 1.0;
        let spread = dice.uniform(0.3, 0.9);
        standardize(exp(scaled(standardize(combine(&logarithms, &powers)), spread)))
    })
}

pub(super) fn contrasts(dice: &mut Dice, inputs: &Inputs, size: usize) -> Vec<Values> {
    let mut terms = dice.repeat(size.min(6), |dice| {
        let x = inputs.one(dice);
        let others = inputs.variables.iter().take(12).map(|y| (mean(&zip(x, y, |x, y| x * y)), y));
        let closest = others.filter(|(r, _)| r.abs() < 0.995).max_by(|a, b| a.0.abs().total_cmp(&b.0.abs()));
        let rest = closest.map_or_else(|| x.clone(), |(r, y)| standardize(zip(x, y, |x, y| x - r * y)));
        scaled(rest, dice.log_normal(0.6))
    });
    terms.push(inputs.projection(dice));
    terms
}

pub(super) fn perceptron(dice: &mut Dice, inputs: &Inputs, size: usize) -> Vec<Values> {
    let activation = Curve::draw(dice);
    let mut layer = dice.repeat(size, |dice| {
        let x = inputs.projection(dice);
        activation.apply(dice, &x)
    });
    for _ in 0..dice.pick(&[(0, 5.0), (1, 4.0), (2, 1.0)]) {
        let (activation, size) = (Curve::draw(dice), dice.count(2, size));
        layer = dice.repeat(size, |dice| {
            let x = blend(dice, &layer);
            activation.apply(dice, &x)
        });
    }
    layer
}

pub(super) fn fourier_features(dice: &mut Dice, inputs: &Inputs, size: usize) -> Vec<Values> {
    let (typical, roughness) = (dice.log_uniform(0.5, 2.0), dice.uniform(0.2, 0.9));
    dice.repeat(size, |dice| {
        let (frequency, phase) = (typical * dice.log_normal(roughness), dice.uniform(0.0, TAU));
        let wave = sin(map(&inputs.projection(dice), |x| frequency * x + phase));
        scaled(wave, 1.0 / (1.0 + frequency))
    })
}

pub(super) fn oscillator(dice: &mut Dice, inputs: &Inputs) -> Vec<Values> {
    // In cycles per deviation, and low enough to leave each cycle some rows.
    let frequency = dice.log_uniform(0.4, (dice.rows as f32 / 80.0).clamp(0.5, 16.0));
    let x = inputs.variables[0];
    let (chirp, swell) =
        if dice.chance(0.3) { (0.1 * dice.normal(), 0.3 * dice.normal()) } else { (0.0, 0.0) };
    let harmonics = dice.count(1, 3);
    let wave = periodic(dice, &map(x, |x| frequency * x * (1.0 + chirp * x)), harmonics);
    let background = scaled(inputs.projection(dice), dice.log_uniform(0.05, 1.5));
    vec![zip(&wave, x, |wave, x| wave * (1.0 + swell * x)), background]
}

/// The two most important inputs are the coordinates.
pub(super) fn field(dice: &mut Dice, inputs: &Inputs, size: usize) -> Vec<Values> {
    let (east, north) = (inputs.variables[0], inputs.variables[1 % inputs.variables.len()]);
    let finest = dice.log_uniform(0.08, 0.6);
    dice.repeat(size, |dice| {
        let (row, reach) = (dice.below(dice.rows), dice.log_uniform(finest, 1.5));
        let (height, centre) = (dice.log_normal(0.4) * reach.sqrt(), (east[row], north[row]));
        let distance = |x: f32, y: f32| ((x - centre.0).powi(2) + (y - centre.1).powi(2)).sqrt() / reach;
        let shape = match dice.below(4) {
            0 => scaled(sin(zip(east, north, distance)), 0.3),
            1 => exp(zip(east, north, |x, y| -distance(x, y))),
            _ => exp(zip(east, north, |x, y| -distance(x, y).powi(2))),
        };
        scaled(shape, height)
    })
}
