//! Batches that are held for later: in memory, where they own their bytes, or in a temporary file.

use std::fs::File;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, MutableArrayData, RecordBatch, make_array};
use arrow::datatypes::{DataType, Schema};
use arrow::error::ArrowError;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use datafusion::execution::disk_manager::RefCountedTempFile;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};

use super::{Context, Rows};
use crate::dataset::stage::new_batch;
use crate::engine::column_bytes;
use crate::{Error, Result};

/// A claim on an even share of the memory for operators that can spill.
pub(in crate::dataset) fn reserve(name: &str, context: &Context) -> MemoryReservation {
    MemoryConsumer::new(name).with_can_spill(true).register(context.task.memory_pool())
}

/// Takes batches for as long as `memory` can pay their `cost`, and one more. It also tells whether that was all.
pub(in crate::dataset) fn gather(
    input: &mut Rows,
    memory: &MemoryReservation,
    cost: impl Fn(&RecordBatch) -> usize,
) -> Result<(Vec<RecordBatch>, bool)> {
    let mut batches = Vec::new();
    for batch in input {
        let batch = owned(&batch?)?;
        let fits = memory.try_grow(cost(&batch)).is_ok();
        batches.push(batch);
        if !fits {
            return Ok((batches, false));
        }
    }
    Ok((batches, true))
}

/// All the rows of a stream, to be read any number of times: in memory as far as they fit, and the rest on disk.
pub(in crate::dataset) struct Held {
    pub(in crate::dataset) rows: u64,
    first: Vec<RecordBatch>,
    rest: Option<Spill>,
    memory: Arc<MemoryReservation>,
}

impl Held {
    pub(in crate::dataset) fn new(mut input: Rows, context: &Context) -> Result<Self> {
        let memory = reserve("held rows", context);
        let (first, is_all) = gather(&mut input, &memory, RecordBatch::get_array_memory_size)?;
        let mut rows = first.iter().map(|batch| batch.num_rows() as u64).sum();
        let rest = first.first().filter(|_| !is_all).map(|sample| {
            let mut count = |batch: RecordBatch| {
                rows += batch.num_rows() as u64;
                owned(&batch)
            };
            Spill::write(input.map(|batch| count(batch?)), sample.schema_ref(), context)
        });
        let rest = rest.transpose()?;
        Ok(Self { rows, first, rest, memory: Arc::new(memory) })
    }

    pub(in crate::dataset) fn read(&self) -> Result<Rows> {
        let (rest, memory) = (self.rest.clone().map(Spill::read).transpose()?, Arc::clone(&self.memory));
        Ok(Box::new(self.first.clone().into_iter().map(Ok).chain(rest.into_iter().flatten()).inspect(move |_| {
            let _held_until_the_end = &memory;
        })))
    }
}

/// The batch, or a copy, that keeps little alive but its own rows. A slice would hold, and be charged for, all that it was cut from.
pub(in crate::dataset) fn owned(batch: &RecordBatch) -> Result<RecordBatch> {
    let copy = |column: &ArrayRef| {
        if 2 * column.get_buffer_memory_size() <= 3 * column_bytes(column) {
            return Arc::clone(column);
        }
        let data = column.to_data();
        let mut copy = MutableArrayData::new(vec![&data], false, data.len());
        copy.extend(0, 0, data.len());
        let mut copy = without_spare_text(make_array(copy.freeze()));
        copy.shrink_to_fit();
        copy
    };
    new_batch(batch.schema_ref(), batch.columns().iter().map(copy).collect(), batch.num_rows())
}

/// A view keeps every buffer of the arrays that its values came from.
pub(in crate::dataset) fn without_spare_text(column: ArrayRef) -> ArrayRef {
    match column.data_type() {
        DataType::Utf8View => Arc::new(column.as_string_view().gc()),
        DataType::BinaryView => Arc::new(column.as_binary_view().gc()),
        _ => column,
    }
}

/// Batches on disk. The file goes with the last clone.
#[derive(Clone)]
pub(super) struct Spill(RefCountedTempFile);

impl Spill {
    pub(super) fn write(
        rows: impl Iterator<Item = Result<RecordBatch>>,
        schema: &Schema,
        context: &Context,
    ) -> Result<Self> {
        let spill = Self(context.task.runtime_env().disk_manager.create_tmp_file("keeping rows on disk")?);
        let fault = |error| spill.fault(error);
        let mut writer = StreamWriter::try_new_buffered(spill.0.inner().as_file(), schema).map_err(fault)?;
        for batch in rows {
            if context.is_abandoned() {
                return Err(Error::Cancelled);
            }
            writer.write(&batch?).map_err(fault)?;
        }
        writer.finish().and_then(|()| writer.flush()).map_err(fault)?;
        drop(writer);
        Ok(spill)
    }

    pub(super) fn read(self) -> Result<Rows> {
        let file = File::open(self.0.path()).map_err(|error| self.fault(error.into()))?;
        let reader = StreamReader::try_new_buffered(file, None).map_err(|error| self.fault(error))?;
        Ok(Box::new(reader.map(move |batch| batch.map_err(|error| self.fault(error)))))
    }

    fn fault(&self, error: ArrowError) -> Error {
        match error {
            ArrowError::IoError(_, source) => Error::Spill { path: self.0.path().into(), source },
            error => error.into(),
        }
    }
}
