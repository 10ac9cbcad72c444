//! What a query reads, told from its text alone. Its inputs need not exist yet.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    Expr, FunctionArg, FunctionArguments, ObjectName, Query, TableFactor, Visit, Visitor,
};

use super::Sql;
use super::arguments::Arguments;
use super::relations::{MODELS, is_string, spelling};
use crate::{Error, Result};

#[derive(Default)]
pub(crate) struct Mentions {
    /// The names that must be bound to datasets.
    pub(crate) tables: Vec<String>,
    /// Paths, URLs and addresses: of rows, prompts and schemas.
    pub(crate) paths: Vec<String>,
    pub(crate) models: Vec<String>,
    /// For each query that the visit is in, the names of its `WITH` clauses and how many of them are defined so far.
    own: Vec<(Vec<String>, usize)>,
}

impl Sql {
    pub(crate) fn mentions(&self) -> Result<Mentions> {
        let mut found = Mentions::default();
        self.text()?.statement()?.visit(&mut found).break_value().map_or(Ok(()), Err)?;
        Ok(found)
    }
}

impl Mentions {
    fn relation(&mut self, name: &ObjectName, arguments: Option<&[FunctionArg]>) -> Result<()> {
        let text = spelling(name);
        let Some(arguments) = arguments else {
            let mut own = self.own.iter().flat_map(|(names, defined)| names.iter().take(*defined));
            if is_string(name) || text.contains(['.', '/']) {
                self.paths.push(text);
            } else if !own.any(|own| own.eq_ignore_ascii_case(&text)) {
                self.tables.push(text);
            }
            return Ok(());
        };
        let function = text.to_ascii_lowercase();
        let is_model = MODELS.contains(&function.as_str());
        if !is_model && !function.starts_with("read_") {
            return Ok(());
        }
        let arguments = Arguments::new(&function, arguments)?;
        if is_model {
            self.models.extend(arguments.named.model(&Default::default())?.0.weights().into_iter().map(String::from));
            self.paths.extend(arguments.named.files());
        }
        match arguments.paths() {
            Some(paths) => self.paths.extend(paths),
            None => self.input(arguments.input)?,
        }
        Ok(())
    }

    /// A model's first argument. A subquery is visited like any other.
    fn input(&mut self, input: &Expr) -> Result<()> {
        match input {
            Expr::Nested(inner) => self.input(inner),
            Expr::Identifier(name) => self.relation(&vec![name.clone()].into(), None),
            Expr::CompoundIdentifier(name) => self.relation(&name.clone().into(), None),
            Expr::Function(call) if let FunctionArguments::List(list) = &call.args => {
                self.relation(&call.name, Some(&list.args))
            }
            _ => Ok(()),
        }
    }
}

impl Visitor for Mentions {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<Error> {
        let names = query.with.iter().flat_map(|with| &with.cte_tables).map(|table| table.alias.name.value.clone());
        self.own.push((names.collect(), usize::from(query.with.as_ref().is_some_and(|with| with.recursive))));
        ControlFlow::Continue(())
    }

    /// The first queries within a query are its `WITH` clauses, in order.
    fn post_visit_query(&mut self, _: &Query) -> ControlFlow<Error> {
        self.own.pop();
        if let Some((_, defined)) = self.own.last_mut() {
            *defined += 1;
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, table: &TableFactor) -> ControlFlow<Error> {
        let TableFactor::Table { name, args, .. } = table else { return ControlFlow::Continue(()) };
        self.relation(name, args.as_ref().map(|args| &*args.args))
            .map_or_else(ControlFlow::Break, ControlFlow::Continue)
    }
}
