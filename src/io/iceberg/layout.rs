//! The schema, partition spec and sort order that a write gives a table, and the order that its rows must come in.

use std::sync::Arc;

use arrow::datatypes::{Field, Schema as ArrowSchema};
use datafusion::error::DataFusionError;
use datafusion::logical_expr::{ColumnarValue, SortExpr, Volatility, create_udf, ident};
use iceberg::Result;
use iceberg::arrow::{schema_to_arrow_schema, type_to_arrow_type};
use iceberg::spec::{
    NestedFieldRef, NullOrder, Schema, SortDirection, SortField, SortOrder, TableMetadata, Transform,
    UnboundPartitionSpec,
};
use iceberg::transform::create_transform_function;

use super::field::Term;
use super::{IcebergField, IcebergWrite, avro, columns, explain, invalid};

pub(super) struct Layout {
    pub(super) schema: Schema,
    partitions: Vec<Term>,
    order: Vec<Term>,
}

impl Layout {
    /// For a new table, or for one that replaces `old`. That keeps its partitions and order, as far as the new
    /// columns allow, unless others are asked for.
    pub(super) fn fresh(columns: &ArrowSchema, write: &IcebergWrite, old: Option<&TableMetadata>) -> Result<Self> {
        let schema = columns::schema(columns.fields(), old)?;
        let (mut partitions, mut order) = old.map(terms).unwrap_or_default();
        for (terms, asked) in [(&mut partitions, &write.partition_spec), (&mut order, &write.sort_order)] {
            terms.retain(|term| term.transform != Transform::Void && source(&schema, term).is_ok());
            if !asked.is_empty() {
                *terms = resolve(asked, columns)?;
            }
        }
        Self { schema, partitions, order }.checked(columns)
    }

    /// For adding to `table`, which stays as it is.
    pub(super) fn kept(columns: &ArrowSchema, write: &IcebergWrite, table: &TableMetadata) -> Result<Self> {
        let (partitions, order) = terms(table);
        let unnamed = |terms: &[Term]| Vec::from_iter(terms.iter().map(|term| Term { name: None, ..term.clone() }));
        for (what, present, asked) in
            [("partition spec", &partitions, &write.partition_spec), ("sort order", &order, &write.sort_order)]
        {
            if !asked.is_empty() && unnamed(&resolve(asked, columns)?) != unnamed(present) {
                return Err(invalid(format!("it has another {what}. Give none, or replace the table.")));
            }
        }
        Self { schema: Schema::clone(table.current_schema()), partitions, order }.checked(columns)
    }

    fn checked(mut self, columns: &ArrowSchema) -> Result<Self> {
        columns::check(columns.fields(), schema_to_arrow_schema(&self.schema)?.fields())?;
        for term in self.partitions.iter().chain(&self.order) {
            source(&self.schema, term)?;
        }
        self.order.retain(|term| term.transform != Transform::Void);
        Ok(self)
    }

    pub(super) fn partition_spec(&self) -> Result<UnboundPartitionSpec> {
        let mut spec = UnboundPartitionSpec::builder();
        for term in &self.partitions {
            spec = spec.add_partition_field(source(&self.schema, term)?.id, self.name(term), term.transform)?;
        }
        Ok(spec.build())
    }

    /// The name of a partition field is also that of a field in Avro, which allows few characters.
    fn name(&self, term: &Term) -> String {
        let suffix = match term.transform {
            Transform::Identity => String::new(),
            Transform::Bucket(size) => format!("_bucket_{size}"),
            Transform::Truncate(size) => format!("_trunc_{size}"),
            other => format!("_{other}"),
        };
        let wanted = term.name.clone().unwrap_or_else(|| format!("{}{suffix}", term.column));
        let mut name = avro::escape(&wanted);
        // Only the identity of a column may share that column's name.
        while self.schema.field_by_name(&name).is_some() && (name != term.column || !suffix.is_empty()) {
            name += "_part";
        }
        name
    }

    pub(super) fn sort_order(&self) -> Result<SortOrder> {
        let field = |term: &Term| {
            let Term { transform, direction, null_order, .. } = *term;
            Ok(SortField { source_id: source(&self.schema, term)?.id, transform, direction, null_order })
        };
        SortOrder::builder().with_fields(self.order.iter().map(field).collect::<Result<_>>()?).build(&self.schema)
    }

    /// Keys that put each partition's rows together and in the table's order, so that one file is open at a time.
    pub(super) fn sort_keys(&self, columns: &ArrowSchema) -> Result<Vec<SortExpr>> {
        let mut keys = Vec::new();
        for term in self.partitions.iter().chain(&self.order).filter(|term| term.transform != Transform::Void) {
            // A column that the rows lack is null in all of them.
            let Ok(column) = columns.field_with_name(&term.column) else { continue };
            let stored_type = &source(&self.schema, term)?.field_type;
            let stored = Field::new(&term.column, type_to_arrow_type(stored_type)?, true);
            let transform = create_transform_function(&term.transform)?;
            let compute = move |arguments: &[ColumnarValue]| {
                let values = columns::conform(&ColumnarValue::values_to_arrays(arguments)?[0], &stored);
                let key = values.and_then(|values| transform.transform(values));
                key.map(ColumnarValue::Array).map_err(|error| DataFusionError::Execution(explain(&error)))
            };
            let key = create_udf(
                &format!("iceberg_{}", term.transform),
                vec![column.data_type().clone()],
                type_to_arrow_type(&term.transform.result_type(stored_type)?)?,
                Volatility::Immutable,
                Arc::new(compute),
            );
            let (ascending, nulls_first) =
                (term.direction == SortDirection::Ascending, term.null_order == NullOrder::First);
            keys.push(key.call(vec![ident(&term.column)]).sort(ascending, nulls_first));
        }
        Ok(keys)
    }
}

fn resolve(fields: &[IcebergField], columns: &ArrowSchema) -> Result<Vec<Term>> {
    fields.iter().map(|field| field.resolve(columns)).collect()
}

/// The table's present partition spec and sort order.
fn terms(table: &TableMetadata) -> (Vec<Term>, Vec<Term>) {
    let term = |id, transform| Term::new(table.current_schema().name_by_field_id(id).unwrap_or_default(), transform);
    let partitions = table.default_partition_spec().fields().iter();
    let partitions =
        partitions.map(|field| Term { name: Some(field.name.clone()), ..term(field.source_id, field.transform) });
    let order = table.default_sort_order().fields.iter().map(|field| {
        let SortField { source_id, transform, direction, null_order } = *field;
        Term { direction, null_order, ..term(source_id, transform) }
    });
    (partitions.collect(), order.collect())
}

/// The column of `term`, if its transform applies to it.
fn source<'a>(schema: &'a Schema, term: &Term) -> Result<&'a NestedFieldRef> {
    let Term { column, transform, .. } = term;
    let field = schema.as_struct().field_by_name(column);
    let field = field.ok_or_else(|| invalid(format!("cannot partition or sort by the nested field {column:?}")))?;
    match transform.result_type(&field.field_type) {
        Ok(_) if *transform != Transform::Unknown => Ok(field),
        _ => {
            Err(invalid(format!("{transform} does not apply to the column {column:?}, which is {}", field.field_type)))
        }
    }
}
