//! What real tables have on top of their causal model: useless columns, gaps, bad cells and repeats.

use crate::category::{bins, cut};
use crate::column::{Column, Look};
use crate::dice::Dice;
use crate::values::{Values, exp, map, noisy, standardize, zip};
use crate::{Setting, Task, roots, split};

/// How many of `columns` are to be irrelevant or redundant. One at least is neither.
pub(crate) fn extra_columns(dice: &mut Dice, columns: usize) -> usize {
    let most = if columns > 30 { 0.9 } else { 0.6 };
    let share = if dice.chance(0.45) { dice.log_uniform(0.08, most) } else { 0.0 };
    ((share * columns as f32 + 0.3) as usize).min(columns.saturating_sub(1))
}

pub(crate) fn add_columns(dice: &mut Dice, features: &mut Vec<Column>, count: usize, look: &Look) {
    let (sources, redundant) = (features.len(), dice.uniform(-0.3, 1.3));
    let derived = (0..count).filter(|_| dice.chance(redundant)).count();
    for _ in 0..derived {
        let [x, y] = [(); 2].map(|()| filled(&features[dice.below(sources)].values));
        features.push(Column::numbers(derive(dice, &x, &y)));
    }
    let mut irrelevant = roots::draw(dice, count - derived);
    features.extend(look.show(dice, &mut irrelevant));
}

fn filled(x: &[f32]) -> Values {
    standardize(map(x, |x| if x.is_nan() { 0.0 } else { x }))
}

fn derive(dice: &mut Dice, x: &[f32], y: &[f32]) -> Values {
    let weight = dice.sign() * dice.log_normal(0.5);
    match dice.below(7) {
        0 | 1 => {
            let share = dice.log_uniform(0.002, 0.3);
            noisy(dice, x, share)
        }
        2 => exp(map(x, |x| 0.4 * weight * x)),
        3 => zip(x, y, |x, y| x + weight * y),
        4 => zip(x, y, |x, y| (x + 3.0) * (y + 3.0)),
        5 => zip(x, y, |x, y| (x + 3.0) / (y + 3.0).max(0.3)),
        _ => {
            let levels = dice.count(2, 8);
            let shares = dice.shares(levels, 0.5);
            bins(dice, x, &shares)
        }
    }
}

pub(crate) fn add_to(dice: &mut Dice, task: &mut Task) {
    let untidy = match task.setting {
        Setting::Forecast | Setting::Designed => 0.0,
        _ if task.sharp => 0.5,
        _ => 1.0,
    };
    if dice.chance(0.1 * untidy) {
        add_outliers(dice, task);
    }
    if dice.chance(0.25 * untidy) {
        add_gaps(dice, task);
    }
    if task.setting == Setting::Independent && dice.chance(0.05) {
        let mut rows: Vec<_> = (0..dice.rows).collect();
        for _ in 0..(dice.log_uniform(0.03, 0.4) * dice.rows as f32) as usize {
            rows[dice.below(dice.rows)] = dice.below(dice.rows);
        }
        split::rearrange(task, &rows);
    }
}

/// Slips of the pen, and codes such as 999 for an unknown value.
fn add_outliers(dice: &mut Dice, task: &mut Task) {
    for column in task.features.iter_mut().filter(|column| !column.text) {
        if dice.chance(0.3) {
            let code = dice.chance(0.3).then(|| dice.pick(&[(999.0, 1.0), (-99.0, 1.0), (0.0, 1.0)]));
            for _ in 0..(dice.log_uniform(0.002, 0.04) * dice.rows as f32) as usize {
                let cell = &mut column.values[dice.below(dice.rows)];
                *cell = code.unwrap_or(*cell * dice.log_uniform(2.0, 30.0));
            }
        }
    }
}

/// Cells go missing at random, by their own value, by the target, or together with those of another column.
fn add_gaps(dice: &mut Dice, task: &mut Task) {
    let (affected, typical) = (dice.uniform(0.1, 0.8), dice.log_uniform(0.01, 0.3));
    let mut last: Option<(Values, f32)> = None;
    for column in &mut task.features {
        if !dice.chance(affected) {
            continue;
        }
        let (risk, limit) = last.take().filter(|_| dice.chance(0.4)).unwrap_or_else(|| {
            let (cause, chance) = dice.pick(&[
                ((&column.values, 1.0), 3.0),
                ((&column.values, 0.5), 1.0),
                ((&task.target, 0.9), 0.7),
            ]);
            let sign = dice.sign();
            let risk = noisy(dice, &map(&filled(cause), |x| sign * x), chance);
            let kept = 1.0 - (typical * dice.log_normal(0.8)).min(0.85);
            let limit = cut(dice, &risk, kept);
            (risk, limit)
        });
        column.values = zip(&column.values, &risk, |x, risk| if risk > limit { f32::NAN } else { x });
        last = Some((risk, limit));
    }
}
