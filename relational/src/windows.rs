//! Cuts each entity's events into the windows that labels are made from.

use arrow::array::{Array, ArrayRef, BooleanArray};

use crate::database::{Database, Times, is_known};
use crate::error::refuse;
use crate::groups::Groups;
use crate::keys::DANGLING;
use crate::schema::{Link, Reads, Schema};
use crate::time::{Instant, Span};
use crate::{Held, Result};

/// The most times that one entity can be labelled at.
const MAX_TIMES: usize = 100_000;

/// When, and for whom, labels are made.
#[derive(Clone, Debug)]
pub struct Schedule {
    /// The foreign keys that lead from the events to the entity; at least one.
    pub path: Vec<Link>,
    /// The length of a window.
    pub horizon: Span,
    /// The step from one window to the next.
    pub every: Span,
    /// An entity needs an event this recently before a window.
    pub active: Option<Span>,
    /// The time to score at, if not that of the last event.
    pub as_of: Option<Instant>,
    /// Whether the data ends at the midnight before its last event. At a later hour, a table that has only dates
    /// would lag behind the others.
    pub at_midnight: bool,
}

impl Schedule {
    /// The columns that are needed of each table; none if the table is not.
    pub fn reads(&self, schema: &Schema) -> Vec<Vec<String>> {
        let mut reads = Reads::new(schema);
        reads.children(self.path[0]);
        self.path.iter().for_each(|&link| reads.link(link));
        reads.finish()
    }

    /// Refuses a few events that come long after the rest. The windows between would look covered and quiet.
    fn check_end(&self, first: Instant, mut times: Vec<Instant>) -> Result<()> {
        if times.len() < 20 {
            return Ok(());
        }
        let bulk = times.len() - 1 - times.len().div_ceil(100);
        times.select_nth_unstable(bulk);
        times[bulk..].sort_unstable();
        let is_gap = |pair: &&[Instant]| {
            pair[1] > pair[0].plus(self.horizon, 1) && pair[1].0 - pair[0].0 > (pair[0].0 - first.0) / 4
        };
        if let Some([end, stray]) = times[bulk..].windows(2).find(is_gap) {
            refuse!(
                "the events pause from {end} to {stray}, and hardly any follow; say where the data ends with \
                 as_of => '{end}', or leave out stray times in a view"
            );
        }
        Ok(())
    }

    /// The times from `first` on whose windows end by `last`.
    fn times(&self, first: Instant, last: Instant) -> Result<Vec<Instant>> {
        let Self { horizon, every, .. } = *self;
        let back = |steps: i64| {
            let months = i64::from(horizon.months) + steps * i64::from(every.months);
            last.plus_parts(
                -months,
                -(i128::from(horizon.nanos) + i128::from(steps) * i128::from(every.nanos)),
            )
        };
        let mut times: Vec<_> =
            (0..).map(back).take_while(|&time| time > first).take(MAX_TIMES + 1).collect();
        if times.len() > MAX_TIMES {
            refuse!(
                "the events run from {first} to {last}, which is more than {MAX_TIMES} steps of {every}; raise \
                 every, or leave out stray times in a view"
            );
        }
        times.retain(|time| time.plus(horizon, 1) <= last);
        times.reverse();
        Ok(times)
    }
}

/// Part of the windows' contents: one row for each window, and one for each event in it.
#[derive(Debug, Default)]
pub struct Cut {
    /// Rows of the entity table.
    pub entities: Vec<u32>,
    /// The starts of the windows.
    pub times: Vec<Instant>,
    /// Rows of the events table, and `None` for the window itself.
    pub events: Vec<Option<u32>>,
    /// False at the last time, whose window lies in the future.
    pub covered: Vec<bool>,
}

/// Every active entity's windows, a few at a time.
pub struct Windows {
    schedule: Schedule,
    key: Vec<ArrayRef>,
    entity_times: Times,
    events: Groups,
    /// The last is the time to score at.
    times: Vec<Instant>,
    /// The entity and the time that come next.
    next: (usize, usize),
    _held: Vec<Held>,
}

impl Windows {
    /// `database` holds what the schedule [reads](Schedule::reads). Only the `chosen` events count, but all
    /// show how far the data goes.
    pub fn new(schedule: Schedule, mut database: Database, chosen: &BooleanArray) -> Result<Self> {
        let (schema, path) = (database.schema, &schedule.path);
        let (events, entity) = (path[0].0, schema.key(path[path.len() - 1]).parent);
        database.hold(4 * chosen.len())?;
        let own = |(row, chosen)| if chosen == Some(true) { row as u32 } else { DANGLING };
        let mut owners: Vec<_> = chosen.iter().enumerate().map(own).collect();
        for &link in path {
            let parents = database.parents(link)?;
            owners.iter_mut().for_each(|row| *row = parents.get(*row as usize).copied().unwrap_or(DANGLING));
        }

        if chosen.true_count() > 0 && owners.iter().all(|&owner| owner >= DANGLING) {
            let name = |table: usize| &schema.tables()[table].name;
            refuse!(
                "no row of '{}' refers to a row of '{}'; check the keys' values",
                name(events),
                name(entity)
            );
        }

        let event_times = database.times(events)?;
        let known = event_times.iter().flat_map(|times| times.iter().copied()).filter(|&time| is_known(time));
        let known = known.map(Instant::as_written);
        let mut times = Vec::new();
        if let (Some(first), Some(last)) = (known.clone().min(), known.clone().max()) {
            if schedule.as_of.is_none() {
                database.hold(size_of::<Instant>() * chosen.len())?;
                schedule.check_end(first, known.collect())?;
            }
            let last = if schedule.at_midnight { last.midnight() } else { last };
            let now = schedule.as_of.unwrap_or(last);
            times = schedule.times(first, last.min(now))?;
            times.push(now);
        }
        Ok(Self {
            key: database.key(entity, &schema.tables()[entity].primary_key)?,
            entity_times: database.times(entity)?,
            events: database.group(events, entity, &owners, &event_times)?,
            times,
            next: (0, 0),
            schedule,
            _held: database.held,
        })
    }

    /// The columns of the entity's primary key.
    pub fn key(&self) -> &[ArrayRef] {
        &self.key
    }

    /// The next whole windows, up to about so many rows. It is empty at the end.
    pub fn cut(&mut self, rows: usize) -> Cut {
        let mut cut = Cut::default();
        while cut.times.len() < rows && self.next.0 < self.events.parents() {
            let (entity, from) = self.next;
            let Some(at) = self.next_active(entity, from) else {
                self.next = (entity + 1, 0);
                continue;
            };
            self.next.1 = at + 1;
            let (time, covered, group) = (self.times[at], at + 1 < self.times.len(), self.events.of(entity));
            let before = |end| self.events.times[group.clone()].partition_point(|&time| time < end);
            let inside =
                if covered { before(time)..before(time.plus(self.schedule.horizon, 1)) } else { 0..0 };
            cut.events.push(None);
            cut.events.extend(self.events.rows[group][inside].iter().copied().map(Some));
            cut.entities.resize(cut.events.len(), entity as u32);
            cut.times.resize(cut.events.len(), time);
            cut.covered.resize(cut.events.len(), covered);
        }
        cut
    }

    /// The first time from `at` on at which the entity exists and is active.
    fn next_active(&self, entity: usize, mut at: usize) -> Option<usize> {
        if self.key.iter().any(|column| column.logical_nulls().is_some_and(|nulls| nulls.is_null(entity))) {
            return None;
        }
        let after = |start: Instant| self.times.partition_point(|&time| time <= start);
        at = at.max(self.entity_times.as_ref().map_or(0, |times| after(times[entity])));
        let events = &self.events.times[self.events.of(entity)];
        loop {
            let time = *self.times.get(at)?;
            let Some(active) = self.schedule.active else { return Some(at) };
            let opens = time.plus(active, -1);
            match *events.get(events.partition_point(|&event| event < opens))? {
                event if event < time => return Some(at),
                event => at = after(event),
            }
        }
    }
}
