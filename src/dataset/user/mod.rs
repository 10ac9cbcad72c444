//! Users' own functions as stages: ordered, concurrent and in flat memory.
//!
//! ```text
//! rows ─▶ cutter ──▶ calls ─────────▶ shape ─▶ rows
//!         pieces     several at once  answers meet their rows
//! ```
//!
//! A function whose columns are known is an ordinary [`Stage`]. Any other is started while the plan is being made
//! ([`early`]), because the steps after it cannot be checked until it has answered.

mod calls;
pub(super) mod columns;
mod cutter;
mod early;
mod function;
mod photos;
mod shape;
#[cfg(test)]
mod tests;

use std::fmt;
use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::datatypes::{Fields, Schema, SchemaRef};
use datafusion::logical_expr::LogicalPlan;

use self::calls::{Answer, Calls};
use self::cutter::{Cutter, Size};
pub use self::function::{Fault, Gives, Map, Workers};
pub(super) use self::photos::OnImage;
use self::shape::Shape;
use super::frame::Frame;
use super::lower::Lowering;
use super::physical::{Context, Rows};
use super::stage::Stage;
use super::{Dataset, SortKey, Step, length};
use crate::engine::{Meter, lock};
use crate::io::PARTITION;
use crate::{Error, Result};

impl Dataset {
    /// Calls a function on batches of rows.
    pub fn map_batches(self, map: Map) -> Self {
        self.then(Step::Map(Arc::new(MapStep { map, over: Over::Batches })))
    }

    /// Calls a function on each whole partition that has rows.
    pub fn map_partitions(self, map: Map) -> Self {
        self.then(Step::Map(Arc::new(MapStep { map, over: Over::Partitions })))
    }

    /// Calls a function on each whole group of rows that agree on `keys`. Groups come in the order of their keys,
    /// with nulls last, and their rows in input order. With no keys, all the rows are one group.
    pub fn map_groups(self, keys: impl IntoIterator<Item = impl Into<String>>, map: Map) -> Self {
        let over = Over::Groups(keys.into_iter().map(Into::into).collect());
        self.then(Step::Map(Arc::new(MapStep { map, over })))
    }
}

#[derive(Debug)]
pub(super) struct MapStep {
    map: Map,
    over: Over,
}

#[derive(Debug, PartialEq)]
enum Over {
    Batches,
    Partitions,
    Groups(Vec<String>),
}

impl MapStep {
    pub(super) fn sees_partitions(&self) -> bool {
        self.over == Over::Partitions
    }

    pub(super) fn takes_any_batch(&self) -> bool {
        self.over == Over::Batches
    }

    /// All that decides its answers, beside its name.
    pub(super) fn version(&self) -> Result<String> {
        let version = (self.map.version)().map_err(|fault| self.map.failed(fault))?;
        Ok(format!("{version} {:?} {:?}", self.map.gives, self.map.batch_size))
    }

    /// Whether rows that were sorted by this column may no longer be.
    pub(super) fn may_unsort(&self, column: &str) -> bool {
        match &self.map.gives {
            _ if matches!(self.over, Over::Groups(_)) => true,
            Gives::Rows => true,
            Gives::Column(name) => name == column,
            Gives::Mask => false,
        }
    }

    pub(super) fn lower(self: &Arc<Self>, mut frame: Frame, lowering: &Lowering) -> Result<Frame> {
        lowering.refuse_trial()?;
        if let Over::Groups(keys) = &self.over {
            frame = frame.unpartitioned()?.sort(&Vec::from_iter(keys.iter().map(SortKey::ascending)))?;
        }
        let function = Function::new(self, &frame, lowering);
        let made = match &self.map.schema {
            _ if self.map.gives == Gives::Mask => Fields::empty(),
            Some(schema) => self.map.gives.name(schema).map_err(|fault| self.map.failed(fault))?.fields().clone(),
            None => return early::lower(function, frame, lowering),
        };
        columns::check_names(&made).map_err(|reason| self.map.failed(reason.into()))?;
        let shape = Shape::new(frame.schema(), self.map.gives.clone(), &made);
        let input = Arc::new(frame.schema().clone());
        frame.through(Declared { function, input, shape })
    }

    /// Whether each row gives one row, whatever the others are.
    pub(super) fn is_row_for_row(&self) -> bool {
        self.map.by_row && self.map.gives != Gives::Mask
    }

    fn sets_a_column(&self) -> bool {
        matches!(self.map.gives, Gives::Column(_))
    }
}

impl Map {
    /// Its answers in order, as they are. `sizes` gives the rows of a piece for so many calls at once.
    pub(super) fn answers<F: FnOnce(usize) -> RangeInclusive<usize>>(
        &self,
        input: Rows,
        sizes: F,
        meter: &Meter,
        context: &Context,
    ) -> Result<impl Iterator<Item = Result<Answer>> + use<F>> {
        let cutter = |calls| Cutter::new(Size::Growing { share: 4 * calls, within: sizes(calls) }, Vec::new());
        Ok(Calls::start(self, input, cutter, meter)?.rest(context))
    }

    fn failed(&self, source: Fault) -> Error {
        Error::Function { name: self.name.clone(), source }
    }
}

/// One function of one run.
#[derive(Clone)]
struct Function {
    step: Arc<MapStep>,
    meter: Arc<Meter>,
    /// An upper bound on the rows that it is given, if one is known.
    rows_in: Option<u64>,
    /// Whether its rows may come too slowly to wait for.
    follows_a_model: bool,
    memory: usize,
}

impl Function {
    fn new(step: &Arc<MapStep>, input: &Frame, lowering: &Lowering) -> Self {
        let (mut found, meter) = (lock(&lowering.found), Arc::new(Meter::of_function()));
        found.meters.push(Arc::clone(&meter));
        Self {
            step: Arc::clone(step),
            meter,
            rows_in: length::rows(&input.plan, &found.lengths, false),
            follows_a_model: found.meters.iter().any(|meter| !meter.is_of_function),
            memory: lowering.options.memory(),
        }
    }

    fn cutter(&self, input: &Schema, workers: usize) -> Cutter {
        let MapStep { map, over } = &*self.step;
        let keys = match over {
            Over::Groups(keys) => keys.iter().filter_map(|key| input.index_of(key).ok()).collect(),
            _ => Vec::from_iter(input.index_of(PARTITION)),
        };
        // A photo's row is small here, and a million times larger once the function has decoded it.
        let has_photos = input.fields().iter().any(|field| photos::is_photo(field.data_type()));
        let within = (if map.by_row { 1 } else { 32 })..=(if has_photos { 32 } else { 1 << 16 });
        let size = match (over, map.batch_size, self.rows_in.filter(|_| !self.follows_a_model)) {
            (Over::Batches, Some(rows), _) => Size::Exactly(rows.get()),
            (Over::Batches, None, Some(rows)) => {
                // A few pieces and their answers are in hand for each worker.
                let most_bytes = (self.memory / (32 * workers)).min(8 << 20);
                Size::Planned { rows: rows as usize, workers, within, most_bytes }
            }
            (Over::Batches, None, None) => Size::Growing { share: 4 * workers, within },
            _ => Size::Run,
        };
        Cutter::new(size, keys)
    }

    fn start(&self, input: Rows, schema: &Schema) -> Result<Calls> {
        Calls::start(&self.step.map, input, |workers| self.cutter(schema, workers), &self.meter)
    }

    /// The rows of the `first` answers, and then of the rest. The workers are closed after the last.
    fn rows(&self, first: Vec<Answer>, calls: Calls, shape: Shape, context: &Context) -> Rows {
        let step = Arc::clone(&self.step);
        let rows = first.into_iter().map(Ok).chain(calls.rest(context)).map(move |answer| {
            let answer = answer?;
            if step.is_row_for_row() && answer.made.num_rows() != answer.given.num_rows() {
                return Err(step.map.failed("it must give one row for each row".into()));
            }
            shape.rows(answer).map_err(|fault| step.map.failed(fault))
        });
        Box::new(rows.filter(|batch| !batch.as_ref().is_ok_and(|batch| batch.num_rows() == 0)))
    }
}

struct Declared {
    function: Function,
    input: SchemaRef,
    shape: Shape,
}

impl Stage for Declared {
    fn schema(&self, _: &Schema) -> Result<Schema> {
        Ok(Schema::clone(&self.shape.output))
    }

    fn run(&self, input: Rows, _: SchemaRef, context: &Context) -> Result<Rows> {
        let calls = self.function.start(input, &self.input)?;
        Ok(self.function.rows(Vec::new(), calls, self.shape.clone(), context))
    }

    fn row_for_row(&self) -> bool {
        self.function.step.is_row_for_row()
    }

    fn function(&self) -> Option<(&Gives, Option<&LogicalPlan>)> {
        Some((&self.function.step.map.gives, None))
    }
}

impl fmt::Debug for Declared {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Function: {:?}", self.function.step.map)
    }
}
