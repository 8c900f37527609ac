//! Refuses statements on which DataFusion's planner would overflow its stack. The parser's own limit counts
//! brackets, but not chains such as `a + b + c`.

use std::ops::ControlFlow;

use datafusion::common::{Result, plan_err};
use datafusion::sql::parser::{CopyToSource, Statement};
use datafusion::sql::sqlparser::ast::{Expr, Visit, Visitor};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

const MAX_DEPTH: usize = 1000;
const MAX_ITEM_TOKENS: usize = 20 * MAX_DEPTH;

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

/// For before parsing, since a parser that meets a mistake drops what it has built.
pub(crate) fn check_tokens(tokens: &[TokenWithSpan]) -> Result<()> {
    // For each open bracket or CASE: the tokens of its present item, and the queries that it has joined.
    let mut open = vec![(0, 0)];
    for token in tokens {
        let innermost = open.len() - 1;
        let (length, joined) = &mut open[innermost];
        let keyword = if let Token::Word(word) = &token.token { word.keyword } else { Keyword::NoKeyword };
        match (&token.token, keyword) {
            (Token::Whitespace(_), _) => {}
            _ if *joined >= MAX_DEPTH => {
                return plan_err!(
                    "more than {MAX_DEPTH} queries are joined in a row; use VALUES, or put them in brackets by groups"
                );
            }
            _ if *length >= MAX_ITEM_TOKENS => {
                return plan_err!(
                    "an expression has more than {MAX_ITEM_TOKENS} tokens; use IN, or put its terms in brackets by groups"
                );
            }
            (Token::LParen | Token::LBracket, _) | (_, Keyword::CASE) => open.push((0, 0)),
            (Token::RParen | Token::RBracket, _) | (_, Keyword::END) => open.truncate(innermost.max(1)),
            (_, Keyword::UNION | Keyword::INTERSECT | Keyword::EXCEPT) => {
                (*length, *joined) = (0, *joined + 1)
            }
            (Token::Comma, _) | (_, Keyword::WHEN) => *length = 0,
            _ => *length += 1,
        }
    }
    Ok(())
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
