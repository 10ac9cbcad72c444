//! The first or last value of each group that is not null, as an aggregate of the values and their rows' positions.
//!
//! The positions are an argument, so the rows may come in any order, as they do from other cores or from disk.
//! DataFusion's ordered `first_value` does the same, but makes a scalar of every position that it compares.

use std::sync::{Arc, LazyLock};

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, UInt32Array, UInt64Array, new_null_array};
use arrow::buffer::NullBuffer;
use arrow::compute::{interleave, take};
use arrow::datatypes::{DataType, Field, FieldRef, UInt64Type};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, EmitTo, Expr, GroupsAccumulator, Signature, Volatility,
};

use crate::dataset::physical::without_spare_text;

/// Replaced values are dropped once they outnumber the groups by this many.
const SPARE_VALUES: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(in crate::dataset) enum End {
    First,
    Last,
}

impl End {
    /// Among equal positions, the first wins for `First`.
    pub(in crate::dataset) fn of(self, value: Expr, position: Expr) -> Expr {
        AggregateUDF::new_from_impl(self).call(vec![value, position])
    }
}

impl AggregateUDFImpl for End {
    fn name(&self) -> &str {
        if *self == Self::First { "first_by_position" } else { "last_by_position" }
    }

    fn signature(&self) -> &Signature {
        static ANY: LazyLock<Signature> = LazyLock::new(|| Signature::any(2, Volatility::Immutable));
        &ANY
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        Ok(arguments[0].clone())
    }

    /// A column of embeddings keeps the note of its model.
    fn return_field(&self, arguments: &[FieldRef]) -> Result<FieldRef> {
        Ok(Arc::new(Field::clone(&arguments[0]).with_name(self.name()).with_nullable(true)))
    }

    fn state_fields(&self, call: StateFieldsArgs<'_>) -> Result<Vec<FieldRef>> {
        let field = |part, kind| Arc::new(Field::new(format!("{}[{part}]", call.name), kind, true));
        Ok(vec![field("value", call.return_type().clone()), field("position", DataType::UInt64)])
    }

    fn accumulator(&self, call: AccumulatorArgs<'_>) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(OneGroup(Ends::new(*self, call.return_type()))))
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs<'_>) -> bool {
        true
    }

    fn create_groups_accumulator(&self, call: AccumulatorArgs<'_>) -> Result<Box<dyn GroupsAccumulator>> {
        Ok(Box::new(Ends::new(*self, call.return_type())))
    }
}

/// A group's choice so far. The default is the null that [`Ends::values`] starts with.
#[derive(Clone, Copy, Debug, Default)]
struct Choice {
    position: u64,
    array: u32,
    row: u32,
}

#[derive(Debug)]
struct Ends {
    end: End,
    choices: Vec<Choice>,
    /// One null, then the values that were chosen from each batch.
    values: Vec<ArrayRef>,
    /// The rows and the bytes of all but the null.
    rows: usize,
    bytes: usize,
}

impl Ends {
    fn new(end: End, kind: &DataType) -> Self {
        Self { end, choices: Vec::new(), values: vec![new_null_array(kind, 1)], rows: 0, bytes: 0 }
    }

    fn keep(&mut self, values: ArrayRef) {
        (self.rows, self.bytes) = (self.rows + values.len(), self.bytes + values.get_array_memory_size());
        self.values.push(values);
    }

    fn gather(&self, choices: &[Choice]) -> Result<ArrayRef> {
        let arrays = Vec::from_iter(self.values.iter().map(AsRef::as_ref));
        let places = Vec::from_iter(choices.iter().map(|choice| (choice.array as usize, choice.row as usize)));
        Ok(without_spare_text(interleave(&arrays, &places)?))
    }

    /// Keeps only the values that are still chosen.
    fn tidy(&mut self) -> Result<()> {
        if self.rows > 2 * self.choices.len() + SPARE_VALUES || self.choices.is_empty() {
            let chosen = self.gather(&self.choices)?;
            for (row, choice) in (0..).zip(&mut self.choices).filter(|(_, choice)| choice.array != 0) {
                (choice.array, choice.row) = (1, row);
            }
            self.values.truncate(1);
            (self.rows, self.bytes) = (0, 0);
            self.keep(chosen);
        }
        Ok(())
    }
}

impl GroupsAccumulator for Ends {
    fn update_batch(
        &mut self,
        rows: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        all: usize,
    ) -> Result<()> {
        self.choices.resize(all, Choice::default());
        let kept = filter.map(|filter| NullBuffer::union(Some(&filter.values().clone().into()), filter.nulls()));
        let nulls = NullBuffer::union(rows[0].logical_nulls().as_ref(), kept.flatten().as_ref());
        let positions = rows[1].as_primitive::<UInt64Type>().values();
        let (array, mut chosen) = (self.values.len() as u32, Vec::new());
        for (row, (&group, &position)) in groups.iter().zip(positions).enumerate() {
            let choice = &mut self.choices[group];
            let is_nearer = choice.array == 0 || (position < choice.position) == (self.end == End::First);
            if is_nearer && nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)) {
                if choice.array != array {
                    (choice.array, choice.row) = (array, chosen.len() as u32);
                    chosen.push(0);
                }
                (choice.position, chosen[choice.row as usize]) = (position, row as u32);
            }
        }
        if !chosen.is_empty() {
            self.keep(without_spare_text(take(&rows[0], &UInt32Array::from(chosen), None)?));
        }
        self.tidy()
    }

    fn merge_batch(&mut self, rows: &[ArrayRef], groups: &[usize], _: Option<&BooleanArray>, all: usize) -> Result<()> {
        self.update_batch(rows, groups, None, all)
    }

    fn state(&mut self, which: EmitTo) -> Result<Vec<ArrayRef>> {
        let choices = which.take_needed(&mut self.choices);
        let positions = UInt64Array::from_iter_values(choices.iter().map(|choice| choice.position));
        let state = vec![self.gather(&choices)?, Arc::new(positions)];
        self.tidy().map(|()| state)
    }

    fn evaluate(&mut self, which: EmitTo) -> Result<ArrayRef> {
        Ok(self.state(which)?.swap_remove(0))
    }

    fn size(&self) -> usize {
        self.bytes + self.choices.capacity() * size_of::<Choice>()
    }
}

#[derive(Debug)]
struct OneGroup(Ends);

impl Accumulator for OneGroup {
    fn update_batch(&mut self, rows: &[ArrayRef]) -> Result<()> {
        self.0.update_batch(rows, &vec![0; rows[0].len()], None, 1)
    }

    fn merge_batch(&mut self, rows: &[ArrayRef]) -> Result<()> {
        self.update_batch(rows)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![self.evaluate()?, self.0.choices.first().map_or(0, |choice| choice.position).into()])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        ScalarValue::try_from_array(&self.0.gather(&[self.0.choices.first().copied().unwrap_or_default()])?, 0)
    }

    fn size(&self) -> usize {
        self.0.size()
    }
}
