//! Aggregates over a parent's children as of a cutoff.
//!
//! A child's value can change after its own time: a grandchild arrives, or a hidden date passes. Its
//! final value is stored, and only children that have not settled by a cutoff are computed for it.

use std::sync::Arc;

use rayon::prelude::*;

use crate::database::Database;
use crate::groups::Groups;
use crate::recipe::{Function, Hop, Over, keeps_changing};
use crate::route::{Ask, Rest, Route};
use crate::schema::Link;
use crate::summary::{BLOCK, History, Stored, Tally};
use crate::time::Instant;
use crate::{Host, Result};

/// Children's values are computed about this many bytes at a time.
const CHUNK_BYTES: usize = 4 << 20;

pub(crate) struct Children {
    groups: Arc<Groups>,
    /// Gives the values that are aggregated.
    route: Route,
    stored: Vec<Stored>,
    settling: Settling,
    /// The ranges of rows, and what is wanted of each.
    ranges: Vec<(Over, Vec<Wanted>)>,
    width: usize,
    history: bool,
}

/// The functions of one of the route's values, each with its place in the result. Counts need no value.
struct Wanted {
    value: Option<usize>,
    functions: Vec<(Function, usize)>,
}

/// When the stored values hold.
enum Settling {
    AtOnce,
    /// After these times, for a row and all its earlier siblings.
    After(Vec<Instant>),
    /// Nothing is stored.
    Never,
}

/// One parent's rows before one cutoff; the fields are those of [`History`].
struct Visible {
    start: usize,
    len: usize,
    settled: usize,
    fresh: usize,
    cutoff: Instant,
}

impl Children {
    pub fn new(database: &mut Database, link: Link, features: &[Rest]) -> Result<Self> {
        let (mut values, mut ranges) = (Vec::<Rest>::new(), Vec::<(Over, Vec<Wanted>)>::new());
        for (place, &(hops, value)) in features.iter().enumerate() {
            let [Hop::Children(_, function, over), ref rest @ ..] = *hops else { continue };
            let value = (function != Function::Count)
                .then(|| place_of(&mut values, |known| *known == (rest, value), || (rest, value)));
            let range = place_of(&mut ranges, |known| known.0 == over, || (over, Vec::new()));
            let wanted = &mut ranges[range].1;
            let at =
                place_of(wanted, |known| known.value == value, || Wanted { value, functions: Vec::new() });
            wanted[at].functions.push((function, place));
        }
        let mut children = Self {
            groups: database.groups(link)?,
            route: Route::new(database, link.0, &values)?,
            stored: values.iter().map(|_| Stored::default()).collect(),
            settling: Settling::Never,
            ranges,
            width: features.len(),
            history: database.schema.is_history(link),
        };
        if !values.iter().any(|(hops, _)| keeps_changing(hops)) {
            children.store(database)?;
        }
        Ok(children)
    }

    fn store(&mut self, database: &mut Database) -> Result<()> {
        let (groups, route, host) = (&self.groups, &self.route, database.host);
        let (rows, values) = (groups.rows.len(), 0..self.stored.len());
        let needs = |value, test: fn(Function) -> bool| {
            let wanted = self.ranges.iter().flat_map(|(_, wanted)| wanted).filter(|w| w.value == Some(value));
            wanted.flat_map(|wanted| &wanted.functions).any(|&(function, _)| test(function))
        };
        let tallied = values.clone().filter(|&value| needs(value, Function::tallies)).count();
        database.hold(rows * (values.len() * Stored::ROW_BYTES + tallied * size_of::<Tally>()))?;

        let mut columns: Vec<_> = values.map(|_| Vec::with_capacity(rows)).collect();
        let last_values = |rows: &[u32]| {
            let _held = host.reserve(rows.len() * self.row_bytes())?;
            let asks: Vec<_> =
                rows.iter().map(|&row| Ask { row: Some(row), cutoff: Instant::NEVER }).collect();
            route.values(&asks, host)
        };
        let chunk = (CHUNK_BYTES / self.row_bytes()).clamp(1, 8_192);
        for rows in groups.rows.chunks(chunk * rayon::current_num_threads()) {
            for piece in rows.par_chunks(chunk).map(last_values).collect::<Result<Vec<_>>>()? {
                columns.iter_mut().zip(piece).for_each(|(column, values)| column.extend(values));
            }
        }
        let store = |(value, column)| {
            let summaries = needs(value, |function| !function.tallies() && function != Function::Last);
            Stored::new(column, groups, summaries, needs(value, Function::tallies))
        };
        self.stored = columns.into_par_iter().enumerate().map(store).collect();

        let settles = groups.rows.par_iter().map(|&row| route.settles(row as usize));
        self.settling = Settling::AtOnce;
        if settles.clone().zip(&groups.times).any(|(settles, &time)| settles > time) {
            database.hold(rows * size_of::<Instant>())?;
            let mut times: Vec<_> = settles.collect();
            for at in (0..groups.parents()).flat_map(|parent| groups.of(parent).skip(1)) {
                times[at] = times[at].max(times[at - 1]);
            }
            self.settling = Settling::After(times);
        }
        Ok(())
    }

    /// What computing one child's values takes.
    fn row_bytes(&self) -> usize {
        3 * size_of::<Ask>() + self.stored.len() * size_of::<f64>()
    }

    /// See [`Route::is_timeless`].
    pub fn is_timeless(&self) -> bool {
        !self.history && !matches!(self.settling, Settling::Never) && self.route.is_timeless()
    }

    /// See [`Route::settles`].
    pub fn settles(&self, parent: usize) -> Instant {
        self.groups.of(parent).last().map_or(Instant::ALWAYS, |last| match &self.settling {
            Settling::AtOnce => self.groups.times[last],
            Settling::After(times) => self.groups.times[last].max(times[last]),
            Settling::Never => Instant::NEVER,
        })
    }

    /// See [`Route::values`].
    pub fn values(&self, asks: &[Ask], host: &dyn Host) -> Result<Vec<Vec<f64>>> {
        let _held = host.reserve(asks.len() * (size_of::<Visible>() + self.width * size_of::<f64>()))?;
        let mut columns: Vec<_> = (0..self.width).map(|_| Vec::with_capacity(asks.len())).collect();
        let all: Vec<_> = asks.iter().map(|&ask| self.visible(ask)).collect();
        let mut rest = &all[..];
        while !rest.is_empty() {
            let mut bytes = 0;
            let has_room = |visible: &&Visible| {
                let before = bytes;
                bytes += visible.fresh * self.row_bytes();
                before < CHUNK_BYTES
            };
            let chunk;
            (chunk, rest) = rest.split_at(rest.iter().take_while(has_room).count());
            self.aggregate(chunk, &mut columns, host)?;
        }
        Ok(columns)
    }

    fn visible(&self, Ask { row, cutoff }: Ask) -> Visible {
        let group = row.map_or(0..0, |parent| self.groups.of(parent as usize));
        let (start, len) = (group.start, self.groups.times[group].partition_point(|&time| time < cutoff));
        let settled = match &self.settling {
            Settling::AtOnce => len,
            Settling::After(times) => times[start..][..len].partition_point(|&time| time < cutoff),
            Settling::Never => 0,
        };
        let mut visible = Visible { start, len, settled, fresh: 0, cutoff };
        if settled < len {
            visible.settled -= settled % BLOCK;
            let needed = self.ranges.iter().map(|&(over, _)| self.first(&visible, over)).min().unwrap_or(len);
            visible.fresh = len - needed.max(visible.settled);
        }
        visible
    }

    /// The position of a range's first row.
    fn first(&self, visible: &Visible, over: Over) -> usize {
        match over {
            Over::All => 0,
            Over::Newest(rows) => visible.len.saturating_sub(rows),
            Over::Window(span) => {
                let opens = visible.cutoff.plus(span, -1);
                self.groups.times[visible.start..][..visible.len].partition_point(|&time| time < opens)
            }
        }
    }

    fn aggregate(&self, chunk: &[Visible], columns: &mut [Vec<f64>], host: &dyn Host) -> Result<()> {
        let _held =
            host.reserve(chunk.iter().map(|visible| visible.fresh).sum::<usize>() * self.row_bytes())?;
        let unsettled = |&Visible { start, len, fresh, cutoff, .. }: &Visible| {
            self.groups.rows[start + len - fresh..][..fresh]
                .iter()
                .map(move |&row| Ask { row: Some(row), cutoff })
        };
        let fresh_values = self.route.values(&chunk.iter().flat_map(unsettled).collect::<Vec<_>>(), host)?;

        for (over, wanted) in &self.ranges {
            let firsts: Vec<_> = chunk.iter().map(|visible| self.first(visible, *over)).collect();
            for Wanted { value, functions } in wanted {
                let Some(value) = *value else {
                    let counts =
                        chunk.iter().zip(&firsts).map(|(visible, first)| (visible.len - first) as f64);
                    functions.iter().for_each(|&(_, place)| columns[place].extend(counts.clone()));
                    continue;
                };
                let mut rest = &fresh_values[value][..];
                for (&Visible { start, len, settled, fresh: count, .. }, &first) in chunk.iter().zip(&firsts)
                {
                    let fresh;
                    (fresh, rest) = rest.split_at(count);
                    let history = History { stored: &self.stored[value], start, settled, fresh, len };
                    let (mut summary, mut tally) = (None, None);
                    for &(function, place) in functions {
                        columns[place].push(match function {
                            Function::Last => history.last(),
                            _ if function.tallies() => {
                                tally.get_or_insert_with(|| history.tally()).get(function)
                            }
                            _ => summary.get_or_insert_with(|| history.summary(first)).get(function),
                        });
                    }
                }
            }
        }
        Ok(())
    }
}

/// The position of the item that `is_it`, which is added if there is none.
fn place_of<T>(items: &mut Vec<T>, is_it: impl FnMut(&T) -> bool, new: impl FnOnce() -> T) -> usize {
    items.iter().position(is_it).unwrap_or_else(|| {
        items.push(new());
        items.len() - 1
    })
}
