//! Tables in memory. Keys are matched, and children sorted, once each and only when asked for.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, new_empty_array};
use arrow::compute::concat;
use arrow::datatypes::SchemaRef;
use hashbrown::HashMap;
use rayon::prelude::*;

use crate::column::{Values, event_times, instants, plain, plain_type};
use crate::error::refuse;
use crate::groups::Groups;
use crate::keys::{DANGLING, KeyIndex, NO_KEY};
use crate::plan::Levels;
use crate::schema::{Link, Schema};
use crate::time::Instant;
use crate::{Held, Host, Result};

/// The time after which each row of a table is visible; `None` if all always are. A row that should take
/// its time from a parent and cannot has [`Instant::ALWAYS`]: it may be referred to, but is never counted.
pub(crate) type Times = Option<Arc<Vec<Instant>>>;

/// The tables of a schema, with the columns that are read of them.
pub struct Database<'a> {
    pub(crate) schema: &'a Schema,
    pub(crate) host: &'a dyn Host,
    columns: HashMap<(usize, String), ArrayRef>,
    times: HashMap<usize, Times>,
    parents: HashMap<Link, Arc<Vec<u32>>>,
    groups: HashMap<Link, Arc<Groups>>,
    values: HashMap<(usize, usize), Arc<Values>>,
    pub(crate) chosen: Levels,
    /// Rows after this have no say in the choice of levels.
    pub(crate) as_of: Option<Instant>,
    /// The memory of the Arrow columns, and of all that outlives them.
    input: Vec<Held>,
    pub(crate) held: Vec<Held>,
}

impl<'a> Database<'a> {
    /// A database without tables.
    pub fn new(schema: &'a Schema, host: &'a dyn Host) -> Self {
        let (columns, times, parents, groups, values, chosen, input, held) = Default::default();
        Self { schema, host, columns, times, parents, groups, values, chosen, as_of: None, input, held }
    }

    /// Adds the table at this position. Its columns have the names that the schema gives them.
    pub fn insert(&mut self, table: usize, fields: &SchemaRef, batches: &[RecordBatch]) -> Result<()> {
        let rows: usize = batches.iter().map(RecordBatch::num_rows).sum();
        if rows >= DANGLING as usize {
            refuse!(
                "the table '{}' has over {DANGLING} rows; filter it in a view",
                self.schema.tables()[table].name
            );
        }
        let whole = |at: usize| {
            // Text is not copied: the views point into the batches.
            let held = self
                .host
                .reserve(rows * (1 + fields.field(at).data_type().primitive_width().unwrap_or(16)))?;
            let pieces = batches.iter().map(|batch| plain(batch.column(at))).collect::<Result<Vec<_>>>()?;
            let empty = new_empty_array(&plain_type(fields.field(at).data_type()));
            let pieces: Vec<&dyn Array> = pieces.iter().chain([&empty]).map(AsRef::as_ref).collect();
            Ok((((table, fields.field(at).name().clone()), concat(&pieces)?), held))
        };
        let columns = (0..fields.fields().len()).into_par_iter().map(whole).collect::<Result<Vec<_>>>()?;
        for ((name, column), held) in columns {
            self.columns.insert(name, column);
            self.input.push(held);
        }
        Ok(())
    }

    /// Reserves memory for as long as the result of the work lives.
    pub(crate) fn hold(&mut self, bytes: usize) -> Result<()> {
        self.held.push(self.host.reserve(bytes)?);
        Ok(())
    }

    pub(crate) fn column(&self, table: usize, name: &str) -> Result<&ArrayRef> {
        match self.columns.get(&(table, name.to_owned())) {
            Some(column) => Ok(column),
            None => refuse!("the column '{}' was not read", self.full_name(table, name)),
        }
    }

    pub(crate) fn key(&self, table: usize, names: &[String]) -> Result<Vec<ArrayRef>> {
        names.iter().map(|name| self.column(table, name).cloned()).collect()
    }

    fn full_name(&self, table: usize, column: &str) -> String {
        format!("{}.{column}", self.schema.tables()[table].name)
    }

    pub(crate) fn rows(&self, table: usize) -> usize {
        self.columns.iter().find(|((at, _), _)| *at == table).map_or(0, |(_, column)| column.len())
    }

    /// The row that each row's foreign key refers to.
    pub(crate) fn parents(&mut self, link: Link) -> Result<Arc<Vec<u32>>> {
        if !self.parents.contains_key(&link) {
            self.hold(4 * self.rows(link.0))?;
            let (key, host) = (self.schema.key(link), self.host);
            let (parent, columns) = (&self.schema.tables()[key.parent], self.key(link.0, &key.columns)?);
            let names: Vec<_> = key.columns.iter().map(|name| self.full_name(link.0, name)).collect();
            let typed: Vec<_> = names.iter().cloned().zip(columns.iter().map(|c| c.data_type())).collect();
            let index = KeyIndex::new(parent, &self.key(key.parent, &parent.primary_key)?, &typed, host)?;
            self.parents.insert(link, index.find(&names, &columns, host)?.into());
        }
        Ok(self.parents[&link].clone())
    }

    pub(crate) fn times(&mut self, table: usize) -> Result<Times> {
        if !self.times.contains_key(&table) {
            let times = self.schema.tables()[table].is_timed().then(|| self.read_times(table)).transpose()?;
            self.times.insert(table, times.map(Arc::new));
        }
        Ok(self.times[&table].clone())
    }

    fn read_times(&mut self, table: usize) -> Result<Vec<Instant>> {
        let (schema, rows) = (self.schema, self.rows(table));
        self.hold(17 * rows)?;
        if let Some(name) = &schema.tables()[table].time {
            let (name, column) = (self.full_name(table, name), self.column(table, name)?);
            let Some(horizon) = schema.tables()[table].horizon else {
                return event_times(&name, column, self.host);
            };
            // A label covers [time, time + horizon), so a cutoff at that very end may see it.
            let mut times = instants(&name, column, self.host)?;
            let known = times.iter_mut().filter(|time| **time != Instant::NEVER);
            known.for_each(|time| *time = time.plus(horizon, 1).plus_parts(0, -1));
            return Ok(times);
        }
        // A row is as late as its latest parent. One that is not there may be later still.
        let (mut times, mut unknown) = (vec![Instant::ALWAYS; rows], vec![false; rows]);
        for link in schema.links_from(table).filter(|&link| schema.key(link).gives_time) {
            let (parents, theirs) =
                (self.parents(link)?, self.times(schema.key(link).parent)?.unwrap_or_default());
            for (row, &parent) in parents.iter().enumerate().filter(|(_, parent)| **parent != NO_KEY) {
                let time = theirs.get(parent as usize).copied().unwrap_or(Instant::ALWAYS);
                unknown[row] |= time == Instant::ALWAYS;
                times[row] = times[row].max(time);
            }
        }
        times
            .iter_mut()
            .zip(unknown)
            .filter(|(_, unknown)| *unknown)
            .for_each(|(time, _)| *time = Instant::ALWAYS);
        Ok(times)
    }

    /// The latest time in the tables read so far, labels aside.
    pub(crate) fn end(&self) -> Option<Instant> {
        let events = self.times.iter().filter(|(table, _)| self.schema.tables()[**table].horizon.is_none());
        let times = events.flat_map(|(_, times)| times.iter().flat_map(|times| times.iter()));
        times.copied().filter(|&time| is_known(time)).max()
    }

    pub(crate) fn groups(&mut self, link: Link) -> Result<Arc<Groups>> {
        if !self.groups.contains_key(&link) {
            let parents = self.parents(link)?;
            let times = if self.schema.is_history(link) { self.times(link.0)? } else { None };
            let groups = self.group(link.0, self.schema.key(link).parent, &parents, &times)?;
            self.groups.insert(link, groups.into());
        }
        Ok(self.groups[&link].clone())
    }

    pub(crate) fn values(&mut self, table: usize, at: usize) -> Result<Arc<Values>> {
        if !self.values.contains_key(&(table, at)) {
            let (spec, column) = (&self.schema.tables()[table], &self.schema.tables()[table].columns[at]);
            self.hold(Values::row_bytes(column.kind) * self.rows(table))?;
            let name = self.full_name(table, &column.name);
            let values = Values::read(&name, self.column(table, &column.name)?, column.kind, self.host)?;
            if spec.time.iter().chain(spec.tie_breakers()).all(|needed| *needed != column.name) {
                self.columns.remove(&(table, column.name.clone()));
            }
            if let Values::Categories(categories) = &values {
                self.hold(categories.levels.get_array_memory_size())?;
            }
            self.values.insert((table, at), values.into());
        }
        Ok(self.values[&(table, at)].clone())
    }

    /// The levels whose shares are taken.
    pub(crate) fn levels(&mut self, table: usize, at: usize) -> Result<&[String]> {
        let column = &self.schema.tables()[table].columns[at];
        if column.open > 0
            && !self.chosen.contains_key(&(table, at))
            && let Values::Categories(all) = &*self.values(table, at)?
        {
            let (times, end) = (self.times(table)?, self.as_of.unwrap_or(Instant::NEVER));
            let rows =
                (0..self.rows(table)).filter(|&row| times.as_ref().is_none_or(|times| times[row] <= end));
            self.chosen.insert((table, at), all.commonest(rows, column.open));
        }
        Ok(self.chosen.get(&(table, at)).unwrap_or(&column.levels))
    }
}

pub(crate) fn is_known(time: Instant) -> bool {
    time != Instant::ALWAYS && time != Instant::NEVER
}
