//! Names the features that a schema allows, and keeps those that the budget has room for.

use std::collections::{BTreeMap, HashSet};

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::error::refuse;
use crate::primitives::Primitives;
use crate::recipe::{Feature, Hop, Value};
use crate::schema::{Kind, Link, Reads, Schema};
use crate::time::Span;
use crate::walk::candidates;

/// The most hops from a row to a value.
pub const MAX_DEPTH: usize = 6;
/// The largest feature budget.
pub const MAX_FEATURES: usize = 10_000;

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
        let (candidates, reached) = candidates(&schema, settings)?;
        let tables = schema.tables().iter().enumerate().filter(|(at, _)| !reached.contains(at));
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
        let follow = |at: usize, hop: &Hop| {
            let from = match *hop {
                Hop::Parent(link) => link.0,
                Hop::Children(link, ..) => self.schema.key(link).parent,
            };
            (from == at).then(|| hop.table(&self.schema))
        };
        let fits = |feature: &Feature| {
            let columns = || &tables[feature.table(&self.schema, entity)].columns;
            feature.hops.len() <= MAX_DEPTH
                && feature.hops.iter().all(|hop| exists(hop.link()))
                && feature.hops.iter().try_fold(entity, follow).is_some()
                && match feature.value {
                    Value::Row | Value::Time => true,
                    Value::Column(at) | Value::Is(at, _) => at < columns().len(),
                }
        };
        if tables.get(entity).is_none_or(|table| table.primary_key.is_empty())
            || !tables.iter().flat_map(|table| &table.foreign_keys).all(key_fits)
            || Schema::new(tables.to_vec()) != self.schema
            || !self.features.iter().all(fits)
        {
            refuse!("the feature plan is damaged; fit the model again");
        }
        Ok(())
    }
}
