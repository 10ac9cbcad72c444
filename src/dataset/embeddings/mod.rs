//! What is done with a column of embeddings: [`search`] and [`fit`]. Both stream over it.

mod fit;
mod search;
mod unions;

use arrow::array::{Array, ArrayRef, AsArray, ListArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Float32Type, Schema};
use forebay_models::ModelFiles;

pub use self::fit::{Fit, FitReport};
pub(super) use self::search::Nearest;
pub use self::search::Search;
pub(super) use self::unions::mark_mixed;
use super::{Progress, RunOptions};
use crate::io::MODEL_RECORD;
use crate::tasks::{Provenance, unstored};
use crate::{Error, Result};

/// The column that is named; or else `embedding`; or else the only one that records a model.
fn find_column<'a>(schema: &'a Schema, named: Option<&str>) -> Result<&'a Field> {
    let recorded = Vec::from_iter(schema.fields().iter().filter(|field| field.metadata().contains_key(MODEL_RECORD)));
    let name = named.unwrap_or("embedding");
    let field = match (schema.column_with_name(name), &recorded[..]) {
        (Some((_, field)), _) => field,
        (None, [only]) if named.is_none() => only,
        _ => {
            return Err(Error::no_column(
                name,
                schema,
                "Make one with forebay embed, or choose it with --embedding-column.",
            ));
        }
    };
    match field.data_type() {
        DataType::List(value) | DataType::LargeList(value) | DataType::FixedSizeList(value, _)
            if value.data_type().is_numeric() =>
        {
            Ok(field)
        }
        kind => Err(Error::Invalid(format!(
            "the column \"{}\" holds {kind}, not lists of numbers. Write embeddings as Parquet or Arrow.",
            field.name()
        ))),
    }
}

/// The model that made `field`. One that the user names must be that model, if the column records any.
fn find_model(field: &Field, named: Option<&str>, options: &RunOptions) -> Result<ModelFiles> {
    let record = Provenance::of(field)?;
    let Some(name) = named.map(String::from).or_else(|| Some(record.as_ref()?.pin.name())) else {
        return Err(Error::Invalid(format!(
            "the column \"{}\" does not record its model, as only forebay's Parquet and Arrow files do. Name it with --model.",
            field.name()
        )));
    };
    let (audience, is_recorded) = (options.clone(), named.is_none());
    options.cancel.race(move || {
        let files = ModelFiles::locate(&unstored(&name)?, &|download| audience.tell(Progress::Downloading(&download)));
        let files = files.map_err(|error| match error {
            error if is_recorded && name.starts_with('/') => Error::Invalid(format!(
                "the model that made the embeddings cannot be opened ({error}). If it has moved, name it with --model."
            )),
            error => error.into(),
        })?;
        record.filter(Provenance::is_pinned).map_or(Ok(()), |record| record.pin.check(&files))?;
        Ok(files)
    })
}

/// One batch of a column of embeddings.
struct Vectors {
    lists: ListArray,
    width: usize,
}

impl Vectors {
    /// Refuses a row that is not `width` numbers.
    fn new(column: &ArrayRef, width: usize) -> Result<Self> {
        let is_floats = matches!(column.data_type(), DataType::List(value) if *value.data_type() == DataType::Float32);
        let lists =
            if is_floats { column.clone() } else { cast(column, &DataType::new_list(DataType::Float32, true))? };
        let lists = lists.as_list::<i32>().clone();
        let is_wrong = |&(row, found): &(usize, usize)| found != width && lists.is_valid(row);
        if let Some((_, found)) = lists.offsets().lengths().enumerate().find(is_wrong) {
            return Err(Error::Invalid(format!(
                "an embedding has {found} numbers, but the model's have {width}. Was it made by another model?"
            )));
        }
        Ok(Self { lists, width })
    }

    /// A row's numbers and their length. A row that is null, has a null or has no direction gives nothing.
    fn get(&self, row: usize) -> Option<(&[f32], f32)> {
        let (start, all) =
            (self.lists.value_offsets()[row] as usize, self.lists.values().as_primitive::<Float32Type>());
        if self.lists.is_null(row) || (all.null_count() > 0 && all.slice(start, self.width).null_count() > 0) {
            return None;
        }
        let values = &all.values()[start..][..self.width];
        Some((values, dot(values, values).sqrt())).filter(|(_, length)| length.is_normal())
    }
}

/// Sums in lanes of their own let the compiler vectorise this.
fn dot(a: &[f32], b: &[f32]) -> f32 {
    let ((a, a_rest), (b, b_rest), mut lanes) = (a.as_chunks::<32>(), b.as_chunks::<32>(), [0.0; 32]);
    for (a, b) in a.iter().zip(b) {
        for lane in 0..32 {
            lanes[lane] += a[lane] * b[lane];
        }
    }
    lanes.into_iter().chain(a_rest.iter().zip(b_rest).map(|(a, b)| a * b)).sum()
}
