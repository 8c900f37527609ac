//! Computes together the features that follow the same foreign keys.

use std::sync::Arc;

use hashbrown::HashMap;

use crate::children::Children;
use crate::column::Values;
use crate::database::{Database, Times};
use crate::keys::DANGLING;
use crate::recipe::{Hop, Value};
use crate::time::Instant;
use crate::{Host, Result};

/// A row as seen from a cutoff. A row that is missing or not yet visible is `None`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Ask {
    pub row: Option<u32>,
    pub cutoff: Instant,
}

impl Ask {
    /// `row` is what a key was found to refer to, in a table with these times.
    pub fn of(row: u32, times: &Times, cutoff: Instant) -> Self {
        let visible = row < DANGLING && times.as_ref().is_none_or(|times| times[row as usize] < cutoff);
        Self { row: visible.then_some(row), cutoff }
    }
}

/// What is left of a feature after some of its hops.
pub(crate) type Rest<'a> = (&'a [Hop], Value);

/// Gives some values of any row of one table, as of any cutoff.
pub(crate) enum Route {
    Here(Vec<Leaf>),
    Parent { parents: Arc<Vec<u32>>, times: Times, then: Box<Route> },
    Children(Box<Children>),
}

pub(crate) enum Leaf {
    Row,
    Values(Arc<Values>),
    Is(Arc<Values>, Option<f64>),
    Missing,
}

impl Route {
    /// The features start at `table` and differ only in their aggregates and values.
    pub fn new(database: &mut Database, table: usize, features: &[Rest]) -> Result<Self> {
        Ok(match features.first().and_then(|(hops, _)| hops.first()) {
            None => {
                let leaves = features.iter().map(|&(_, value)| Leaf::new(database, table, value));
                Self::Here(leaves.collect::<Result<_>>()?)
            }
            Some(&Hop::Parent(link)) => {
                let parent = database.schema.key(link).parent;
                let rest: Vec<_> = features.iter().map(|&(hops, value)| (&hops[1..], value)).collect();
                let then = Self::new(database, parent, &rest)?.into();
                Self::Parent { parents: database.parents(link)?, times: database.times(parent)?, then }
            }
            Some(&Hop::Children(link, ..)) => Self::Children(Children::new(database, link, features)?.into()),
        })
    }

    /// A column for each feature, with a value for each ask.
    pub fn values(&self, asks: &[Ask], host: &dyn Host) -> Result<Vec<Vec<f64>>> {
        match self {
            Self::Here(leaves) => Ok(leaves.iter().map(|leaf| leaf.values(asks)).collect()),
            Self::Children(children) => children.values(asks, host),
            Self::Parent { parents, times, then } => {
                let up = |ask: &Ask| {
                    Ask::of(ask.row.map_or(DANGLING, |row| parents[row as usize]), times, ask.cutoff)
                };
                if !matches!(**then, Self::Children(_)) {
                    return then.values(&asks.iter().map(up).collect::<Vec<_>>(), host);
                }
                // Many rows share a parent, whose aggregates are worth computing only once.
                let (mut distinct, mut seen) = (Vec::new(), HashMap::new());
                let place = |ask| {
                    *seen.entry(ask).or_insert_with(|| {
                        distinct.push(ask);
                        distinct.len() - 1
                    })
                };
                let places: Vec<_> = asks.iter().map(up).map(place).collect();
                let spread = |column: Vec<f64>| places.iter().map(|&place| column[place]).collect();
                Ok(then.values(&distinct, host)?.into_iter().map(spread).collect())
            }
        }
    }

    /// Whether it meets no child table whose rows come one after another in time.
    pub fn is_timeless(&self) -> bool {
        match self {
            Self::Here(_) => true,
            Self::Parent { then, .. } => then.is_timeless(),
            Self::Children(children) => children.is_timeless(),
        }
    }

    /// The time after which a row's values stay the same for every cutoff.
    pub fn settles(&self, row: usize) -> Instant {
        match self {
            Self::Here(leaves) => leaves.iter().map(|leaf| leaf.shown(row)).max().unwrap_or(Instant::ALWAYS),
            Self::Children(children) => children.settles(row),
            Self::Parent { parents, times, then } => match Ask::of(parents[row], times, Instant::NEVER).row {
                Some(parent) => {
                    let appears = times.as_ref().map_or(Instant::ALWAYS, |times| times[parent as usize]);
                    appears.max(then.settles(parent as usize))
                }
                None => Instant::ALWAYS,
            },
        }
    }
}

impl Leaf {
    fn new(database: &mut Database, table: usize, value: Value) -> Result<Self> {
        Ok(match value {
            Value::Row => Self::Row,
            Value::Time => Self::Values(Values::Instants(database.times(table)?.unwrap_or_default()).into()),
            Value::Column(at) => Self::Values(database.values(table, at)?),
            Value::Is(at, level) => {
                let (values, coded) =
                    (database.values(table, at)?, database.schema.tables()[table].columns[at].coded);
                match (database.levels(table, at)?.get(level), &*values) {
                    (Some(text), Values::Categories(all)) => {
                        Self::Is(values.clone(), all.code_of(text, coded))
                    }
                    _ => Self::Missing,
                }
            }
        })
    }

    fn values(&self, asks: &[Ask]) -> Vec<f64> {
        let value = |row: u32, cutoff| match self {
            Self::Row => row.into(),
            Self::Missing => f64::NAN,
            Self::Values(values) => values.get(row as usize, cutoff),
            Self::Is(values, code) => match values.get(row as usize, cutoff) {
                value if value.is_nan() => value,
                value => (Some(value) == *code).into(),
            },
        };
        asks.iter().map(|ask| ask.row.map_or(f64::NAN, |row| value(row, ask.cutoff))).collect()
    }

    fn shown(&self, row: usize) -> Instant {
        match self {
            Self::Row | Self::Missing => Instant::ALWAYS,
            Self::Values(values) | Self::Is(values, _) => values.shown(row),
        }
    }
}
