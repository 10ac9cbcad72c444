//! From a wide table to a long one.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray, UInt64Array};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::logical_expr::{cast, ident};
use datafusion::physical_expr::PhysicalSortExpr;
use datafusion::physical_expr::expressions::Column;
use serde::{Deserialize, Serialize};

use super::columns::check_names;
use super::combine::common_type;
use super::rows::POSITION;
use crate::dataset::frame::Frame;
use crate::dataset::physical::{Context, Rows, Sorter, each, gather, reserve};
use crate::dataset::stage::{Stage, new_batch, wider_batch, wider_schema};
use crate::dataset::{Dataset, Step};
use crate::io::HIDDEN;
use crate::{Error, Result};

/// Which columns become rows, as in pandas.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Melt {
    /// The columns that are repeated on each row.
    pub id_vars: Vec<String>,
    /// The columns that become rows. By default, all the others.
    pub value_vars: Vec<String>,
    /// The new column that holds their names: `variable` by default.
    pub var_name: String,
    /// The new column that holds their values: `value` by default.
    pub value_name: String,
}

impl Default for Melt {
    fn default() -> Self {
        Self { id_vars: Vec::new(), value_vars: Vec::new(), var_name: "variable".into(), value_name: "value".into() }
    }
}

impl Dataset {
    /// Gives a row for each cell of some columns: all those of the first column, then all those of the next.
    pub fn melt(self, melt: Melt) -> Self {
        self.then(Step::Melt(melt))
    }
}

impl Frame {
    pub(in crate::dataset) fn melt(self, melt: &Melt) -> Result<Self> {
        let mut labels = melt.value_vars.clone();
        if labels.is_empty() {
            labels.extend(self.fields().map(Field::name).filter(|name| !melt.id_vars.contains(name)).cloned());
        }
        if labels.is_empty() {
            return Err(Error::Invalid("there is no column to melt. Name fewer in id_vars.".into()));
        }
        let mut kind = DataType::Null;
        for label in &labels {
            let columns = format!("the columns before {label:?} and {label:?} itself");
            kind = common_type(&kind, self.field(label, "Melt some of those.")?.data_type(), &columns)?;
        }
        let names = melt.id_vars.iter().chain([&melt.var_name, &melt.value_name]);
        check_names(names, "Choose another var_name or value_name.")?;

        let mut columns = self.named(&melt.id_vars, "Keep some of those.")?;
        let values = labels.iter().map(|label| cast(ident(label), kind.clone()));
        columns.extend(values.enumerate().map(|(index, value)| value.alias(format!("{HIDDEN}value_{index}"))));
        let stack = Stack { label: melt.var_name.clone(), labels, values: vec![melt.value_name.clone()] };
        Self::new(self.project(columns)?.plan).through(stack)
    }
}

/// Takes some columns to repeat and then, for each label, a column for each value. It gives all the rows for one label
/// after another: the repeated columns, the label and its values.
#[derive(Clone, Debug)]
pub(super) struct Stack {
    pub(super) label: String,
    pub(super) labels: Vec<String>,
    pub(super) values: Vec<String>,
}

impl Stage for Stack {
    fn schema(&self, input: &Schema) -> Result<Schema> {
        let (repeated, stacked) = input.fields().split_at(input.fields().len() - self.labels.len() * self.values.len());
        let mut fields = Vec::from_iter(repeated.iter().map(|field| Field::clone(field)));
        fields.push(Field::new(&self.label, DataType::Utf8, false));
        let values = self.values.iter().zip(stacked);
        fields.extend(values.map(|(name, field)| Field::new(name, field.data_type().clone(), true)));
        Ok(Schema::new(fields))
    }

    /// Rows that fit in memory are gone through once for each label. More are sorted by label, on disk.
    fn run(&self, mut input: Rows, output: SchemaRef, context: &Context) -> Result<Rows> {
        let (stack, memory) = (self.clone(), reserve("melt", context));
        let (held, is_all) = gather(&mut input, &memory, RecordBatch::get_array_memory_size)?;
        if is_all {
            return Ok(Box::new((0..self.labels.len() * held.len()).map(move |index| {
                let _held_until_the_end = &memory;
                stack.under(index / held.len(), &held[index % held.len()], &output)
            })));
        }
        drop(memory);
        let (plain, width) = (Arc::clone(&output), output.fields().len());
        let numbered = Arc::new(wider_schema(&output, [Field::new(POSITION, DataType::UInt64, false)]));
        let by_label = PhysicalSortExpr::new_default(Arc::new(Column::new(POSITION, width)));
        let sorter = Sorter::new(vec![by_label], Arc::clone(&numbered), context)?;
        let stacked = move |batch: Result<RecordBatch>| {
            let batch = batch?;
            let under = |label: usize| {
                let numbers: ArrayRef = Arc::new(UInt64Array::from_value(label as u64, batch.num_rows()));
                wider_batch(&stack.under(label, &batch, &plain)?, [numbers], &numbered)
            };
            (0..stack.labels.len()).map(under).collect()
        };
        let rows = sorter.sort(Box::new(held.into_iter().map(Ok).chain(input).map(stacked).flat_map(each)), None)?;
        Ok(Box::new(
            rows.map(move |batch| Ok(RecordBatch::try_new(Arc::clone(&output), batch?.columns()[..width].into())?)),
        ))
    }
}

impl Stack {
    /// The rows of `batch` under the label with this index.
    fn under(&self, label: usize, batch: &RecordBatch, output: &SchemaRef) -> Result<RecordBatch> {
        let (rows, width) = (batch.num_rows(), self.values.len());
        let (repeated, stacked) = batch.columns().split_at(batch.num_columns() - self.labels.len() * width);
        let name: ArrayRef = Arc::new(StringArray::new_repeated(&self.labels[label], rows));
        new_batch(output, [repeated, &[name], &stacked[label * width..][..width]].concat(), rows)
    }
}
