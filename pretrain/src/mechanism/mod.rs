//! How a node follows from its parents. A mechanism makes terms, and outputs are random sums of them.

mod inputs;
mod sharp;
mod smooth;

use crate::dice::Dice;
use crate::values::{Values, combine, map, soften, standardize};
pub(crate) use inputs::Inputs;

/// A family of functions by which parents set a child.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Mechanism {
    /// A weighted sum.
    Linear,
    /// A curve for each input, summed.
    Additive,
    /// Main effects and products of pairs.
    Interactions,
    /// Products of powers, as in physical laws.
    PowerLaw,
    /// The small differences between inputs that mostly move together.
    Contrast,
    /// A small neural network.
    Perceptron,
    /// A draw from a Gaussian process.
    Smooth,
    /// A periodic waveform of up to high frequency.
    Oscillator,
    /// Hills and ripples over a plane.
    Field,
    /// A sum of decision trees.
    Forest,
    /// Conjunctions of thresholds.
    Rules,
    /// A value for each of some centres, taken from the nearest.
    Cells,
    /// The largest or smallest of a few projections.
    Extremes,
    /// One additive law on each side of a threshold.
    Regimes,
}

impl Mechanism {
    /// For a feature, whose causes mostly act plainly.
    pub(crate) fn for_feature(dice: &mut Dice) -> Self {
        if dice.chance(0.4) {
            dice.pick(&[(Self::Linear, 2.0), (Self::Additive, 1.0)])
        } else {
            Self::any(dice)
        }
    }

    /// One that can be followed beyond the rows that were seen.
    pub(crate) fn for_extrapolation(dice: &mut Dice) -> Self {
        dice.pick(&[
            (Self::Linear, 5.0),
            (Self::Interactions, 1.5),
            (Self::PowerLaw, 1.5),
            (Self::Additive, 1.5),
        ])
    }

    pub(crate) fn any(dice: &mut Dice) -> Self {
        dice.pick(&[
            (Self::Linear, 11.0),
            (Self::Additive, 15.0),
            (Self::Interactions, 9.0),
            (Self::PowerLaw, 6.0),
            (Self::Contrast, 4.0),
            (Self::Perceptron, 14.0),
            (Self::Smooth, 10.0),
            (Self::Oscillator, 2.0),
            (Self::Field, 1.5),
            (Self::Forest, 12.0),
            (Self::Rules, 6.0),
            (Self::Cells, 2.5),
            (Self::Extremes, 3.0),
            (Self::Regimes, 4.0),
        ])
    }

    /// `width` standardised outputs. `size` bounds the number of trees, neurons and the like.
    pub(crate) fn apply(self, dice: &mut Dice, inputs: &Inputs, width: usize, size: usize) -> Vec<Values> {
        let size = dice.count(width.min(size).max(2), size);
        let terms = match self {
            Self::Linear => weighted(inputs, |x| x.to_vec()),
            Self::Additive => smooth::additive(dice, inputs),
            Self::Interactions => smooth::interactions(dice, inputs, size),
            Self::PowerLaw => smooth::power_laws(dice, inputs, width.min(size)),
            Self::Contrast => smooth::contrasts(dice, inputs, size),
            Self::Perceptron => smooth::perceptron(dice, inputs, size),
            Self::Smooth => smooth::fourier_features(dice, inputs, 2 * size),
            Self::Oscillator => smooth::oscillator(dice, inputs),
            Self::Field => smooth::field(dice, inputs, 2 * size),
            Self::Forest => sharp::forest(dice, inputs, size),
            Self::Rules => sharp::rules(dice, inputs, size.div_ceil(2)),
            Self::Cells => sharp::cells(dice, inputs, width.min(size)),
            Self::Extremes => sharp::extremes(dice, inputs, width.min(size)),
            Self::Regimes => sharp::regimes(dice, inputs),
        };
        // A lone output takes signs alone, so that the terms keep the importance that they were given.
        let weight = if width == 1 { Dice::sign } else { Dice::normal };
        let softens = !matches!(self, Self::Linear | Self::Additive | Self::PowerLaw) && dice.chance(0.7);
        dice.repeat(width, |dice| {
            let output = standardize(combine(&terms, &dice.repeat(terms.len(), weight)));
            if softens { standardize(map(&output, soften)) } else { output }
        })
    }
}

/// A term for each input, in proportion to its importance.
fn weighted(inputs: &Inputs, mut term: impl FnMut(&[f32]) -> Values) -> Vec<Values> {
    inputs.variables.iter().zip(&inputs.weights).map(|(x, &weight)| scaled(term(x), weight)).collect()
}

fn scaled(mut x: Values, factor: f32) -> Values {
    x.iter_mut().for_each(|x| *x *= factor);
    x
}
