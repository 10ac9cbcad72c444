//! From text to one statement that can only read. It also refuses the clauses that DataFusion would parse and ignore.

use std::collections::HashSet;
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    BinaryOperator, DescribeAlias, Expr, GroupByExpr, Query, Select, SelectItem, SetExpr, SetOperator, SetQuantifier,
    Statement, TableFactor, UnaryOperator, Visit, Visitor,
};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Location, Token, TokenWithSpan, Tokenizer};

use super::precedence;
use crate::{Error, Result};

const ONLY_QUERIES: &str = "only a query can be run: SELECT, or DESCRIBE before one. To save its result, give -o.";

/// The words and signs of some SQL.
pub(super) struct Text {
    pub(super) tokens: Vec<TokenWithSpan>,
    /// Where the tokens end whose capitals have been mended, which happens to each only once.
    respelled: HashSet<Location>,
    /// Where names end that are no column, and may be an alias from their own `SELECT`.
    pub(super) aliases: HashSet<Location>,
}

impl Text {
    pub(super) fn new(sql: &str) -> Result<Self> {
        let tokens = Tokenizer::new(&GenericDialect, sql).tokenize_with_location();
        let mut tokens = tokens.map_err(|error| unreadable(error.into()))?;
        tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
        Ok(Self { tokens, respelled: HashSet::new(), aliases: HashSet::new() })
    }

    pub(super) fn is_word(&self, at: usize, text: &str) -> bool {
        matches!(&self.tokens[at].token, Token::Word(word) if word.value == text)
    }

    /// Says whether that changed the word.
    pub(super) fn respell(&mut self, at: usize, right: &str) -> bool {
        let TokenWithSpan { token: Token::Word(word), span } = &mut self.tokens[at] else { return false };
        let is_new = word.value != right && self.respelled.insert(span.end);
        if is_new {
            right.clone_into(&mut word.value);
        }
        is_new
    }

    pub(super) fn expression(&self) -> Result<Expr> {
        let mut parser = parser(self.tokens.clone());
        let mut expression = parser.parse_expr().map_err(unreadable)?;
        parser.expect_token(&Token::EOF).map_err(unreadable)?;
        precedence::mend(&mut expression);
        check(&expression)?;
        Ok(expression)
    }

    pub(super) fn statement(&self) -> Result<Statement> {
        use Keyword::{DESC, DESCRIBE, EXPLAIN, FROM, NoKeyword, SELECT, VALUES, WITH};
        let mut tokens = self.tokens.clone();
        let is_nested = |at: usize| tokens.get(at).is_some_and(|token| token.token == Token::LParen);
        let starts_query = |at| is_nested(at) || matches!(keyword(&tokens, at), SELECT | FROM | WITH | VALUES);
        match keyword(&tokens, 0) {
            // `DESCRIBE 'tx.csv'` is short for `DESCRIBE FROM 'tx.csv'`.
            DESCRIBE | DESC if !starts_query(1) => tokens.insert(1, TokenWithSpan::wrap(Token::make_keyword("FROM"))),
            DESCRIBE | DESC | NoKeyword => {}
            EXPLAIN => return Err(Error::Invalid("to see a query's plan, give --explain".into())),
            _ if starts_query(0) => {}
            _ => return Err(Error::Invalid(ONLY_QUERIES.into())),
        }
        let tokens = with_implied_selects(&tokens);
        let statements = parser(tokens).parse_statements().map_err(unreadable)?;
        let mut statement = match <[_; 1]>::try_from(statements) {
            Ok([statement]) => statement,
            Err(none) if none.is_empty() => return Err(Error::Invalid("the query is empty".into())),
            Err(_) => return Err(Error::Invalid("give one query at a time. WITH names a step of it.".into())),
        };
        precedence::mend(&mut statement);
        check(&statement)?;
        Ok(statement)
    }
}

fn keyword(tokens: &[TokenWithSpan], at: usize) -> Keyword {
    match tokens.get(at).map(|token| &token.token) {
        Some(Token::Word(word)) => word.keyword,
        _ => Keyword::NoKeyword,
    }
}

/// Puts `SELECT *` before each query that starts at `FROM` and has no `SELECT` after it.
fn with_implied_selects(tokens: &[TokenWithSpan]) -> Vec<TokenWithSpan> {
    use Keyword::{ALL, EXCEPT, FROM, INTERSECT, SELECT, UNION, VALUES, WITH};
    // For each open bracket: whether a `FROM` would start a query, and the last `FROM` that did.
    let (mut scopes, mut starts) = (vec![(true, None)], HashSet::new());
    for (at, token) in tokens.iter().enumerate() {
        let is_inner = scopes.len() > 1;
        let (is_open, start) = scopes.last_mut().expect("the outermost is never closed");
        match (&token.token, keyword(tokens, at)) {
            (Token::LParen, _) => scopes.push((matches!(keyword(tokens, at + 1), FROM | WITH), None)),
            (Token::RParen, _) if is_inner => drop(scopes.pop()),
            (_, UNION | EXCEPT | INTERSECT) => (*is_open, *start) = (keyword(tokens, at + 1) == FROM, None),
            (_, ALL) if keyword(tokens, at.wrapping_sub(1)) == UNION => *is_open = true,
            (_, FROM) if *is_open => {
                (*is_open, *start) = (false, Some(at));
                starts.insert(at);
            }
            (_, SELECT | VALUES) => {
                *is_open = false;
                start.take().map(|start| starts.remove(&start));
            }
            _ => {}
        }
    }
    let select = [Token::make_keyword("SELECT"), Token::Mul].map(TokenWithSpan::wrap);
    let implied = |at| if starts.contains(&at) { &select[..] } else { &[] };
    tokens.iter().enumerate().flat_map(|(at, token)| implied(at).iter().chain([token])).cloned().collect()
}

pub(super) fn parser(tokens: Vec<TokenWithSpan>) -> Parser<'static> {
    Parser::new(&GenericDialect).with_tokens_with_locations(tokens)
}

fn unreadable(error: ParserError) -> Error {
    Error::Invalid(match error {
        ParserError::TokenizerError(why) | ParserError::ParserError(why) => format!("cannot read the SQL. {why}"),
        ParserError::RecursionLimitExceeded => "the SQL is nested too deeply".into(),
    })
}

fn check(part: &impl Visit) -> Result<()> {
    part.visit(&mut Check).break_value().map_or(Ok(()), |why| Err(Error::Invalid(why)))
}

struct Check;

/// Each clause is whether it is present, and its name.
fn refuse<const N: usize>(clauses: [(bool, &str); N]) -> ControlFlow<String> {
    match clauses.into_iter().find(|(is_present, _)| *is_present) {
        Some((_, name)) => ControlFlow::Break(format!("{name} is not supported")),
        None => ControlFlow::Continue(()),
    }
}

/// DataFusion keeps or drops every copy of a row, where `EXCEPT ALL` and `INTERSECT ALL` should count them.
fn counts_copies(body: &SetExpr) -> bool {
    let SetExpr::SetOperation { left, op, set_quantifier, right } = body else { return false };
    let is_all = matches!(set_quantifier, SetQuantifier::All | SetQuantifier::AllByName);
    (is_all && !matches!(op, SetOperator::Union)) || counts_copies(left) || counts_copies(right)
}

/// Whether a condition has `NOT IN (SELECT …)` in either spelling. Within `OR`, DataFusion ignores its nulls.
fn excludes_subquery(condition: &Expr, is_negated: bool) -> bool {
    match condition {
        Expr::InSubquery { negated, .. } => *negated != is_negated,
        Expr::Nested(inner) => excludes_subquery(inner, is_negated),
        Expr::UnaryOp { op: UnaryOperator::Not, expr } => excludes_subquery(expr, !is_negated),
        Expr::BinaryOp { left, op: BinaryOperator::And | BinaryOperator::Or, right } => {
            excludes_subquery(left, is_negated) || excludes_subquery(right, is_negated)
        }
        _ => false,
    }
}

impl Visitor for Check {
    type Break = String;

    fn pre_visit_statement(&mut self, statement: &Statement) -> ControlFlow<String> {
        match statement {
            Statement::Query(_)
            | Statement::Explain { describe_alias: DescribeAlias::Describe | DescribeAlias::Desc, .. } => {
                ControlFlow::Continue(())
            }
            _ => ControlFlow::Break(ONLY_QUERIES.into()),
        }
    }

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<String> {
        refuse([
            (!query.locks.is_empty() || query.for_clause.is_some(), "FOR"),
            (query.settings.is_some(), "SETTINGS"),
            (query.format_clause.is_some(), "FORMAT"),
            (matches!(*query.body, SetExpr::Table(_)), "TABLE"),
            (counts_copies(&query.body), "ALL after EXCEPT or INTERSECT"),
        ])
    }

    fn pre_visit_select(&mut self, select: &Select) -> ControlFlow<String> {
        if select.into.is_some() {
            return ControlFlow::Break(ONLY_QUERIES.into());
        }
        let (GroupByExpr::All(modifiers) | GroupByExpr::Expressions(_, modifiers)) = &select.group_by;
        let picks_by_pattern = |item: &SelectItem| match item {
            SelectItem::Wildcard(options) | SelectItem::QualifiedWildcard(_, options) => options.opt_ilike.is_some(),
            _ => false,
        };
        refuse([
            (select.projection.iter().any(picks_by_pattern), "ILIKE after *"),
            (select.prewhere.is_some(), "PREWHERE"),
            (!select.connect_by.is_empty(), "CONNECT BY"),
            (!select.distribute_by.is_empty(), "DISTRIBUTE BY"),
            (!modifiers.is_empty(), "WITH after GROUP BY"),
        ])
    }

    fn pre_visit_expr(&mut self, expr: &Expr) -> ControlFlow<String> {
        match expr {
            Expr::BinaryOp { op: BinaryOperator::BitwiseXor, .. } => ControlFlow::Break(
                "^ is a power in some dialects and XOR in others. Write pow(a, b) or a XOR b.".into(),
            ),
            // DataFusion would take it for a regular expression that may match any part of the text.
            Expr::SimilarTo { .. } => {
                ControlFlow::Break("SIMILAR TO is not supported. Write LIKE or regexp_matches.".into())
            }
            Expr::BinaryOp { op: BinaryOperator::Or, .. } if excludes_subquery(expr, false) => ControlFlow::Break(
                "NOT IN (SELECT …) is not supported within OR. Write NOT EXISTS (SELECT … WHERE a = b).".into(),
            ),
            _ => ControlFlow::Continue(()),
        }
    }

    fn pre_visit_table_factor(&mut self, table: &TableFactor) -> ControlFlow<String> {
        // The parser takes this kind of join for an alias, and a join on nothing.
        if let TableFactor::Table { alias: Some(alias), .. } | TableFactor::Derived { alias: Some(alias), .. } = table {
            refuse([(alias.name.to_string().eq_ignore_ascii_case("positional"), "POSITIONAL JOIN")])?;
        }
        match table {
            TableFactor::Table { sample, with_ordinality, with_hints, partitions, .. } => refuse([
                (sample.is_some(), "TABLESAMPLE"),
                (*with_ordinality, "WITH ORDINALITY"),
                (!with_hints.is_empty(), "WITH after a table"),
                (!partitions.is_empty(), "PARTITION after a table"),
            ]),
            TableFactor::Derived { sample, .. } => refuse([(sample.is_some(), "TABLESAMPLE")]),
            _ => refuse([
                (matches!(table, TableFactor::Pivot { .. }), "PIVOT"),
                (matches!(table, TableFactor::Unpivot { .. }), "UNPIVOT"),
            ]),
        }
    }
}
