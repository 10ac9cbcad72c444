//! The few rows that a page shows in full: how they are chosen from a stream, and their thumbnails.

use std::sync::Mutex;
use std::thread;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use arrow::util::display::array_value_to_string;
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use forebay_models::{Fidelity, Preprocessor};
use image::ExtendedColorType;
use image::codecs::jpeg::JpegEncoder;
use serde::Serialize;

use super::columns::{Rows, cell, cut, find};
use crate::Result;
use crate::engine::lock;
use crate::io::photo::Finder;
use crate::io::store;

const THUMBNAIL_SIDE: u32 = 192;
const JPEG_QUALITY: u8 = 78;
const THREADS: usize = 4;
const NAME_LENGTH: usize = 200;
const INPUT_LENGTH: usize = 400;
const RESPONSE_LENGTH: usize = 2000;

#[derive(Serialize)]
pub(super) struct Example {
    /// Counted from one.
    pub(super) row: u64,
    class: Option<String>,
    label: Option<String>,
    score: Option<f64>,
    response: Option<String>,
    finish_reason: Option<String>,
    output_tokens: Option<u64>,
    error: Option<String>,
    inputs: Vec<(String, String)>,
    has_photo: bool,
    /// The photo is on a web server that the user did not ask to contact.
    is_withheld: bool,
    path: Option<String>,
    /// A JPEG, in base 64.
    thumbnail: Option<String>,
    #[serde(skip)]
    photo: Option<Photo>,
}

enum Photo {
    At(String),
    Bytes(Bytes),
}

impl Example {
    fn of(rows: &Rows<'_>, row: usize) -> Result<Self> {
        let text = |column, length| cell(column, row).map(|text| cut(text, length).into_owned());
        let input = |name: &String| {
            let column = rows.batch.column_by_name(name).filter(|column| column.is_valid(row))?;
            Some((name.clone(), cut(&array_value_to_string(column, row).ok()?, INPUT_LENGTH).into_owned()))
        };
        let photo = find(rows.batch, &rows.columns.image).map(|column| photo(&column.slice(row, 1))).transpose()?;
        let is_withheld = !rows.columns.is_image_named
            && matches!(&photo, Some(Some(Photo::At(path))) if store::is_web(path.as_ref()));
        Ok(Self {
            is_withheld,
            row: rows.start + row as u64 + 1,
            class: text(&rows.class, NAME_LENGTH),
            label: text(&rows.label, NAME_LENGTH),
            score: rows.confidence(row),
            response: text(&rows.response, RESPONSE_LENGTH),
            finish_reason: text(&rows.finish_reason, NAME_LENGTH),
            output_tokens: rows.output_tokens.is_valid(row).then(|| rows.output_tokens.value(row)),
            error: rows.failure(row).map(|reason| cut(reason, INPUT_LENGTH).into_owned()),
            inputs: rows.columns.inputs.iter().filter_map(input).collect(),
            has_photo: photo.is_some(),
            path: match &photo {
                // A page is passed around, so it shows no signature of a URL.
                Some(Some(Photo::At(path))) => Some(cut(&store::shown(path), INPUT_LENGTH).into_owned()),
                _ => None,
            },
            thumbnail: None,
            photo: photo.flatten().filter(|_| !is_withheld),
        })
    }
}

/// The photo of a column with one row: a path, bytes, or a struct of both as Hugging Face's datasets have.
fn photo(column: &ArrayRef) -> Result<Option<Photo>> {
    Ok(match column.data_type() {
        _ if column.logical_null_count() > 0 => None,
        DataType::Struct(_) => {
            let parts = ["bytes", "path"].into_iter().filter_map(|name| column.as_struct().column_by_name(name));
            parts.map(photo).find_map(Result::transpose).transpose()?
        }
        kind if kind.is_binary() => Some(Photo::Bytes(Bytes::copy_from_slice(
            cast(column, &DataType::LargeBinary)?.as_binary::<i64>().value(0),
        ))),
        _ => Some(Photo::At(array_value_to_string(column, 0)?)),
    })
}

/// The `N` rows of the highest rank so far. Of two with one rank, the earlier is kept.
#[derive(Default)]
pub(super) struct Top<const N: usize>(Vec<(f64, Example)>);

impl<const N: usize> Top<N> {
    /// Takes the rank and index of each row of `rows` that may be shown.
    pub(super) fn offer(&mut self, rows: &Rows<'_>, ranked: impl Iterator<Item = (f64, usize)>) -> Result<()> {
        let bar = self.0.get(N - 1).map(|&(rank, _)| rank);
        let mut best: Vec<_> = ranked.filter(|&(rank, _)| bar.is_none_or(|bar| rank > bar)).collect();
        best.sort_by(|a, b| b.0.total_cmp(&a.0));
        for &(rank, row) in best.iter().take(N) {
            self.0.push((rank, Example::of(rows, row)?));
        }
        self.0.sort_by(|a, b| b.0.total_cmp(&a.0));
        self.0.truncate(N);
        Ok(())
    }

    pub(super) fn finish(self) -> Vec<Example> {
        self.0.into_iter().map(|(_, example)| example).collect()
    }
}

/// A photo that cannot be fetched or decoded gets none, and the page says so.
pub(super) fn add_thumbnails<'a>(examples: impl Iterator<Item = &'a mut Example> + Send) {
    let (queue, finder, squares) = (Mutex::new(examples), Finder::default(), Preprocessor::thumbnails(THUMBNAIL_SIDE));
    let thumbnail = |photo: Photo| {
        let file = match photo {
            Photo::At(path) => finder.read(&path).ok()?,
            Photo::Bytes(bytes) => bytes,
        };
        let (pixels, mut jpeg) = (squares.prepare(&file, Fidelity::Fast).ok()?, Vec::new());
        let mut encoder = JpegEncoder::new_with_quality(&mut jpeg, JPEG_QUALITY);
        encoder.encode(&pixels.rgb, THUMBNAIL_SIDE, THUMBNAIL_SIDE, ExtendedColorType::Rgb8).ok()?;
        Some(BASE64_STANDARD.encode(jpeg))
    };
    let work = || {
        for example in std::iter::from_fn(|| lock(&queue).next()) {
            example.thumbnail = example.photo.take().and_then(thumbnail);
        }
    };
    thread::scope(|scope| (0..THREADS).for_each(|_| drop(scope.spawn(work))));
}
