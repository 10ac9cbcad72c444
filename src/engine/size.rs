//! How much memory rows take, and cutting them to size.

use arrow::array::{Array, AsArray, GenericListArray, OffsetSizeTrait, RecordBatch};
use arrow::datatypes::DataType;

/// The bytes of a batch's own rows, whatever else its buffers hold.
pub(crate) fn data_bytes(batch: &RecordBatch) -> usize {
    batch.columns().iter().map(|column| column_bytes(column)).sum()
}

/// The same rows, `step` at a time and without a copy.
pub(crate) fn slices(batch: RecordBatch, step: usize) -> impl Iterator<Item = RecordBatch> {
    let rows = batch.num_rows();
    (0..rows).step_by(step).map(move |start| batch.slice(start, step.min(rows - start)))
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
        // As it will be once unpacked.
        DataType::Dictionary(..) => {
            let values = column.as_any_dictionary().values();
            column.len() * column_bytes(values).div_ceil(values.len().max(1))
        }
        DataType::Struct(_) => column.as_struct().columns().iter().map(|field| column_bytes(field)).sum(),
        _ => fixed(),
    }
}

/// About the bytes of each row, for wherever rows are picked in such a way that the average says nothing of them.
pub(crate) fn row_widths(batch: &RecordBatch) -> Vec<u32> {
    let mut widths = vec![1; batch.num_rows()];
    batch.columns().iter().for_each(|column| add_widths(&mut widths, column));
    widths
}

fn add_widths(widths: &mut [u32], column: &dyn Array) {
    fn add(widths: &mut [u32], more: impl Iterator<Item = usize>) {
        widths.iter_mut().zip(more).for_each(|(width, more)| *width = width.saturating_add(more as u32));
    }
    fn add_spans<O: OffsetSizeTrait>(widths: &mut [u32], offsets: &[O], unit: usize) {
        add(widths, offsets.windows(2).map(|span| size_of::<O>() + (span[1] - span[0]).as_usize() * unit));
    }
    let average = |values: &dyn Array| column_bytes(values).div_ceil(values.len().max(1));
    match column.data_type() {
        DataType::Utf8 => add_spans(widths, column.as_string::<i32>().value_offsets(), 1),
        DataType::LargeUtf8 => add_spans(widths, column.as_string::<i64>().value_offsets(), 1),
        DataType::Binary => add_spans(widths, column.as_binary::<i32>().value_offsets(), 1),
        DataType::LargeBinary => add_spans(widths, column.as_binary::<i64>().value_offsets(), 1),
        DataType::Utf8View => add(widths, column.as_string_view().lengths().map(|length| 16 + length as usize)),
        DataType::BinaryView => add(widths, column.as_binary_view().lengths().map(|length| 16 + length as usize)),
        DataType::List(_) => {
            let list = column.as_list::<i32>();
            add_spans(widths, list.value_offsets(), average(list.values()));
        }
        DataType::LargeList(_) => {
            let list = column.as_list::<i64>();
            add_spans(widths, list.value_offsets(), average(list.values()));
        }
        DataType::Struct(_) => column.as_struct().columns().iter().for_each(|field| add_widths(widths, field)),
        _ => {
            let more = average(column) as u32;
            widths.iter_mut().for_each(|width| *width = width.saturating_add(more));
        }
    }
}
