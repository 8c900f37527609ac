//! Runs a structural causal model: node by node, for all rows at once.

use crate::column::{Column, Look};
use crate::dice::Dice;
use crate::graph::{self, Node};
use crate::mechanism::{Inputs, Mechanism};
use crate::setting::{Scene, Setting};
use crate::target::{Outcome, Target};
use crate::values::{Values, mix};
use crate::{Shape, Task, flaws, roots, split, time};

/// The most inputs, and the most trees, neurons and the like, in a feature's mechanism.
const FEATURE_INPUTS: usize = 10;
const FEATURE_SIZE: usize = 8;

struct Model {
    target: Target,
    scene: Scene,
    look: Look,
    /// The typical share of a feature's variance that its parents do not explain.
    noise: f32,
    /// The variables of each node so far, the shown ones first.
    variables: Vec<Vec<Values>>,
    features: Vec<Column>,
}

pub(crate) fn draw(dice: &mut Dice, shape: Shape) -> Task {
    let setting = Setting::draw(dice, shape);
    let sharp = dice.chance(setting.sharpness());
    let mut scene = setting.scene(dice, shape);
    let spare = shape.features - scene.columns.len();
    let lags = if scene.stride.is_some() && dice.chance(0.25) { dice.count(1, 3).min(spare) } else { 0 };
    let extras = flaws::extra_columns(dice, spare - lags);
    let nodes = graph::draw(dice, spare - lags - extras, !sharp);
    let mut model = Model {
        target: Target { classes: shape.classes, setting, sharp },
        features: std::mem::take(&mut scene.columns),
        scene,
        look: Look::draw(dice, setting, sharp),
        noise: dice.log_uniform(0.04, 0.9),
        variables: Vec::new(),
    };

    let (before, after) = nodes.split_at(model.nodes_before_target(dice, nodes.len()));
    before.iter().for_each(|node| model.add(dice, node, &[]));
    let outcome = model.outcome(dice, before);
    let mut told = 0;
    for node in after {
        // Of the features that come after the target, a good part must tell of it.
        let follows = 2 * told <= model.features.len() || dice.chance(0.6);
        told += if follows { node.shown } else { 0 };
        model.add(dice, node, if follows { &outcome.passed } else { &[] });
    }

    let Model { mut features, scene, variables, .. } = model;
    drop(variables);
    let mut lag = 0;
    for _ in 0..lags {
        lag += dice.count(1, 8) * scene.stride.unwrap_or(1);
        features.push(Column { values: time::delay(&outcome.shown, lag, f32::NAN), text: shape.classes > 0 });
    }
    flaws::add_columns(dice, &mut features, extras, &model.look);
    let mut task = Task { features, target: outcome.shown, setting, mechanism: outcome.mechanism, sharp };
    if let (Setting::Shifted, Some(cause)) = (setting, outcome.main_cause) {
        split::hold_out_edge(dice, &mut task, &cause, shape.context);
    }
    task
}

impl Model {
    /// The target is mostly an effect of the features, but may be their cause, or lie between them.
    fn nodes_before_target(&self, dice: &mut Dice, nodes: usize) -> usize {
        let (first, between) = match self.target.classes {
            _ if !matches!(self.target.setting, Setting::Independent) => (0.0, 0.0),
            0 => (0.05, 0.2),
            2 => (0.17, 0.2),
            3..=10 => (0.45, 0.15),
            _ => (0.8, 0.06),
        };
        let inner = (1 + dice.below(nodes.max(2) - 1)).min(nodes);
        dice.pick(&[(0, first), (inner, between), (nodes, 1.0 - first - between)])
    }

    fn outcome(&self, dice: &mut Dice, before: &[Node]) -> Outcome {
        if before.is_empty() && self.scene.effect.is_none() {
            return self.target.first(dice);
        }
        // Hidden causes are noise to a learner, except as far as features measure them.
        let hidden = (self.target.setting != Setting::Shifted && dice.chance(0.35))
            || before.iter().all(|node| node.shown == 0);
        let of_nodes = before.iter().zip(&self.variables);
        let causes = of_nodes.flat_map(|(node, all)| if hidden { &all[..] } else { &all[..node.shown] });
        self.target.caused_by(dice, causes.collect(), &self.scene)
    }

    /// `from_target` is what the node receives of the target, if it is its child.
    fn add(&mut self, dice: &mut Dice, node: &Node, from_target: &[Values]) {
        let width = node.shown + node.hidden;
        let mut parents: Vec<_> = node.parents.iter().flat_map(|&parent| &self.variables[parent]).collect();
        if dice.chance(0.5) {
            parents.extend(&self.scene.drivers);
        }

        if !from_target.is_empty() {
            // Other parents must not drown the target.
            dice.shuffle(&mut parents);
            parents.truncate(dice.below(from_target.len().min(4) + 2));
            parents.extend(from_target);
        }
        let mut own = match self.target.setting {
            Setting::Designed => roots::design(dice, width),
            Setting::Shifted if dice.chance(0.4) => roots::uniform(dice, width),
            _ if parents.is_empty() || dice.chance(0.25) => roots::draw(dice, width),
            _ => roots::normal(dice, width),
        };
        let mut delayed = Vec::new();
        if let Some(stride) = self.scene.stride {
            own = own.into_iter().map(|x| time::remember(dice, x, stride)).collect();
            let lag = dice.count(1, 4) * stride;
            delayed.extend(parents.iter().take(3).map(|x| time::delay(x, lag, 0.0)));
        }
        parents.extend(&delayed);
        let set_freely = self.target.setting == Setting::Designed && dice.chance(0.8);
        if !parents.is_empty() && !set_freely {
            let (inputs, mechanism, typical) = if from_target.is_empty() {
                (Inputs::choose(dice, parents, FEATURE_INPUTS), Mechanism::for_feature(dice), self.noise)
            } else {
                // All that tells the classes apart must survive on its way to the features.
                let mechanism =
                    if dice.chance(0.55) { Mechanism::Linear } else { Mechanism::for_feature(dice) };
                (Inputs::even(parents), mechanism, self.noise * self.target.clarity())
            };
            let size = FEATURE_SIZE.max(from_target.len());
            for (own, signal) in own.iter_mut().zip(mechanism.apply(dice, &inputs, width, size)) {
                *own = mix(&signal, own, (typical * dice.log_normal(0.6)).min(0.97));
            }
        }
        self.scene.tie(dice, &mut own);
        self.features.extend(self.look.show(dice, &mut own[..node.shown]));
        self.variables.push(own);
    }
}
