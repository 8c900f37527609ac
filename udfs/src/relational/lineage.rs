//! Finds the table columns that a query's column comes from: a label must not become its own feature,
//! nor a key a number.

use std::collections::HashSet;

use datafusion::common::TableReference;
use datafusion::logical_expr::{Distinct, Expr, JoinType, LogicalPlan};

/// The columns of tables and views that the column at this position is a copy of, or if `computed` is
/// made from row by row. An aggregate ends the search, unless it is of a table that `passes`.
pub(super) fn sources(
    plan: &LogicalPlan,
    column: usize,
    computed: bool,
    passes: &dyn Fn(&TableReference) -> bool,
) -> Vec<(TableReference, String)> {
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
            LogicalPlan::Projection(list) => waiting.extend(used(&list.expr[column], &list.input, computed)),
            LogicalPlan::Distinct(Distinct::On(list)) => {
                waiting.extend(used(&list.select_expr[column], &list.input, computed));
            }
            LogicalPlan::Join(join) => {
                let right_only =
                    matches!(join.join_type, JoinType::RightSemi | JoinType::RightAnti | JoinType::RightMark);
                let left = if right_only { 0 } else { join.left.schema().fields().len() };
                let (side, at) =
                    if column < left { (&join.left, column) } else { (&join.right, column - left) };
                waiting.extend((at < side.schema().fields().len()).then_some((&**side, at)));
            }
            LogicalPlan::Aggregate(groups)
                if let Some(at) =
                    (column + groups.aggr_expr.len()).checked_sub(groups.schema.fields().len()) =>
            {
                for (input, at) in used(&groups.aggr_expr[at], &groups.input, computed) {
                    found.extend(
                        sources(input, at, computed, passes).into_iter().filter(|(table, _)| passes(table)),
                    );
                }
            }
            LogicalPlan::Union(union) => waiting.extend(union.inputs.iter().map(|input| (&**input, column))),
            // Any other node passes a column on under its name, if at all.
            other => {
                let passed = Expr::Column(other.schema().qualified_field(column).into());
                waiting.extend(other.inputs().into_iter().flat_map(|input| used(&passed, input, false)));
            }
        }
    }
    found
}

fn used<'a>(expr: &Expr, input: &'a LogicalPlan, computed: bool) -> Vec<(&'a LogicalPlan, usize)> {
    match expr {
        Expr::Alias(alias) => used(&alias.expr, input, computed),
        _ if computed || matches!(expr, Expr::Column(_)) => {
            let positions =
                expr.column_refs().into_iter().filter_map(|c| input.schema().maybe_index_of_column(c));
            positions.map(|at| (input, at)).collect()
        }
        _ => Vec::new(),
    }
}
