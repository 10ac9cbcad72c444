//! DataFusion's conditions as Iceberg's, by which partitions, files and row groups are skipped.
//!
//! The result may keep more rows than the condition does, never fewer: DataFusion still applies the condition.
//! Floats are left out, because Iceberg's bounds ignore the NaN that DataFusion ranks above every number.

use datafusion::logical_expr::{BinaryExpr, Expr, Operator};
use datafusion::scalar::ScalarValue;
use iceberg::expr::{Predicate, Reference};
use iceberg::spec::{Datum, NestedFieldRef, PrimitiveType, Schema, TableMetadata, Type};

/// Those of `columns` that were never widened. The iceberg crate compares a value with the bounds and cells of an
/// older, narrower file wrongly, and skips rows that match.
pub(super) fn prunable(columns: &Schema, table: &TableMetadata) -> iceberg::Result<Schema> {
    let has_every_schema =
        table.schemas_iter().all(|schema| (schema.schema_id() as usize) < table.schemas_iter().len());
    let is_unchanged = |column: &&NestedFieldRef| {
        let may_be_wider =
            matches!(*column.field_type, Type::Primitive(PrimitiveType::Long | PrimitiveType::Decimal { .. }));
        let mut versions = table.schemas_iter().filter_map(|schema| schema.field_by_id(column.id));
        (has_every_schema || !may_be_wider) && versions.all(|version| version.field_type == column.field_type)
    };
    Schema::builder().with_fields(columns.as_struct().fields().iter().filter(is_unchanged).cloned()).build()
}

pub(super) fn predicate(condition: &Expr, schema: &Schema) -> Option<Predicate> {
    match condition {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::And, right }) => {
            predicate(left, schema).into_iter().chain(predicate(right, schema)).reduce(Predicate::and)
        }
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Or, right }) => {
            Some(predicate(left, schema)?.or(predicate(right, schema)?))
        }
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => {
            compare(left, *op, right, schema).or_else(|| compare(right, op.swap()?, left, schema))
        }
        Expr::InList(list) if !list.negated => {
            let (column, kind) = column(&list.expr, schema)?;
            Some(column.is_in(list.list.iter().map(|value| datum(value, kind)).collect::<Option<Vec<_>>>()?))
        }
        Expr::IsNull(value) => Some(column(value, schema)?.0.is_null()),
        Expr::IsNotNull(value) => Some(column(value, schema)?.0.is_not_null()),
        // `flag = true` and `flag = false` arrive simplified to these.
        Expr::Column(_) => compare(condition, Operator::Eq, &Expr::Literal(true.into(), None), schema),
        Expr::Not(flag) => compare(flag, Operator::Eq, &Expr::Literal(false.into(), None), schema),
        _ => None,
    }
}

fn compare(left: &Expr, operator: Operator, right: &Expr, schema: &Schema) -> Option<Predicate> {
    let (column, kind) = column(left, schema)?;
    let value = datum(right, kind)?;
    Some(match operator {
        Operator::Eq => column.equal_to(value),
        Operator::NotEq => column.not_equal_to(value),
        Operator::Lt => column.less_than(value),
        Operator::LtEq => column.less_than_or_equal_to(value),
        Operator::Gt => column.greater_than(value),
        Operator::GtEq => column.greater_than_or_equal_to(value),
        _ => return None,
    })
}

fn column<'a>(expression: &Expr, schema: &'a Schema) -> Option<(Reference, &'a PrimitiveType)> {
    let name = &expression.try_as_col()?.name;
    Some((Reference::new(name), schema.as_struct().field_by_name(name)?.field_type.as_primitive_type()?))
}

/// A literal, if it has the column's own type.
fn datum(expression: &Expr, kind: &PrimitiveType) -> Option<Datum> {
    Some(match (kind, expression.as_literal()?) {
        (PrimitiveType::String, text) => Datum::string(text.try_as_str()??),
        (PrimitiveType::Boolean, ScalarValue::Boolean(flag)) => Datum::bool((*flag)?),
        (PrimitiveType::Int, ScalarValue::Int32(number)) => Datum::int((*number)?),
        (PrimitiveType::Long, ScalarValue::Int64(number)) => Datum::long((*number)?),
        (PrimitiveType::Date, ScalarValue::Date32(days)) => Datum::date((*days)?),
        (PrimitiveType::Timestamp, ScalarValue::TimestampMicrosecond(time, None)) => Datum::timestamp_micros((*time)?),
        (PrimitiveType::Timestamptz, ScalarValue::TimestampMicrosecond(time, Some(_))) => {
            Datum::timestamptz_micros((*time)?)
        }
        (PrimitiveType::Decimal { precision, scale }, ScalarValue::Decimal128(units, digits, places))
            if (*precision, *scale) == (u32::from(*digits), *places as u32) =>
        {
            Datum::try_from_bytes(&(*units)?.to_be_bytes(), kind.clone()).ok()?
        }
        _ => return None,
    })
}
