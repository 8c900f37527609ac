//! Tables, their keys and the kinds of their columns. Saved models hold these types.

use std::collections::{BTreeSet, HashSet};

use arrow::datatypes::DataType;
use serde::{Deserialize, Serialize};

use crate::column::plain_type;
use crate::time::Span;

/// What a column's values are to the primitives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// A number, a boolean, or a duration or time of day in seconds.
    Number,
    /// Text, or anything that was declared categorical.
    Category,
    /// A date or a timestamp.
    Instant,
}

impl Kind {
    /// `None` for a type that cannot be a feature.
    pub fn of(data_type: &DataType) -> Option<Self> {
        use DataType::*;
        match plain_type(data_type) {
            Utf8View => Some(Self::Category),
            Date32 | Date64 | Timestamp(..) => Some(Self::Instant),
            Boolean | Time32(_) | Time64(_) | Duration(_) => Some(Self::Number),
            other => other.is_numeric().then_some(Self::Number),
        }
    }
}

/// A column that features may be made from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Column {
    /// Its name in the table.
    pub name: String,
    /// How it is read.
    pub kind: Kind,
    /// Whether it was declared a category although its type is not text.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub coded: bool,
    /// The categories whose shares are features.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub levels: Vec<String>,
    /// In place of `levels`: so many of the commonest categories, which the data decides.
    #[serde(skip)]
    pub open: usize,
}

impl Column {
    /// A column without levels.
    pub fn new(name: &str, kind: Kind) -> Self {
        Self { name: name.to_owned(), kind, coded: false, levels: Vec::new(), open: 0 }
    }
}

/// Columns that refer to the primary key of another table, or of their own.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ForeignKey {
    /// In the order of the parent's primary key.
    pub columns: Vec<String>,
    /// The parent's position in the schema.
    pub parent: usize,
    /// Whether rows take their time from this parent. [`Schema::new`] sets it.
    pub gives_time: bool,
}

/// One table of a schema.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Table {
    /// Its name in features and messages.
    pub name: String,
    /// Empty if it has none.
    pub primary_key: Vec<String>,
    /// The column that says when each row came to be.
    pub time: Option<String>,
    /// For a table of labels: how long after its time each is known.
    pub horizon: Option<Span>,
    /// Its references to other tables.
    pub foreign_keys: Vec<ForeignKey>,
    /// Without the keys, and with the time column.
    pub columns: Vec<Column>,
}

impl Table {
    /// Whether its rows have times, their own or their parents'.
    pub fn is_timed(&self) -> bool {
        self.time.is_some() || self.foreign_keys.iter().any(|key| key.gives_time)
    }

    /// Whether its rows have times that do not all come from this parent.
    pub fn has_time_beside(&self, parent: usize) -> bool {
        self.time.is_some() || self.foreign_keys.iter().any(|key| key.gives_time && key.parent != parent)
    }

    /// The columns that order rows of the same time, so that the order of reading cannot matter.
    pub(crate) fn tie_breakers(&self) -> Vec<&String> {
        if !self.primary_key.is_empty() {
            return self.primary_key.iter().collect();
        }
        // Dates go last, since they may be hidden.
        let values = |dates| self.columns.iter().filter(move |c| (c.kind == Kind::Instant) == dates);
        let keys = self.foreign_keys.iter().flat_map(|key| &key.columns);
        values(false).map(|c| &c.name).chain(keys).chain(values(true).map(|c| &c.name)).collect()
    }
}

/// A foreign key: the position of its table, and its own among that table's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Link(pub usize, pub usize);

/// Tables that refer to one another by position.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Schema(Vec<Table>);

impl Schema {
    /// Lets each table without a time column take its time from its timed parents.
    pub fn new(tables: Vec<Table>) -> Self {
        let mut schema = Self(tables);
        let ancestors: Vec<_> = (0..schema.0.len()).map(|table| schema.ancestors(table)).collect();
        let steps_to_a_time: Vec<_> = ancestors
            .iter()
            .map(|found| found.iter().find(|(at, _)| schema.0[*at].time.is_some()).map(|&(_, steps)| steps))
            .collect();
        for (at, table) in schema.0.iter_mut().enumerate().filter(|(_, table)| table.time.is_none()) {
            for key in &mut table.foreign_keys {
                // Within a cycle, time flows only away from the nearest time column.
                let in_cycle = ancestors[key.parent].iter().any(|&(ancestor, _)| ancestor == at);
                let parent = steps_to_a_time[key.parent];
                key.gives_time = parent.is_some() && (!in_cycle || parent < steps_to_a_time[at]);
            }
        }
        schema
    }

    /// The tables, in the order that they were given.
    pub fn tables(&self) -> &[Table] {
        &self.0
    }

    pub(crate) fn columns_mut(&mut self, table: usize) -> &mut [Column] {
        &mut self.0[table].columns
    }

    /// The foreign key that a link stands for.
    pub fn key(&self, link: Link) -> &ForeignKey {
        &self.0[link.0].foreign_keys[link.1]
    }

    /// The foreign keys of a table.
    pub fn links_from(&self, table: usize) -> impl Iterator<Item = Link> + use<> {
        (0..self.0[table].foreign_keys.len()).map(move |key| Link(table, key))
    }

    pub(crate) fn links_to(&self, table: usize) -> impl Iterator<Item = Link> {
        let all = (0..self.0.len()).flat_map(|child| self.links_from(child));
        all.filter(move |&link| self.key(link).parent == table)
    }

    /// Whether the children of one parent differ in time. Those that take their time from that parent
    /// alone do not.
    pub(crate) fn is_history(&self, link: Link) -> bool {
        self.0[link.0].time.is_some()
            || self.links_from(link.0).any(|other| other != link && self.key(other).gives_time)
    }

    /// The table and all that its foreign keys lead to, nearest first, with the number of steps.
    pub fn ancestors(&self, table: usize) -> Vec<(usize, usize)> {
        let (mut found, mut next) = (vec![(table, 0)], 0);
        while let Some(&(table, steps)) = found.get(next) {
            for key in &self.0[table].foreign_keys {
                if found.iter().all(|&(known, _)| known != key.parent) {
                    found.push((key.parent, steps + 1));
                }
            }
            next += 1;
        }
        found
    }
}

/// The columns to read from each table of a schema.
pub(crate) struct Reads<'a> {
    schema: &'a Schema,
    columns: Vec<BTreeSet<&'a String>>,
    /// The tables whose times, and whose tie-breakers, have been added.
    timed: HashSet<usize>,
    sorted: HashSet<usize>,
}

impl<'a> Reads<'a> {
    pub fn new(schema: &'a Schema) -> Self {
        let columns = vec![BTreeSet::new(); schema.0.len()];
        Self { schema, columns, timed: HashSet::new(), sorted: HashSet::new() }
    }

    pub fn add(&mut self, table: usize, names: impl IntoIterator<Item = &'a String>) {
        self.columns[table].extend(names);
    }

    /// A table's primary key, and all that its times come from.
    pub fn rows(&mut self, table: usize) {
        let schema = self.schema;
        if self.timed.insert(table) {
            self.add(table, schema.0[table].primary_key.iter().chain(&schema.0[table].time));
            schema.links_from(table).filter(|&l| schema.key(l).gives_time).for_each(|l| self.link(l));
        }
    }

    pub fn link(&mut self, link: Link) {
        let key = self.schema.key(link);
        self.add(link.0, &key.columns);
        self.rows(link.0);
        self.rows(key.parent);
    }

    pub fn children(&mut self, link: Link) {
        self.link(link);
        if self.sorted.insert(link.0) {
            self.add(link.0, self.schema.0[link.0].tie_breakers());
        }
    }

    pub fn finish(self) -> Vec<Vec<String>> {
        self.columns.into_iter().map(|names| names.into_iter().cloned().collect()).collect()
    }
}
