//! Functions of one standardised variable.

use std::f32::consts::TAU;

use crate::category::{bins, effects};
use crate::dice::Dice;
use crate::values::{Values, combine, exp, flag, ln, map, sin, standardize, tanh};

#[derive(Clone, Copy)]
pub(crate) enum Curve {
    Line,
    Saturation,
    Hinge,
    Growth,
    Logarithm,
    Parabola,
    Fold,
    Bump,
    Step,
    Terraces,
    Wave,
}

impl Curve {
    /// Mostly monotone, as real effects are.
    pub fn draw(dice: &mut Dice) -> Self {
        dice.pick(&[
            (Self::Line, 2.0),
            (Self::Saturation, 3.0),
            (Self::Hinge, 3.0),
            (Self::Growth, 1.5),
            (Self::Logarithm, 1.5),
            (Self::Parabola, 1.2),
            (Self::Fold, 0.6),
            (Self::Bump, 0.8),
            (Self::Step, 1.0),
            (Self::Terraces, 0.6),
            (Self::Wave, 0.8),
        ])
    }

    /// At a random offset and steepness, and standardised.
    pub fn apply(self, dice: &mut Dice, x: &[f32]) -> Values {
        let (offset, slope) = (0.6 * dice.normal(), dice.sign() * dice.log_uniform(0.6, 2.2));
        let z = |x: f32| slope * (x - offset);
        standardize(match self {
            Self::Line => x.to_vec(),
            Self::Saturation => tanh(map(x, z)),
            Self::Hinge => map(x, |x| z(x).max(0.0)),
            Self::Growth => exp(map(x, |x| (0.45 * z(x)).min(3.0))),
            Self::Logarithm => ln(map(x, |x| z(x) + (z(x) * z(x) + 0.3).sqrt() + 0.1)),
            Self::Parabola => map(x, |x| z(x) * z(x)),
            Self::Fold => map(x, |x| z(x).abs()),
            Self::Bump => exp(map(x, |x| -0.5 * z(x) * z(x))),
            Self::Step => map(x, |x| flag(z(x) > 0.0)),
            Self::Terraces => {
                let levels = dice.count(3, 10);
                let shares = dice.shares(levels, 0.6);
                let codes = bins(dice, x, &shares);
                effects(dice, &codes, levels)
            }
            Self::Wave => sin(map(x, |x| 1.3 * z(x))),
        })
    }
}

/// A random waveform of period 1, standardised.
pub(crate) fn periodic(dice: &mut Dice, cycles: &[f32], harmonics: usize) -> Values {
    let decay = dice.uniform(0.5, 1.8);
    let (mut waves, mut amplitudes) = (Vec::new(), Vec::new());
    for harmonic in (1..=harmonics).map(|harmonic| harmonic as f32) {
        let phase = dice.uniform(0.0, TAU);
        waves.push(sin(map(cycles, |cycles| TAU * harmonic * cycles + phase)));
        amplitudes.push(dice.log_normal(0.4) * harmonic.powf(-decay));
    }
    standardize(combine(&waves, &amplitudes))
}
