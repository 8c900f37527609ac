//! What flattening a database gives: many overlapping summaries of each entity's events.
//!
//! No events are drawn. Each summary is drawn from about the law that it has, given the entity's traits.

use crate::column::Column;
use crate::dice::Dice;
use crate::mechanism::{Inputs, Mechanism};
use crate::setting::Scene;
use crate::values::{Values, combine, exp, ln, map, noisy, round, zip};

/// The traits behind further tables than this act on nothing.
const MAX_TRAITS: usize = 12;

pub(crate) fn scene(dice: &mut Dice, width: usize) -> Scene {
    let (common, mut columns, mut drivers) = (dice.noise(), Vec::new(), Vec::new());
    while columns.len() < width {
        let count = 1 + dice.count(1, 5);
        let traits = dice.repeat(count, |dice| {
            let own = dice.uniform(0.2, 1.0);
            noisy(dice, &common, own)
        });
        child_table(dice, &traits[0], &traits[1..], &mut columns, width);
        drivers.extend(traits);
        drivers.truncate(MAX_TRAITS);
    }
    columns.truncate(width);
    let inputs = Inputs::choose(dice, drivers.iter().collect(), MAX_TRAITS);
    let effect = Mechanism::for_feature(dice).apply(dice, &inputs, 1, 8).pop();
    Scene { columns, drivers, effect, share: dice.uniform(0.6, 1.0), ..Scene::default() }
}

/// Summaries over ever longer windows, until there are `width` columns. An entity's `activity` sets its
/// number of events, and each of its `levels` the mean of one of their measures.
fn child_table(
    dice: &mut Dice,
    activity: &[f32],
    levels: &[Values],
    columns: &mut Vec<Column>,
    width: usize,
) {
    let (spread, mut length) = (dice.uniform(0.4, 1.5), dice.log_uniform(0.4, 10.0));
    let rates = exp(map(activity, |x| spread * x.min(4.0)));
    let waits = ln(dice.repeat(dice.rows, |dice| dice.uniform(1e-6, 1.0)));
    columns.push(Column::numbers(zip(&waits, &rates, |wait, rate| round(-30.0 * wait / rate))));

    let (scatter, skew) = (dice.log_uniform(0.25, 2.0), dice.uniform(-0.4, 0.6));
    let mut counts = vec![0.0; dice.rows];
    let mut errors = vec![vec![0.0; dice.rows]; levels.len()];
    for _ in 0..dice.count(2, 4) {
        let poisson = |rate: f32, z: f32| round(length * rate + (length * rate).sqrt() * z).max(0.0);
        let added = zip(&rates, &dice.noise(), poisson);
        counts = combine(&[&counts, &added], &[1.0, 1.0]);
        columns.push(Column::numbers(counts.clone()));
        // The expected largest of that many standard normals.
        let reach = map(&ln(map(&counts, |count| count.max(1.0))), |log| scatter * (1.3 * log).sqrt());
        for (level, error) in levels.iter().zip(&mut errors) {
            if columns.len() >= width {
                return;
            }
            // A longer window holds the events of the shorter ones, and so their errors.
            let fresh = zip(&added, &dice.noise(), |added, z| scatter * added.sqrt() * z);
            *error = combine(&[&*error, &fresh], &[1.0, 1.0]);
            let mean =
                combine(&[level, &zip(error, &counts, |error, count| error / count.max(1.0))], &[1.0, 1.0]);
            let shown = |x: &[f32]| if skew > 0.1 { exp(map(x, |x| skew * x)) } else { map(x, |x| x + 4.0) };
            let range = zip(&reach, &dice.noise(), |reach, z| reach * (1.0 + 0.25 * z).max(0.0));
            let mut summaries = vec![shown(&mean)];
            for side in [1.0, -1.0].into_iter().filter(|_| dice.chance(0.5)) {
                summaries.push(shown(&zip(&mean, &range, |mean, range| mean + side * range)));
            }
            if dice.chance(0.6) {
                columns.push(Column::numbers(zip(&summaries[0], &counts, |mean, count| mean * count)));
            }
            summaries.extend(dice.chance(0.3).then_some(range));
            let of_events = |x: &Values| zip(x, &counts, |x, count| if count > 0.0 { x } else { f32::NAN });
            columns.extend(summaries.iter().map(of_events).map(Column::numbers));
        }
        length *= dice.uniform(2.0, 6.0);
    }
}
