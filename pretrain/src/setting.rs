//! How the rows of a table relate to each other, and what that adds to the causal model.

use crate::category::{at_random, effects, nearest};
use crate::column::Column;
use crate::dice::Dice;
use crate::mechanism::{Inputs, Mechanism};
use crate::values::{Values, standardize, take};
use crate::{Shape, aggregates, roots, time};

/// How the rows of a task relate to each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Setting {
    /// Rows are drawn one by one.
    Independent,
    /// An experiment or a simulation: inputs are set on a grid, and there is little noise.
    Designed,
    /// Rows come in groups that share some features and a hidden effect.
    Grouped,
    /// Rows are places, with coordinates.
    Spatial,
    /// Rows are in time order, and variables depend on the past.
    Temporal,
    /// Time series with trend and seasons, whose features are mostly the calendar.
    Forecast,
    /// The held-out rows lie towards or beyond one edge of the context.
    Shifted,
    /// Rows are entities, and many features are overlapping aggregates of their events.
    Relational,
}

impl Setting {
    pub(crate) fn draw(dice: &mut Dice, shape: Shape) -> Self {
        let by_task = |regression: f32, classification: f32| match shape.classes {
            0 => regression,
            2..=10 => classification,
            _ => 0.3 * classification,
        };
        let needs = |features: usize, weight: f32| if shape.features >= features { weight } else { 0.0 };
        let narrow =
            |features: usize, weight: f32| if shape.features <= features { weight } else { weight / 6.0 };
        dice.pick(&[
            (Self::Independent, if shape.classes == 0 { 52.0 } else { 72.0 }),
            (Self::Designed, narrow(16, by_task(9.0, 3.0))),
            (Self::Grouped, needs(2, by_task(9.0, 7.0))),
            (Self::Spatial, needs(2, narrow(24, by_task(4.0, 2.5)))),
            (Self::Temporal, needs(2, by_task(5.0, 4.0))),
            (Self::Forecast, narrow(32, by_task(9.0, 0.7))),
            (Self::Shifted, narrow(16, by_task(10.0, 4.0))),
            (Self::Relational, needs(12, if shape.features > 32 { 2.0 } else { 1.0 } * by_task(8.0, 7.0))),
        ])
    }

    /// The chance that the features all but determine the target.
    pub(crate) fn sharpness(self) -> f32 {
        match self {
            Self::Designed => 0.75,
            Self::Shifted => 0.35,
            Self::Relational => 0.0,
            _ => 0.2,
        }
    }

    pub(crate) fn scene(self, dice: &mut Dice, shape: Shape) -> Scene {
        match self {
            Self::Independent | Self::Designed | Self::Shifted => Scene::default(),
            Self::Grouped => grouped(dice),
            Self::Spatial => spatial(dice, shape.features),
            Self::Temporal => {
                let columns = dice.count(1, (shape.features / 2).min(5));
                Scene { share: dice.log_uniform(0.03, 0.5), ..time::scene(dice, shape, columns) }
            }
            Self::Forecast => {
                let covariates = if dice.chance(0.6) { 0 } else { dice.count(1, 6) };
                let columns = shape.features.saturating_sub(covariates).clamp(1, 32);
                Scene { share: dice.uniform(0.5, 1.0), ..time::scene(dice, shape, columns) }
            }
            Self::Relational => {
                let columns = (shape.features as f32 * dice.uniform(0.6, 1.1).min(1.0)) as usize;
                aggregates::scene(dice, columns)
            }
        }
    }
}

/// What a setting brings to the model.
#[derive(Default)]
pub(crate) struct Scene {
    pub columns: Vec<Column>,
    /// Standardised variables that nodes may have as parents.
    pub drivers: Vec<Values>,
    /// What acts on the target directly, and its share of the target's signal.
    pub effect: Option<Values>,
    pub share: f32,
    /// The first row of each row's group.
    pub leaders: Option<Vec<usize>>,
    /// The rows from one time step to the next.
    pub stride: Option<usize>,
}

impl Scene {
    /// Makes a node's variables the same throughout each group, at times.
    pub fn tie(&self, dice: &mut Dice, variables: &mut [Values]) {
        if let Some(leaders) = &self.leaders {
            let rate = dice.uniform(0.2, 1.2);
            variables
                .iter_mut()
                .filter(|_| dice.chance(rate))
                .for_each(|x| *x = standardize(take(x, leaders)));
        }
    }
}

fn grouped(dice: &mut Dice) -> Scene {
    let (groups, unevenness) = ((dice.rows / dice.count(3, 40)).clamp(4, 400), dice.uniform(0.0, 1.0));
    let shares = dice.shares(groups, unevenness);
    let codes = at_random(dice, &shares);
    let mut first = vec![None; groups];
    let leaders = codes.iter().enumerate().map(|(row, &code)| *first[code as usize].get_or_insert(row));
    Scene {
        leaders: Some(leaders.collect()),
        effect: Some(standardize(effects(dice, &codes, groups))),
        share: dice.log_uniform(0.02, 0.5),
        columns: Vec::from_iter(dice.chance(0.3).then(|| Column::text(codes))),
        ..Scene::default()
    }
}

fn spatial(dice: &mut Dice, features: usize) -> Scene {
    let places = if dice.chance(0.6) { roots::clusters(dice, 2) } else { roots::uniform(dice, 2) };
    let inputs = Inputs::choose(dice, places.iter().collect(), 2);
    let mut drivers = Mechanism::Field.apply(dice, &inputs, 3, 16);
    let regions = dice.count(4, 40);
    let region = (features > 3 && dice.chance(0.4)).then(|| Column::text(nearest(dice, &places, regions)));
    Scene {
        effect: drivers.pop(),
        share: dice.uniform(0.2, 0.9),
        drivers,
        columns: places.into_iter().map(Column::numbers).chain(region).collect(),
        ..Scene::default()
    }
}
