//! Plans the text of an option as one expression over a table's columns.

use std::ops::ControlFlow;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema, Result, plan_datafusion_err, plan_err};
use datafusion::logical_expr::Expr;
use datafusion::sql::sqlparser::ast::{self, Ident, Visit, VisitMut, Visitor, VisitorMut};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;
use tabpfn_engine::ColumnIndex;

use crate::call::Call;
use crate::compute::at_planning;

/// Long chains of operators nest deeply without the parser counting it.
const MAX_BYTES: usize = 4_000;

/// The expression's columns have no qualifier.
pub(super) fn fragment(call: &mut Call, option: &'static str, table: &DFSchema) -> Result<Option<Expr>> {
    let Some(text) = call.option::<String>(option)? else { return Ok(None) };
    if text.len() > MAX_BYTES {
        return plan_err!("{option} is longer than {MAX_BYTES} bytes; compute part of it in a view");
    }
    let parse = || {
        let mut parser = Parser::new(&GenericDialect).try_with_sql(&text)?;
        let expr = parser.parse_expr()?;
        parser.expect_token(&Token::EOF).map(|_| expr)
    };
    let mut expr =
        parse().map_err(|error| plan_datafusion_err!("{option} must be one SQL expression: {error}"))?;
    if Visit::visit(&expr, &mut Foreign).is_break() {
        return plan_err!(
            "{option} cannot hold a subquery, a window function or a parameter; put it in a view"
        );
    }
    if let ControlFlow::Break(error) = VisitMut::visit(&mut expr, &mut Spelling(table, option)) {
        return Err(at_planning(error));
    }
    let unqualified = |expr| match expr {
        Expr::Column(column) => Ok(Transformed::yes(Expr::Column(Column::new_unqualified(column.name)))),
        other => Ok(Transformed::no(other)),
    };
    Ok(Some(call.context().sql_to_expr(expr, table)?.transform(unqualified)?.data))
}

/// Finds what reaches beyond the rows of one window.
struct Foreign;

impl Visitor for Foreign {
    type Break = ();

    fn pre_visit_query(&mut self, _: &ast::Query) -> ControlFlow<()> {
        ControlFlow::Break(())
    }

    fn pre_visit_expr(&mut self, expr: &ast::Expr) -> ControlFlow<()> {
        match expr {
            ast::Expr::Function(function) if function.over.is_some() => ControlFlow::Break(()),
            ast::Expr::Value(value) if matches!(value.value, ast::Value::Placeholder(_)) => {
                ControlFlow::Break(())
            }
            _ => ControlFlow::Continue(()),
        }
    }
}

/// Spells each column as the table does.
struct Spelling<'a>(&'a DFSchema, &'static str);

impl VisitorMut for Spelling<'_> {
    type Break = tabpfn_engine::Error;

    fn pre_visit_expr(&mut self, expr: &mut ast::Expr) -> ControlFlow<Self::Break> {
        let index = ColumnIndex::new(self.0.fields());
        let (found, name) = match expr {
            ast::Expr::Identifier(name) => (index.require(self.1, &name.value).map(Some), name),
            ast::Expr::CompoundIdentifier(parts) if parts.len() == 2 => {
                (index.find(&parts[1].value), &mut parts[1])
            }
            _ => return ControlFlow::Continue(()),
        };
        match found {
            Ok(at) => at.into_iter().for_each(|at| *name = Ident::with_quote('"', self.0.field(at).name())),
            Err(error) => return ControlFlow::Break(error),
        }
        ControlFlow::Continue(())
    }
}
