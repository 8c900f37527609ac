//! Plans a table argument: a table, view or CTE name, `TABLE(name)`, or a bracketed query.

use std::sync::Arc;

use datafusion::catalog::{SchemaProvider, Session, TableFunctionArgs, TableFunctionImpl, TableProvider};
use datafusion::common::{Result, TableReference, plan_datafusion_err, plan_err};
use datafusion::logical_expr::planner::RelationPlannerContext;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder, TableSource, lit};
use datafusion::sql::sqlparser::ast::{
    Expr, FunctionArg, FunctionArgExpr, FunctionArguments, ObjectName, TableFactor,
};
use futures::FutureExt;

/// DataFusion fetches a statement's tables before it plans, and does not see names among a call's
/// arguments. A table function is handed the live catalog, so this one fetches them.
pub(crate) const LOOKUP_FUNCTION: &str = "tabpfn_table";

pub(crate) fn plan_table(argument: Expr, context: &mut dyn RelationPlannerContext) -> Result<LogicalPlan> {
    let parts = match argument {
        Expr::Subquery(subquery) => {
            return context.plan(TableFactor::Derived {
                lateral: false,
                subquery,
                alias: None,
                sample: None,
            });
        }
        Expr::Nested(inner) => return plan_table(*inner, context),
        Expr::Identifier(name) => vec![name],
        Expr::CompoundIdentifier(parts) => parts,
        Expr::Function(ref function)
            if function.name.to_string().eq_ignore_ascii_case("table")
                && let FunctionArguments::List(list) = &function.args
                && let [FunctionArg::Unnamed(FunctionArgExpr::Expr(inner))] = &list.args[..] =>
        {
            return plan_table(inner.clone(), context);
        }
        other => {
            return plan_err!(
                "{other} is not a table; give a table's name without quotes, or a SELECT in brackets such as \
                 (SELECT * FROM 'file.csv')"
            );
        }
    };
    let name = ObjectName::from(parts);
    let already_known = context.plan(TableFactor::Table {
        name: name.clone(),
        alias: None,
        args: None,
        with_hints: Vec::new(),
        version: None,
        with_ordinality: false,
        partitions: Vec::new(),
        json_path: None,
        sample: None,
        index_hints: Vec::new(),
    });
    already_known.or_else(|_| {
        let table = context.object_name_to_table_reference(name)?;
        let source = session_table(&table, context)?;
        LogicalPlanBuilder::scan(table, source, None)?.build()
    })
}

/// A table or view of the session. A CTE of the same name does not stand in for it.
pub(crate) fn session_table(
    table: &TableReference,
    context: &dyn RelationPlannerContext,
) -> Result<Arc<dyn TableSource>> {
    context.context_provider().get_table_function_source(LOOKUP_FUNCTION, vec![lit(table.to_quoted_string())])
}

#[derive(Debug)]
pub(crate) struct Lookup;

impl TableFunctionImpl for Lookup {
    fn call_with_args(&self, call: TableFunctionArgs) -> Result<Arc<dyn TableProvider>> {
        let [datafusion::logical_expr::Expr::Literal(name, _)] = call.exprs() else {
            return plan_err!("{LOOKUP_FUNCTION} takes a table's name");
        };
        // Planning cannot wait, so files and remote catalogs are left to DataFusion's own look-up.
        let place = locate(name.to_string().into(), call.session())
            .filter(|(schema, table)| schema.table_exist(table));
        let found =
            place.and_then(|(schema, table)| schema.table(&table).now_or_never()).transpose()?.flatten();
        found.ok_or_else(|| {
            plan_datafusion_err!(
                "table {name} not found; for a file or a remote catalog write (SELECT * FROM {name})"
            )
        })
    }
}

/// The schema that a table would be in, and its name there.
pub(crate) fn locate(
    table: TableReference,
    session: &dyn Session,
) -> Option<(Arc<dyn SchemaProvider>, Arc<str>)> {
    let defaults = &session.config_options().catalog;
    let full = table.resolve(&defaults.default_catalog, &defaults.default_schema);
    Some((session.catalog_list().catalog(&full.catalog)?.schema(&full.schema)?, full.table))
}
