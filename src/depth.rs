//! Refuses expressions on which DataFusion's planner would overflow its stack. The parser's own limit counts
//! brackets, but not chains such as `a + b + c`.

use std::ops::ControlFlow;

use datafusion::common::{Result, plan_err};
use datafusion::sql::parser::{CopyToSource, Statement};
use datafusion::sql::sqlparser::ast::{Expr, Visit, Visitor};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Word};

const MAX_DEPTH: usize = 1000;
const MAX_CHAIN_TOKENS: usize = 20 * MAX_DEPTH;

pub(crate) fn checked(statement: Statement) -> Result<Statement> {
    if is_shallow(&statement) {
        return Ok(statement);
    }
    // Dropping it would recurse just as deep.
    std::mem::forget(statement);
    too_deep()
}

/// For before parsing, since a parser that meets a mistake drops what it has built.
pub(crate) fn check_tokens(tokens: &[TokenWithSpan]) -> Result<()> {
    // For each open bracket, the tokens of the present item of a list or branch of a CASE.
    let mut lengths = vec![0];
    for token in tokens {
        let innermost = lengths.len() - 1;
        match &token.token {
            Token::Whitespace(_) => {}
            Token::LParen | Token::LBracket => lengths.push(0),
            Token::RParen | Token::RBracket => lengths.truncate(innermost.max(1)),
            Token::Comma | Token::Word(Word { keyword: Keyword::WHEN | Keyword::SELECT, .. }) => {
                lengths[innermost] = 0
            }
            _ if lengths[innermost] == MAX_CHAIN_TOKENS => return too_deep(),
            _ => lengths[innermost] += 1,
        }
    }
    Ok(())
}

fn too_deep<T>() -> Result<T> {
    plan_err!(
        "an expression has more than {MAX_DEPTH} levels; use IN, or put its terms in brackets by groups"
    )
}

fn is_shallow(statement: &Statement) -> bool {
    match statement {
        Statement::Statement(statement) => fits(statement),
        Statement::CreateExternalTable(table) => {
            fits(&table.columns) && fits(&table.order_exprs) && fits(&table.constraints)
        }
        Statement::Explain(explain) => is_shallow(&explain.statement),
        Statement::CopyTo(copy) => match &copy.source {
            CopyToSource::Query(query) => fits(query),
            CopyToSource::Relation(_) => true,
        },
        _ => true,
    }
}

fn fits(node: &impl Visit) -> bool {
    node.visit(&mut Depth(0)).is_continue()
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
