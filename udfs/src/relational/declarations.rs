//! The tables whose keys a session has declared.

use std::collections::BTreeMap;
use std::fmt::{Display, Formatter};
use std::sync::Arc;

use datafusion::common::{Result, TableReference, plan_datafusion_err};
use datafusion::logical_expr::planner::RelationPlannerContext;
use datafusion::logical_expr::{LogicalPlan, TableSource};
use parking_lot::RwLock;
use serde::{Deserialize, Serialize};

use super::lineage;
use crate::call::Call;
use crate::tables::session_table;

#[derive(Debug, Default)]
pub(crate) struct Declarations(pub RwLock<BTreeMap<TableName, Declaration>>);

impl Declarations {
    /// The columns of `rows` that are copies of a declared key or of an excluded column.
    pub fn keys_in(&self, rows: &LogicalPlan, call: &mut Call) -> Vec<String> {
        let (declared, context) = (self.0.read(), &*call.context());
        let is_key = |(table, column): (TableReference, String)| {
            declared.get(&TableName::new(table, context)).is_some_and(|table| {
                let foreign = table.foreign_keys.iter().flat_map(|(columns, _)| columns);
                let mut hidden = table.primary_key.iter().chain(foreign).chain(&table.exclude);
                // A time that is part of the key is still a time.
                hidden.any(|name| name == &column) && table.time.as_ref() != Some(&column)
            })
        };
        let columns = rows.schema().fields().iter().enumerate().filter(|_| !declared.is_empty());
        let keys =
            columns.filter(|(at, _)| lineage::sources(rows, *at, false, &|_| false).into_iter().any(is_key));
        keys.map(|(_, field)| field.name().clone()).collect()
    }
}

/// What `tabpfn_relate` said of a table. Columns are spelled as the table spelled them.
#[derive(Clone, Debug)]
pub(crate) struct Declaration {
    pub primary_key: Vec<String>,
    pub time: Option<String>,
    pub foreign_keys: Vec<(Vec<String>, TableName)>,
    pub exclude: Vec<String>,
    /// Each with the levels whose shares are wanted.
    pub categorical: BTreeMap<String, Vec<String>>,
}

/// A table's name without the default catalog and schema, so that each table has just one.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", from = "String")]
pub(crate) struct TableName(pub TableReference);

impl TableName {
    pub fn new(table: TableReference, context: &dyn RelationPlannerContext) -> Self {
        let defaults = &context.context_provider().options().catalog;
        let full = table.resolve(&defaults.default_catalog, &defaults.default_schema);
        Self(match (*full.catalog == defaults.default_catalog, *full.schema == defaults.default_schema) {
            (true, true) => TableReference::bare(full.table),
            (true, false) => TableReference::partial(full.schema, full.table),
            (false, _) => full.into(),
        })
    }

    /// The table that `text` names, as SQL would read it or else letter for letter.
    pub fn find(text: &str, context: &dyn RelationPlannerContext) -> Result<Self> {
        let [as_sql, literal] = Self::readings(text, context);
        match as_sql.source(context) {
            Ok(_) => Ok(as_sql),
            Err(error) => literal.source(context).map(|_| literal).map_err(|_| error),
        }
    }

    pub fn readings(text: &str, context: &dyn RelationPlannerContext) -> [Self; 2] {
        [TableReference::parse_str(text), TableReference::bare(text)].map(|table| Self::new(table, context))
    }

    pub fn source(&self, context: &dyn RelationPlannerContext) -> Result<Arc<dyn TableSource>> {
        session_table(&self.0, context).map_err(|_| {
            plan_datafusion_err!(
                "there is no table or view '{self}'; give a file, a query or a remote table a name with CREATE VIEW"
            )
        })
    }
}

impl Display for TableName {
    fn fmt(&self, f: &mut Formatter) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

impl From<TableName> for String {
    fn from(name: TableName) -> Self {
        name.0.to_quoted_string()
    }
}

impl From<String> for TableName {
    fn from(quoted: String) -> Self {
        Self(quoted.into())
    }
}
