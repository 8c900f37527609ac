//! How a table shows a variable, and what the variable's children then receive.

use crate::Setting;
use crate::category::{bins, cut, effects, nearest, relabel};
use crate::dice::Dice;
use crate::values::{Values, exp, flag, ln, map, mix, round, soften, standardize, tanh, zip};

/// One feature of a task.
#[derive(Clone, Debug)]
pub struct Column {
    /// NaN where missing.
    pub values: Vec<f32>,
    /// Whether the values are codes for what a real table would hold as text.
    pub text: bool,
}

impl Column {
    pub(crate) fn numbers(values: Values) -> Self {
        Self { values, text: false }
    }

    pub(crate) fn text(values: Values) -> Self {
        Self { values, text: true }
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Form {
    Plain,
    Skewed,
    HeavyTailed,
    Bounded,
    Rounded,
    /// Held at a floor or a ceiling.
    Censored,
    /// Zero in many rows, and skewed in the others.
    ZeroHeavy,
    Count,
    Binary,
    Ordinal,
    Nominal,
}

impl Form {
    /// Shows a standardised variable in a numeric form. Also returns what that reveals of it.
    pub fn measure(self, dice: &mut Dice, x: &[f32]) -> (Values, Option<Values>) {
        let bend = dice.log_uniform(0.25, 1.3);
        let grown = |rate: f32| exp(map(x, |x| rate * soften(x)));
        let revealing = |shown: Values| (shown.clone(), Some(shown));
        match self {
            Self::Skewed => (if dice.chance(0.9) { grown(bend) } else { map(&grown(bend), |x| -x) }, None),
            Self::HeavyTailed => (map(&grown(bend), |x| x - 1.0 / x), None),
            Self::Bounded => (tanh(map(x, |x| (0.4 + bend) * x - 0.3 * bend)), None),
            Self::Rounded => {
                let (steps, offset) = (dice.log_uniform(0.9, 10.0), dice.uniform(0.0, 1.0));
                revealing(map(x, |x| round(steps * x + offset)))
            }
            Self::Censored => {
                let (share, side) = (dice.uniform(0.04, 0.4), dice.sign());
                let x = map(x, |x| side * x);
                let floor = cut(dice, &x, share);
                revealing(map(&x, |x| side * x.max(floor)))
            }
            Self::ZeroHeavy => {
                let share = dice.uniform(0.25, 0.93);
                let (floor, least) = (cut(dice, x, share), (dice.uniform(-1.0, 1.0)).max(0.0));
                let excess = map(x, |x| if x > floor { x - floor + least } else { 0.0 });
                (zip(&excess, &grown(0.8 * bend), |excess, grown| excess * grown), Some(excess))
            }
            Self::Count => {
                let typical = dice.log_uniform(0.3, 20.0);
                let counts = map(&grown(bend), |x| round(typical * x));
                let revealed = ln(map(&counts, |count| count + 0.5));
                (counts, Some(revealed))
            }
            _ => (x.to_vec(), None),
        }
    }
}

/// What the columns of one table have in common.
pub(crate) struct Look {
    forms: [(Form, f32); 11],
    /// The number of levels, if all categories have the same, as in a survey or a sequence.
    levels: Option<usize>,
    /// The chance that children receive no more than the table shows.
    faithful: f32,
    one_hot: f32,
}

impl Look {
    pub fn draw(dice: &mut Dice, setting: Setting, sharp: bool) -> Self {
        // A trend can only be followed along a number.
        let plain = matches!(setting, Setting::Shifted | Setting::Designed);
        let categorical = dice.uniform(-0.6, if plain { 0.4 } else { 1.1 }).clamp(0.0, 1.0);
        // Some tables mix all forms, and some are nearly all of one.
        let tilt = dice.pick(&[(0.5, 2.0), (1.2, 2.0), (4.0, 1.0)]);
        let mut numeric = [
            (Form::Plain, if plain { 40.0 } else { 8.0 }),
            (Form::Skewed, 4.0),
            (Form::HeavyTailed, 0.8),
            (Form::Bounded, 0.8),
            (Form::Rounded, 2.0),
            (Form::Censored, 0.6),
            (Form::ZeroHeavy, 1.5),
            (Form::Count, 1.8),
        ];
        let mut categories = [(Form::Binary, 3.0), (Form::Ordinal, 2.0), (Form::Nominal, 4.0)];
        for (forms, share) in [(&mut numeric[..], 1.0 - categorical), (&mut categories[..], categorical)] {
            forms.iter_mut().for_each(|form| form.1 *= dice.log_normal(tilt));
            let total: f32 = forms.iter().map(|form| form.1).sum();
            forms.iter_mut().for_each(|form| form.1 *= share / total);
        }
        Self {
            forms: std::array::from_fn(|at| if at < 8 { numeric[at] } else { categories[at - 8] }),
            levels: dice.chance(0.25).then(|| dice.count(3, 8)),
            faithful: if sharp { 1.0 } else { dice.uniform(0.6, 1.1) },
            one_hot: 0.1 * categorical,
        }
    }

    /// Shows a node's variables, and replaces each by what its children receive.
    pub fn show(&self, dice: &mut Dice, variables: &mut [Values]) -> Vec<Column> {
        if (3..=24).contains(&variables.len()) && dice.chance(self.one_hot) {
            let codes = nearest(dice, &variables[..3], variables.len());
            let indicator = |(level, variable): (usize, &mut Values)| {
                let shown = map(&codes, |code| flag(code == level as f32));
                *variable = standardize(shown.clone());
                Column::numbers(shown)
            };
            return variables.iter_mut().enumerate().map(indicator).collect();
        }
        let places = 0..variables.len();
        let show = |at| {
            let (column, revealed) = self.column(dice, &variables[at..]);
            if let Some(revealed) = revealed.filter(|_| dice.chance(self.faithful)) {
                variables[at] = standardize(revealed);
            }
            column
        };
        places.map(show).collect()
    }

    /// Shows the first variable. A category may draw on the next ones too.
    fn column(&self, dice: &mut Dice, variables: &[Values]) -> (Column, Option<Values>) {
        let (form, x) = (dice.pick(&self.forms), &variables[0]);
        let levels = match form {
            Form::Binary => 2,
            Form::Nominal if self.levels.is_none() && dice.chance(0.12) => {
                dice.count(12, (dice.rows / 8).clamp(12, 200))
            }
            Form::Ordinal | Form::Nominal => self.levels.unwrap_or_else(|| dice.count(3, 12)),
            _ => {
                let (shown, revealed) = form.measure(dice, x);
                // A cause may act on the scale on which it is shown.
                let revealed = if dice.chance(0.3) { Some(shown.clone()) } else { revealed };
                return (Column::numbers(shown), revealed);
            }
        };
        if matches!(form, Form::Nominal) && variables.len() > 1 && levels <= 12 && dice.chance(0.35) {
            let codes = nearest(dice, &variables[..variables.len().min(3)], levels);
            let effects = effects(dice, &codes, levels);
            return (Column::text(codes), Some(effects));
        }
        let unevenness = dice.log_uniform(0.2, 1.8);
        let shares = dice.shares(levels, unevenness);
        let codes = bins(dice, x, &shares);
        if !matches!(form, Form::Nominal) {
            return (Column { values: codes.clone(), text: dice.chance(0.35) }, Some(codes));
        }
        let (own, share) = (standardize(effects(dice, &codes, levels)), dice.uniform(0.0, 1.6).min(1.0));
        let effects = mix(&standardize(codes.clone()), &own, share);
        (Column::text(relabel(dice, &codes, levels, levels)), Some(effects))
    }
}
