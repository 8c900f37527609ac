//! The declarations around one table, with the columns that their tables have now.

use std::collections::{BTreeMap, BTreeSet};

use datafusion::arrow::datatypes::{Field, SchemaRef};
use datafusion::common::{Result, plan_datafusion_err, plan_err};
use datafusion::logical_expr::planner::RelationPlannerContext;
use tabpfn_engine::{ColumnIndex, listed};
use tabpfn_relational::{Column, ForeignKey, Kind, Skipped, Table};

use super::{Declaration, Declarations, TableName};
use crate::errors::at_planning;

/// The entity comes first, and the other tables in the order of their names.
pub(crate) struct Snapshot {
    pub names: Vec<TableName>,
    pub fields: Vec<SchemaRef>,
    pub tables: Vec<Table>,
    pub skipped: Vec<Skipped>,
}

impl Snapshot {
    /// All the tables that foreign keys connect with `entity`.
    pub fn new(
        entity: &str,
        declarations: &Declarations,
        context: &dyn RelationPlannerContext,
    ) -> Result<Self> {
        let (entity, declared) = (TableName::find(entity, context)?, declarations.0.read().clone());
        if declared.get(&entity).is_none_or(|declaration| declaration.primary_key.is_empty()) {
            return plan_err!(
                "the entity '{entity}' needs a primary key; declare it in an earlier statement with \
                 tabpfn_relate('{entity}', primary_key => 'column')"
            );
        }
        let names = connected(entity, &declared);
        let mut snapshot = Self { names, fields: Vec::new(), tables: Vec::new(), skipped: Vec::new() };
        for name in snapshot.names.clone() {
            let Ok(source) = name.source(context) else {
                return plan_err!(
                    "the related table '{name}' is gone; create it again, or withdraw its declaration with \
                     tabpfn_relate('{name}', forget => true)"
                );
            };
            snapshot.add(&name, source.schema(), &declared)?;
        }
        Ok(snapshot)
    }

    fn add(
        &mut self,
        name: &TableName,
        schema: SchemaRef,
        declared: &BTreeMap<TableName, Declaration>,
    ) -> Result<()> {
        let (declaration, index) = (&declared[name], ColumnIndex::new(schema.fields()));
        let find = |column: &str| {
            index.find(column).map(|at| at.map(|at| schema.field(at).name())).map_err(at_planning)
        };
        let require = |column: &String| -> Result<String> {
            find(column)?.cloned().ok_or_else(|| {
                plan_datafusion_err!(
                    "the table '{name}' no longer has its declared column '{column}'; call tabpfn_relate again"
                )
            })
        };
        let mut table = Table {
            name: name.to_string(),
            primary_key: declaration.primary_key.iter().map(require).collect::<Result<_>>()?,
            time: declaration.time.as_ref().map(require).transpose()?,
            ..Table::default()
        };
        for (columns, parent) in &declaration.foreign_keys {
            let key = declared.get(parent).map_or(&[][..], |parent| &parent.primary_key);
            let Some(at) = self.names.iter().position(|name| name == parent).filter(|_| !key.is_empty())
            else {
                return plan_err!(
                    "'{name}' refers to '{parent}', which has no primary key; declare it with \
                     tabpfn_relate('{parent}', primary_key => 'column')"
                );
            };
            let is_misplaced = |(at, own): (usize, &String)| key.contains(own) && key[at] != *own;
            if key.len() != columns.len()
                || columns.iter().enumerate().any(is_misplaced) && columns.iter().all(|own| key.contains(own))
            {
                let (own, theirs) = (listed(columns), listed(key));
                return plan_err!(
                    "'{name}' refers to '{parent}' by {own}, but the primary key there is {theirs}"
                );
            }
            let columns = columns.iter().map(require).collect::<Result<_>>()?;
            table.foreign_keys.push(ForeignKey { columns, parent: at, gives_time: false });
        }

        let names = |column: &String, field: &Field| {
            find(column).is_ok_and(|found: Option<_>| found == Some(field.name()))
        };
        for field in schema.fields() {
            let mut keys =
                table.primary_key.iter().chain(table.foreign_keys.iter().flat_map(|key| &key.columns));
            let levels = declaration.categorical.iter().find(|(column, _)| names(column, field));
            let kind = match Kind::of(field.data_type()) {
                _ if declaration.exclude.iter().any(|column| names(column, field)) => {
                    Err("excluded".to_owned())
                }
                _ if table.time.as_ref() == Some(field.name()) => Ok(Kind::Instant),
                _ if keys.any(|key| key == field.name()) => Err("a key".to_owned()),
                kind => kind.ok_or_else(|| format!("of type {}", field.data_type())),
            };
            match kind {
                Ok(kind) => table.columns.push(Column {
                    coded: levels.is_some() && kind != Kind::Category,
                    levels: levels.map(|(_, levels)| levels.clone()).unwrap_or_default(),
                    ..Column::new(field.name(), if levels.is_some() { Kind::Category } else { kind })
                }),
                Err(why) => self.skipped.push(Skipped { name: format!("{name}.{}", field.name()), why }),
            }
        }
        self.tables.push(table);
        self.fields.push(schema);
        Ok(())
    }
}

fn connected(entity: TableName, declared: &BTreeMap<TableName, Declaration>) -> Vec<TableName> {
    let links = declared
        .iter()
        .flat_map(|(child, of)| of.foreign_keys.iter().map(move |(_, parent)| [child, parent]));
    let links: Vec<_> = links.filter(|[_, parent]| declared.contains_key(*parent)).collect();
    let (mut found, mut waiting) = (BTreeSet::from([&entity]), vec![&entity]);
    while let Some(table) = waiting.pop() {
        let neighbours = links.iter().filter(|link| link.contains(&table)).flatten();
        waiting.extend(neighbours.filter(|&&neighbour| found.insert(neighbour)));
    }
    std::iter::once(&entity).chain(found.into_iter().filter(|&name| name != &entity)).cloned().collect()
}
