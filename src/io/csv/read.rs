//! The second pass over CSV files, which turns the wanted columns of each chunk into arrays.
//!
//! After a sample it also checks what a whole survey would have: each file's layout, and the cells of those columns.
//! Any doubt is an error, on which the caller surveys everything and starts again.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use indexmap::IndexMap;

use super::layout::{Column, Layout};
use super::rows::Rows;
use super::{Step, steps};
use crate::io::cells::{CHANGED, Evidence, Mark, Reading, Rules, have_decimal_point};
use crate::io::chunks::chunk_bytes;
use crate::io::listing::Listing;
use crate::io::parallel::map_in_order;
use crate::io::table::{Piece, Pieces, Reader, batch};
use crate::io::{Error, Result};

const UNLIKE_SAMPLE: &str = "this is unlike the first rows of the input";

#[derive(Debug)]
pub(super) struct CsvReader(pub(super) Arc<Conversion>);

#[derive(Debug)]
pub(super) struct Conversion {
    pub(super) rules: Arc<Rules>,
    pub(super) readings: HashMap<String, Reading>,
    /// Each column's decimal mark, for the files that have a decimal comma.
    pub(super) marks: HashMap<PathBuf, Vec<Mark>>,
    /// What each column showed, if only the first rows were surveyed.
    pub(super) sample: Option<IndexMap<String, Evidence>>,
}

impl Reader for CsvReader {
    fn read(&self, listing: &Listing, wanted: SchemaRef, batch_bytes: usize) -> Pieces {
        let conversion = Arc::clone(&self.0);
        let steps = steps(listing, Arc::clone(&conversion.rules), chunk_bytes(batch_bytes));
        Box::new(map_in_order(steps, move |step| conversion.convert(step?, &wanted)))
    }
}

impl Conversion {
    fn convert(&self, Step { file, layout, chunk }: Step, wanted: &Schema) -> Result<Piece> {
        let (mut fields, mut arrays, mut count) = (Vec::new(), Vec::new(), 0);
        let rows = chunk.zip(layout.as_deref()).map(|(chunk, layout)| Rows::split(chunk, layout)).transpose()?;
        if !self.expects(layout.as_deref(), rows.as_ref()) {
            return Err(Error::invalid(&file.path, UNLIKE_SAMPLE));
        }
        if let Some((rows, layout)) = rows.zip(layout) {
            let wanted: HashMap<_, _> = wanted.fields().iter().map(|field| (field.name(), field)).collect();
            for (index, column) in layout.columns.iter().enumerate() {
                if let Some((&field, reading)) = wanted.get(&column.name).zip(self.readings.get(&column.name)) {
                    arrays.push(self.array(&rows, &layout, index, field, reading)?);
                    fields.push(Arc::clone(field));
                }
            }
            count = rows.len();
        }
        Ok((file, batch(&Arc::new(Schema::new(fields)), arrays, count)))
    }

    /// Whether a whole survey would have had no new column, note or error for this part of a file. A column that was
    /// text for want of evidence counts even if it is not read, since it may have been left out for being text.
    fn expects(&self, layout: Option<&Layout>, rows: Option<&Rows>) -> bool {
        let Some(sample) = &self.sample else { return true };
        let Some(layout) = layout.filter(|layout| !layout.has_title) else { return false };
        let is_expected = |(index, column): (usize, &Column)| match (sample.get(&column.name), rows) {
            (None, _) => column.unnamed && rows.is_none_or(|rows| rows.column(index).flatten().all(str::is_empty)),
            (Some(evidence), Some(rows)) if evidence.is_undecided() => {
                evidence.covers(rows.column(index).flatten(), &self.rules, || rows.place(0))
            }
            _ => true,
        };
        layout.columns.iter().enumerate().all(is_expected) && !rows.is_some_and(Rows::ends_in_totals)
    }

    fn array(&self, rows: &Rows, layout: &Layout, index: usize, field: &Field, reading: &Reading) -> Result<ArrayRef> {
        let (rules, cells) = (&*self.rules, rows.column(index));
        let mark = self.marks.get(&rows.origin.file.path).and_then(|marks| marks.get(index).copied());
        let mark = mark.unwrap_or(Mark::Point);
        let plain = rows.plain_array(index, reading, mark, rules);
        if let Some(sample) = &self.sample {
            let mark_is_open =
                *field.data_type() == DataType::Float64 && layout.delimiter != b',' && rules.options.decimal.is_none();
            let fits = (!mark_is_open || have_decimal_point(cells.clone().flatten()))
                && (plain.is_some() || sample[field.name()].covers(cells.clone().flatten(), rules, || rows.place(0)));
            if !fits {
                return Err(Error::invalid(&rows.origin.file.path, UNLIKE_SAMPLE));
            }
        }
        plain.map_or_else(|| reading.array(cells, mark, rules).map_err(|row| rows.error(row, CHANGED)), Ok)
    }
}
