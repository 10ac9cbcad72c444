//! DataFusion gives a union's column the metadata of any one of its inputs, which would pass off the embeddings of two
//! models as those of one.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::logical_expr::LogicalPlan;

use crate::Result;
use crate::io::{MIXED_MODELS, MODEL_RECORD};
use crate::tasks::Provenance;

/// `schema`, the result of `plan`, in which each record of a model that met another in a union says so.
pub(in crate::dataset) fn mark_mixed(plan: &LogicalPlan, schema: SchemaRef) -> Result<SchemaRef> {
    let record = |field: &Field| field.metadata().get(MODEL_RECORD).cloned();
    let mut mixed = HashSet::new();
    plan.apply_with_subqueries(|plan| {
        let LogicalPlan::Union(union) = plan else { return Ok(TreeNodeRecursion::Continue) };
        for column in 0..union.schema.fields().len() {
            let fields = Vec::from_iter(union.inputs.iter().map(|input| input.schema().field(column)));
            let records: HashSet<_> = fields.iter().filter_map(|field| record(field)).collect();
            // A file and a model that has yet to run name the same model in different ways.
            let pinned =
                fields.iter().filter_map(|field| Provenance::pin(field).map(|field| record(&field)).transpose());
            if records.len() > 1 && pinned.collect::<Result<HashSet<_>>>()?.len() > 1 {
                mixed.extend(records);
            }
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    let marked = schema.fields().iter().map(|field| {
        let mut field = field.as_ref().clone();
        if let Some(record) = field.metadata_mut().get_mut(MODEL_RECORD).filter(|record| mixed.contains(*record)) {
            *record = MIXED_MODELS.into();
        }
        field
    });
    Ok(Arc::new(Schema::new_with_metadata(Vec::from_iter(marked), schema.metadata().clone())))
}
