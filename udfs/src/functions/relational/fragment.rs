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
use crate::errors::at_planning;

const MAX_BYTES: usize = 4_000;
/// The parser does not count a chain such as `a + b + c` as nesting, but planning it recurses.
const MAX_DEPTH: usize = 50;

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
    if let ControlFlow::Break(problem) = Visit::visit(&expr, &mut Check { depth: 0 }) {
        return plan_err!("{option} {problem}; compute that in a view");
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

/// Finds what reaches beyond the rows of one window, or nests too deeply.
struct Check {
    depth: usize,
}

const FOREIGN: &str = "cannot hold a subquery, a window function or a parameter";

impl Visitor for Check {
    type Break = String;

    fn pre_visit_query(&mut self, _: &ast::Query) -> ControlFlow<String> {
        ControlFlow::Break(FOREIGN.into())
    }

    fn pre_visit_expr(&mut self, expr: &ast::Expr) -> ControlFlow<String> {
        self.depth += 1;
        ControlFlow::Break(match expr {
            _ if self.depth > MAX_DEPTH => format!("nests or chains more than {MAX_DEPTH} operators"),
            ast::Expr::Function(function) if function.over.is_some() => FOREIGN.into(),
            ast::Expr::Value(value) if matches!(value.value, ast::Value::Placeholder(_)) => FOREIGN.into(),
            _ => return ControlFlow::Continue(()),
        })
    }

    fn post_visit_expr(&mut self, _: &ast::Expr) -> ControlFlow<String> {
        self.depth -= 1;
        ControlFlow::Continue(())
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
