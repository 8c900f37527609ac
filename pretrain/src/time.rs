//! Rows in time order: trends, seasons, calendar columns and dependence on the past.

use std::f32::consts::{FRAC_PI_2, TAU};

use crate::Shape;
use crate::category::effects;
use crate::column::Column;
use crate::curve::periodic;
use crate::dice::Dice;
use crate::setting::Scene;
use crate::values::{Values, combine, exp, map, mix, sin, standardize, zip};

/// The periods, in steps, of hourly, half-hourly, daily, weekly, monthly, quarterly and yearly data.
const CALENDARS: [(&[f32], f32); 7] = [
    (&[24.0, 168.0, 8766.0], 2.5),
    (&[48.0, 336.0], 1.0),
    (&[7.0, 365.25, 30.44], 3.0),
    (&[52.18], 1.0),
    (&[12.0], 2.0),
    (&[4.0], 1.0),
    (&[], 1.0),
];

/// One or several interleaved series, with `width` columns that tell the time.
pub(crate) fn scene(dice: &mut Dice, shape: Shape, width: usize) -> Scene {
    let several = width > 2 && shape.context >= 96 && dice.chance(0.25);
    let series = if several { dice.count(2, (shape.context / 32).min(30)) } else { 1 };
    let steps: Values = (0..shape.rows).map(|row| (row / series) as f32).collect();
    let seen = (shape.context / series) as f32;
    let mut columns = vec![Column::numbers(steps.clone())];
    let mut drivers = vec![trend(dice, &map(&steps, |step| step / seen))];
    if several {
        let ids: Values = (0..shape.rows).map(|row| (row % series) as f32).collect();
        drivers.push(standardize(effects(dice, &ids, series)));
        columns.push(Column::text(ids));
    }

    let mut periods = dice.pick(&CALENDARS).to_vec();
    if dice.chance(0.2) {
        periods.push(dice.log_uniform(3.0, (seen / 3.0).max(4.0)));
    }
    let (as_waves, mut seasons) = (dice.chance(0.6), Vec::new());
    for &period in periods.iter().filter(|&&period| period < 2.0 * seen) {
        let phase = phase(&steps, period);
        // A season that no column tells must be read off the time itself, which is hard, so it is rare.
        if dice.chance(if columns.len() < width { 0.85 } else { 0.3 }) {
            let harmonics = dice.count(1, ((period / 2.0) as usize).min(8));
            seasons.push(periodic(dice, &phase, harmonics));
        }
        if as_waves && columns.len() + 2 <= width {
            columns.extend(waves(&phase));
        } else {
            columns.push(Column::numbers(phase));
        }
    }
    // Harmonics, and periods that the series does not have.
    while columns.len() < width {
        let period = match periods.get(dice.below(2 * periods.len() + 1)) {
            Some(period) => (period / dice.count(2, 6) as f32).max(2.5),
            None => dice.log_uniform(2.5, 4.0 * seen.max(1.0)),
        };
        columns.extend(waves(&phase(&steps, period)));
    }
    columns.truncate(width);

    let swell = if dice.chance(0.4) { dice.uniform(0.0, 0.4) } else { 0.0 };
    let swelling = |season: &Values| zip(season, &drivers[0], |season, trend| season * (1.0 + swell * trend));
    let seasons: Vec<_> = seasons.iter().map(swelling).collect();
    drivers.extend(seasons);
    let mut weights = dice.repeat(drivers.len(), |dice| dice.log_normal(0.8));
    weights[0] *= dice.pick(&[(1.0, 2.0), (0.4, 1.0), (0.1, 1.5)]);
    let regular = standardize(combine(&drivers, &weights));
    let (noise, unforeseen) = (dice.noise(), dice.log_uniform(0.005, 0.9));
    let effect = mix(&regular, &remember(dice, noise, series), unforeseen);
    Scene { columns, drivers, effect: Some(effect), stride: Some(series), ..Scene::default() }
}

/// From 0 to 1 in each period.
fn phase(steps: &[f32], period: f32) -> Values {
    map(steps, |step| step % period / period)
}

fn waves(phase: &[f32]) -> [Column; 2] {
    [0.0, FRAC_PI_2].map(|shift| Column::numbers(sin(map(phase, |phase| TAU * phase + shift))))
}

/// `time` is 1 where the context ends.
fn trend(dice: &mut Dice, time: &[f32]) -> Values {
    let (rate, sign) =
        (dice.pick(&[(0.0, 3.0), (1.0, 1.0), (-1.5, 1.0)]) * dice.uniform(0.3, 1.5), dice.sign());
    let mut trend =
        if rate == 0.0 { time.to_vec() } else { map(&exp(map(time, |time| rate * time)), |x| x / rate) };
    while dice.chance(0.35) {
        let (start, change) = (dice.uniform(0.1, 1.2), dice.normal());
        let (jump, slope) = if dice.chance(0.5) { (0.4 * change, 0.0) } else { (0.0, change) };
        trend = zip(&trend, time, |x, time| if time > start { x + jump + slope * (time - start) } else { x });
    }
    standardize(map(&trend, |x| sign * x))
}

/// Lets a variable depend on its own last step, up to nearly a random walk.
pub(crate) fn remember(dice: &mut Dice, mut x: Values, stride: usize) -> Values {
    let memory = 1.0 - dice.log_uniform(0.004, 0.8);
    for row in stride..x.len() {
        x[row] += memory * x[row - stride];
    }
    standardize(x)
}

/// The variable as it was `rows` earlier. The first rows, which have no past, are `unknown`.
pub(crate) fn delay(x: &[f32], rows: usize, unknown: f32) -> Values {
    std::iter::repeat_n(unknown, rows).chain(x.iter().copied()).take(x.len()).collect()
}
