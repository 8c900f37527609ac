//! `CREATE MODEL`, `DROP MODEL` and `SHOW MODELS`, which DataFusion cannot plan, as calls of our functions.

use std::sync::Arc;

use datafusion::common::{Result, internal_err, not_impl_err, plan_datafusion_err, plan_err};
use datafusion::dataframe::DataFrame;
use datafusion::datasource::MemTable;
use datafusion::prelude::SessionContext;
use datafusion::sql::parser::{DFParserBuilder, Statement};
use datafusion::sql::sqlparser::ast::{
    self, Expr, FunctionArg, FunctionArgOperator, Ident, SetExpr, TableFactor, TableFunctionArgs, Value,
};
use datafusion::sql::sqlparser::dialect::{Dialect, dialect_from_str};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Location, Span, Token, TokenWithSpan, Tokenizer};

/// Plans one statement like [`SessionContext::sql`], and also accepts
///
/// - `CREATE [OR REPLACE] MODEL m [OPTIONS (target = 'y', ...)] AS query`
/// - `DROP MODEL [IF EXISTS] m`
/// - `SHOW MODELS`
///
/// Like DataFusion's own DDL, these three have taken effect when this function returns. The frame holds
/// their summary rows.
pub async fn sql(ctx: &SessionContext, sql: &str) -> Result<DataFrame> {
    let mut script = Script::new(sql);
    let Some(parsed) = script.next_statement(ctx)? else {
        return plan_err!("No SQL statements were provided in the query string");
    };
    let runs_now = script.was_model_statement && !matches!(parsed, Statement::Explain(_));
    if script.next_statement(ctx)?.is_some() {
        return not_impl_err!("sql() takes a single statement; read several with Script");
    }
    let frame = ctx.execute_logical_plan(ctx.state().statement_to_plan(parsed).await?).await?;
    if !runs_now {
        return Ok(frame);
    }
    let schema = Arc::clone(frame.schema().inner());
    ctx.read_table(Arc::new(MemTable::try_new(schema, vec![frame.collect().await?])?))
}

/// Parses SQL text one statement at a time, so that each can run before a mistake in the next is found.
#[derive(Debug)]
pub struct Script<'a> {
    rest: &'a str,
    rest_starts_at: Location,
    line: u64,
    was_model_statement: bool,
}

impl<'a> Script<'a> {
    /// Starts at the beginning of `text`.
    pub fn new(text: &'a str) -> Self {
        Self { rest: text, rest_starts_at: Location::new(1, 1), line: 1, was_model_statement: false }
    }

    /// The line, from 1, on which the statement that was last returned or refused starts.
    pub fn line(&self) -> u64 {
        self.line
    }

    /// The next statement, in the session's present dialect. A model statement comes back as a `SELECT`,
    /// which takes effect when its rows are read.
    pub fn next_statement(&mut self, ctx: &SessionContext) -> Result<Option<Statement>> {
        let options = ctx.state_ref().read().config_options().sql_parser.clone();
        let dialect = dialect_from_str(options.dialect)
            .ok_or_else(|| plan_datafusion_err!("Unsupported SQL dialect: {}", options.dialect))?;
        let (dialect, depth) = (dialect.as_ref(), options.recursion_limit.get());
        let parse = |tokens: Vec<TokenWithSpan>| {
            let builder = DFParserBuilder::new(tokens).with_dialect(dialect).with_recursion_limit(depth);
            builder.build()?.parse_statements().map(|mut statements| statements.pop_front())
        };

        while !self.rest.is_empty() {
            let mut tokens = self.take_tokens(dialect)?;
            crate::depth::check_tokens(&tokens)?;
            let mut parser =
                Parser::new(dialect).with_recursion_limit(depth).with_tokens_with_locations(tokens.clone());
            skip_explain(&mut parser)?;
            let explain_tokens = parser.index();
            let call = parse_model_statement(&mut parser)?;
            self.was_model_statement = call.is_some();
            if let Some(call) = &call {
                let select = format!("SELECT * FROM {}", call.function);
                tokens.truncate(explain_tokens);
                tokens.extend(
                    Tokenizer::new(dialect, &select).tokenize_with_location().map_err(ParserError::from)?,
                );
            }
            if let Some(mut statement) = parse(tokens)? {
                if let Some(call) = call {
                    set_arguments(&mut statement, call.arguments)?;
                }
                return crate::depth::checked(statement).map(Some);
            }
        }
        Ok(None)
    }

    /// Consumes the text up to and including the next semicolon outside strings and comments.
    fn take_tokens(&mut self, dialect: &dyn Dialect) -> Result<Vec<TokenWithSpan>, ParserError> {
        // Tokenizing all the rest for every statement would take quadratic time on a long script.
        let mut window = 256;
        let (mut tokens, outcome) = loop {
            let text = &self.rest[..self.rest.ceil_char_boundary(window)];
            let mut tokens = Vec::new();
            let outcome = Tokenizer::new(dialect, text).tokenize_with_location_into_buf(&mut tokens);
            if let Some(end) = tokens.iter().position(|token| token.token == Token::SemiColon) {
                tokens.truncate(end + 1);
                self.rest = &self.rest[offset_of(text, tokens[end].span.end)..];
                break (tokens, Ok(()));
            }
            if text.len() == self.rest.len() {
                self.rest = "";
                break (tokens, outcome);
            }
            window *= 2;
        };

        let origin = self.rest_starts_at;
        let in_script = |at: Location| match at.line {
            1 => Location::new(origin.line, origin.column + at.column - 1),
            line => Location::new(origin.line + line - 1, at.column),
        };
        for token in &mut tokens {
            token.span = Span::new(in_script(token.span.start), in_script(token.span.end));
        }
        self.rest_starts_at = tokens.last().map_or(origin, |token| token.span.end);
        let first = tokens.iter().find(|token| !matches!(token.token, Token::Whitespace(_)));
        self.line = first.map_or(self.rest_starts_at, |token| token.span.start).line;
        outcome.map(|()| tokens).map_err(|mut error| {
            error.location = in_script(error.location);
            error.into()
        })
    }
}

fn offset_of(text: &str, at: Location) -> usize {
    let line_start: usize = text.split_inclusive('\n').take(at.line as usize - 1).map(str::len).sum();
    line_start + text[line_start..].chars().take(at.column as usize - 1).map(char::len_utf8).sum::<usize>()
}

struct Call {
    function: &'static str,
    arguments: Vec<FunctionArg>,
}

fn skip_explain(parser: &mut Parser) -> Result<(), ParserError> {
    if parser.parse_keyword(Keyword::EXPLAIN) {
        parser.maybe_parse(|parser| parser.parse_utility_options())?;
        while parser.parse_one_of_keywords(&[Keyword::ANALYZE, Keyword::VERBOSE]).is_some() {}
        if parser.parse_keyword(Keyword::FORMAT) {
            parser.advance_token();
        }
    }
    Ok(())
}

fn parse_model_statement(parser: &mut Parser) -> Result<Option<Call>, ParserError> {
    let replace = parse_words(parser, &["CREATE", "OR", "REPLACE", "MODEL"]);
    let call = if replace || parse_words(parser, &["CREATE", "MODEL"]) {
        if parse_words(parser, &["IF", "NOT", "EXISTS"]) {
            let advice = "CREATE MODEL takes no IF NOT EXISTS; use CREATE OR REPLACE MODEL";
            return Err(ParserError::ParserError(advice.to_owned()));
        }
        let model = parse_model_name(parser)?;
        let options = parse_options(parser)?;
        parser.expect_keyword_is(Keyword::AS)?;
        let mut arguments = vec![model, positional(Expr::Subquery(parser.parse_query()?))];
        arguments.extend(options);
        arguments.push(flag("replace", replace));
        Call { function: "tabpfn_fit", arguments }
    } else if parse_words(parser, &["DROP", "MODEL"]) {
        let if_exists = flag("if_exists", parse_words(parser, &["IF", "EXISTS"]));
        Call { function: "tabpfn_drop", arguments: vec![parse_model_name(parser)?, if_exists] }
    } else if parse_words(parser, &["SHOW", "MODELS"]) {
        Call { function: "tabpfn_models", arguments: Vec::new() }
    } else {
        return Ok(None);
    };
    match parser.peek_token() {
        end if matches!(end.token, Token::SemiColon | Token::EOF) => Ok(Some(call)),
        other => parser.expected("end of statement", other),
    }
}

/// Like `Parser::parse_keywords`, for words that sqlparser does not know.
fn parse_words(parser: &mut Parser, words: &[&str]) -> bool {
    let found = words.iter().enumerate().all(|(n, expected)| {
        matches!(&parser.peek_nth_token_ref(n).token,
            Token::Word(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case(expected))
    });
    if found {
        words.iter().for_each(|_| parser.advance_token());
    }
    found
}

fn parse_model_name(parser: &mut Parser) -> Result<FunctionArg, ParserError> {
    let name = parser.parse_identifier()?;
    let name = if name.quote_style.is_some() { name.value } else { name.value.to_lowercase() };
    Ok(positional(Expr::value(Value::SingleQuotedString(name))))
}

fn parse_options(parser: &mut Parser) -> Result<Vec<FunctionArg>, ParserError> {
    if !parser.parse_keyword(Keyword::OPTIONS) {
        return Ok(Vec::new());
    }
    let option = |parser: &mut Parser| {
        let name = parser.parse_identifier()?;
        _ = parser.consume_token(&Token::Eq) || parser.consume_token(&Token::RArrow);
        Ok(named(name, parser.parse_expr()?))
    };
    parser.expect_token(&Token::LParen)?;
    let options = parser.parse_comma_separated0(option, Token::RParen)?;
    parser.expect_token(&Token::RParen)?;
    Ok(options)
}

fn positional(value: Expr) -> FunctionArg {
    FunctionArg::Unnamed(value.into())
}

fn named(name: Ident, value: Expr) -> FunctionArg {
    FunctionArg::Named { name, arg: value.into(), operator: FunctionArgOperator::RightArrow }
}

fn flag(name: &str, value: bool) -> FunctionArg {
    named(Ident::new(name), Expr::value(Value::Boolean(value)))
}

/// Turns `[EXPLAIN] SELECT * FROM f` into `[EXPLAIN] SELECT * FROM f(arguments)`.
fn set_arguments(statement: &mut Statement, arguments: Vec<FunctionArg>) -> Result<()> {
    if let Statement::Explain(explain) = statement {
        return set_arguments(&mut explain.statement, arguments);
    }
    if let Statement::Statement(statement) = statement
        && let ast::Statement::Query(query) = statement.as_mut()
        && let SetExpr::Select(select) = query.body.as_mut()
        && let [from] = select.from.as_mut_slice()
        && let TableFactor::Table { args, .. } = &mut from.relation
    {
        *args = Some(TableFunctionArgs { args: arguments, settings: None });
        return Ok(());
    }
    internal_err!("a model statement was not rewritten to a SELECT")
}
