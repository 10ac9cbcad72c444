//! Window functions over rows that are sorted by partition and order. It holds one frame, and the rows that wait for
//! the last of their peers.

use std::collections::VecDeque;

use arrow::array::{ArrayRef, AsArray, Float64Array, Int64Array, RecordBatch};
use arrow::compute::{cast, concat, partition};
use arrow::datatypes::{DataType, Field, Float64Type, Schema, SchemaRef};

use crate::Result;
use crate::dataset::exact::settled;
use crate::dataset::ops::Statistic;
use crate::dataset::ops::period::ticks;
use crate::dataset::ops::summary::{Queue, Summary};
use crate::dataset::physical::{Context, Rows};
use crate::dataset::stage::{Stage, wider_batch, wider_schema};

#[derive(Clone, Debug)]
pub(super) enum Function {
    RowNumber,
    Rank,
    DenseRank,
    /// `with_peers`, the frame goes on to the last row that ties with the current one.
    Moving {
        statistic: Statistic,
        column: String,
        reach: Reach,
        with_peers: bool,
    },
}

/// Where a frame starts.
#[derive(Clone, Debug)]
pub(super) enum Reach {
    All,
    /// It has this many rows.
    Rows(usize),
    /// Its keys are within this distance of the current row's, when they are cast to this type.
    Within(u64, DataType),
}

#[derive(Clone, Debug)]
pub(super) struct Pass {
    pub(super) partition: Vec<String>,
    pub(super) order: Vec<String>,
    pub(super) functions: Vec<Function>,
    /// A column for each function.
    pub(super) results: Vec<Field>,
}

impl Stage for Pass {
    fn schema(&self, input: &Schema) -> Result<Schema> {
        Ok(wider_schema(input, self.results.clone()))
    }

    fn run(&self, mut input: Rows, output: SchemaRef, _: &Context) -> Result<Rows> {
        let states = self.functions.iter().map(|_| State::new()).collect();
        let mut running = Running { pass: self.clone(), states, waiting: VecDeque::new(), last: None };
        let mut next = move || {
            while !running.is_ready() {
                match input.next() {
                    Some(batch) => running.feed(batch?)?,
                    None if running.waiting.is_empty() => return Ok(None),
                    None => running.states.iter_mut().zip(&running.pass.functions).for_each(|(it, of)| it.answer(of)),
                }
            }
            running.pop(&output)
        };
        Ok(Box::new(std::iter::from_fn(move || next().transpose())))
    }

    fn reads(&self) -> Option<Vec<String>> {
        let values = self.functions.iter().filter_map(|function| match function {
            Function::Moving { column, .. } => Some(column),
            _ => None,
        });
        Some(self.partition.iter().chain(&self.order).chain(values).cloned().collect())
    }
}

struct Running {
    pass: Pass,
    states: Vec<State>,
    /// The batches whose results have not been given.
    waiting: VecDeque<RecordBatch>,
    /// The newest row.
    last: Option<RecordBatch>,
}

impl Running {
    fn is_ready(&self) -> bool {
        self.waiting.front().is_some_and(|batch| self.states.iter().all(|it| it.results.len() >= batch.num_rows()))
    }

    fn pop(&mut self, output: &SchemaRef) -> Result<Option<RecordBatch>> {
        let Some(batch) = self.waiting.pop_front() else { return Ok(None) };
        let results = self.states.iter_mut().zip(&self.pass.results).map(|(state, field)| {
            cast(&Float64Array::from_iter(state.results.drain(..batch.num_rows())), field.data_type())
        });
        wider_batch(&batch, results.collect::<Result<Vec<_>, _>>()?, output).map(Some)
    }

    fn feed(&mut self, batch: RecordBatch) -> Result<()> {
        let Some(last) = batch.num_rows().checked_sub(1) else { return Ok(()) };
        let partitions = self.changes(&batch, &self.pass.partition)?;
        let needs_peers = self.pass.functions.iter().any(|function| !matches!(function, Function::RowNumber));
        let peers = self.changes(&batch, if needs_peers { &self.pass.order } else { &[] })?;
        for (function, state) in self.pass.functions.iter().zip(&mut self.states) {
            let (mut values, mut keys) = (None, None);
            if let Function::Moving { column, reach, .. } = function {
                values = Some(batch[column.as_str()].as_primitive::<Float64Type>());
                if let Reach::Within(_, kind) = reach {
                    keys = Some(ticks(&batch[self.pass.order[0].as_str()], kind)?);
                }
            }
            let mut values = values.into_iter().flatten();
            let mut keys = keys.iter().flat_map(Int64Array::iter);
            for (&is_first, &differs) in partitions.iter().zip(&peers) {
                if is_first {
                    state.restart(function);
                }
                state.step(function, is_first || differs, values.next().flatten(), keys.next().flatten());
            }
        }
        self.last = Some(batch.slice(last, 1));
        self.waiting.push_back(batch);
        Ok(())
    }

    /// Whether each row differs in these columns from the row before it. The first of all does.
    fn changes(&self, batch: &RecordBatch, names: &[String]) -> Result<Vec<bool>> {
        let mut changes = vec![false; batch.num_rows()];
        changes[0] = self.last.is_none();
        let before = self.last.clone().unwrap_or_else(|| batch.slice(0, 1));
        let column = |name: &String| settled(&concat(&[&before[name.as_str()], &batch[name.as_str()]])?);
        if !names.is_empty() {
            let columns = names.iter().map(column).collect::<Result<Vec<ArrayRef>, _>>()?;
            partition(&columns)?.ranges().iter().skip(1).for_each(|rows| changes[rows.start - 1] = true);
        }
        Ok(changes)
    }
}

/// One function's progress through a partition.
struct State {
    rows: u64,
    rank: u64,
    of_all: Summary,
    frame: Queue,
    keys: VecDeque<Option<i64>>,
    /// How many of the newest rows have no result yet.
    unanswered: usize,
    results: VecDeque<Option<f64>>,
}

impl State {
    fn new() -> Self {
        let (frame, keys, results) = (Queue::new(), VecDeque::new(), VecDeque::new());
        Self { rows: 0, rank: 0, of_all: Summary::EMPTY, frame, keys, unanswered: 0, results }
    }

    fn restart(&mut self, function: &Function) {
        self.answer(function);
        (self.rows, self.rank, self.of_all) = (0, 0, Summary::EMPTY);
        self.frame.keep(0);
        self.keys.clear();
    }

    #[inline]
    fn step(&mut self, function: &Function, has_new_key: bool, value: Option<f64>, key: Option<i64>) {
        self.rows += 1;
        match function {
            Function::RowNumber => self.rank = self.rows,
            Function::Rank if has_new_key => self.rank = self.rows,
            Function::Rank | Function::DenseRank => self.rank += u64::from(has_new_key),
            Function::Moving { reach, with_peers, .. } => {
                if has_new_key || !with_peers {
                    self.answer(function);
                }
                self.unanswered += 1;
                return self.slide(reach, value, key);
            }
        }
        self.results.push_back(Some(self.rank as f64));
    }

    #[inline]
    fn slide(&mut self, reach: &Reach, value: Option<f64>, key: Option<i64>) {
        let length = match reach {
            Reach::All => return self.of_all = self.of_all.and(Summary::of(value)),
            Reach::Rows(length) => *length,
            Reach::Within(distance, _) => {
                // Null is near only to null.
                let is_near = |old: Option<i64>| old.zip(key).map_or(old == key, |(a, b)| a.abs_diff(b) <= *distance);
                while self.keys.front().is_some_and(|&oldest| !is_near(oldest)) {
                    self.keys.pop_front();
                }
                self.keys.push_back(key);
                self.keys.len()
            }
        };
        self.frame.push(value);
        self.frame.keep(length);
    }

    /// Gives the frame's statistic to the rows that wait for it.
    #[inline]
    fn answer(&mut self, function: &Function) {
        if let Function::Moving { statistic, .. } = function {
            let summary = self.of_all.and(self.frame.summary());
            let result = summary.get(statistic).filter(|_| summary.count > 0);
            (0..std::mem::take(&mut self.unanswered)).for_each(|_| self.results.push_back(result));
        }
    }
}
