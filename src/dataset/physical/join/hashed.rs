//! A join whose right side is in memory. The left's batches are looked up on all cores, and keep their order.
//!
//! A thread makes the first batches of its result, and leaves any more until their turn comes, so memory stays bounded
//! however many matches a row has.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use arrow::array::{Array, ArrayRef, BooleanArray, BooleanBufferBuilder, RecordBatch, UInt32Array, new_null_array};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::compute::{filter_record_batch, take, take_arrays};
use arrow::datatypes::SchemaRef;
use datafusion::common::cast::as_boolean_array;
use datafusion::common::{JoinSide, JoinType, NullEquality};
use datafusion::logical_expr::{ColumnarValue, Operator};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr_common::datum::apply_cmp;

use super::Join;
use super::index::{Index, Probe};
use crate::dataset::physical::spill::without_spare_text;
use crate::dataset::physical::{Context, Rows, hashes, or_error};
use crate::dataset::stage::new_batch;
use crate::engine::{data_bytes, row_widths};
use crate::io::try_map_in_order;
use crate::{Error, Result};

/// How many batches a thread makes before their turn.
const BATCHES_AHEAD: usize = 2;

/// What a pair of rows takes besides their values.
const PAIR_BYTES: usize = 16;

pub(super) struct Hashed {
    join: Arc<Join>,
    right: RecordBatch,
    keys: Vec<ArrayRef>,
    index: Index,
    /// Whether each right row has had a match, if the result depends on that.
    matched: Option<Vec<AtomicBool>>,
    output: SchemaRef,
    /// The bytes of each right row.
    widths: Vec<u32>,
    context: Context,
}

impl Hashed {
    pub(super) fn new(join: &Arc<Join>, right: RecordBatch, output: SchemaRef, context: &Context) -> Result<Self> {
        use JoinType::{Full, Right, RightAnti, RightMark, RightSemi};

        let keys = evaluate(join.on.iter().map(|(_, key)| key), &right)?;
        let nulls =
            keys.iter().filter(|_| join.nulls == NullEquality::NullEqualsNothing).map(|key| key.logical_nulls());
        let valid = nulls.fold(None, |valid, nulls| NullBuffer::union(valid.as_ref(), nulls.as_ref()));
        let matched = matches!(join.kind, Full | Right | RightAnti | RightMark | RightSemi)
            .then(|| (0..right.num_rows()).map(|_| AtomicBool::new(false)).collect());
        let (index, widths) = (Index::new(&hashes(&keys)?, valid.as_ref()), row_widths(&right));
        Ok(Self { join: Arc::clone(join), right, keys, index, matched, output, widths, context: context.clone() })
    }

    pub(super) fn rows(self, left: Rows) -> Rows {
        let last = Arc::new(self);
        let shared = Arc::clone(&last);
        let results = try_map_in_order(left, move |batch| -> Result<Rows> {
            let mut lookup = Lookup::new(Arc::clone(&shared), batch)?;
            let mut batches = std::iter::from_fn(move || lookup.next_batch().transpose());
            let early = batches.by_ref().take(BATCHES_AHEAD).collect::<Result<Vec<_>>>()?;
            Ok(Box::new(early.into_iter().map(Ok).chain(batches)))
        });
        let rows = last.matched.as_ref().map_or(0, Vec::len);
        let step = rows / (data_bytes(&last.right) / last.context.run_bytes().max(1) + 1) + 1;
        let ending = (0..rows).step_by(step).map(move |start| last.ending(start..rows.min(start + step)));
        let batches = results.flat_map(or_error).chain(ending);
        Box::new(batches.filter(|batch| !matches!(batch, Ok(rows) if rows.num_rows() == 0)))
    }

    /// What these right rows add to the result, once the whole left side has passed.
    fn ending(&self, rows: Range<usize>) -> Result<RecordBatch> {
        let matched = self.matched.iter().flat_map(|matched| &matched[rows.clone()]);
        let matched = BooleanBuffer::from_iter(matched.map(|matched| matched.load(Relaxed)));
        let right = self.right.slice(rows.start, rows.len());
        let kept = match self.join.kind {
            JoinType::RightMark => return self.marked(&right, matched),
            JoinType::RightSemi => matched,
            _ => !&matched,
        };
        let right = filter_record_batch(&right, &kept.into())?;
        let absent = &self.output.fields()[..self.output.fields().len() - right.num_columns()];
        let absent = absent.iter().map(|field| new_null_array(field.data_type(), right.num_rows()));
        new_batch(&self.output, absent.chain(right.columns().iter().cloned()).collect(), right.num_rows())
    }

    fn marked(&self, rows: &RecordBatch, matched: BooleanBuffer) -> Result<RecordBatch> {
        let marks: ArrayRef = Arc::new(BooleanArray::from(matched));
        new_batch(&self.output, [rows.columns(), &[marks]].concat(), rows.num_rows())
    }
}

/// The join of one left batch.
struct Lookup {
    hashed: Arc<Hashed>,
    left: RecordBatch,
    keys: Vec<ArrayRef>,
    probe: Probe,
    matched: Vec<bool>,
    widths: Vec<u32>,
}

impl Lookup {
    fn new(hashed: Arc<Hashed>, left: RecordBatch) -> Result<Self> {
        let keys = evaluate(hashed.join.on.iter().map(|(key, _)| key), &left)?;
        let (probe, matched) = (hashed.index.probe(hashes(&keys)?), vec![false; left.num_rows()]);
        let widths = row_widths(&left);
        Ok(Self { hashed, left, keys, probe, matched, widths })
    }

    fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        let (first, Hashed { join, output, index, widths, context, .. }) = (self.probe.row, &*self.hashed);
        if first == self.left.num_rows() {
            return Ok(None);
        }
        // A condition may turn down pair after pair for hours.
        if context.is_abandoned() {
            return Err(Error::Cancelled);
        }
        let cost = |left: usize, right: usize| self.widths[left] as usize + widths[right] as usize + PAIR_BYTES;
        let candidates = self.probe.next_pairs(index, context.run_bytes(), cost);
        let (done, (left, right)) = (first..self.probe.row, self.matches(candidates)?);
        left.values().iter().for_each(|&row| self.matched[row as usize] = true);
        if let Some(matched) = &self.hashed.matched {
            right.values().iter().for_each(|&row| matched[row as usize].store(true, Relaxed));
        }
        let rows = || self.left.slice(done.start, done.len());
        let matched = || BooleanBuffer::from(&self.matched[done.clone()]);
        let only = |kept: BooleanBuffer| {
            let rows = filter_record_batch(&rows(), &kept.into())?;
            new_batch(output, rows.columns().into(), rows.num_rows())
        };
        match join.kind {
            JoinType::Inner | JoinType::Right => self.paired(&left, &right),
            JoinType::Left | JoinType::Full => {
                let (left, right) = self.with_unmatched(done.clone(), &left, &right);
                self.paired(&left, &right)
            }
            JoinType::LeftSemi => only(matched()),
            JoinType::LeftAnti => only(!&matched()),
            JoinType::LeftMark => self.hashed.marked(&rows(), matched()),
            JoinType::RightSemi | JoinType::RightAnti | JoinType::RightMark => {
                Ok(RecordBatch::new_empty(Arc::clone(output)))
            }
        }
        .map(Some)
    }

    /// The pairs whose keys are equal, and that meet the join's other conditions.
    fn matches(&self, (left, right): (Vec<u32>, Vec<u32>)) -> Result<(UInt32Array, UInt32Array)> {
        let Hashed { join, keys, .. } = &*self.hashed;
        let is_equal =
            if join.nulls == NullEquality::NullEqualsNull { Operator::IsNotDistinctFrom } else { Operator::Eq };
        let mut pairs = (UInt32Array::from(left), UInt32Array::from(right));
        for (ours, theirs) in self.keys.iter().zip(keys) {
            let (ours, theirs) = (take(ours, &pairs.0, None)?, take(theirs, &pairs.1, None)?);
            pairs = passing(pairs, apply_cmp(is_equal, &ours.into(), &theirs.into())?)?;
        }
        if let Some(filter) = join.filter.as_ref().filter(|_| !pairs.0.is_empty()) {
            let columns = filter.column_indices().iter().map(|column| match column.side {
                JoinSide::Left => take(self.left.column(column.index), &pairs.0, None),
                _ => take(self.hashed.right.column(column.index), &pairs.1, None),
            });
            let rows = new_batch(filter.schema(), columns.collect::<Result<_, _>>()?, pairs.0.len())?;
            pairs = passing(pairs, filter.expression().evaluate(&rows)?)?;
        }
        Ok(pairs)
    }

    /// The pairs, and in its place a pair with null for each row that is `done` and has had no match.
    fn with_unmatched(
        &self,
        done: Range<usize>,
        left: &UInt32Array,
        right: &UInt32Array,
    ) -> (UInt32Array, UInt32Array) {
        let count = left.len() + self.matched[done.clone()].iter().filter(|&&matched| !matched).count();
        let (mut lefts, mut rights) = (Vec::with_capacity(count), Vec::with_capacity(count));
        let (mut valid, mut next) = (BooleanBufferBuilder::new(count), done.start);
        valid.append_n(count, true);
        let pairs = left.values().iter().zip(right.values()).map(|(&left, &right)| (left as usize, Some(right)));
        for (left, right) in pairs.chain([(done.end, None)]) {
            for row in (next..left).filter(|&row| !self.matched[row]) {
                valid.set_bit(lefts.len(), false);
                lefts.push(row as u32);
                rights.push(0);
            }
            next = left + 1;
            if let Some(right) = right {
                lefts.push(left as u32);
                rights.push(right);
            }
        }
        (lefts.into(), UInt32Array::new(rights.into(), Some(valid.finish().into())))
    }

    fn paired(&self, left: &UInt32Array, right: &UInt32Array) -> Result<RecordBatch> {
        let rows = left.values();
        let mut columns = match rows.first().zip(rows.last()) {
            // If no row comes twice, whole stretches are copied at once, or not at all.
            Some((&first, &last)) if rows.is_sorted_by(|a, b| a < b) => {
                let mut kept = vec![false; (last - first) as usize + 1];
                rows.iter().for_each(|row| kept[(row - first) as usize] = true);
                filter_record_batch(&self.left.slice(first as usize, kept.len()), &kept.into())?.columns().to_vec()
            }
            _ => take_arrays(self.left.columns(), left, None)?,
        };
        for column in self.hashed.right.columns() {
            columns.push(match column.is_empty() {
                true => new_null_array(column.data_type(), right.len()),
                false => without_spare_text(take(column, right, None)?),
            });
        }
        new_batch(&self.hashed.output, columns, left.len())
    }
}

fn passing(pairs: (UInt32Array, UInt32Array), verdicts: ColumnarValue) -> Result<(UInt32Array, UInt32Array)> {
    let verdicts = verdicts.into_array(pairs.0.len())?;
    let verdicts = as_boolean_array(&verdicts)?;
    let kept = |rows: &UInt32Array| arrow::compute::filter(rows, verdicts).map(|rows| rows.to_data().into());
    Ok((kept(&pairs.0)?, kept(&pairs.1)?))
}

fn evaluate<'a>(keys: impl Iterator<Item = &'a PhysicalExprRef>, rows: &RecordBatch) -> Result<Vec<ArrayRef>> {
    Ok(keys.map(|key| key.evaluate(rows)?.into_array(rows.num_rows())).collect::<Result<_, _>>()?)
}
