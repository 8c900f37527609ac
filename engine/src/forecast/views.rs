//! The two regression tables that are made of a series: its values by time, and by the values before them.

use std::f64::consts::{GOLDEN_RATIO, TAU};

use super::periodogram::span;
use super::seasons::MAX_SEASONS;
use crate::stats::{Moments, quantile, sorted};
use crate::table::pick;

pub(super) const VIEWS: usize = 2;
/// In the view by time, which is the wider.
pub(super) const MAX_MADE_FEATURES: usize = 3 + 3 * MAX_SEASONS;
const LAGGED_SEASONS: usize = 2;
/// A row looks back over this many cycles of a season.
const CYCLES: i64 = 4;
const MIN_LAGGED_ROWS: usize = 4;

/// A series without its trend.
pub(super) struct History {
    /// Of the known rows, then of those to forecast.
    pub positions: Vec<i64>,
    /// Of the known rows.
    pub values: Vec<f64>,
    /// Each season's length in steps, and its phase at each position. The main one comes first.
    pub seasons: Vec<(f64, Vec<f64>)>,
    pub has_covariates: bool,
}

/// The context's rows, then one for each position to forecast.
pub(super) struct View {
    /// Which of the history's positions each row is about.
    pub rows: Vec<usize>,
    pub features: Vec<Vec<f64>>,
    /// Of the context's rows.
    pub target: Vec<f64>,
    /// For each row: what its target is measured from, and in what unit.
    pub scales: Vec<(f64, f64)>,
}

impl History {
    pub fn views(&self) -> Vec<View> {
        std::iter::once(self.by_time()).chain(self.by_lags()).collect()
    }

    fn by_time(&self) -> View {
        let mut features = vec![self.positions.iter().map(|&at| at as f64).collect()];
        for (number, (steps, phases)) in self.seasons.iter().enumerate() {
            features.extend(waves(phases, 1.0));
            features.push(phases.clone());
            if number == 0 && *steps > 4.0 {
                features.extend(waves(phases, 2.0));
            }
        }
        let rows = Vec::from_iter(0..self.positions.len());
        View { scales: vec![(0.0, 1.0); rows.len()], rows, features, target: self.values.clone() }
    }

    /// Each known row is a forecast in hindsight, from an origin up to one horizon before it.
    fn by_lags(&self) -> Option<View> {
        let (known, main) = (self.known(), self.main_season());
        let horizon = self.positions[self.positions.len() - 1] - known[known.len() - 1];
        let rows = Vec::from_iter(known.partition_point(|&at| at < known[0] + main)..self.positions.len());
        let context = known.len().checked_sub(rows[0]).filter(|&rows| rows >= MIN_LAGGED_ROWS)?;
        let describe = |&row: &usize| {
            let Some(&at) = known.get(row) else { return self.look_back(row, known.len() - 1) };
            // Multiples of the golden ratio spread the leads evenly over every stretch and every phase.
            let most = horizon.min(at - known[0] - main + 1);
            let lead = 1 + ((row as f64 * GOLDEN_RATIO).fract() * most as f64) as i64;
            self.look_back(row, known.partition_point(|&other| other <= at - lead) - 1)
        };
        let (described, scales): (Vec<_>, Vec<_>) = rows.iter().map(describe).unzip();
        let column = |at: usize| described.iter().map(|row| row[at]).collect();
        let mut features: Vec<Vec<_>> = (0..described[0].len()).map(column).collect();
        // After an outlier in the last rows, the network would follow these far beyond all that it saw.
        features[1..].iter_mut().for_each(|feature| keep_within(feature, context));
        features.extend(self.seasons.iter().flat_map(|(_, phases)| waves(&pick(phases, &rows), 1.0)));
        let target = rows.iter().zip(&scales).take(context);
        let target = target.map(|(&row, (base, unit))| (self.values[row] - base) / unit).collect();
        Some(View { rows, features, target, scales })
    }

    /// A row's features and scale, from the values up to the row `origin` alone.
    fn look_back(&self, row: usize, origin: usize) -> (Vec<f64>, (f64, f64)) {
        let (known, main) = (self.known(), self.main_season());
        let (at, now) = (self.positions[row], known[origin]);
        let value = |at: i64| known.binary_search(&at).map_or(f64::NAN, |row| self.values[row]);
        let mean = |after: i64, up_to: i64| {
            let [from, to] = [after, up_to].map(|edge| known.partition_point(|&at| at <= edge));
            self.values[from..to].iter().sum::<f64>() / (to - from) as f64
        };
        let cycles_ahead = |steps: f64| ((at - now) as f64 / steps).ceil();

        // Guesses at the value: for each season, the latest at the same phase and the median of several.
        let mut guesses = Vec::new();
        for steps in self.lagged_seasons() {
            let earlier =
                |cycle: i64| value(at - ((cycles_ahead(steps) + cycle as f64) * steps).round() as i64);
            let earlier: Vec<_> = (0..CYCLES).map(earlier).filter(|value| !value.is_nan()).collect();
            let pair = earlier.first().map(|&latest| [latest, quantile(&sorted(&earlier), 1, 2)]);
            guesses.extend(pair.unwrap_or([f64::NAN; 2]));
        }
        let (level, guess) = (mean(now - main, now), Moments::of(&guesses));
        let base = if guess.count > 0 { guess.mean } else { level };
        // Earlier values hold the effects of earlier covariates, which the row cannot see.
        let (base, unit) =
            if self.has_covariates { (0.0, 1.0) } else { (base, cycles_ahead(main as f64).sqrt()) };

        let mut features =
            vec![(at - now) as f64, value(now) - value(now - main), level - mean(now - CYCLES * main, now)];
        features.extend((main > 1).then(|| level - mean(now - 2 * main, now - main)));
        features.extend(guesses.into_iter().chain([level]).map(|guess| (guess - base) / unit));
        (features, (base, unit))
    }

    fn known(&self) -> &[i64] {
        &self.positions[..self.values.len()]
    }

    fn main_season(&self) -> i64 {
        self.seasons.first().map_or(1, |(steps, _)| steps.round() as i64)
    }

    /// A lag of no whole number of steps would put the main season out of phase.
    fn lagged_seasons(&self) -> impl Iterator<Item = f64> {
        let (span, lengths) = (span(self.known()), self.seasons.iter().map(|&(steps, _)| steps).enumerate());
        let usable = lengths
            .filter(move |&(number, steps)| number == 0 || (steps.fract() == 0.0 && 2.0 * steps < span));
        usable.map(|(_, steps)| steps).take(LAGGED_SEASONS)
    }
}

/// Holds the later values within the range of the first `known`.
fn keep_within(values: &mut [f64], known: usize) {
    if let [low, .., high] = sorted(&values[..known])[..] {
        values[known..].iter_mut().for_each(|value| *value = value.clamp(low, high));
    }
}

/// Rounded, so that equal values are equal in every bit and rank alike.
fn waves(phases: &[f64], overtone: f64) -> [Vec<f64>; 2] {
    [f64::sin, f64::cos]
        .map(|wave| phases.iter().map(|phase| (wave(TAU * overtone * phase) * 1e9).round()).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_row_sees_its_own_value_or_a_later_one() {
        let positions: Vec<i64> = (0..70).filter(|at| at % 9 != 4 || *at > 55).collect();
        let known = positions.len() - 10;
        let view = |changed_from: usize| {
            let value = |row: usize| (row as f64).sin() + f64::from(row >= changed_from);
            let seasons = [3.0, 7.0].map(|steps| (steps, vec![0.0; positions.len()])).into();
            let (positions, values) = (positions.clone(), (0..known).map(value).collect());
            History { positions, values, seasons, has_covariates: false }.by_lags().unwrap()
        };
        let seen = |view: &View, at: usize| {
            let features = view.features.iter().map(|feature| feature[at]);
            Vec::from_iter(features.chain([view.scales[at].0]).map(f64::to_bits))
        };
        let plain = view(known);
        for (at, &row) in plain.rows.iter().enumerate().take(plain.target.len()) {
            let changed = view(row);
            assert_eq!(seen(&changed, at), seen(&plain, at), "row {row}");
            assert_ne!(seen(&changed, plain.target.len()), seen(&plain, plain.target.len()), "row {row}");
        }
    }
}
