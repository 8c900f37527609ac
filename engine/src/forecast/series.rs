//! Lays each series on its grid, and finds the steps to forecast and their rows in the future.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;

use super::clock::Clock;
use super::grid::{Grid, Pace};
use super::options::{ForecastColumns, MAX_HORIZON};
use super::sheet::Sheet;
use crate::error::refuse;
use crate::table::pick;
use crate::{Job, Result};

/// Two rows may have a gap between them, so their distance says less than the step of other series.
const ROWS_FOR_OWN_STEP: usize = 3;

pub(super) struct Tables {
    pub columns: ForecastColumns,
    pub horizon: Option<usize>,
    pub data: Sheet,
    pub future: Option<Sheet>,
}

pub(super) struct Series {
    /// Its places in the data's order.
    pub places: Range<usize>,
    pub grid: Grid,
    /// The position of its last row, whether or not that has a value.
    last: i64,
    /// The places in the future's order that are forecast.
    pub ahead: Range<usize>,
}

impl Tables {
    /// Refuses the first series, by its key, that cannot be forecast.
    pub fn series(&self, job: &Job) -> Result<Vec<Series>> {
        let Self { data, columns: ForecastColumns { clock, pace: given, .. }, .. } = self;
        let mut paces = Vec::with_capacity(data.series.len());
        for places in &data.series {
            job.check()?;
            let times = &data.times[places.clone()];
            if let Some(pair) = times.windows(2).find(|pair| pair[0] == pair[1]) {
                refuse!(
                    "{} has several rows at {}; aggregate them with GROUP BY, or name the columns that tell \
                     them apart in series",
                    data.name(places),
                    clock.show(pair[0])
                );
            }
            paces.push(given.or_else(|| Pace::infer(clock, times)));
        }
        if given.is_none() {
            check_not_dates(clock, &data.times)?;
        }
        let mut counts = BTreeMap::<_, usize>::new();
        for (pace, places) in paces.iter().zip(&data.series) {
            pace.iter().for_each(|&pace| *counts.entry(pace).or_default() += places.len());
        }
        let usual = counts.into_iter().max_by_key(|&(_, rows)| rows).map(|(pace, _)| pace);

        let futures = self.futures()?;
        let lay = |((places, own), ahead): ((&Range<usize>, _), _)| {
            job.check()?;
            let grid = self.grid(places, own, usual)?;
            let last = grid.position(clock, data.times[places.end - 1]);
            let mut series = Series { places: places.clone(), grid, last, ahead };
            self.check_steps(&series, &data.times[places.clone()], "the data")?;
            self.narrow_future(&mut series)?;
            Ok(series)
        };
        data.series.iter().zip(paces).zip(futures).map(lay).collect()
    }

    /// How many rows the forecast of a series has.
    pub fn steps(&self, series: &Series) -> usize {
        self.horizon.unwrap_or(series.ahead.len())
    }

    /// Their positions on the grid.
    pub fn positions(&self, series: &Series) -> Vec<i64> {
        match &self.future {
            Some(future) => series.positions(&self.columns.clock, &future.times[series.ahead.clone()]),
            None => (1..=self.steps(series) as i64).map(|step| series.last + step).collect(),
        }
    }

    fn grid(&self, places: &Range<usize>, own: Option<Pace>, usual: Option<Pace>) -> Result<Grid> {
        let (clock, times) = (&self.columns.clock, &self.data.times[places.clone()]);
        let paces = if times.len() < ROWS_FOR_OWN_STEP { [usual, own] } else { [own, usual] };
        let exact = paces.into_iter().flatten().find_map(|pace| Grid::through(clock, pace, times));
        match exact.or(self.columns.pace.map(|pace| Grid::anchored(clock, pace, times[times.len() - 1]))) {
            Some(grid) => Ok(grid),
            None if clock.has_calendar() => refuse!(
                "{} has no clear step in '{}'; aggregate it with date_trunc or date_bin, or give one such as \
                 step => INTERVAL '1 day'",
                self.data.name(places),
                clock.name
            ),
            None => refuse!(
                "{} has no clear step in '{}'; aggregate it, or give one such as step => 1",
                self.data.name(places),
                clock.name
            ),
        }
    }

    /// A step that the caller gave takes each time to the nearest on the grid, where two may meet.
    fn check_steps(&self, series: &Series, times: &[i128], table: &str) -> Result<()> {
        let clock = &self.columns.clock;
        let positions = series.positions(clock, times);
        if let Some(at) = positions.windows(2).position(|pair| pair[0] >= pair[1]) {
            refuse!(
                "{} has two rows within one step in {table}, at {} and {}; aggregate them with GROUP BY",
                self.data.name(&series.places),
                clock.show(times[at]),
                clock.show(times[at + 1])
            );
        }
        Ok(())
    }

    /// For each series, all its places in the future. A future that lacks a series column serves all its values.
    fn futures(&self) -> Result<Vec<Range<usize>>> {
        let Some(future) = &self.future else { return Ok(vec![0..0; self.data.series.len()]) };
        let by_key: HashMap<_, _> = future.series.iter().map(|places| (future.key(places), places)).collect();
        let find = |places| by_key.get(&pick(&self.data.key(places), &self.columns.shared_keys));
        let found: Vec<_> =
            self.data.series.iter().map(|places| find(places).map_or(0..0, |&found| found.clone())).collect();
        let used: HashSet<_> = found.iter().collect();
        if self.horizon.is_none()
            && let Some(unknown) = future.series.iter().find(|places| !used.contains(places))
        {
            refuse!("{} is in future but has no rows in the data; filter it out", future.name(unknown));
        }
        Ok(found)
    }

    /// Keeps the future's rows that come after the series' own and within the horizon.
    fn narrow_future(&self, series: &mut Series) -> Result<()> {
        let Some(future) = &self.future else { return Ok(()) };
        let (clock, name) = (&self.columns.clock, self.data.name(&series.places));
        let (all, grid, last) = (series.ahead.clone(), series.grid, series.last);
        let up_to = |position: i64| {
            all.start + future.times[all.clone()].partition_point(|&t| grid.position(clock, t) <= position)
        };
        series.ahead = up_to(last)..up_to(last + self.horizon.unwrap_or(MAX_HORIZON) as i64);
        if self.horizon.is_none() && series.ahead.end < all.end {
            refuse!(
                "future goes on for more than {MAX_HORIZON} steps after {name}; shorten it or add horizon"
            );
        }
        if self.horizon.is_none() && series.ahead.is_empty() && !all.is_empty() {
            refuse!(
                "future has no row after {}, where {name} ends; if its last rows are those to forecast, filter \
                 them out of the data",
                clock.show(grid.time(clock, last))
            );
        }
        let times = &future.times[series.ahead.clone()];
        if self.columns.pace.is_none()
            && let Some(&time) = times.iter().find(|&&time| !grid.holds(clock, time))
        {
            refuse!(
                "future has a row at {}, which is between the steps of {name}; filter it out or give step",
                clock.show(time)
            );
        }
        self.check_steps(series, times, "future")?;
        if times.len() < self.steps(series) {
            let present = (last + 1..).zip(self.positions(series)).take_while(|(due, found)| due == found);
            refuse!(
                "future has no row at {} for {name}; add it, with NULL for what is unknown, or lower horizon",
                clock.show(grid.time(clock, last + 1 + present.count() as i64))
            );
        }
        Ok(())
    }
}

impl Series {
    pub fn positions(&self, clock: &Clock, times: &[i128]) -> Vec<i64> {
        times.iter().map(|&time| self.grid.position(clock, time)).collect()
    }
}

/// Counting on from 20244, 202412 or 20241231 would give times that do not exist.
fn check_not_dates(clock: &Clock, times: &[i128]) -> Result<()> {
    let in_year =
        |n: i128, parts: i128| (1900..2200).contains(&(n / 100)) && (1..=parts).contains(&(n % 100));
    let is_date = |&n: &i128| in_year(n, 53) || (in_year(n / 100, 12) && (1..=31).contains(&(n % 100)));
    let is_quarter = |&n: &i128| (1900..2200).contains(&(n / 10)) && (1..=4).contains(&(n % 10));
    if !clock.has_calendar()
        && !times.is_empty()
        && (times.iter().all(is_date) || times.iter().all(is_quarter))
    {
        refuse!(
            "the time '{}' holds numbers such as {}, which look like dates; convert it with to_date or \
             make_date, or add step => 1 if they are a count",
            clock.name,
            times[0]
        );
    }
    Ok(())
}
