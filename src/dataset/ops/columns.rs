//! Choosing, naming and computing columns.

use std::collections::HashSet;

use datafusion::execution::SessionState;
use datafusion::logical_expr::{self as df, ident};

use super::strings;
use crate::dataset::frame::{Frame, is_hidden};
use crate::dataset::{Dataset, Expr, Step};
use crate::io::HIDDEN;
use crate::{Error, Result};

impl Dataset {
    /// Keeps these columns, in this order.
    pub fn select(self, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.then(Step::Select(strings(columns)))
    }

    /// Keeps all columns but these.
    pub fn drop_columns(self, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.then(Step::Drop(strings(columns)))
    }

    /// Gives columns new names, all at once, so that two can swap theirs.
    pub fn rename_columns(self, names: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>) -> Self {
        self.then(Step::Rename(names.into_iter().map(|(old, new)| (old.into(), new.into())).collect()))
    }

    /// Computes a column. It takes the place of the one of that name, or else comes last.
    pub fn with_column(self, name: impl Into<String>, value: impl Into<Expr>) -> Self {
        self.then(Step::WithColumn(name.into(), value.into()))
    }
}

impl Frame {
    pub(in crate::dataset) fn select(self, names: &[String]) -> Result<Self> {
        if names.is_empty() {
            return Err(Error::Invalid("select at least one column".into()));
        }
        if let Some(name) = repeated(names) {
            return Err(Error::Invalid(format!("the column \"{name}\" is selected twice")));
        }
        let mut kept = self.named(names, "Select from those.")?;
        kept.extend(self.columns(is_hidden));
        self.project(kept)
    }

    pub(in crate::dataset) fn drop_columns(self, names: &[String]) -> Result<Self> {
        self.named(names, "Drop some of those.")?;
        if self.fields().all(|field| names.contains(field.name())) {
            return Err(Error::Invalid("that would drop every column. Keep at least one.".into()));
        }
        self.retain(|name| !names.iter().any(|dropped| dropped == name))
    }

    pub(in crate::dataset) fn rename(self, names: &[(String, String)]) -> Result<Self> {
        self.named(names.iter().map(|(old, _)| old), "Rename some of those.")?;
        let renamed = self.fields().map(|field| {
            let new = names.iter().find(|(old, _)| old == field.name()).map_or(field.name(), |(_, new)| new);
            (new.clone(), ident(field.name()))
        });
        let mut columns = aliased(renamed.collect(), "Choose another name.")?;
        columns.extend(self.columns(is_hidden));
        self.project(columns)
    }

    pub(in crate::dataset) fn with_column(self, name: &str, value: &Expr, session: &SessionState) -> Result<Self> {
        let (value, _) = self.expression(value, "compute", session)?;
        self.assign(vec![(name.into(), value)])
    }

    /// Puts each value in the place of the column of its name, or else last.
    pub(super) fn assign(self, mut values: Vec<(String, df::Expr)>) -> Result<Self> {
        let mut columns = Vec::from_iter(self.fields().map(|field| {
            let new = values.iter().position(|(name, _)| name == field.name());
            new.map_or_else(|| (field.name().clone(), ident(field.name())), |index| values.remove(index))
        }));
        columns.extend(values);
        let mut columns = aliased(columns, "Choose another name.")?;
        columns.extend(self.columns(is_hidden));
        self.project(columns)
    }

    /// Columns that the user named.
    pub(super) fn named<'a>(&self, names: impl IntoIterator<Item = &'a String>, advice: &str) -> Result<Vec<df::Expr>> {
        names.into_iter().map(|name| self.column(name, advice)).collect()
    }
}

/// The columns of a result, under their names. `advice` is for when two are the same.
pub(super) fn aliased(columns: Vec<(String, df::Expr)>, advice: &str) -> Result<Vec<df::Expr>> {
    check_names(columns.iter().map(|(name, _)| name), advice)?;
    let alias = |(name, value): (String, df::Expr)| match value.try_as_col() {
        Some(column) if column.name == name && column.relation.is_none() => value,
        _ => value.alias(name),
    };
    Ok(columns.into_iter().map(alias).collect())
}

/// Refuses names that a result's columns cannot have.
pub(in crate::dataset) fn check_names<'a>(
    names: impl IntoIterator<Item = &'a String> + Clone,
    advice: &str,
) -> Result<()> {
    if let Some(name) = names.clone().into_iter().find(|name| is_hidden(name)) {
        return Err(Error::Invalid(format!("names that start with {HIDDEN} are reserved, so {name:?} cannot be used")));
    }
    repeated(names).map_or(Ok(()), |name| Err(Error::Invalid(format!("two columns would be named {name:?}. {advice}"))))
}

fn repeated<'a>(names: impl IntoIterator<Item = &'a String>) -> Option<&'a String> {
    let mut seen = HashSet::new();
    names.into_iter().find(|&name| !seen.insert(name))
}
