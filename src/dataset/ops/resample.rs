//! Statistics for each period of time, the empty ones included.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, UInt32Array, UInt64Array};
use arrow::compute::take;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{ColumnarValue, ScalarUDF, Volatility, cast, create_udf, ident, lit, when};
use serde::{Deserialize, Serialize};

use super::aggregate::depends_on_order;
use super::period::{Bins, Period, ticks, timestamps};
use super::rows::axis;
use super::statistic::Over;
use super::{Aggregate, SortKey, Statistic};
use crate::Result;
use crate::dataset::expr::time_type;
use crate::dataset::frame::Frame;
use crate::dataset::physical::{Context, Rows};
use crate::dataset::stage::{Stage, new_batch, wider_batch, wider_schema};
use crate::dataset::{Dataset, Step};
use crate::io::PARTITION;

/// A hidden column that holds the label of each row's bin.
const LABEL: &str = "__forebay_bin";

/// The most bins in a batch, however many of them are empty.
const BATCH_ROWS: usize = 8192;

/// How many bins' labels are remembered, since the calendar is slow to ask.
const RECENT_LABELS: usize = 4096;

/// The periods to cut time into.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Resample {
    /// A period as pandas writes it, such as `90min`, `1D`, `1W`, `1MS` or `1ME`.
    pub every: String,
    /// A column of times or dates. By default, the one that the rows are sorted by.
    pub on: Option<String>,
}

impl Dataset {
    /// A row for each period from the first time to the last, with pandas' bins and labels: the label, then the
    /// statistics. In a period with no value, counts and sums are zero and the others null.
    pub fn resample(self, periods: Resample, aggregates: impl IntoIterator<Item = Aggregate>) -> Self {
        self.then(Step::Resample(periods, aggregates.into_iter().collect()))
    }
}

impl Frame {
    pub(in crate::dataset) fn resample(
        mut self,
        periods: &Resample,
        aggregates: &[Aggregate],
        sorted: &[SortKey],
    ) -> Result<Self> {
        let on = axis(periods.on.as_ref(), sorted, "resample")?;
        let (keys, binning) = (std::slice::from_ref(on), self.binning(on, &periods.every, LABEL)?);
        let measures = self.measures(aggregates, keys, Over::Periods)?;
        self = self.then(|plan| plan.filter(ident(on).is_not_null()))?;
        let is_anchored = binning.period.is_anchored(&binning.times);
        if !is_anchored || depends_on_order(&measures) {
            self = self.ordered_by(on, sorted)?;
        }

        // The times themselves may be measured, so they move aside for their labels.
        let moved = format!("{LABEL}ned");
        let mut columns = self.columns(|name| name != on);
        let filled = FillGaps { period: binning.period };
        let (bin, labels) = if is_anchored {
            // An expression is worked out on all cores, and rows are grouped by small numbers faster than by times.
            let [number, label] = binning.functions()?;
            (number.call(vec![cast(ident(on), binning.times)]), vec![(on.clone(), label.call(vec![ident(on)]))])
        } else {
            self = self.through(binning)?;
            (ident(LABEL), Vec::new())
        };
        columns.extend([bin.alias(on), ident(on).alias(&moved)]);
        let mut measures = measures;
        measures
            .iter_mut()
            .filter(|measure| &measure.column == on)
            .for_each(|measure| measure.column.clone_from(&moved));
        let bins = self.project(columns)?.measure(keys, &measures)?.assign(labels)?.through(filled)?;

        let mut zeros = Vec::new();
        for measure in measures {
            if matches!(measure.function, Statistic::Rows | Statistic::Count | Statistic::Sum) {
                let (value, field) = (ident(&measure.name), bins.field(&measure.name, "")?);
                let zero = lit(ScalarValue::new_zero(field.data_type())?);
                zeros.push((measure.name, when(value.clone().is_null(), zero).otherwise(value)?));
            }
        }
        bins.assign(zeros)
    }

    /// The stage that adds `adds`: the number of each row's bin if that is [`PARTITION`], and otherwise its label.
    pub(super) fn binning(&self, on: &str, every: &str, adds: &'static str) -> Result<Binning> {
        let (period, times) = (Period::parse(every)?, time_type(self.field(on, "Name a column of times.")?)?);
        period.check(&times)?;
        Ok(Binning { on: on.into(), period, times, adds })
    }
}

/// Takes the bins' origin from the first time that it meets.
#[derive(Clone, Debug)]
pub(super) struct Binning {
    on: String,
    period: Period,
    times: DataType,
    adds: &'static str,
}

impl Binning {
    /// Functions from a time to the number of its bin, and from that to the bin's label, for a period that is anchored.
    fn functions(&self) -> Result<[ScalarUDF; 2]> {
        let (bins, times) = (Arc::new(Bins::new(self.period, &self.times, 0)?), self.times.clone());
        let function = |name, from: &DataType, to: &DataType, apply: fn(&Bins, &Int64Array) -> Result<Int64Array>| {
            let (bins, argument, result) = (Arc::clone(&bins), from.clone(), to.clone());
            let call = move |values: &[ColumnarValue]| {
                let values = ticks(&ColumnarValue::values_to_arrays(values)?[0], &argument)?;
                Ok(timestamps(apply(&bins, &values)?, &result)?.into())
            };
            create_udf(name, vec![from.clone()], to.clone(), Volatility::Immutable, Arc::new(call))
        };
        Ok([
            function("bin", &times, &DataType::Int64, Bins::indices),
            function("bin_label", &DataType::Int64, &times, |bins, numbers| numbers.try_unary(|bin| bins.label(bin))),
        ])
    }
}

impl Stage for Binning {
    fn schema(&self, input: &Schema) -> Result<Schema> {
        let kind = if self.adds == PARTITION { DataType::UInt64 } else { self.times.clone() };
        Ok(wider_schema(input, [Field::new(self.adds, kind, false)]))
    }

    fn run(&self, input: Rows, output: SchemaRef, _: &Context) -> Result<Rows> {
        let (stage, mut bins) = (self.clone(), None);
        // The last bin and its label. A row with no time stays in it.
        let mut last = None;
        let mut labels = vec![None::<(i64, i64)>; RECENT_LABELS];
        Ok(Box::new(input.map(move |batch| {
            let batch = batch?;
            let mut values = Vec::with_capacity(batch.num_rows());
            for time in &ticks(&batch[stage.on.as_str()], &stage.times)? {
                if let Some(time) = time {
                    let bins = match &mut bins {
                        Some(bins) => bins,
                        none => none.insert(Bins::new(stage.period, &stage.times, time)?),
                    };
                    let index = bins.index(time)?;
                    let recent = &mut labels[index as usize % RECENT_LABELS];
                    if recent.is_none_or(|(known, _)| known != index) {
                        *recent = Some((index, bins.label(index)?));
                    }
                    last = *recent;
                }
                values.push(last.map_or(0, |(index, label)| if stage.adds == PARTITION { index } else { label }));
            }
            let added: ArrayRef = match stage.adds {
                PARTITION => Arc::new(UInt64Array::from_iter_values(values.into_iter().map(i64::unsigned_abs))),
                _ => timestamps(values.into(), &stage.times)?,
            };
            wider_batch(&batch, [added], &output)
        })))
    }

    fn reads(&self) -> Option<Vec<String>> {
        Some(vec![self.on.clone()])
    }

    fn row_for_row(&self) -> bool {
        true
    }
}

/// Takes rows that are sorted by a first column of labels, and puts in a row of nulls for each label that is missing.
#[derive(Debug)]
struct FillGaps {
    period: Period,
}

impl Stage for FillGaps {
    fn schema(&self, input: &Schema) -> Result<Schema> {
        Ok(Schema::new(Vec::from_iter(input.fields().iter().map(|field| Field::clone(field).with_nullable(true)))))
    }

    fn run(&self, input: Rows, output: SchemaRef, _: &Context) -> Result<Rows> {
        let rest = RecordBatch::new_empty(Arc::clone(&output));
        let mut filler = Filler { period: self.period, input, output, rest, bins: None, next: 0 };
        Ok(Box::new(std::iter::from_fn(move || filler.next_batch().transpose())))
    }
}

struct Filler {
    period: Period,
    input: Rows,
    output: SchemaRef,
    /// The rows of the input's current batch that are yet to be given.
    rest: RecordBatch,
    bins: Option<Bins>,
    /// The number of the next bin to give.
    next: i64,
}

impl Filler {
    fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        while self.rest.num_rows() == 0 {
            let Some(batch) = self.input.next() else { return Ok(None) };
            self.rest = batch?;
        }
        let times = self.output.field(0).data_type();
        let present = ticks(self.rest.column(0), times)?;
        let bins = match &mut self.bins {
            Some(bins) => bins,
            none => {
                let bins = none.insert(Bins::new(self.period, times, present.value(0))?);
                self.next = bins.index(present.value(0))?;
                bins
            }
        };
        let (mut labels, mut rows, mut taken) = (Vec::new(), Vec::new(), 0);
        while taken < present.len() && labels.len() < BATCH_ROWS {
            let is_present = bins.index(present.value(taken))? <= self.next;
            labels.push(bins.label(self.next)?);
            rows.push(is_present.then_some(taken as u32));
            taken += usize::from(is_present);
            self.next += 1;
        }
        let rows = UInt32Array::from(rows);
        let mut columns = vec![timestamps(Int64Array::from(labels), times)?];
        for column in &self.rest.columns()[1..] {
            columns.push(take(column, &rows, None)?);
        }
        self.rest = self.rest.slice(taken, present.len() - taken);
        new_batch(&self.output, columns, rows.len()).map(Some)
    }
}
