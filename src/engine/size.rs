//! How much memory rows take.

use arrow::array::{Array, AsArray, GenericListArray, OffsetSizeTrait, RecordBatch};
use arrow::datatypes::DataType;

/// The bytes of a batch's own rows, whatever else its buffers hold.
pub(crate) fn data_bytes(batch: &RecordBatch) -> usize {
    batch.columns().iter().map(|column| column_bytes(column)).sum()
}

pub(crate) fn column_bytes(column: &dyn Array) -> usize {
    fn list_bytes<O: OffsetSizeTrait>(list: &GenericListArray<O>) -> usize {
        let (first, last) = (list.value_offsets()[0].as_usize(), list.value_offsets()[list.len()].as_usize());
        list.len() * size_of::<O>() + column_bytes(&list.values().slice(first, last - first))
    }
    let fixed = || column.to_data().get_slice_memory_size().unwrap_or_else(|_| column.get_buffer_memory_size());
    match column.data_type() {
        DataType::Utf8View => fixed() + column.as_string_view().total_buffer_bytes_used(),
        DataType::BinaryView => fixed() + column.as_binary_view().total_buffer_bytes_used(),
        DataType::List(_) => list_bytes(column.as_list::<i32>()),
        DataType::LargeList(_) => list_bytes(column.as_list::<i64>()),
        DataType::Struct(_) => column.as_struct().columns().iter().map(|field| column_bytes(field)).sum(),
        _ => fixed(),
    }
}
