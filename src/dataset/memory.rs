//! Rows that are already in memory, as a dataset's input.

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use arrow::error::ArrowError;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use datafusion::catalog::streaming::StreamingTable;
use datafusion::common::hash_utils::{RandomState, with_hashes};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};
use xxhash_rust::xxh3::Xxh3;

use super::frame::Frame;
use super::lower::{Lowering, Wants};
use super::physical::owned;
use super::stage::cast_batch;
use super::{Dataset, Input, SortKey};
use crate::engine::{data_bytes, lock, slices};
use crate::io::unpacked;
use crate::{Error, Result};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Memory {
    pub(super) table: Table,
    pub(super) partitions: Option<usize>,
    pub(super) sorted: Vec<SortKey>,
}

/// It serialises as an Arrow stream in base64.
#[derive(Clone)]
pub(super) struct Table {
    pub(super) schema: SchemaRef,
    pub(super) batches: Arc<[RecordBatch]>,
}

impl Dataset {
    /// Takes rows that are in memory, without copying them. A dictionary column is read as its values.
    pub fn from_batches(schema: SchemaRef, batches: Vec<RecordBatch>) -> Self {
        let table = Table { schema, batches: batches.into() };
        Self::new(Input::Memory(Memory { table, partitions: Some(1), sorted: Vec::new() }))
    }
}

impl Memory {
    pub(super) fn lower(&self, lowering: &Lowering, wants: Wants) -> Result<Frame> {
        let Table { schema, batches } = &self.table;
        for (index, field) in schema.fields().iter().enumerate() {
            if schema.index_of(field.name())? != index {
                return Err(Error::Invalid(format!("two columns are named {:?}. Rename one.", field.name())));
            }
        }
        let columns = |schema: &SchemaRef| {
            Vec::from_iter(schema.fields().iter().map(|field| format!("{}: {}", field.name(), field.data_type())))
        };
        let is_odd = |odd: &&SchemaRef| *odd != schema && columns(odd) != columns(schema);
        if let Some(odd) = batches.iter().map(RecordBatch::schema_ref).find(is_odd) {
            let (odd, expected) = (columns(odd).join(", "), columns(schema).join(", "));
            return Err(Error::Invalid(format!("a batch has the columns {odd}, where the schema has {expected}")));
        }
        let fields = Vec::from_iter(schema.fields().iter().map(|field| unpacked(field)));
        let schema = Arc::new(Schema::new_with_metadata(fields, schema.metadata().clone()));
        let table = Table { schema: Arc::clone(&schema), batches: Arc::clone(batches) };
        lock(&lowering.found).in_memory.push(self.table.clone());
        let slices = Slices { table, bytes: lowering.batch_bytes(wants), copy: wants.small_batches };
        let table = StreamingTable::try_new(schema, vec![Arc::new(slices)])?;
        Ok(Frame { partitions: self.partitions, ..lowering.table(Arc::new(table), Some(self.table.rows()))? })
    }
}

impl Table {
    fn rows(&self) -> u64 {
        self.batches.iter().map(|batch| batch.num_rows() as u64).sum()
    }

    /// Changes if a value does.
    pub(super) fn fingerprint(&self) -> Result<u64> {
        let mut all = Xxh3::new();
        for column in self.batches.iter().flat_map(RecordBatch::columns) {
            with_hashes([column], &RandomState::with_seed(0), |hashes| {
                all.update(arrow::datatypes::ToByteSlice::to_byte_slice(hashes));
                Ok(())
            })?;
        }
        Ok(all.digest())
    }

    fn encode(&self) -> Result<Vec<u8>, ArrowError> {
        let mut writer = StreamWriter::try_new(Vec::new(), &self.schema)?;
        self.batches.iter().try_for_each(|batch| writer.write(batch))?;
        writer.into_inner()
    }

    fn decode(bytes: &[u8]) -> Result<Self, ArrowError> {
        let reader = StreamReader::try_new(bytes, None)?;
        Ok(Self { schema: reader.schema(), batches: reader.collect::<Result<_, _>>()? })
    }
}

impl fmt::Debug for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = Vec::from_iter(self.schema.fields().iter().map(|field| field.name()));
        write!(f, "{} rows of {names:?} in {} bytes", self.rows(), self.batches.iter().map(data_bytes).sum::<usize>())
    }
}

impl Serialize for Table {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&BASE64_STANDARD.encode(self.encode().map_err(ser::Error::custom)?))
    }
}

impl<'de> Deserialize<'de> for Table {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes = BASE64_STANDARD.decode(String::deserialize(deserializer)?).map_err(de::Error::custom)?;
        Self::decode(&bytes).map_err(de::Error::custom)
    }
}

/// The table in batches of about `bytes`, each cast to the table's schema.
#[derive(Debug)]
struct Slices {
    table: Table,
    bytes: usize,
    /// A model's stages charge each batch for all the memory that it keeps alive.
    copy: bool,
}

impl PartitionStream for Slices {
    fn schema(&self) -> &SchemaRef {
        &self.table.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let (schema, bytes, copy) = (Arc::clone(&self.table.schema), self.bytes, self.copy);
        let batches = Arc::clone(&self.table.batches);
        let slices = (0..batches.len()).flat_map(move |index| {
            let batch = batches[index].clone();
            let step = (bytes * batch.num_rows() / data_bytes(&batch).max(1)).max(1);
            slices(batch, step)
        });
        let slices = slices.map(move |slice| {
            let slice = cast_batch(&slice, &schema)?;
            Ok(if copy { owned(&slice)? } else { slice })
        });
        Box::pin(RecordBatchStreamAdapter::new(Arc::clone(&self.table.schema), futures::stream::iter(slices)))
    }
}
