//! The lines of JSON Lines as text, for jobs that parse and write each one themselves.

use std::io::{self, Write};
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};

use super::{chunks, lines};
use crate::io::cells::Rules;
use crate::io::chunks::{CHUNK_BYTES, chunk_bytes};
use crate::io::listing::Listing;
use crate::io::table::{Pieces, Reader, Survey, batch};
use crate::io::{CsvOptions, LINE, Result};

#[derive(Debug)]
struct LineReader(Arc<Rules>, SchemaRef);

pub(in crate::io) fn survey_lines(
    listing: &Listing,
    options: &CsvOptions,
    see: &mut dyn FnMut(&str),
) -> Result<(Survey, Box<dyn Reader>)> {
    let rules = Arc::new(Rules::new(options));
    let mut rows = 0;
    for chunk in chunks(listing, Arc::clone(&rules), CHUNK_BYTES) {
        for (_, line) in lines(&chunk?.into_text()?.0) {
            see(line);
            rows += 1;
        }
    }
    let fields = vec![Field::new(LINE, DataType::Utf8, true)];
    let reader = LineReader(rules, Arc::new(Schema::new(fields.clone())));
    Ok((Survey { fields, rows: Some(rows), notes: Vec::new() }, Box::new(reader)))
}

impl Reader for LineReader {
    fn read(&self, listing: &Listing, _: SchemaRef, batch_bytes: usize) -> Pieces {
        let schema = Arc::clone(&self.1);
        Box::new(chunks(listing, Arc::clone(&self.0), chunk_bytes(batch_bytes)).map(move |chunk| {
            let (text, origin) = chunk?.into_text()?;
            let lines = Vec::from_iter(lines(&text).map(|(_, line)| line));
            let rows = lines.len();
            Ok((origin.file, batch(&schema, vec![Arc::new(StringArray::from(lines))], rows)))
        }))
    }
}

/// Appends the cells of the one column [`ENCODED`](crate::io::ENCODED).
pub(in crate::io) fn spell_encoded(batch: &RecordBatch, out: &mut Vec<u8>) -> io::Result<()> {
    batch.column(0).as_string::<i32>().iter().flatten().try_for_each(|line| writeln!(out, "{line}"))
}
