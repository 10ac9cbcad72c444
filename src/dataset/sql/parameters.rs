//! `$name` in a query. It is replaced once the text has been split into tokens, so a value can only ever be a constant.

use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};
use serde_json::Value;

use super::Sql;
use super::syntax::Text;
use crate::{Error, Result};

impl Sql {
    /// The query, with each parameter's value in its place.
    pub(super) fn text(&self) -> Result<Text> {
        let mut text = Text::new(&self.query)?;
        for token in std::mem::take(&mut text.tokens) {
            let Some(name) = parameter(&token) else {
                text.tokens.push(token);
                continue;
            };
            let refuse = |why: &str| Error::Invalid(format!("the query names the parameter ${name}, which {why}"));
            let value = self.params.get(name).ok_or_else(|| refuse("has no value"))?;
            let constant = constant(value).ok_or_else(|| refuse("must be text, a number, true, false or a list"))?;
            text.tokens.extend(constant.into_iter().map(|part| TokenWithSpan::new(part, token.span)));
        }
        Ok(text)
    }

    /// Drops the parameters that the query does not name.
    pub(crate) fn forget_unused_params(&mut self) -> Result<()> {
        let tokens = Text::new(&self.query)?.tokens;
        self.params.retain(|name, _| tokens.iter().any(|token| parameter(token) == Some(name)));
        Ok(())
    }
}

fn parameter(token: &TokenWithSpan) -> Option<&str> {
    if let Token::Placeholder(text) = &token.token { text.strip_prefix('$') } else { None }
}

fn constant(value: &Value) -> Option<Vec<Token>> {
    Some(match value {
        Value::Null => vec![Token::make_keyword("NULL")],
        Value::Bool(value) => vec![Token::make_keyword(if *value { "TRUE" } else { "FALSE" })],
        Value::String(text) => vec![Token::SingleQuotedString(text.clone())],
        Value::Number(number) => match number.to_string().strip_prefix('-') {
            Some(digits) => vec![Token::LParen, Token::Minus, Token::Number(digits.into(), false), Token::RParen],
            None => vec![Token::Number(number.to_string(), false)],
        },
        Value::Array(items) => {
            let items = items.iter().map(constant).collect::<Option<Vec<_>>>()?.join(&Token::Comma);
            [vec![Token::LBracket], items, vec![Token::RBracket]].concat()
        }
        Value::Object(_) => return None,
    })
}
