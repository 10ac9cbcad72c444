//! A SQL query as the input of a dataset, and the dialect that every SQL string is read in.
//!
//! ```text
//! text ─syntax─▶ statement ─habits─▶ statement ─DataFusion, relations─▶ logical plan
//!      one query, which     DuckDB's spellings  paths go to our readers, and model
//!      can only read        become DataFusion's calls to the inference operator
//! ```

mod arguments;
mod functions;
mod habits;
mod mentions;
mod mistakes;
mod parameters;
mod precedence;
mod relations;
mod syntax;
#[cfg(test)]
mod tests;
mod using;

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use datafusion::common::DFSchema;
use datafusion::common::tree_node::Transformed;
use datafusion::error::DataFusionError;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, Extension, LogicalPlan};
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::ExprWithAlias;
use futures::FutureExt;
use serde::{Deserialize, Serialize};

pub(super) use self::functions::install;
use self::relations::Relations;
use self::syntax::Text;
use super::Dataset;
use super::frame::{Frame, is_hidden};
use super::inference::{InferenceNode, Operator};
use super::input::Input;
use super::lower::{Lowering, Wants};
use crate::engine::lock;
use crate::io::{CsvOptions, Format, HIDDEN};
use crate::tasks::{ModelOptions, read_text};
use crate::{Error, Result};

/// A query, with the datasets that it may name and the defaults for the files and models that it names.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Sql {
    /// One `SELECT`, or `DESCRIBE` before one. Nothing else is run.
    pub query: String,
    /// Datasets that `FROM` can name.
    pub tables: Vec<(String, Dataset)>,
    /// The constant that each `$name` stands for.
    pub params: serde_json::Map<String, serde_json::Value>,
    /// The format of each path in `FROM`. By default its extension decides.
    pub format: Option<Format>,
    /// How to read each path, where `read_csv(…)` does not say otherwise.
    pub csv: CsvOptions,
    /// The settings of each model, where its call does not say otherwise.
    pub options: ModelOptions,
}

impl Sql {
    /// A query that names only paths.
    pub fn new(query: impl Into<String>) -> Self {
        Self { query: query.into(), ..Self::default() }
    }

    /// The query that a file holds.
    pub fn read_query(path: &Path) -> Result<String> {
        Ok(read_text(path, "query")?.replace("\r\n", "\n"))
    }

    /// Lets the query name `dataset` in `FROM`.
    #[must_use]
    pub fn bind(mut self, name: impl Into<String>, dataset: Dataset) -> Self {
        self.tables.push((name.into(), dataset));
        self
    }

    pub(super) fn lower(&self, lowering: &Lowering, wants: Wants) -> Result<Frame> {
        let mut text = self.text()?;
        let wants = Wants {
            partitions: false,
            small_batches: wants.small_batches || relations::calls_a_model(&text.statement()?),
        };
        let relations = Arc::new(Relations::new(self.clone(), lowering.clone(), wants));
        let mut session = SessionState::clone(&lowering.session);
        session.register_relation_planner(relations.clone())?;
        session.config_mut().options_mut().sql_parser.collect_spans = true;

        let earlier_models = lock(&lowering.found).operators.len();
        let plan = loop {
            let mut statement = text.statement()?;
            habits::translate(&mut statement, &text)?;
            // Planning waits only for catalogs, and there is none.
            let planned = session.statement_to_plan(Statement::Statement(Box::new(statement))).now_or_never();
            match planned.ok_or_else(|| Error::bug("planning a query had to wait"))? {
                Ok(plan) => break plan,
                Err(error) if mistakes::mend(&error, &mut text) || using::mend(&error, &mut text).is_some() => {}
                Err(error) => return Err(mistakes::explain(error, &text, &relations.columns())),
            }
        };
        let plan = using::merge_keys(plan, &text)?;
        mistakes::check(&plan, &session).map_err(|error| mistakes::explain(error, &text, &relations.columns()))?;

        let (plan, operators) = with_own_operators(plan, lowering)?;
        let mut found = lock(&lowering.found);
        for replaced in found.operators.split_off(earlier_models) {
            found.meters.retain(|meter| !Arc::ptr_eq(meter, &replaced.meter));
        }
        found.meters.extend(operators.iter().map(|operator| Arc::clone(&operator.meter)));
        found.operators.extend(operators);
        drop(found);
        with_bare_names(Frame::new(plan))
    }
}

impl From<&str> for Sql {
    fn from(query: &str) -> Self {
        Self::new(query)
    }
}

impl From<String> for Sql {
    fn from(query: String) -> Self {
        Self::new(query)
    }
}

impl Dataset {
    /// The result of a query. In `FROM`, it may name paths, models, and the datasets that are [bound](Sql::bind) to it.
    ///
    /// ```no_run
    /// # use forebay::{Dataset, RunOptions};
    /// Dataset::sql("SELECT label, count(*) FROM classify('photos/') GROUP BY ALL").print(&RunOptions::default())?;
    /// # Ok::<(), forebay::Error>(())
    /// ```
    pub fn sql(query: impl Into<Sql>) -> Self {
        Self::new(Input::Sql(Arc::new(query.into())))
    }
}

/// One expression over the columns of `schema`, in the dialect of queries.
pub(super) fn expression(text: &str, schema: &DFSchema, session: &SessionState) -> datafusion::error::Result<Expr> {
    let parsed = Text::new(text).and_then(|text| {
        let mut expr = text.expression()?;
        habits::translate(&mut expr, &text).map(|()| expr)
    });
    let expr = parsed.map_err(|error| DataFusionError::Plan(error.to_string()))?;
    session.create_logical_expr_from_sql_expr(ExprWithAlias { expr, alias: None }, schema)
}

/// An operator runs once, but a `WITH` clause puts its plan wherever it is named, or nowhere. So each place where a
/// model ended up gets an operator of its own.
fn with_own_operators(plan: LogicalPlan, lowering: &Lowering) -> Result<(LogicalPlan, Vec<Arc<Operator>>)> {
    let mut operators = Vec::new();
    let renewed = plan.transform_up_with_subqueries(|plan| {
        let LogicalPlan::Extension(extension) = &plan else { return Ok(Transformed::no(plan)) };
        let Some(old) = extension.node.as_any().downcast_ref::<InferenceNode>() else {
            return Ok(Transformed::no(plan));
        };
        let (model, cluster) = (Arc::clone(&old.operator.model), lowering.options.cluster.as_ref());
        let operator = Operator::new(model, old.input.schema().as_arrow(), cluster)?;
        // The job knows this meter already.
        let operator = Arc::new(Operator { meter: Arc::clone(&old.operator.meter), ..operator });
        operators.push(Arc::clone(&operator));
        let node = Arc::new(InferenceNode::new(operator, old.input.clone())?);
        Ok(Transformed::yes(LogicalPlan::Extension(Extension { node })))
    })?;
    Ok((renewed.data, operators))
}

/// Drops the tables' names from the columns. A name that then comes again gets `_1`, `_2` and so on.
fn with_bare_names(frame: Frame) -> Result<Frame> {
    let columns = frame.plan.schema().columns();
    if columns.is_empty() {
        return Err(Error::Invalid("select at least one column".into()));
    }
    if let Some(column) = columns.iter().find(|column| is_hidden(&column.name)) {
        return Err(Error::Invalid(format!("names that start with {HIDDEN} are reserved. Rename {:?}.", column.name)));
    }
    let mut taken = HashSet::new();
    let renamed = columns.iter().map(|column| {
        let mut name = column.name.clone();
        for count in 1.. {
            if (count == 1 || !frame.has(&name)) && taken.insert(name.clone()) {
                break;
            }
            name = format!("{}_{count}", column.name);
        }
        Expr::Column(column.clone()).alias(name)
    });
    let renamed = renamed.collect();
    frame.project(renamed)
}
