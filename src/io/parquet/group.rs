//! Encodes one row group, with a dictionary only for the columns whose first rows repeat.

use std::io;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::SchemaRef;
use datafusion::common::hash_utils::{RandomState, create_hashes};
use parquet::arrow::arrow_writer::{ArrowColumnChunk, ArrowRowGroupWriterFactory, compute_leaves};
use parquet::errors::Result;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::{ColumnPath, TypePtr};

/// So many rows are looked at, unless they come in more batches.
const SAMPLE_ROWS: usize = 16 << 10;
const SAMPLE_BATCHES: usize = 16;

/// `leaves` is `schema` as Parquet has it.
pub(super) fn encode(
    mut batches: impl Iterator<Item = RecordBatch>,
    schema: SchemaRef,
    leaves: TypePtr,
    properties: WriterProperties,
) -> Result<Vec<ArrowColumnChunk>> {
    let (mut first, mut rows) = (Vec::new(), 0);
    while rows < SAMPLE_ROWS
        && first.len() < SAMPLE_BATCHES
        && let Some(batch) = batches.next()
    {
        rows += batch.num_rows();
        first.push(batch);
    }
    let mut properties = properties.into_builder();
    for (index, field) in schema.fields().iter().enumerate() {
        // Past this, a dictionary would be slow to make and no smaller. One of text would outgrow its page sooner.
        let most = if field.data_type().is_primitive() { 0.9 } else { 0.75 };
        if !field.data_type().is_nested() && distinct_share(first.iter().map(|batch| batch.column(index))) > most {
            properties = properties.set_column_dictionary_enabled(ColumnPath::new(vec![field.name().clone()]), false);
        }
    }
    // Column writers take their properties from a file.
    let file = SerializedFileWriter::new(io::sink(), leaves, Arc::new(properties.build()))?;
    let mut writers = ArrowRowGroupWriterFactory::new(&file, Arc::clone(&schema)).create_column_writers(0)?;
    for batch in first.into_iter().chain(batches) {
        let mut writers = writers.iter_mut();
        for (field, column) in schema.fields().iter().zip(batch.columns()) {
            compute_leaves(field, column)?
                .iter()
                .zip(&mut writers)
                .try_for_each(|(leaf, writer)| writer.write(leaf))?;
        }
    }
    writers.into_iter().map(|writer| writer.close()).collect()
}

/// The share of the first values that are distinct.
fn distinct_share<'a>(pieces: impl Iterator<Item = &'a ArrayRef>) -> f64 {
    let (mut hashes, mut values) = (Vec::new(), 0);
    for piece in pieces {
        let (start, piece) = (hashes.len(), piece.slice(0, piece.len().min(SAMPLE_ROWS - hashes.len())));
        hashes.resize(start + piece.len(), 0);
        values += piece.len() - piece.logical_null_count();
        if create_hashes([&piece], &RandomState::default(), &mut hashes[start..]).is_err() {
            return 0.0;
        }
    }
    hashes.sort_unstable();
    hashes.dedup();
    hashes.len() as f64 / values.max(1) as f64
}
