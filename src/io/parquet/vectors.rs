//! Reads a column of embeddings by copying its pages.
//!
//! The general decoder works out, value by value, which list each belongs to and whether it is null. Where every list
//! has the same length, nothing is null and the floats are stored plainly, the pages already hold the array.

use std::sync::Arc;

use arrow::array::{ArrayRef, FixedSizeListArray, Float32Array};
use arrow::buffer::{Buffer, MutableBuffer};
use arrow::datatypes::{DataType, FieldRef};
use bytes::Bytes;
use parquet::basic::{Encoding, Type};
use parquet::column::page::{Page, PageReader};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::serialized_reader::SerializedPageReader;

use super::chunks::Chunks;

const FLOAT_BYTES: usize = size_of::<f32>();

pub(super) struct Vectors {
    pub(super) field: FieldRef,
    item: FieldRef,
    width: i32,
    pages: SerializedPageReader<Chunks>,
    /// The floats of the current page that have not been taken.
    unread: Bytes,
}

impl Vectors {
    /// A reader for `chunk`, which holds `rows` of `field`, if they are stored in that way.
    pub(super) fn new(field: &FieldRef, chunk: &ColumnChunkMetaData, rows: usize, bytes: &Chunks) -> Option<Self> {
        let DataType::FixedSizeList(item, width) = field.data_type() else { return None };
        let is_plain = cfg!(target_endian = "little")
            && (item.data_type(), chunk.column_type()) == (&DataType::Float32, Type::FLOAT)
            && chunk.encodings().all(|encoding| matches!(encoding, Encoding::PLAIN | Encoding::RLE))
            && chunk.statistics()?.null_count_opt() == Some(0)
            && Some(chunk.num_values()) == i64::from(*width).checked_mul(rows as i64);
        let pages = is_plain.then(|| SerializedPageReader::new(Arc::new(bytes.clone()), chunk, rows, None).ok())??;
        Some(Self { field: Arc::clone(field), item: Arc::clone(item), width: *width, pages, unread: Bytes::new() })
    }

    pub(super) fn take(&mut self, rows: usize) -> Result<ArrayRef> {
        let length = rows * self.width as usize * FLOAT_BYTES;
        let mut floats = MutableBuffer::with_capacity(length);
        while floats.len() < length {
            if self.unread.is_empty() {
                let page = self.pages.get_next_page()?.and_then(floats_of);
                self.unread = page.ok_or_else(|| ParquetError::General("a page of floats is damaged".into()))?;
            }
            floats.extend_from_slice(&self.unread.split_to(self.unread.len().min(length - floats.len())));
        }
        let floats = Arc::new(Float32Array::new(Buffer::from(floats).into(), None));
        Ok(Arc::new(FixedSizeListArray::try_new(Arc::clone(&self.item), self.width, floats, None)?))
    }
}

/// What follows the page's repetition and definition levels.
fn floats_of(page: Page) -> Option<Bytes> {
    let (bytes, count) = (page.buffer(), page.num_values() as usize);
    let past_levels = |at: usize| Some(at + 4 + u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?) as usize);
    let start = match page {
        Page::DataPage { encoding: Encoding::PLAIN, .. } => past_levels(past_levels(0)?)?,
        Page::DataPageV2 { encoding: Encoding::PLAIN, rep_levels_byte_len, def_levels_byte_len, .. } => {
            rep_levels_byte_len as usize + def_levels_byte_len as usize
        }
        _ => return None,
    };
    let end = start + count * FLOAT_BYTES;
    (end <= bytes.len()).then(|| bytes.slice(start..end))
}
