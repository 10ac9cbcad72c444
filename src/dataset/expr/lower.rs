//! From an [`Expr`] to DataFusion's, with errors that name what the user wrote.

use arrow::datatypes::{DataType, Field, TimeUnit};
use datafusion::common::{DFSchema, SchemaError, plan_datafusion_err};
use datafusion::error::DataFusionError;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{self as df, ExprSchemable};

use super::calls::Caller;
use super::{Expr, Node};
use crate::dataset::frame::Frame;
use crate::dataset::ops::condition;
use crate::io::TextReason;
use crate::{Error, Result};

impl Frame {
    /// The expression over these columns, and its type. `purpose` completes "cannot …".
    pub(in crate::dataset) fn expression(
        &self,
        expression: &Expr,
        purpose: &str,
        session: &SessionState,
    ) -> Result<(df::Expr, DataType)> {
        let schema = self.plan.schema();
        let typed = lower(expression, self, session).and_then(|lowered| {
            condition::check(&lowered, schema)?;
            let kind = lowered.get_type(schema)?;
            Ok((lowered, kind))
        });
        typed.map_err(|error| {
            missing_column(&error, schema).unwrap_or_else(|| match Error::from(error) {
                error @ Error::Invalid(_) => error,
                error => Error::Invalid(format!("cannot {purpose} `{expression}`: {error}")),
            })
        })
    }
}

fn lower(expression: &Expr, frame: &Frame, session: &SessionState) -> datafusion::error::Result<df::Expr> {
    let schema = frame.plan.schema();
    Ok(match &expression.0 {
        Node::Col(name) => frame.column(name, "Use one of those.")?,
        Node::Lit(value) => df::lit(value.scalar()?),
        Node::Call(name, arguments) => {
            let arguments = arguments.iter().map(|argument| lower(argument, frame, session));
            Caller { schema, session }.call(name, arguments.collect::<Result<_, _>>()?)?
        }
        Node::Cast(value, to) => {
            let unknown = |_| plan_datafusion_err!("no type {to}. Try Int64, Float64, Utf8, Date32 or Timestamp(us).");
            lower(value, frame, session)?.cast_to(&to.parse::<DataType>().map_err(unknown)?, schema)?
        }
        Node::Sql(text) => crate::dataset::sql::expression(text, schema, session)?,
    })
}

fn missing_column(error: &DataFusionError, schema: &DFSchema) -> Option<Error> {
    let DataFusionError::SchemaError(cause, _) = error.find_root() else { return None };
    let SchemaError::FieldNotFound { field, .. } = &**cause else { return None };
    let advice = "In a condition, text goes in 'single quotes' and a name with spaces or dots in \"double\".";
    let name = field.relation.as_ref().map_or(field.name.clone(), |table| format!("{table}.{}", field.name));
    Some(Error::no_column(&name, schema.as_arrow(), advice))
}

/// The timestamp type in which a column of times or dates is worked on.
pub(in crate::dataset) fn time_type(field: &Field) -> Result<DataType> {
    let name = field.name();
    match (field.data_type(), TextReason::of(field)) {
        (kind @ DataType::Timestamp(..), _) => Ok(kind.clone()),
        (DataType::Date32 | DataType::Date64, _) => Ok(DataType::Timestamp(TimeUnit::Second, None)),
        (_, Some(TextReason::Unsettled(why) | TextReason::Misfit(why))) => {
            Err(Error::Invalid(format!("column {name:?} is text: {why}")))
        }
        (kind, _) => Err(Error::Invalid(format!("column {name:?} holds {kind}, not times or dates. Cast it first."))),
    }
}
