//! Refuses expressions on which DataFusion's planner would overflow its stack. The parser's own limit counts
//! brackets, but not chains such as `a + b + c`.

use std::ops::ControlFlow;

use datafusion::common::{Result, plan_err};
use datafusion::sql::parser::{CopyToSource, Statement};
use datafusion::sql::sqlparser::ast::{Expr, Visit, Visitor};

const MAX_DEPTH: usize = 1000;

pub(crate) fn checked(statement: Statement) -> Result<Statement> {
    if is_shallow(&statement) {
        return Ok(statement);
    }
    // Dropping it would recurse just as deep.
    std::mem::forget(statement);
    plan_err!(
        "an expression has more than {MAX_DEPTH} levels; use IN, or put its terms in brackets by groups"
    )
}

fn is_shallow(statement: &Statement) -> bool {
    match statement {
        Statement::Statement(statement) => statement.visit(&mut Depth(0)).is_continue(),
        Statement::Explain(explain) => is_shallow(&explain.statement),
        Statement::CopyTo(copy) => match &copy.source {
            CopyToSource::Query(query) => query.visit(&mut Depth(0)).is_continue(),
            CopyToSource::Relation(_) => true,
        },
        _ => true,
    }
}

struct Depth(usize);

impl Visitor for Depth {
    type Break = ();

    fn pre_visit_expr(&mut self, _: &Expr) -> ControlFlow<()> {
        self.0 += 1;
        if self.0 > MAX_DEPTH { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }

    fn post_visit_expr(&mut self, _: &Expr) -> ControlFlow<()> {
        self.0 -= 1;
        ControlFlow::Continue(())
    }
}
