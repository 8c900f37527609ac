//! From rows of (key, time) to the columns of a plan's features.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, Int64Array, StringViewArray, UInt32Array};
use arrow::buffer::NullBuffer;
use arrow::compute::take;
use arrow::datatypes::FieldRef;
use rayon::prelude::*;

use crate::column::Values;
use crate::database::{Database, Times};
use crate::keys::KeyIndex;
use crate::plan::{Levels, Plan};
use crate::recipe::{Hop, Output, Value};
use crate::route::{Ask, Route};
use crate::schema::Kind;
use crate::time::Instant;
use crate::{Held, Host, Result};

/// One thread takes so many rows along one route.
const BLOCK: usize = 1_024;

/// Counts of rows.
#[derive(Debug, Default)]
pub struct Unseen {
    /// All that were counted.
    pub rows: usize,
    /// Those whose entity is missing, or not there yet.
    pub entities: usize,
    /// For each feature, those for which a stored date or reference, outside any history, lies too late.
    pub features: Vec<usize>,
}

/// A database, prepared for one plan. Rows may come in any batches, and get the same bits in each.
pub struct Flattener {
    entities: KeyIndex,
    key_names: Vec<String>,
    times: Times,
    /// Each with the positions of its features.
    routes: Vec<(Route, Vec<usize>)>,
    /// For each feature, with its levels if it is a category.
    outputs: Vec<(Output, Option<StringViewArray>)>,
    levels: Levels,
    as_of: Option<Instant>,
    end: Option<Instant>,
    _held: Vec<Held>,
}

impl Flattener {
    /// `database` holds what the plan [reads](Plan::reads), and `key` describes the rows' key columns.
    /// Nothing after `as_of` is seen.
    pub fn new(
        plan: &Plan,
        mut database: Database,
        key: &[FieldRef],
        as_of: Option<Instant>,
    ) -> Result<Self> {
        database.as_of = as_of;
        let (schema, entity) = (plan.schema(), plan.settings().entity);
        let table = &schema.tables()[entity];
        let typed: Vec<_> = key.iter().map(|field| (field.name().clone(), field.data_type())).collect();
        let entities =
            KeyIndex::new(table, &database.key(entity, &table.primary_key)?, &typed, database.host)?;

        let (mut shared, mut outputs) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
        for (at, feature) in plan.features().iter().enumerate() {
            let (table, mut levels, mut alone) = (feature.table(schema, entity), None, None);
            if let Value::Column(column) | Value::Is(column, _) = feature.value
                && schema.tables()[table].columns[column].kind != Kind::Number
            {
                // A column that may hold dates settles late, and should not hold the others back.
                alone = Some(column);
                if let Values::Categories(all) = &*database.values(table, column)? {
                    levels = Some(all.levels.clone()).filter(|_| feature.output == Output::Category);
                }
            }
            let keys: Vec<_> =
                feature.hops.iter().map(|hop| (hop.link(), matches!(hop, Hop::Parent(_)))).collect();
            shared.entry((keys, alone)).or_default().push(at);
            outputs.push((feature.output, levels));
        }
        let route = |places: Vec<usize>| {
            let features =
                places.iter().map(|&at| (&plan.features()[at].hops[..], plan.features()[at].value));
            Ok((Route::new(&mut database, entity, &features.collect::<Vec<_>>())?, places))
        };
        Ok(Self {
            entities,
            key_names: typed.into_iter().map(|(name, _)| name).collect(),
            routes: shared.into_values().map(route).collect::<Result<_>>()?,
            outputs,
            times: database.times(entity)?,
            end: database.end(),
            levels: database.chosen,
            as_of,
            _held: database.held,
        })
    }

    /// What was chosen for the plan's [open levels](Plan::with_open_levels).
    pub fn levels(&self) -> &Levels {
        &self.levels
    }

    /// The latest time in the tables that were read.
    pub fn end_of_data(&self) -> Option<Instant> {
        self.end
    }

    /// Adds what these rows cannot see to `unseen`.
    pub fn count_unseen(
        &self,
        key: &[ArrayRef],
        times: &[Instant],
        unseen: &mut Unseen,
        host: &dyn Host,
    ) -> Result<()> {
        let entities = self.entities.find(&self.key_names, key, host)?;
        let asks =
            entities.iter().zip(times).map(|(&row, &time)| Ask::of(row, &self.times, self.cutoff(time)));
        unseen.rows += times.len();
        unseen.entities += asks.clone().filter(|ask| ask.row.is_none()).count();
        unseen.features.resize(self.outputs.len(), 0);
        for (route, places) in self.routes.iter().filter(|(route, _)| route.is_timeless()) {
            let is_hidden = |ask: &Ask| ask.row.is_some_and(|row| route.settles(row as usize) >= ask.cutoff);
            let count = asks.clone().filter(is_hidden).count();
            places.iter().for_each(|&place| unseen.features[place] += count);
        }
        Ok(())
    }

    fn cutoff(&self, time: Instant) -> Instant {
        self.as_of.map_or(time, |as_of| time.min(as_of.next()))
    }

    /// The features of each row from what lies strictly before its time. A row whose time is
    /// [`Instant::NEVER`] gets NULLs.
    pub fn flatten(&self, key: &[ArrayRef], times: &[Instant], host: &dyn Host) -> Result<Vec<ArrayRef>> {
        let _held = host.reserve(times.len() * (64 + 24 * self.outputs.len()))?;
        let cutoff = |row: usize| self.cutoff(times[row]);
        let entities = self.entities.find(&self.key_names, key, host)?;
        // Rows of one time share their parents' aggregates.
        let mut order: Vec<_> = (0..times.len()).filter(|&row| times[row] != Instant::NEVER).collect();
        order.sort_unstable_by_key(|&row| (times[row], entities[row]));
        let asks: Vec<_> =
            order.iter().map(|&row| Ask::of(entities[row], &self.times, cutoff(row))).collect();

        let follow = |(route, places): &(Route, Vec<usize>)| {
            let blocks =
                asks.par_chunks(BLOCK).map(|asks| route.values(asks, host)).collect::<Result<Vec<_>>>()?;
            let column = |(at, &place): (usize, &usize)| {
                let mut values = vec![f64::NAN; times.len()];
                for (rows, block) in order.chunks(BLOCK).zip(&blocks) {
                    rows.iter().zip(&block[at]).for_each(|(&row, &value)| values[row] = value);
                }
                if self.outputs[place].0 == Output::Age {
                    order
                        .iter()
                        .for_each(|&row| values[row] = (cutoff(row).seconds() - values[row]) / 86_400.0);
                }
                Ok((place, self.array(place, values)?))
            };
            places.iter().enumerate().map(column).collect::<Result<Vec<_>>>()
        };
        let mut columns = self.routes.par_iter().map(follow).collect::<Result<Vec<_>>>()?.concat();
        columns.sort_unstable_by_key(|&(place, _)| place);
        Ok(columns.into_iter().map(|(_, column)| column).collect())
    }

    fn array(&self, feature: usize, values: Vec<f64>) -> Result<ArrayRef> {
        let present = arrow::buffer::BooleanBuffer::collect_bool(values.len(), |row| !values[row].is_nan());
        let nulls = Some(NullBuffer::new(present)).filter(|nulls| nulls.null_count() > 0);
        Ok(match &self.outputs[feature] {
            (_, Some(levels)) => {
                let codes = UInt32Array::new(values.into_iter().map(|code| code as u32).collect(), nulls);
                take(levels, &codes, None)?
            }
            (Output::Count, _) => {
                Arc::new(Int64Array::new(values.into_iter().map(|n| n as i64).collect(), nulls))
            }
            _ => Arc::new(Float64Array::new(values.into(), nulls)),
        })
    }
}
