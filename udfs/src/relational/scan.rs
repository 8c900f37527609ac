//! Plans the reading of a related table.

use datafusion::arrow::datatypes::DataType;
use datafusion::catalog::Session;
use datafusion::common::{Column, Result, plan_err};
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use tabpfn_engine::ColumnIndex;
use tabpfn_relational::Kind;

use super::TableName;
use crate::errors::at_planning;
use crate::tables::locate;

/// Plans the `columns` of a table as it is now, under the names that `spec` has for them.
pub(super) async fn scan(
    name: &TableName,
    spec: &tabpfn_relational::Table,
    columns: &[String],
    session: &dyn Session,
) -> Result<LogicalPlan> {
    let table = match locate(name.0.clone(), session) {
        Some((schema, table)) => schema.table(&table).await?,
        None => None,
    };
    let Some(table) = table else {
        return plan_err!("the related table '{name}' does not exist; create a table or view of that name");
    };
    let fields = table.schema();
    let (index, mut selected) = (ColumnIndex::new(fields.fields()), Vec::new());
    for column in columns {
        let Some(field) = index.find(column).map_err(at_planning)?.map(|at| fields.field(at)) else {
            return plan_err!(
                "the table '{name}' no longer has the column '{column}'; its columns are {}",
                index.names()
            );
        };
        if let Some(was) = spec.columns.iter().find(|known| &known.name == column)
            && !still_fits(was, field.data_type())
        {
            let was = ["numbers", "text", "dates"][was.kind as usize];
            return plan_err!(
                "the column '{name}.{column}' held {was} and is now {}; cast it back in a view, or start over",
                field.data_type()
            );
        }
        selected.push(Expr::Column(Column::new_unqualified(field.name())).alias(column));
    }
    LogicalPlanBuilder::scan(name.0.clone(), provider_as_source(table), None)?.project(selected)?.build()
}

fn still_fits(column: &tabpfn_relational::Column, now: &DataType) -> bool {
    let fits =
        |now| now == column.kind || column.coded || (now, column.kind) == (Kind::Category, Kind::Instant);
    now.is_null() || Kind::of(now).is_some_and(fits)
}
