//! The target's node: from its causes to numbers or classes, or as a cause of the features.

use crate::category::{at_random, bins, effects, nearest, relabel};
use crate::column::Form;
use crate::dice::Dice;
use crate::mechanism::{Inputs, Mechanism};
use crate::setting::{Scene, Setting};
use crate::values::{Values, blend, exp, map, mix, noisy, standardize, zip};

/// The most trees, neurons and the like in the target's mechanism.
const SIZE: usize = 20;

pub(crate) struct Target {
    pub classes: usize,
    pub setting: Setting,
    pub sharp: bool,
}

pub(crate) struct Outcome {
    pub shown: Values,
    /// What the target's children receive.
    pub passed: Vec<Values>,
    pub mechanism: Option<Mechanism>,
    /// The cause that matters most.
    pub main_cause: Option<Values>,
}

impl Target {
    /// 0 for up to two classes, and growing slowly with more.
    fn crowding(&self) -> f32 {
        (self.classes.max(2) as f32 / 2.0).ln()
    }

    /// A factor on the noise between the target and its children. People only name many classes where
    /// they can tell them apart.
    pub fn clarity(&self) -> f32 {
        (if self.sharp { 0.2 } else { 1.0 }) / (1.0 + self.crowding())
    }

    /// There is at least one cause, or an effect of the scene.
    pub fn caused_by(&self, dice: &mut Dice, causes: Vec<&Values>, scene: &Scene) -> Outcome {
        let ordered = dice.chance(match self.classes {
            0 => 1.0,
            2 => 0.85,
            3..=10 => 0.3,
            _ => 0.05,
        });
        let width = if ordered { 1 } else { dice.count(2 + self.classes / 40, 4 + self.classes / 32) };
        let (mut scores, mut mechanism, mut main_cause) = (Vec::new(), None, None);
        if !causes.is_empty() {
            let most = if dice.chance(0.6) { causes.len() } else { dice.count(2, causes.len()).max(width) };
            let inputs = Inputs::choose(dice, causes, most);
            let (main, signal) = self.signal(dice, &inputs, width);
            (scores, mechanism, main_cause) = (signal, Some(main), Some(inputs.variables[0].clone()));
        }
        if let Some(effect) = &scene.effect {
            match scores.first_mut() {
                Some(score) => *score = standardize(mix(score, effect, scene.share)),
                None => scores.push(effect.clone()),
            }
        }
        let share = self.noise_share(dice) / (1.0 + self.crowding()).powi(2);
        let scores: Vec<_> = scores.iter().map(|score| disturb(dice, score, share)).collect();

        let shown =
            if self.classes == 0 { self.numbers(dice, &scores[0]) } else { self.labels(dice, &scores) };
        let passed = if self.classes == 0 || dice.chance(0.5) {
            scores
        } else {
            dice.repeat(width + 1, |dice| standardize(effects(dice, &shown, self.classes)))
        };
        Outcome { shown, passed, mechanism, main_cause }
    }

    /// A target with no causes. Each class has a few typical members, from which its rows stray.
    pub fn first(&self, dice: &mut Dice) -> Outcome {
        let (shown, passed) = if self.classes == 0 {
            let value = dice.noise();
            (self.numbers(dice, &value), vec![value])
        } else {
            let (kinds, shares) = (if dice.chance(0.5) { 1 } else { dice.count(2, 5) }, self.shares(dice));
            let labels = at_random(dice, &shares);
            let members: Values =
                labels.iter().map(|label| label * kinds as f32 + dice.below(kinds) as f32).collect();
            let crowding = self.crowding();
            let width = dice.count(1 + (1.5 * crowding) as usize, 6 + (4.0 * crowding) as usize);
            // Between two classes, in deviations within a class.
            let distance = (1.0 + 0.6 * crowding) * if self.sharp { 7.0 } else { dice.log_uniform(1.5, 7.0) };
            let (straying, variety) =
                ((2.0 * width as f32).sqrt() / distance, dice.uniform(0.1, 0.8) / (1.0 + 0.3 * crowding));
            let unlike = dice.uniform(-0.3, 0.5).max(0.0);
            let passed = dice.repeat(width, |dice| {
                let class = standardize(effects(dice, &labels, self.classes));
                let typical = mix(&class, &effects(dice, &members, kinds * self.classes), variety);
                let spread = exp(map(&effects(dice, &labels, self.classes), |x| unlike * x));
                let strayed = zip(&spread, &dice.noise(), |spread, z| straying * spread * z);
                standardize(zip(&standardize(typical), &strayed, |typical, strayed| typical + strayed))
            });
            (labels, passed)
        };
        Outcome { shown, passed, mechanism: None, main_cause: None }
    }

    /// Often a blend of two mechanisms, since few real targets are of one kind.
    fn signal(&self, dice: &mut Dice, inputs: &Inputs, width: usize) -> (Mechanism, Vec<Values>) {
        let extrapolates = self.setting == Setting::Shifted && dice.chance(0.8);
        let main = if extrapolates { Mechanism::for_extrapolation(dice) } else { Mechanism::any(dice) };
        let mut signal = main.apply(dice, inputs, width, SIZE);
        if !extrapolates && dice.chance(0.45) {
            let share = dice.uniform(0.05, 0.6);
            let second = Mechanism::for_feature(dice).apply(dice, inputs, width, SIZE);
            signal.iter_mut().zip(second).for_each(|(x, second)| *x = standardize(mix(x, &second, share)));
        }
        (main, signal)
    }

    /// Of the target's variance, before it is shown.
    fn noise_share(&self, dice: &mut Dice) -> f32 {
        match self.setting {
            _ if self.sharp && self.classes > 0 && dice.chance(0.6) => 0.0,
            _ if self.sharp => dice.log_uniform(1e-5, 1e-2),
            Setting::Forecast => dice.log_uniform(0.005, 0.4),
            _ if dice.chance(if self.classes == 2 { 0.55 } else { 0.68 }) => dice.log_uniform(0.01, 0.25),
            _ => dice.uniform(0.1, 0.75),
        }
    }

    fn numbers(&self, dice: &mut Dice, score: &[f32]) -> Values {
        let (plain, sparse) = match self.setting {
            Setting::Relational => (5.0, 5.0),
            Setting::Shifted | Setting::Forecast | Setting::Designed => (30.0, 1.0),
            _ => (12.0, 1.0),
        };
        let form = dice.pick(&[
            (Form::Plain, plain),
            (Form::Skewed, 4.0),
            (Form::HeavyTailed, 0.3),
            (Form::Bounded, 0.7),
            (Form::Rounded, 1.3),
            (Form::Censored, 0.7),
            (Form::ZeroHeavy, 1.4 * sparse),
            (Form::Count, 1.4 * sparse),
        ]);
        form.measure(dice, score).0
    }

    fn labels(&self, dice: &mut Dice, scores: &[Values]) -> Values {
        let (codes, levels) = if let [score] = scores {
            let shares = self.shares(dice);
            (bins(dice, score, &shares), self.classes)
        } else {
            // A class may lie in several places.
            let places = if self.classes <= 10 && dice.chance(1.5 / self.classes as f32) {
                dice.count(2, 5)
            } else {
                1
            };
            (nearest(dice, scores, places * self.classes), places * self.classes)
        };
        let mut labels = relabel(dice, &codes, levels, self.classes);
        if dice.chance(0.15) {
            for _ in 0..(dice.log_uniform(0.002, 0.06) * dice.rows as f32) as usize {
                labels[dice.below(dice.rows)] = labels[dice.below(dice.rows)];
            }
        }
        labels
    }

    fn shares(&self, dice: &mut Dice) -> Vec<f32> {
        if self.classes == 2 {
            let rarest = (12.0 / dice.rows as f32).clamp(0.015, 0.3);
            let rare =
                if dice.chance(0.5) { dice.uniform(0.25, 0.5) } else { dice.log_uniform(rarest, 0.35) };
            return if dice.chance(0.5) { vec![rare, 1.0 - rare] } else { vec![1.0 - rare, rare] };
        }
        let unevenness = dice.uniform(-0.4, 1.3).max(0.0);
        dice.shares(self.classes, unevenness)
    }
}

/// Adds noise, which may be skewed, heavy-tailed or larger in some places than in others.
fn disturb(dice: &mut Dice, score: &Values, share: f32) -> Values {
    if dice.chance(0.6) {
        return noisy(dice, score, share);
    }
    let (noise, strength) = (dice.noise(), dice.uniform(0.2, 0.7));
    let spread = match dice.below(3) {
        0 => noise.clone(),
        1 => dice.noise(),
        _ => blend(dice, &[score]),
    };
    let spread = exp(map(&spread, |x| strength * x.clamp(-3.0, 3.0)));
    mix(score, &standardize(zip(&noise, &spread, |noise, spread| noise * spread)), share)
}
