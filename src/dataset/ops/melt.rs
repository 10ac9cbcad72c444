//! From a wide table to a long one.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray, UInt64Array};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::logical_expr::{cast, ident};
use serde::{Deserialize, Serialize};

use super::columns::check_names;
use super::combine::common_type;
use super::rows::POSITION;
use crate::dataset::frame::Frame;
use crate::dataset::physical::{Context, Rows};
use crate::dataset::stage::{Stage, new_batch};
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
        Self::new(self.project(columns)?.plan).through(stack)?.by_position()
    }
}

/// Takes some columns to repeat and then, for each label, a column for each value. From each batch it gives one for
/// each label: the repeated columns, the label, its values, and its number as [`POSITION`].
#[derive(Debug)]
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
        fields.push(Field::new(POSITION, DataType::UInt64, false));
        Ok(Schema::new(fields))
    }

    fn run(&self, input: Rows, output: SchemaRef, _: &Context) -> Result<Rows> {
        let (labels, width) = (self.labels.clone(), self.values.len());
        let stack = move |batch: RecordBatch| {
            let rows = batch.num_rows();
            let (repeated, stacked) = batch.columns().split_at(batch.num_columns() - labels.len() * width);
            let batches = (0..).zip(&labels).zip(stacked.chunks(width)).map(|((index, label), values)| {
                let label: ArrayRef = Arc::new(StringArray::from_iter_values(std::iter::repeat_n(label, rows)));
                let index: ArrayRef = Arc::new(UInt64Array::from_value(index, rows));
                new_batch(&output, [repeated, &[label], values, &[index]].concat(), rows)
            });
            Vec::from_iter(batches)
        };
        Ok(Box::new(input.flat_map(move |batch| batch.map_or_else(|error| vec![Err(error)], &stack))))
    }
}
