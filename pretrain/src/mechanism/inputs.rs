//! A mechanism's inputs, of which a few matter most.

use crate::dice::Dice;
use crate::values::{Values, combine, standardize};

pub(crate) struct Inputs<'a> {
    /// Standardised, and about in descending importance.
    pub variables: Vec<&'a Values>,
    pub weights: Vec<f32>,
    /// Whether a projection takes a few inputs at a time and not all.
    sparse: bool,
}

impl<'a> Inputs<'a> {
    /// Takes up to `most` of the candidates, of which there is at least one.
    pub fn choose(dice: &mut Dice, mut variables: Vec<&'a Values>, most: usize) -> Self {
        dice.shuffle(&mut variables);
        variables.truncate(most);
        let decay = dice.log_uniform(0.15, 1.8);
        let weight = |rank: usize| (rank as f32).powf(-decay) * dice.log_normal(0.3);
        let weights = (1..=variables.len()).map(weight).collect();
        Self { sparse: variables.len() > 2 && dice.chance(0.45), variables, weights }
    }

    /// All inputs matter alike.
    pub fn even(variables: Vec<&'a Values>) -> Self {
        Self { weights: vec![1.0; variables.len()], variables, sparse: false }
    }

    /// One input, most likely an important one.
    pub fn one(&self, dice: &mut Dice) -> &'a Values {
        self.variables[dice.weighted(self.weights.iter().map(|weight| weight * weight))]
    }

    /// The rows along a random direction, standardised.
    pub fn projection(&self, dice: &mut Dice) -> Values {
        standardize(if self.sparse {
            let count = dice.count(1, 3);
            combine(&dice.repeat(count, |dice| self.one(dice)), &dice.normals(count))
        } else {
            let weights: Vec<_> = self.weights.iter().map(|weight| weight * dice.normal()).collect();
            combine(&self.variables, &weights)
        })
    }

    pub fn projections(&self, dice: &mut Dice, count: usize) -> Vec<Values> {
        dice.repeat(count, |dice| self.projection(dice))
    }
}
