//! The seasons of a series: those given, those of the calendar, and those found in its values.

use chrono::Datelike;

use super::clock::{Clock, DAY, date_time};
use super::grid::Grid;
use super::periodogram::{cycles_apart, periods, span};

pub(super) const MAX_SEASONS: usize = 6;
/// A season counts once the history holds this many of it.
const MIN_CYCLES: f64 = 1.5;

#[derive(Clone, Copy, PartialEq)]
enum Cycle {
    Hour,
    Day,
    Week,
    Month,
    Year,
}

/// Most data follows these, and the others only count where the values show them.
const USUAL: [Cycle; 3] = [Cycle::Day, Cycle::Week, Cycle::Year];
const RARE: [Cycle; 2] = [Cycle::Hour, Cycle::Month];

#[derive(Clone, Copy)]
pub(super) struct Season {
    /// Its length, which for a month or a year may be a mean.
    pub steps: f64,
    cycle: Option<Cycle>,
}

impl Season {
    /// From 0 to 1. Calendar seasons go by the local date and time.
    pub fn phase(self, clock: &Clock, grid: &Grid, position: i64) -> f64 {
        let Some(cycle) = self.cycle else { return (position as f64).rem_euclid(self.steps) / self.steps };
        let wall = clock.wall(grid.time(clock, position));
        let (date, within) = (date_time(wall), |length: i128| wall.rem_euclid(length) as f64 / length as f64);
        match cycle {
            Cycle::Hour => within(DAY / 24),
            Cycle::Day => within(DAY),
            Cycle::Week => (f64::from(date.weekday().num_days_from_monday()) + within(DAY)) / 7.0,
            Cycle::Month => f64::from(date.day0()) / f64::from(date.num_days_in_month()),
            Cycle::Year if grid.pace.is_monthly() => f64::from(date.month0()) / 12.0,
            Cycle::Year => f64::from(date.ordinal0()) / 366.0,
        }
    }

    /// Whether `period` is this one or one of its first `overtones`, as far as `span` steps can tell.
    fn explains(self, period: f64, span: f64, overtones: f64) -> bool {
        let overtone = (self.steps / period).round().clamp(1.0, overtones);
        cycles_apart(self.steps / overtone, period, span) < 1.0
    }
}

/// The seasons that are known before any value is seen, the main one first.
pub(super) fn known(given: &[f64], clock: &Clock, grid: &Grid, positions: &[i64]) -> Vec<Season> {
    let given = given.iter().map(|&steps| Season { steps, cycle: None });
    let mut seasons: Vec<_> = given.filter(|season| season.steps * MIN_CYCLES <= span(positions)).collect();
    for season in calendar(&USUAL, clock, grid, span(positions)) {
        if seasons.iter().all(|other| other.steps != season.steps) {
            seasons.push(season);
        }
    }
    seasons.truncate(MAX_SEASONS);
    seasons
}

/// Adds the periods in `values`, which have no trend, that `seasons` do not account for.
pub(super) fn find(seasons: &mut Vec<Season>, clock: &Clock, grid: &Grid, positions: &[i64], values: &[f64]) {
    let span = span(positions);
    let rare = calendar(&RARE, clock, grid, span);
    for steps in periods(positions, values) {
        if seasons.len() < MAX_SEASONS && !seasons.iter().any(|season| season.explains(steps, span, 12.0)) {
            let named = rare.iter().copied().find(|season| season.explains(steps, span, 3.0));
            seasons.push(named.unwrap_or(Season { steps, cycle: None }));
        }
    }
}

fn calendar(cycles: &[Cycle], clock: &Clock, grid: &Grid, span: f64) -> Vec<Season> {
    let season = |&cycle: &Cycle| {
        let days = [1.0 / 24.0, 1.0, 7.0, 365.25 / 12.0, 365.25][cycle as usize];
        Season { steps: (days / grid.pace.days() * 1e6).round() / 1e6, cycle: Some(cycle) }
    };
    let seen = |season: &Season| clock.has_calendar() && (2.0..=span / MIN_CYCLES).contains(&season.steps);
    cycles.iter().map(season).filter(seen).collect()
}
