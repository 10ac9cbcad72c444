//! A logical plan under construction. Its columns have distinct names, and hidden ones ride along until the end.

use std::sync::Arc;

use arrow::datatypes::{Field, Schema};
use datafusion::catalog::TableProvider;
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, UNNAMED_TABLE, ident};

use crate::io::{HIDDEN, PARTITION};
use crate::{Error, Result};

#[derive(Clone)]
pub(super) struct Frame {
    pub(super) plan: LogicalPlan,
    /// The number of partitions, unless only the rows can tell.
    pub(super) partitions: Option<usize>,
}

impl Frame {
    /// The rows of any plan, as one partition.
    pub(super) fn new(plan: LogicalPlan) -> Self {
        Self { plan, partitions: Some(1) }
    }

    pub(super) fn scan(table: Arc<dyn TableProvider>) -> Result<Self> {
        Ok(Self::new(LogicalPlanBuilder::scan(UNNAMED_TABLE, provider_as_source(table), None)?.build()?))
    }

    pub(super) fn schema(&self) -> &Schema {
        self.plan.schema().as_arrow()
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.schema().column_with_name(name).is_some()
    }

    /// A column that the user named. `advice` is a whole sentence, for when there is none.
    pub(super) fn field(&self, name: &str, advice: &str) -> Result<&Field> {
        self.fields().find(|field| field.name() == name).ok_or_else(|| Error::no_column(name, self.schema(), advice))
    }

    /// The same, as an expression.
    pub(super) fn column(&self, name: &str, advice: &str) -> Result<Expr> {
        self.field(name, advice).map(|_| ident(name))
    }

    /// The columns that the user sees.
    pub(super) fn fields(&self) -> impl Iterator<Item = &Field> {
        self.schema().fields().iter().map(|field| &**field).filter(|field| !is_hidden(field.name()))
    }

    /// The columns, hidden or not, whose names `keep` accepts.
    pub(super) fn columns(&self, keep: impl Fn(&str) -> bool) -> Vec<Expr> {
        self.plan.schema().columns().into_iter().filter(|column| keep(&column.name)).map(Expr::Column).collect()
    }

    /// Adds to the plan.
    pub(super) fn then(
        self,
        build: impl FnOnce(LogicalPlanBuilder) -> datafusion::error::Result<LogicalPlanBuilder>,
    ) -> Result<Self> {
        Ok(Self { plan: build(self.plan.into())?.build()?, ..self })
    }

    pub(super) fn project(self, columns: Vec<Expr>) -> Result<Self> {
        self.then(|plan| plan.project(columns))
    }

    pub(super) fn retain(self, keep: impl Fn(&str) -> bool) -> Result<Self> {
        let columns = self.columns(keep);
        self.project(columns)
    }

    /// Drops the hidden columns.
    pub(super) fn visible(self) -> Result<Self> {
        Ok(Self::new(self.retain(|name| !is_hidden(name))?.plan))
    }

    /// Makes one partition of the rows.
    pub(super) fn unpartitioned(self) -> Result<Self> {
        Ok(Self::new(self.retain(|name| name != PARTITION)?.plan))
    }
}

pub(super) fn is_hidden(name: &str) -> bool {
    name.starts_with(HIDDEN)
}
