//! Prompt templates, which name columns as Python's `str.format` does.
//!
//! [`Template::bind`] checks every field against the columns and their types, so a mistake fails before any work.
//! Rendering keeps the template's text apart from the cells', and never reads a cell as a template.

mod cell;
mod number;
mod spec;
#[cfg(test)]
mod tests;
mod time;

use std::ops::Range;

use arrow::array::RecordBatch;
use arrow::datatypes::{Field, Schema};
use forebay_models::Piece;

use self::cell::Style;
pub(crate) use self::time::TimeStyle;
use crate::io::HIDDEN;

const BRACES: &str = "For a brace in the text, write {{ or }}.";

/// What is wrong with a prompt, or with one row's cell in it.
#[derive(Debug, thiserror::Error)]
#[error("prompt: {0}")]
pub struct Error(String);

/// A prompt whose braces have been checked.
#[derive(Clone, Debug)]
pub(crate) struct Template {
    parts: Vec<Part<String>>,
}

#[derive(Clone, Debug)]
enum Part<F> {
    Text(String),
    Field(F),
}

impl Template {
    /// Splits `text` into plain text and fields.
    pub(crate) fn parse(text: &str) -> Result<Self, Error> {
        let (mut parts, mut plain, mut rest) = (Vec::new(), String::new(), text);
        while let Some(brace) = rest.find(['{', '}']) {
            plain.push_str(&rest[..brace]);
            let (brace, after) = rest[brace..].split_at(1);
            if let Some(after) = after.strip_prefix(brace) {
                plain.push_str(brace);
                rest = after;
                continue;
            }
            let refuse = |what: &str| {
                let line = 1 + text[..text.len() - after.len()].matches('\n').count();
                Err(Error(format!("line {line} has {what}. {BRACES}")))
            };
            match after.split_once('}') {
                _ if brace == "}" => return refuse("a } that closes nothing"),
                None => return refuse("a { that never closes"),
                Some((field, _)) if field.contains('{') => return refuse("a { inside a field"),
                Some(("", _)) => return refuse("a {} that names no column"),
                Some((field, after)) => {
                    parts.extend([Part::Text(std::mem::take(&mut plain)), Part::Field(field.into())]);
                    rest = after;
                }
            }
        }
        parts.push(Part::Text(plain + rest));
        Ok(Self { parts })
    }

    /// Finds each field's column, and checks that its format suits the column's type.
    pub(crate) fn bind(&self, schema: &Schema) -> Result<Bound, Error> {
        let visible: Vec<&Field> =
            schema.fields().iter().map(AsRef::as_ref).filter(|field| !field.name().starts_with(HIDDEN)).collect();
        let (mut parts, mut columns) = (Vec::new(), Vec::new());
        for part in &self.parts {
            parts.push(match part {
                Part::Text(text) => Part::Text(text.clone()),
                Part::Field(written) => {
                    let refuse = |reason| Error(format!("{{{written}}}: {reason}"));
                    let (field, spec) = find_column(written, &visible).map_err(refuse)?;
                    if !columns.contains(field.name()) {
                        columns.push(field.name().clone());
                    }
                    Part::Field((field.name().clone(), Style::new(field, spec).map_err(refuse)?))
                }
            });
        }
        Ok(Bound { parts, columns })
    }
}

/// Splits `name:spec`. A name may hold colons itself, so the longest that is a column wins.
/// A name in other capitals will do if only one column has it.
fn find_column<'a>(written: &'a str, columns: &[&'a Field]) -> Result<(&'a Field, &'a str), String> {
    let splits = || {
        let at_colons = written.rmatch_indices(':').map(|(at, _)| (&written[..at], &written[at + 1..]));
        std::iter::once((written, "")).chain(at_colons)
    };
    let only = |same: fn(&str, &str) -> bool| {
        splits().find_map(|(name, spec)| {
            let mut matches = columns.iter().filter(|column| same(column.name(), name));
            matches.next().filter(|_| matches.next().is_none()).map(|&column| (column, spec))
        })
    };
    only(|a, b| a == b).or_else(|| only(|a, b| a.to_lowercase() == b.to_lowercase())).ok_or_else(|| {
        let name = written.split(':').next().unwrap_or(written);
        if ["!r", "!s", "!a"].iter().any(|conversion| name.ends_with(conversion)) {
            return "conversions such as !r are not supported. Leave it out.".into();
        }
        let found: Vec<_> = columns.iter().map(|column| column.name().as_str()).collect();
        format!("no column {name:?}; found {}. {BRACES}", found.join(", "))
    })
}

/// A template that fits a schema.
#[derive(Clone, Debug)]
pub(crate) struct Bound {
    parts: Vec<Part<(String, Style)>>,
    columns: Vec<String>,
}

impl Bound {
    /// The columns that the template uses, each once.
    pub(crate) fn columns(&self) -> &[String] {
        &self.columns
    }

    /// The prompt for one row. `batch` must have the [`columns`](Self::columns), with the types they were bound with.
    pub(crate) fn render(&self, batch: &RecordBatch, row: usize) -> Result<Rendered, Error> {
        let mut rendered = Rendered { text: String::new(), cells: Vec::new() };
        for part in &self.parts {
            match part {
                Part::Text(text) => rendered.text.push_str(text),
                Part::Field((name, style)) => {
                    let start = rendered.text.len();
                    let column = batch.schema_ref().fields().find(name).ok_or_else(|| "it is missing".to_owned());
                    column
                        .and_then(|(index, field)| style.write(field, batch.column(index), row, &mut rendered.text))
                        .map_err(|reason| Error(format!("column {name:?}: {reason}")))?;
                    rendered.cells.push(start..rendered.text.len());
                }
            }
        }
        Ok(rendered)
    }
}

/// One row's prompt.
#[derive(Clone, Debug)]
pub(crate) struct Rendered {
    text: String,
    /// The stretches of `text` that came from cells.
    cells: Vec<Range<usize>>,
}

impl Rendered {
    /// The whole prompt.
    pub(crate) fn text(&self) -> &str {
        &self.text
    }

    /// The prompt in stretches, by whether the template or a cell wrote them. None is empty.
    pub(crate) fn pieces(&self) -> Vec<Piece<'_>> {
        let (mut pieces, mut end) = (Vec::new(), 0);
        for cell in &self.cells {
            pieces.extend([Piece::Template(&self.text[end..cell.start]), Piece::Cell(&self.text[cell.clone()])]);
            end = cell.end;
        }
        pieces.push(Piece::Template(&self.text[end..]));
        pieces.retain(|piece| !matches!(piece, Piece::Template("") | Piece::Cell("")));
        pieces
    }
}
