//! Lists the features that a schema allows, and keeps those that the budget has room for.

use std::collections::{BTreeMap, HashSet};

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::error::refuse;
use crate::primitives::{Place, Primitives, Subject};
use crate::recipe::{Feature, Hop, Output, Over, Value};
use crate::schema::{Kind, Link, Reads, Schema};
use crate::time::Span;

/// The most hops from a row to a value.
pub const MAX_DEPTH: usize = 6;
/// The largest feature budget.
pub const MAX_FEATURES: usize = 10_000;
/// The most recipes that are weighed, since their number grows exponentially with depth.
const MAX_CANDIDATES: usize = 200_000;

/// What a plan is made from, beside the schema.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Settings {
    /// The position of the table that each row's key refers to.
    pub entity: usize,
    /// Hops from the row; the first is to the entity.
    pub depth: usize,
    /// The set of aggregates.
    pub primitives: Primitives,
    /// Sets the lengths of the windows.
    pub horizon: Option<Span>,
    /// The feature budget.
    pub max_features: usize,
}

/// The levels chosen for open columns, by the positions of table and column.
pub type Levels = BTreeMap<(usize, usize), Vec<String>>;

/// Something that gives no feature.
#[derive(Clone, Debug, PartialEq)]
pub struct Skipped {
    /// A feature, a column or a table.
    pub name: String,
    /// The reason.
    pub why: String,
}

/// The features of a flat table. They follow from types and declarations, never from data.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    schema: Schema,
    settings: Settings,
    features: Vec<Feature>,
}

impl Plan {
    /// Also returns the tables that are out of reach and the features that are over the budget.
    pub fn new(schema: Schema, settings: Settings) -> Result<(Self, Vec<Skipped>)> {
        let Settings { entity, depth, max_features, .. } = settings;
        for (option, value, limit) in
            [("depth", depth, MAX_DEPTH), ("max_features", max_features, MAX_FEATURES)]
        {
            if !(1..=limit).contains(&value) {
                refuse!("{option} must be from 1 to {limit}, not {value}");
            }
        }
        let mut walk = Walk { schema: &schema, settings, reached: HashSet::new(), weighed: 0 };
        let mut candidates = walk.values(entity, depth - 1, None, false)?;
        candidates.retain(|(feature, _)| feature.output != Output::Identity);

        let tables = schema.tables().iter().enumerate().filter(|(at, _)| !walk.reached.contains(at));
        let mut skipped: Vec<_> = tables
            .map(|(_, table)| Skipped { name: table.name.clone(), why: format!("beyond depth {depth}") })
            .collect();
        let mut ranked: Vec<_> = (0..candidates.len()).collect();
        ranked.sort_by_key(|&at| (candidates[at].1, candidates[at].0.depth()));
        let kept: HashSet<_> = ranked.into_iter().take(max_features).collect();

        let (mut features, mut names) = (Vec::new(), HashSet::new());
        for (at, (mut feature, _)) in candidates.into_iter().enumerate() {
            // Columns with dots or brackets in their names can spell another recipe.
            feature.name = feature.spell(&schema, entity);
            while !names.insert(feature.name.clone()) {
                feature.name.push('\'');
            }
            match kept.contains(&at) {
                true => features.push(feature),
                false => skipped
                    .push(Skipped { name: feature.name, why: format!("over the budget of {max_features}") }),
            }
        }
        features.sort_by_key(Feature::depth);
        Ok((Self { schema, settings, features }, skipped))
    }

    /// The tables that it was made from.
    pub fn schema(&self) -> &Schema {
        &self.schema
    }

    /// The settings that it was made with.
    pub fn settings(&self) -> Settings {
        self.settings
    }

    /// The features, shallow ones first.
    pub fn features(&self) -> &[Feature] {
        &self.features
    }

    /// Drops features. The values of the others stay the same.
    pub fn retain(&mut self, keep: impl FnMut(&Feature) -> bool) {
        self.features.retain(keep);
    }

    /// The plan with shares of up to `count` levels, yet to be chosen, for each category that has none.
    pub fn with_open_levels(&self, count: usize) -> Result<Self> {
        let mut schema = self.schema.clone();
        for table in 0..schema.tables().len() {
            let columns = schema.columns_mut(table).iter_mut();
            columns.filter(|c| c.kind == Kind::Category && c.levels.is_empty()).for_each(|c| c.open = count);
        }
        Ok(Self::new(schema, self.settings)?.0)
    }

    /// Keeps the levels that a [`Flattener`](crate::Flattener) chose, and returns the features that got none.
    pub fn fix_levels(&mut self, chosen: &Levels) -> Vec<Feature> {
        for (&(table, at), levels) in chosen {
            let column = &mut self.schema.columns_mut(table)[at];
            (column.levels, column.open) = (levels.clone(), 0);
        }
        let (schema, entity) = (&self.schema, self.settings.entity);
        let is_unused = |feature: &mut Feature| {
            let columns = &schema.tables()[feature.table(schema, entity)].columns;
            matches!(feature.value, Value::Is(at, level) if level >= columns[at].levels.len())
        };
        self.features.extract_if(.., is_unused).collect()
    }

    /// The columns that are needed of each table; none if the table is not.
    pub fn reads(&self) -> Vec<Vec<String>> {
        let mut reads = Reads::new(&self.schema);
        reads.rows(self.settings.entity);
        for feature in &self.features {
            for &hop in &feature.hops {
                match hop {
                    Hop::Parent(link) => reads.link(link),
                    Hop::Children(link, ..) => reads.children(link),
                }
            }
            if let Value::Column(at) | Value::Is(at, _) = feature.value {
                let table = feature.table(&self.schema, self.settings.entity);
                reads.add(table, [&self.schema.tables()[table].columns[at].name]);
            }
        }
        reads.finish()
    }

    /// Refuses a plan, read from a damaged file, whose positions point nowhere.
    pub fn check(&self) -> Result<()> {
        let (tables, entity) = (self.schema.tables(), self.settings.entity);
        let key_fits = |key: &crate::ForeignKey| {
            tables.get(key.parent).is_some_and(|parent| parent.primary_key.len() == key.columns.len())
        };
        let exists = |Link(table, key)| tables.get(table).is_some_and(|table| key < table.foreign_keys.len());
        let fits = |feature: &Feature| {
            let columns = || &tables[feature.table(&self.schema, entity)].columns;
            feature.hops.len() <= MAX_DEPTH
                && feature.hops.iter().all(|hop| exists(hop.link()))
                && match feature.value {
                    Value::Row | Value::Time => true,
                    Value::Column(at) | Value::Is(at, _) => at < columns().len(),
                }
        };
        if entity >= tables.len()
            || !tables.iter().flat_map(|table| &table.foreign_keys).all(key_fits)
            || Schema::new(tables.to_vec()) != self.schema
            || !self.features.iter().all(fits)
        {
            refuse!("the feature plan is damaged; fit the model again");
        }
        Ok(())
    }
}

/// A feature, as yet without a name, and its rank.
type Candidate = (Feature, u8);

struct Walk<'a> {
    schema: &'a Schema,
    settings: Settings,
    reached: HashSet<usize>,
    weighed: usize,
}

impl Walk<'_> {
    /// All that can be said of a row of `table` in so many hops, other than by going `back`.
    fn values(
        &mut self,
        table: usize,
        hops: usize,
        back: Option<Link>,
        nested: bool,
    ) -> Result<Vec<Candidate>> {
        let schema = self.schema;
        self.reached.insert(table);
        let mut found = Vec::new();
        for (at, column) in schema.tables()[table].columns.iter().enumerate() {
            found.push(leaf(Value::Column(at), column.kind.into()));
            let levels = (0..column.levels.len().max(column.open)).filter(|_| nested);
            found.extend(levels.map(|level| leaf(Value::Is(at, level), Output::Number)));
        }
        for link in schema.links_from(table).filter(|&link| Some(link) != back) {
            let mut values = Vec::from_iter(back.map(|_| leaf(Value::Row, Output::Identity)));
            if hops > 0 {
                values.extend(self.values(schema.key(link).parent, hops - 1, None, nested)?);
            }
            found.extend(values.iter().map(|value| behind(Hop::Parent(link), u8::from(nested), value)));
        }
        for link in schema.links_to(table).filter(|_| hops > 0) {
            found.extend(self.aggregates(link, hops - 1, nested)?);
        }
        self.weighed += 1 + found.len();
        if self.weighed > MAX_CANDIDATES {
            refuse!(
                "depth {} gives more than {MAX_CANDIDATES} recipes to choose from; lower it, or exclude columns",
                self.settings.depth
            );
        }
        Ok(found)
    }

    fn aggregates(&mut self, link: Link, hops: usize, nested: bool) -> Result<Vec<Candidate>> {
        let (child, history) = (&self.schema.tables()[link.0], self.schema.is_history(link));
        let mut values = vec![leaf(Value::Row, Output::Identity)];
        values.extend((history && child.time.is_none()).then(|| leaf(Value::Time, Output::Age)));
        values.extend(self.values(link.0, hops, Some(link), true)?);

        let mut found = Vec::new();
        for value in &values {
            let Feature { hops, output, .. } = &value.0;
            let subject = match (&hops[..], value.0.value) {
                ([], Value::Row) => Subject::Rows,
                ([], Value::Time) => Subject::Time,
                ([], Value::Column(at)) if child.time.as_ref() == Some(&child.columns[at].name) => {
                    Subject::Time
                }
                (_, Value::Is(..)) if hops.iter().all(|hop| matches!(hop, Hop::Parent(_))) => Subject::Level,
                _ => Subject::Value(*output),
            };
            let place =
                Place { history, nested, labels: child.horizon.is_some(), shared: keeps_changing(hops) };
            let choices = self.settings.primitives.choices(subject, place, self.settings.horizon);
            found.extend(choices.into_iter().map(|(function, over, rank)| {
                debug_assert!(!nested || !matches!(over, Over::Window(_)));
                behind(Hop::Children(link, function, over), rank, value)
            }));
        }
        Ok(found)
    }
}

/// Whether the hops go up to a parent and down to its children, of which there will be ever more.
pub(crate) fn keeps_changing(hops: &[Hop]) -> bool {
    hops.windows(2).any(|pair| matches!(pair, [Hop::Parent(_), Hop::Children(..)]))
}

fn leaf(value: Value, output: Output) -> Candidate {
    (Feature { name: String::new(), output, hops: Vec::new(), value }, 0)
}

fn behind(hop: Hop, rank: u8, (inner, inner_rank): &Candidate) -> Candidate {
    let output =
        if let Hop::Children(_, function, _) = hop { function.output(inner.output) } else { inner.output };
    let hops = [&[hop], &inner.hops[..]].concat();
    (Feature { name: String::new(), output, hops, value: inner.value }, rank + inner_rank)
}
