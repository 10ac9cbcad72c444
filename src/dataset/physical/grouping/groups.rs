//! A table of groups in memory: DataFusion's set of keys, and its accumulators.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::compute::{cast, take};
use arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr::{GroupsAccumulatorAdapter, PhysicalExprRef};
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::group_values::{GroupValues, new_group_values};
use datafusion::physical_plan::aggregates::order::GroupOrdering;

use super::dense::Distinct;
use crate::Result;
use crate::dataset::physical::Halves;

/// The columns that an aggregate takes and gives. Each kind of batch starts with the keys.
pub(super) struct Layout {
    pub(super) keys: SchemaRef,
    /// How the columns of `rows` come from the aggregate's input.
    pub(super) columns: Vec<PhysicalExprRef>,
    /// The keys, then each function's arguments and its filter.
    pub(super) rows: SchemaRef,
    states: SchemaRef,
    results: SchemaRef,
    functions: Vec<Function>,
}

/// An aggregate function, with its columns among those of `rows` and of `states`.
struct Function {
    call: Arc<AggregateFunctionExpr>,
    arguments: Vec<usize>,
    filter: Option<usize>,
    state: Range<usize>,
}

impl Layout {
    pub(super) fn of(Halves { whole, partial }: &Halves) -> Result<Self> {
        let (input, mut columns) = (whole.input().schema(), whole.group_expr().input_exprs());
        let keys = whole.group_expr().group_schema(&input)?;
        let mut place = |value: &PhysicalExprRef| {
            let known = columns.iter().skip(keys.fields().len()).position(|column| column == value);
            let known = known.filter(|_| !is_volatile(value)).map(|index| keys.fields().len() + index);
            known.unwrap_or_else(|| {
                columns.push(Arc::clone(value));
                columns.len() - 1
            })
        };
        let (mut functions, mut state) = (Vec::new(), 0..keys.fields().len());
        for (call, filter) in whole.aggr_expr().iter().zip(whole.filter_expr()) {
            state = state.end..state.end + call.state_fields()?.len();
            let (arguments, filter) =
                (call.expressions().iter().map(&mut place).collect(), filter.as_ref().map(&mut place));
            functions.push(Function { call: Arc::clone(call), arguments, filter, state: state.clone() });
        }
        let fields = columns.iter().map(|column| Ok(Field::new("", column.data_type(&input)?, true)));
        let rows = Arc::new(Schema::new(fields.collect::<Result<Vec<_>>>()?));
        Ok(Self { keys, columns, rows, states: partial.schema(), results: whole.schema(), functions })
    }

    fn plain(&self, values: &ArrayRef, column: usize) -> Result<ArrayRef> {
        Ok(cast(values, self.rows.field(column).data_type())?)
    }
}

/// What can be added to groups.
pub(super) enum Piece {
    /// In the layout's `rows`, though text may be packed.
    Rows(RecordBatch),
    States(RecordBatch),
}

impl Piece {
    pub(super) fn batch(&self) -> &RecordBatch {
        let (Self::Rows(batch) | Self::States(batch)) = self;
        batch
    }

    /// Other rows of the same kind.
    pub(super) fn with(&self, batch: RecordBatch) -> Self {
        if matches!(self, Self::Rows(_)) { Self::Rows(batch) } else { Self::States(batch) }
    }
}

pub(super) struct Groups {
    layout: Arc<Layout>,
    keys: Box<dyn GroupValues>,
    accumulators: Vec<Box<dyn GroupsAccumulator>>,
}

impl Groups {
    pub(super) fn new(layout: &Arc<Layout>) -> Result<Self> {
        let accumulator = |Function { call, .. }: &Function| {
            if call.groups_accumulator_supported() {
                return call.create_groups_accumulator();
            }
            let call = Arc::clone(call);
            Ok(Box::new(GroupsAccumulatorAdapter::new(move || call.create_accumulator())) as _)
        };
        Ok(Self {
            keys: new_group_values(Arc::clone(&layout.keys), &GroupOrdering::None)?,
            accumulators: layout.functions.iter().map(accumulator).collect::<Result<_, _>>()?,
            layout: Arc::clone(layout),
        })
    }

    pub(super) fn len(&self) -> usize {
        self.keys.len()
    }

    /// In bytes.
    pub(super) fn size(&self) -> usize {
        self.keys.size() + self.accumulators.iter().map(|accumulator| accumulator.size()).sum::<usize>()
    }

    pub(super) fn add(&mut self, piece: &Piece) -> Result<()> {
        let columns = piece.batch().columns();
        if piece.batch().num_rows() == 0 {
            return Ok(());
        }
        let groups = self.find(&columns[..self.layout.keys.fields().len()])?;
        for (function, accumulator) in self.layout.functions.iter().zip(&mut self.accumulators) {
            if let Piece::States(_) = piece {
                accumulator.merge_batch(&columns[function.state.clone()], &groups, None, self.keys.len())?;
                continue;
            }
            let arguments = function.arguments.iter().map(|&column| self.layout.plain(&columns[column], column));
            let filter = function.filter.map(|column| columns[column].as_boolean());
            accumulator.update_batch(&arguments.collect::<Result<Vec<_>>>()?, &groups, filter, self.keys.len())?;
        }
        Ok(())
    }

    /// The number of each row's group.
    fn find(&mut self, keys: &[ArrayRef]) -> Result<Vec<usize>> {
        let (distinct, mut groups) = (Distinct::of(keys), Vec::new());
        let keys = keys.iter().enumerate().map(|(column, values)| match &distinct {
            Some(distinct) => self.layout.plain(&take(values, &distinct.firsts, None)?, column),
            None => self.layout.plain(values, column),
        });
        self.keys.intern(&keys.collect::<Result<Vec<_>>>()?, &mut groups)?;
        Ok(match distinct {
            Some(distinct) => distinct.of_row.into_iter().map(|key| groups[key as usize]).collect(),
            None => groups,
        })
    }

    /// A row for each group, which can be added to other groups.
    pub(super) fn states(self) -> Result<RecordBatch> {
        let schema = Arc::clone(&self.layout.states);
        self.emit(schema, |accumulator| accumulator.state(EmitTo::All))
    }

    pub(super) fn results(self) -> Result<RecordBatch> {
        let schema = Arc::clone(&self.layout.results);
        self.emit(schema, |accumulator| Ok(vec![accumulator.evaluate(EmitTo::All)?]))
    }

    fn emit(
        mut self,
        schema: SchemaRef,
        columns_of: impl Fn(&mut dyn GroupsAccumulator) -> datafusion::error::Result<Vec<ArrayRef>>,
    ) -> Result<RecordBatch> {
        if self.keys.is_empty() {
            return Ok(RecordBatch::new_empty(schema));
        }
        let mut columns = self.keys.emit(EmitTo::All)?;
        for accumulator in &mut self.accumulators {
            columns.extend(columns_of(accumulator.as_mut())?);
        }
        Ok(RecordBatch::try_new(schema, columns)?)
    }
}
