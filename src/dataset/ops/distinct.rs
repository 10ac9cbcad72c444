//! Keeps the first row of each key, in input order.
//!
//! Rows stream past a hash set of the keys so far. If the set outgrows its memory, the remaining rows are held, on disk
//! if need be, and the first of each key is found by sorting only their keys and positions.

use std::iter;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, BooleanBufferBuilder, RecordBatch, UInt64Array};
use arrow::compute::{cast, filter, filter_record_batch, take_record_batch};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef, UInt64Type};
use arrow::row::{OwnedRow, RowConverter, SortField};
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::logical_expr::{EmitTo, Expr, LogicalPlan, ident};
use datafusion::physical_expr::PhysicalSortExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::aggregates::group_values::{GroupValues, new_group_values};
use datafusion::physical_plan::aggregates::order::GroupOrdering;

use super::rows::POSITION;
use super::{number_rows, strings};
use crate::Result;
use crate::dataset::exact::settled;
use crate::dataset::frame::Frame;
use crate::dataset::physical::{Context, Held, Rows, Sorter, or_error, reserve};
use crate::dataset::stage::{Stage, new_batch, wider_batch, wider_schema};
use crate::dataset::{Dataset, Step};
use crate::engine::slices;

/// The set finds its text by 32-bit offsets.
const LARGEST_SET: usize = 1 << 30;

impl Dataset {
    /// Keeps the first of the rows that agree in these columns, or in every column if none is named.
    pub fn distinct(self, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.then(Step::Distinct(strings(columns)))
    }
}

impl Frame {
    pub(in crate::dataset) fn distinct(self, names: &[String]) -> Result<Self> {
        self.named(names, "Compare rows by some of those.")?;
        let keys = self.fields().map(Field::name).filter(|&name| names.is_empty() || names.contains(name));
        let stage = Distinct(keys.cloned().collect());
        self.unpartitioned()?.through(stage)
    }
}

/// What stands in for SQL's `DISTINCT` over `input`. As an aggregate, it would lose the order of the rows.
pub(in crate::dataset) fn distinct_rows(input: &LogicalPlan) -> Result<LogicalPlan> {
    // Two of the columns may differ only in their tables.
    let (mut numbered, mut named) = (Vec::new(), Vec::new());
    for (place, column) in input.schema().columns().into_iter().enumerate() {
        let number = format!("distinct column {place}");
        named.push(ident(&number).alias_qualified(column.relation.clone(), column.name.clone()));
        numbered.push(Expr::Column(column).alias(number));
    }
    Ok(Frame::new(input.clone()).project(numbered)?.distinct(&[])?.project(named)?.plan)
}

#[derive(Debug)]
struct Distinct(Vec<String>);

impl Stage for Distinct {
    fn schema(&self, input: &Schema) -> Result<Schema> {
        Ok(input.clone())
    }

    fn run(&self, mut input: Rows, output: SchemaRef, context: &Context) -> Result<Rows> {
        let (mut seen, context) = (Some(Seen::new(&self.0, &output, context)?), context.clone());
        let batches = iter::from_fn(move || {
            if let Some(full) = seen.take_if(|seen| seen.is_full) {
                let rest = std::mem::replace(&mut input, Box::new(iter::empty()));
                input = or_error(full.by_sorting(rest, &context));
            }
            Some(input.next()?.and_then(|batch| match &mut seen {
                Some(seen) => seen.news(&batch),
                None => Ok(batch),
            }))
        });
        Ok(Box::new(batches.filter(|batch| !matches!(batch, Ok(rows) if rows.num_rows() == 0))))
    }

    fn reads(&self) -> Option<Vec<String>> {
        Some(self.0.clone())
    }
}

struct Seen {
    keys: SchemaRef,
    set: Box<dyn GroupValues>,
    memory: MemoryReservation,
    is_full: bool,
}

impl Seen {
    fn new(names: &[String], input: &Schema, context: &Context) -> Result<Self> {
        let field = |name: &String| -> Result<_> {
            Ok(match input.field_with_name(name)?.data_type() {
                DataType::Dictionary(_, values) => Field::new(name, DataType::clone(values), true),
                kind => Field::new(name, kind.clone(), true),
            })
        };
        let keys = Arc::new(Schema::new(names.iter().map(field).collect::<Result<Vec<_>>>()?));
        let set = new_group_values(Arc::clone(&keys), &GroupOrdering::None)?;
        Ok(Self { keys, set, memory: reserve("distinct", context), is_full: false })
    }

    /// The rows whose keys have not come before.
    fn news(&mut self, batch: &RecordBatch) -> Result<RecordBatch> {
        let (known, mut numbers) = (self.set.len(), Vec::new());
        self.set.intern(keys_of(batch, &self.keys)?.columns(), &mut numbers)?;
        // New keys get the next numbers, though not always in the order of their rows.
        let mut is_new = vec![true; self.set.len() - known];
        let mut firsts = BooleanBufferBuilder::new(numbers.len());
        numbers
            .iter()
            .for_each(|&number| firsts.append(number >= known && std::mem::take(&mut is_new[number - known])));
        // The set may double with the next batch.
        self.is_full = self.set.size() > LARGEST_SET || self.memory.try_resize(2 * self.set.size()).is_err();
        Ok(filter_record_batch(batch, &BooleanArray::new(firsts.finish(), None))?)
    }

    /// What [`news`](Self::news) would give for all the `rest`.
    fn by_sorting(mut self, rest: Rows, context: &Context) -> Result<Rows> {
        let position = Field::new(POSITION, DataType::UInt64, true);
        let keys = Arc::clone(&self.keys);
        let (numbered, positions) =
            (Arc::new(wider_schema(&keys, [position.clone()])), Arc::new(Schema::new(vec![position])));
        let (count, step) = (self.set.len(), context.task.session_config().batch_size());
        let known = new_batch(&keys, self.set.emit(EmitTo::All)?, count)?;
        drop(self);

        let by_key = Sorter::new(ascending(&keys), Arc::clone(&numbered), context)?;
        let by_position = Sorter::new(ascending(&positions), Arc::clone(&positions), context)?;
        let rest = Held::new(rest, context)?;
        let firsts = first_of_each(&keys, positions)?;

        // The known keys go first, and have no position, so they hide their later rows and are then left out.
        let schema = Arc::clone(&numbered);
        let known = slices(known, step).map(move |slice| {
            wider_batch(&slice, [Arc::new(UInt64Array::new_null(slice.num_rows())) as ArrayRef], &schema)
        });
        let later = number_rows(Box::new(rest.read()?.map(move |batch| keys_of(&batch?, &keys))), numbered, |row| row);
        let sorted = by_key.sort(Box::new(known.chain(later)), None)?;
        Ok(only(rest.read()?, by_position.sort(Box::new(sorted.map(firsts)), None)?))
    }
}

/// The key columns, in a form whose equal values have equal bytes.
fn keys_of(batch: &RecordBatch, keys: &SchemaRef) -> Result<RecordBatch> {
    let columns = keys.fields().iter().map(|field| settled(&cast(&batch[field.name().as_str()], field.data_type())?));
    new_batch(keys, columns.collect::<Result<_, _>>()?, batch.num_rows())
}

fn ascending(columns: &Schema) -> Vec<PhysicalSortExpr> {
    let columns = columns.fields().iter().enumerate().map(|(index, field)| Column::new(field.name(), index));
    columns.map(|column| PhysicalSortExpr::new_default(Arc::new(column))).collect()
}

/// A function from batches of sorted keys, with a last column of positions, to the position of each key's first row.
fn first_of_each(
    keys: &Schema,
    output: SchemaRef,
) -> Result<impl FnMut(Result<RecordBatch>) -> Result<RecordBatch> + use<>> {
    let fields = keys.fields().iter().map(|field| SortField::new(field.data_type().clone()));
    let (converter, mut last) = (RowConverter::new(fields.collect())?, None::<OwnedRow>);
    Ok(move |batch: Result<RecordBatch>| {
        let batch = batch?;
        let (positions, keys) = batch.columns().split_last().expect("there is a column of positions");
        let keys = converter.convert_columns(keys)?;
        let before = iter::once(last.as_ref().map(OwnedRow::row)).chain(keys.iter().map(Some));
        let is_first = keys.iter().zip(before).enumerate();
        let is_first = is_first.map(|(row, (key, before))| Some(key) != before && positions.is_valid(row));
        let firsts = filter(positions, &BooleanArray::from(Vec::from_iter(is_first)))?;
        last = keys.num_rows().checked_sub(1).map(|row| keys.row(row).owned());
        Ok(RecordBatch::try_new(Arc::clone(&output), vec![firsts])?)
    })
}

/// The rows at these positions, which come in order.
fn only(rows: Rows, positions: Rows) -> Rows {
    let positions = positions.flat_map(|batch| match batch {
        Ok(batch) => batch.column(0).as_primitive::<UInt64Type>().values().iter().copied().map(Ok).collect(),
        Err(error) => vec![Err(error)],
    });
    let (mut positions, mut span) = (positions.peekable(), 0..0);
    Box::new(rows.map(move |batch| {
        let batch = batch?;
        span = span.end..span.end + batch.num_rows() as u64;
        let here = iter::from_fn(|| positions.next_if(|next| !matches!(next, Ok(position) if *position >= span.end)));
        let here = here.map(|position| Ok(position? - span.start)).collect::<Result<Vec<u64>>>()?;
        Ok(take_record_batch(&batch, &UInt64Array::from(here))?)
    }))
}
