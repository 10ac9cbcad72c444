//! Filters and projections as one function of a batch, which any thread may call.
//!
//! Text may arrive packed in a dictionary, as Parquet stores it. It stays so until an expression reads it or the steps
//! end, so the text of a row that a filter drops is never copied.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, UInt32Array, new_null_array};
use arrow::compute::{cast, concat, filter_record_batch, take};
use arrow::datatypes::{DataType, Int32Type, SchemaRef};
use datafusion::common::cast::as_boolean_array;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr::{PhysicalExprRef, conjunction, split_conjunction};
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::{ExecutionPlan, displayable};

use crate::Result;
use crate::dataset::stage::cast_batch;
use crate::io::packed_batch;

#[derive(Clone)]
pub(super) struct RowWise {
    /// In the order that they apply.
    steps: Vec<Step>,
    /// The operators that they stand for, from the top down.
    pub(super) labels: Vec<String>,
    schema: SchemaRef,
}

#[derive(Clone)]
struct Step {
    input: SchemaRef,
    condition: Option<Formula>,
    /// Computed for every row, before the condition applies.
    columns: Vec<Formula>,
    output: SchemaRef,
}

impl RowWise {
    /// The filters and projections at the top of `plan`, and what feeds them.
    pub(super) fn top_of(mut plan: &Arc<dyn ExecutionPlan>) -> (Self, Arc<dyn ExecutionPlan>) {
        let mut steps = Self { steps: Vec::new(), labels: Vec::new(), schema: plan.schema() };
        while let Some(step) = Step::of(plan) {
            steps.steps.splice(0..0, step);
            steps.labels.push(displayable(&**plan).one_line().to_string().trim().into());
            plan = plan.children()[0];
        }
        (steps, Arc::clone(plan))
    }

    /// Adds a last step, which computes the columns of `output`.
    pub(super) fn project(&mut self, columns: &[PhysicalExprRef], output: SchemaRef) {
        let input = std::mem::replace(&mut self.schema, Arc::clone(&output));
        self.steps.push(Step { input, condition: None, columns: columns.iter().map(Formula::new).collect(), output });
    }

    /// Whether the steps do more than choose and name columns.
    pub(super) fn computes(&self) -> bool {
        self.steps.iter().any(|step| step.condition.is_some() || step.columns.iter().any(|it| it.column().is_none()))
    }

    pub(super) fn apply(&self, batch: RecordBatch) -> Result<RecordBatch> {
        cast_batch(&self.apply_packed(batch)?, &self.schema)
    }

    /// The same, but a column that came packed may still be.
    pub(super) fn apply_packed(&self, batch: RecordBatch) -> Result<RecordBatch> {
        self.steps.iter().try_fold(batch, |batch, step| step.apply(batch))
    }
}

impl Step {
    fn of(plan: &Arc<dyn ExecutionPlan>) -> Option<Vec<Self>> {
        let (input, output) = (plan.children().first()?.schema(), plan.schema());
        if let Some(projection) = plan.downcast_ref::<ProjectionExec>() {
            let columns = projection.expr().iter().map(|column| Formula::new(&column.expr)).collect();
            return Some(vec![Self { input, condition: None, columns, output }]);
        }
        let filter = plan.downcast_ref::<FilterExec>().filter(|filter| filter.fetch().is_none())?;
        let all = Vec::from_iter(0..input.fields().len());
        let step = |condition: &[&PhysicalExprRef], kept: &[usize], output: &SchemaRef| {
            let column = |&index: &usize| Formula::new(&(Arc::new(Column::new(input.field(index).name(), index)) as _));
            let condition = Some(Formula::new(&conjunction(condition.iter().copied().cloned())));
            let (input, output) = (Arc::clone(&input), Arc::clone(output));
            Self { input, condition, columns: kept.iter().map(column).collect(), output }
        };
        // A test of one column of text is a step of its own, so that it can run on a dictionary.
        let text = |part: &PhysicalExprRef| match Formula::new(part).reads[..] {
            [only] if input.field(only).data_type().is_string() => Some(only),
            _ => None,
        };
        let parts = split_conjunction(filter.predicate());
        let mut conditions = parts.chunk_by(|a, b| text(a) == text(b));
        let last = step(conditions.next_back()?, filter.projection().as_deref().unwrap_or(&all), &output);
        Some(conditions.map(|condition| step(condition, &all, &input)).chain([last]).collect())
    }

    fn apply(&self, mut batch: RecordBatch) -> Result<RecordBatch> {
        let verdicts = self.condition.as_ref().map(|condition| condition.evaluate(&mut batch.clone(), &self.input));
        let columns = self.columns.iter().map(|column| column.evaluate(&mut batch, &self.input));
        let rows = packed_batch(&self.output, columns.collect::<Result<_>>()?, batch.num_rows());
        match verdicts.transpose()? {
            Some(verdicts) => Ok(filter_record_batch(&rows, as_boolean_array(&verdicts)?)?),
            None => Ok(rows),
        }
    }
}

#[derive(Clone)]
struct Formula {
    expression: PhysicalExprRef,
    /// The columns that it reads.
    reads: Vec<usize>,
}

impl Formula {
    fn new(expression: &PhysicalExprRef) -> Self {
        let reads = collect_columns(expression).iter().map(Column::index).collect();
        Self { expression: Arc::clone(expression), reads }
    }

    fn column(&self) -> Option<usize> {
        self.expression.downcast_ref::<Column>().map(Column::index)
    }

    /// `plain` has the types that the expression was planned for. Whatever it unpacks stays so in `batch`.
    fn evaluate(&self, batch: &mut RecordBatch, plain: &SchemaRef) -> Result<ArrayRef> {
        if let Some(column) = self.column() {
            return Ok(Arc::clone(batch.column(column)));
        }
        if let Some(values) = self.on_dictionary(batch, plain) {
            return Ok(values);
        }
        let mut columns = batch.columns().to_vec();
        for &column in &self.reads {
            columns[column] = cast(&columns[column], plain.field(column).data_type())?;
        }
        *batch = packed_batch(plain, columns, batch.num_rows());
        Ok(self.expression.evaluate(batch)?.into_array(batch.num_rows())?)
    }

    /// A function of one packed column, computed once for each text of its dictionary and once for null. None if that
    /// is no shorter, or if it fails, since the text that it fails on may be in none of these rows.
    fn on_dictionary(&self, batch: &RecordBatch, plain: &SchemaRef) -> Option<ArrayRef> {
        let [column] = self.reads[..] else { return None };
        let (packed, kind) = (batch.column(column).as_dictionary_opt::<Int32Type>()?, plain.field(column).data_type());
        let texts = packed.values();
        if texts.data_type() != kind || 2 * texts.len() >= batch.num_rows() || is_volatile(&self.expression) {
            return None;
        }
        let mut columns = vec![new_null_array(&DataType::Null, texts.len() + 1); batch.num_columns()];
        columns[column] = concat(&[texts, &new_null_array(kind, 1)]).ok()?;
        let results = self.expression.evaluate(&packed_batch(plain, columns, texts.len() + 1)).ok()?;
        let places = packed.keys().iter().map(|key| key.map_or(texts.len() as u32, i32::cast_unsigned));
        take(&results.into_array(texts.len() + 1).ok()?, &UInt32Array::from_iter_values(places), None).ok()
    }
}
