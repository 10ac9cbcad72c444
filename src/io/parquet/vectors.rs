//! Reads a column of embeddings by copying its pages.
//!
//! The general decoder works out, value by value, which list each belongs to and whether it is null. In long lists those
//! levels come in long runs, so here they are read as runs, and the floats of each are copied at once.

use std::iter::repeat_n;
use std::sync::Arc;

use arrow::array::{ArrayRef, Float32Array, ListArray, NullBufferBuilder};
use arrow::buffer::{Buffer, MutableBuffer, OffsetBuffer};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, FieldRef};
use bytes::{Buf, Bytes};
use parquet::basic::{Encoding, Type};
use parquet::column::page::{Page, PageReader};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::serialized_reader::SerializedPageReader;

use super::chunks::Chunks;
use super::runs::Runs;

const FLOAT_BYTES: usize = size_of::<f32>();
/// Shorter lists have no runs to speak of.
const LEAST_WIDTH: usize = 16;

pub(super) struct Vectors {
    pub(super) field: FieldRef,
    item: FieldRef,
    /// The mean length of a list, rounded up.
    width: usize,
    /// The definition level of a float.
    present: u32,
    /// The lowest that takes a place in a list. An empty list is one lower, and a null one two.
    placed: u32,
    pages: SerializedPageReader<Chunks>,
    dictionary: Bytes,
    unread: Unread,
}

/// What is left of a page.
#[derive(Default)]
struct Unread {
    /// Floats, nulls and lists with nothing in them.
    entries: usize,
    repetitions: Levels,
    definitions: Levels,
    floats: Bytes,
}

#[derive(Default)]
struct Levels {
    runs: Runs,
    level: u32,
    /// How many more entries have that level.
    left: usize,
}

impl Levels {
    fn new(bytes: Bytes, highest: u32) -> Option<Self> {
        Some(Self { runs: Runs::new(bytes, highest.ilog2() as usize + 1)?, ..Self::default() })
    }

    fn peek(&mut self) -> Result<u32> {
        if self.left == 0 {
            (self.level, self.left) = self.runs.next().ok_or_else(damaged)?;
        }
        Ok(self.level)
    }
}

impl Vectors {
    /// A reader for `chunk`, which holds `rows` of `field`, if they are long lists of floats in a common encoding.
    pub(super) fn new(field: &FieldRef, chunk: &ColumnChunkMetaData, rows: usize, bytes: &Chunks) -> Option<Self> {
        use Encoding::{PLAIN, PLAIN_DICTIONARY, RLE, RLE_DICTIONARY};
        let (DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _)) = field.data_type()
        else {
            return None;
        };
        let (leaf, width) = (chunk.column_descr(), usize::try_from(chunk.num_values()).ok()?.div_ceil(rows.max(1)));
        let suits = cfg!(target_endian = "little")
            && (item.data_type(), chunk.column_type(), leaf.max_rep_level()) == (&DataType::Float32, Type::FLOAT, 1)
            && chunk.encodings().all(|encoding| matches!(encoding, PLAIN | RLE | PLAIN_DICTIONARY | RLE_DICTIONARY))
            && width >= LEAST_WIDTH;
        let pages = suits.then(|| SerializedPageReader::new(Arc::new(bytes.clone()), chunk, rows, None).ok())??;
        let present = leaf.max_def_level() as u32;
        Some(Self {
            field: Arc::clone(field),
            item: Arc::clone(item),
            width,
            present,
            placed: present - u32::from(leaf.self_type().is_optional()),
            pages,
            dictionary: Bytes::new(),
            unread: Unread::default(),
        })
    }

    pub(super) fn take(&mut self, rows: usize) -> Result<ArrayRef> {
        let mut floats = MutableBuffer::with_capacity((rows * FLOAT_BYTES).saturating_mul(self.width).min(1 << 26));
        let (mut lists, mut items) = (NullBufferBuilder::new(rows), NullBufferBuilder::new(0));
        let mut offsets = Vec::with_capacity(rows + 1);
        let offset = |items: &NullBufferBuilder| i32::try_from(items.len()).map_err(|_| damaged());
        while self.unread.entries > 0 || self.turn_page()? {
            let Unread { entries, repetitions, definitions, floats: unread } = &mut self.unread;
            let (starts_row, level) = (repetitions.peek()? == 0, definitions.peek()?);
            if starts_row && offsets.len() == rows {
                break;
            } else if starts_row {
                offsets.push(offset(&items)?);
                lists.append(level + 1 >= self.placed);
            }
            let count = if starts_row { 1 } else { repetitions.left.min(definitions.left).min(*entries) };
            if level == self.present {
                floats.extend_from_slice(unread.get(..count * FLOAT_BYTES).ok_or_else(damaged)?);
                unread.advance(count * FLOAT_BYTES);
                items.append_n_non_nulls(count);
            } else if level == self.placed {
                floats.extend_zeros(count * FLOAT_BYTES);
                items.append_n_nulls(count);
            }
            for left in [entries, &mut repetitions.left, &mut definitions.left] {
                *left -= count;
            }
        }
        offsets.push(offset(&items)?);
        if offsets.len() != rows + 1 || offsets[0] != 0 {
            return Err(damaged());
        }
        let floats = Arc::new(Float32Array::new(Buffer::from(floats).into(), items.finish()));
        let lists =
            ListArray::try_new(Arc::clone(&self.item), OffsetBuffer::new(offsets.into()), floats, lists.finish())?;
        Ok(cast_with_options(&lists, self.field.data_type(), &CastOptions { safe: false, ..CastOptions::default() })?)
    }

    /// Moves on to the next page that has entries, if there is one.
    fn turn_page(&mut self) -> Result<bool> {
        while self.unread.entries == 0 {
            match self.pages.get_next_page()? {
                None => return Ok(false),
                Some(Page::DictionaryPage { buf, .. }) => self.dictionary = buf,
                Some(page) => self.unread = self.open(&page).ok_or_else(damaged)?,
            }
        }
        Ok(true)
    }

    fn open(&self, page: &Page) -> Option<Unread> {
        let (mut rest, entries) = (page.buffer().clone(), page.num_values() as usize);
        let mut split = |length: u32| (length as usize <= rest.len()).then(|| rest.split_to(length as usize));
        let (repetitions, definitions) = match *page {
            Page::DataPageV2 { rep_levels_byte_len, def_levels_byte_len, .. } => {
                (split(rep_levels_byte_len)?, split(def_levels_byte_len)?)
            }
            Page::DataPage { rep_level_encoding: Encoding::RLE, def_level_encoding: Encoding::RLE, .. } => {
                let mut levels = || split(4).and_then(|length| split(u32::from_le_bytes(*length.first_chunk()?)));
                (levels()?, levels()?)
            }
            _ => return None,
        };
        let floats = match page.encoding() {
            Encoding::PLAIN => rest,
            Encoding::PLAIN_DICTIONARY | Encoding::RLE_DICTIONARY => self.look_up(&rest, entries).unwrap_or_default(),
            _ => return None,
        };
        let (repetitions, definitions) = (Levels::new(repetitions, 1)?, Levels::new(definitions, self.present)?);
        Some(Unread { entries, repetitions, definitions, floats })
    }

    /// The floats of at most `most` places in the dictionary, which follow a byte that gives their width.
    fn look_up(&self, places: &Bytes, most: usize) -> Option<Bytes> {
        let (bits, known) = (usize::from(*places.first()?), self.dictionary.as_chunks::<FLOAT_BYTES>().0);
        let places = Runs::new(places.slice(1..), bits)?.flat_map(|(place, count)| repeat_n(place as usize, count));
        Some(Vec::from_iter(places.take(most).map_while(|place| known.get(place).copied())).into_flattened().into())
    }
}

fn damaged() -> ParquetError {
    ParquetError::General("a page of floats is damaged".into())
}

#[cfg(test)]
mod tests {
    use std::fs::File;

    use arrow::array::{Array, RecordBatch};
    use arrow::compute::cast;
    use arrow::datatypes::{Field, Float32Type};
    use parquet::arrow::ArrowWriter;
    use parquet::file::properties::{WriterProperties, WriterVersion};
    use rand::prelude::*;

    use super::*;
    use crate::io::testing::{Contents, Folder, open};

    /// Some are null or empty, or hold nulls, where the type allows it.
    fn lists(random: &mut StdRng) -> (ArrayRef, bool) {
        let [null_lists, null_items, is_ragged, is_large] = random.random::<[bool; 4]>();
        let distinct = *[1_u32, 3, 300, 100_000].choose(random).unwrap();
        let rows = Vec::from_iter((0..40).map(|_| {
            let length = if is_ragged { *[0, 1, 8, 9, 70, 200].choose(random).unwrap() } else { 37 };
            let share = if null_items { *[0.0, 0.0, 0.2, 1.0].choose(random).unwrap() } else { 0.0 };
            let item = |_| (!random.random_bool(share)).then(|| random.random_range(0..distinct) as f32 / 7.0);
            Some(Vec::from_iter((0..length).map(item))).filter(|_| !null_lists || random.random_bool(0.8))
        }));
        let item = Arc::new(Field::new_list_field(DataType::Float32, null_items));
        let kind = match (is_large, is_ragged) {
            (false, _) => DataType::List(item),
            (true, true) => DataType::LargeList(item),
            (true, false) => DataType::FixedSizeList(item, 37),
        };
        (cast(&ListArray::from_iter_primitive::<Float32Type, _, _>(rows), &kind).unwrap(), null_lists)
    }

    #[test]
    fn lists_come_back_as_they_were_written_in_any_pages_and_batches() {
        for seed in 0..120 {
            let (folder, mut random) = (Folder::new(), StdRng::seed_from_u64(seed));
            let (written, is_nullable) = lists(&mut random);
            let rows = RecordBatch::try_from_iter_with_nullable([("v", written.clone(), is_nullable)]).unwrap();
            let properties = WriterProperties::builder()
                .set_writer_version(
                    *[WriterVersion::PARQUET_1_0, WriterVersion::PARQUET_2_0].choose(&mut random).unwrap(),
                )
                .set_dictionary_enabled(random.random())
                .set_dictionary_page_size_limit(1500)
                .set_write_batch_size(50)
                .set_data_page_size_limit(random.random_range(1..3000))
                .set_max_row_group_row_count(Some(random.random_range(5..50)));
            let file = File::create(folder.path("v.parquet")).unwrap();
            let mut writer = ArrowWriter::try_new(file, rows.schema(), Some(properties.build())).unwrap();
            writer.write(&rows).and_then(|()| writer.close()).unwrap();
            let read = Contents::in_batches_of(&open(&folder.path("v.parquet")).unwrap(), random.random_range(1..5000));
            assert_eq!(read.rows.column(0).to_data(), written.to_data(), "seed {seed}");
        }
    }
}
