//! Finds the table columns that a label is copied or computed from, so that none becomes its feature.

use std::collections::HashSet;

use datafusion::common::TableReference;
use datafusion::logical_expr::{Distinct, JoinType, LogicalPlan};

/// The columns of tables and views that the column at this position comes from, row by row. An
/// aggregate ends the search, since the rows that it summed are hidden by their time.
pub(super) fn sources(plan: &LogicalPlan, column: usize) -> Vec<(TableReference, String)> {
    let (mut found, mut waiting, mut seen) = (Vec::new(), vec![(plan, column)], HashSet::new());
    while let Some((plan, column)) = waiting.pop() {
        if !seen.insert((std::ptr::from_ref(plan), column)) {
            continue;
        }
        let name = || plan.schema().field(column).name().clone();
        match plan {
            LogicalPlan::TableScan(scan) => found.push((scan.table_name.clone(), name())),
            LogicalPlan::SubqueryAlias(alias) => {
                found.push((alias.alias.clone(), name()));
                waiting.push((&alias.input, column));
            }
            LogicalPlan::Projection(projection) => {
                let used = projection.expr[column].column_refs().into_iter();
                let positions = used.filter_map(|used| projection.input.schema().maybe_index_of_column(used));
                waiting.extend(positions.map(|at| (&*projection.input, at)));
            }
            LogicalPlan::Join(join) => {
                let right_only =
                    matches!(join.join_type, JoinType::RightSemi | JoinType::RightAnti | JoinType::RightMark);
                let left = if right_only { 0 } else { join.left.schema().fields().len() };
                let (side, at) =
                    if column < left { (&join.left, column) } else { (&join.right, column - left) };
                waiting.extend((at < side.schema().fields().len()).then_some((&**side, at)));
            }
            LogicalPlan::Distinct(Distinct::On(distinct)) => {
                let used = distinct.select_expr[column].column_refs().into_iter();
                let positions = used.filter_map(|used| distinct.input.schema().maybe_index_of_column(used));
                waiting.extend(positions.map(|at| (&*distinct.input, at)));
            }
            LogicalPlan::Union(union) => waiting.extend(union.inputs.iter().map(|input| (&**input, column))),
            // Any other node passes a column on under its name, if at all.
            other => {
                let passed = other.schema().qualified_field(column).into();
                let inputs = other.inputs().into_iter();
                waiting.extend(
                    inputs.filter_map(|input| Some((input, input.schema().maybe_index_of_column(&passed)?))),
                );
            }
        }
    }
    found
}
