//! Finds a batch's distinct keys without hashing, where each key is one of few numbers: a place in a dictionary, a year,
//! a boolean. Only one row of each then has to be looked up.

use arrow::array::{Array, ArrayRef, AsArray, PrimitiveArray, UInt32Array};
use arrow::datatypes::{ArrowPrimitiveType, DataType, Date32Type, Int8Type, Int16Type, Int32Type, Int64Type};

pub(super) struct Distinct {
    /// The first row of each key, in order.
    pub(super) firsts: UInt32Array,
    /// The place of each row's key among those.
    pub(super) of_row: Vec<u32>,
}

impl Distinct {
    /// None unless the columns together can hold no more values than they have rows.
    pub(super) fn of(keys: &[ArrayRef]) -> Option<Self> {
        let mut codes = Codes { of_row: Vec::new(), count: 1, most: keys[0].len().try_into().ok()? };
        for column in keys {
            match column.data_type() {
                DataType::Dictionary(..) => codes.refine(column.as_dictionary_opt::<Int32Type>()?.keys()),
                DataType::Boolean => {
                    codes.refine(arrow::compute::cast(column, &DataType::Int8).ok()?.as_primitive::<Int8Type>())
                }
                DataType::Int8 => codes.refine(column.as_primitive::<Int8Type>()),
                DataType::Int16 => codes.refine(column.as_primitive::<Int16Type>()),
                DataType::Int32 => codes.refine(column.as_primitive::<Int32Type>()),
                DataType::Int64 => codes.refine(column.as_primitive::<Int64Type>()),
                DataType::Date32 => codes.refine(column.as_primitive::<Date32Type>()),
                _ => None,
            }?;
        }
        let (mut places, mut firsts) = (vec![u32::MAX; codes.count as usize], Vec::new());
        for (row, code) in (0..).zip(&mut codes.of_row) {
            let place = &mut places[*code as usize];
            if *place == u32::MAX {
                *place = firsts.len() as u32;
                firsts.push(row);
            }
            *code = *place;
        }
        Some(Self { firsts: firsts.into(), of_row: codes.of_row })
    }
}

/// A number below `count` for each row, which is the same for rows that agree in the columns so far.
struct Codes {
    of_row: Vec<u32>,
    count: u32,
    most: u32,
}

impl Codes {
    fn refine<T: ArrowPrimitiveType<Native: Into<i64>>>(&mut self, column: &PrimitiveArray<T>) -> Option<()> {
        let (mut least, mut greatest) = (i64::MAX, i64::MIN);
        // A look at a few rows turns most wide columns down.
        for rows in [&column.slice(0, column.len().min(16)), column] {
            if let Some((low, high)) = arrow::compute::min(rows).zip(arrow::compute::max(rows)) {
                (least, greatest) = (low.into(), high.into());
                (greatest.abs_diff(least) < self.most.into()).then_some(())?;
            }
        }
        // The last digit is null's.
        let null = if least <= greatest { greatest.abs_diff(least) as u32 + 1 } else { 0 };
        let base = null.checked_add(1)?;
        self.count = self.count.checked_mul(base).filter(|&count| count <= self.most)?;
        self.of_row.resize(column.len(), 0);
        let digit = |value: T::Native| value.into().wrapping_sub(least) as u32;
        match column.null_count() {
            0 => self
                .of_row
                .iter_mut()
                .zip(column.values())
                .for_each(|(code, &value)| *code = *code * base + digit(value)),
            _ => self
                .of_row
                .iter_mut()
                .zip(column)
                .for_each(|(code, value)| *code = *code * base + value.map_or(null, digit)),
        }
        Some(())
    }
}
