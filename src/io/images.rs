//! Which files are photos, and their list as a table of `path` and `class`.
//!
//! No photo is decoded here. Formats that cannot be decoded, such as HEIC and RAW, are listed all the same, so that
//! they become failed rows and do not vanish.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::{ArrayBuilder, ArrayRef, StringBuilder, UInt64Builder};
use arrow::datatypes::{DataType, Field, SchemaRef};
use image::ImageFormat;

use super::format::{content_extension, extension};
use super::listing::{Found, Listing, Selection, on_disk};
use super::source::{Batches, MAX_BATCH_ROWS};
use super::store::{self, Content};
use super::{Error, Format, KEY, Result, photo};

const EXTENSIONS: &[&str] = &[
    "jpg", "jpeg", "jpe", "jfif", "png", "apng", "webp", "gif", "bmp", "tif", "tiff", // decoded
    "heic", "heif", "hif", "avif", "jxl", "jp2", "pbm", "pgm", "ppm", "pnm", "tga", "exr", // failed rows
    "dng", "raw", "cr2", "cr3", "crw", "nef", "nrw", "arw", "sr2", "raf", "orf", "rw2", "pef", "srw",
    "x3f", // RAW
];

pub(super) struct Photos {
    /// A file that is the whole input is a row whatever its name.
    only_input: bool,
}

impl Photos {
    pub(super) fn list(inputs: &[String]) -> Result<Listing> {
        Listing::take(inputs, &mut Self { only_input: inputs.len() == 1 })
    }
}

impl Selection for Photos {
    fn describe(&self) -> String {
        "photos (JPEG, PNG, WebP, TIFF, BMP or GIF)".into()
    }

    fn wants(&mut self, path: &Path, found: Found) -> Result<bool> {
        if found == Found::Browsing || !self.only_input {
            return Ok(is_photo(path));
        }
        if Format::of_extension(&content_extension(path)).is_some() {
            return Err(Error::invalid(path, "this is a table. Name its column of photos with --image-column."));
        }
        Ok(true)
    }

    fn follows_manifests(&self) -> bool {
        false
    }
}

/// Whether the inputs hold photos and no table.
pub(crate) fn are_photos(inputs: &[String]) -> bool {
    struct NoTables;

    impl Selection for NoTables {
        fn describe(&self) -> String {
            "photos".into()
        }

        fn wants(&mut self, path: &Path, _: Found) -> Result<bool> {
            match Format::of_extension(&content_extension(path)) {
                Some(_) => Err(Error::invalid(path, "this is a table")),
                None => Ok(is_photo(path)),
            }
        }

        fn follows_manifests(&self) -> bool {
            false
        }
    }
    Listing::take(inputs, &mut NoTables).is_ok()
}

/// The extension decides. A name with none, as downloads often have, is judged by the file's first bytes.
pub(super) fn is_photo(path: &Path) -> bool {
    let extension = extension(path);
    let is_extension = extension.len() <= 7
        && extension.starts_with(|c: char| c.is_ascii_alphabetic())
        && extension.bytes().all(|byte| byte.is_ascii_alphanumeric());
    if is_extension {
        return EXTENSIONS.contains(&extension.as_str());
    }
    // A look at each object would cost a request, so one that is no photo becomes a failed row.
    if store::is_url(path) {
        return !path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"_"));
    }
    let mut start = [0; 16];
    File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
        && matches!(
            image::guess_format(&start),
            Ok(ImageFormat::Jpeg
                | ImageFormat::Png
                | ImageFormat::WebP
                | ImageFormat::Gif
                | ImageFormat::Bmp
                | ImageFormat::Tiff)
        )
}

pub(super) fn fields(listing: &Listing) -> Vec<Field> {
    let version = listing.has_objects().then(|| Field::new(photo::VERSION, DataType::Utf8, true));
    ["path", "class"].map(|name| Field::new(name, DataType::Utf8, false)).into_iter().chain(version).collect()
}

/// The columns of `schema`, for every photo.
pub(super) fn batches(listing: &Listing, schema: SchemaRef, batch_bytes: usize) -> Batches {
    let mut files = listing.files().peekable();
    let mut last_folder: Option<(PathBuf, String)> = None;
    Box::new(std::iter::from_fn(move || {
        files.peek()?;
        let (mut paths, mut classes, mut keys) = (StringBuilder::new(), StringBuilder::new(), UInt64Builder::new());
        let mut versions = StringBuilder::new();
        for file in files.by_ref().take(MAX_BATCH_ROWS) {
            let file = match file {
                Ok(file) => file,
                Err(error) => return Some(Err(error)),
            };
            let folder = store::without_query(&file.path).parent().unwrap_or(Path::new(""));
            last_folder.take_if(|(last, _)| last != folder);
            let (_, class) = last_folder.get_or_insert_with(|| (folder.into(), class_of(folder)));
            paths.append_value(file.path.to_string_lossy());
            classes.append_value(class);
            keys.append_value(file.key(0));
            versions.append_option(match &file.content {
                Content::Object(object) => Some(photo::listed(&file.path.to_string_lossy(), &object.version)),
                _ => None,
            });
            if paths.values_slice().len() + classes.values_slice().len() + 16 * keys.len() >= batch_bytes {
                break;
            }
        }
        let rows = keys.len();
        let columns = schema.fields().iter().map(|field| -> ArrayRef {
            match field.name().as_str() {
                KEY => Arc::new(keys.finish()),
                photo::VERSION => Arc::new(versions.finish()),
                "path" => Arc::new(paths.finish()),
                _ => Arc::new(classes.finish()),
            }
        });
        Some(Ok(super::table::batch(&schema, columns.collect(), rows)))
    }))
}

/// The folder's name, even if it was written as `.` or not at all.
fn class_of(folder: &Path) -> String {
    let name = folder.file_name().map(Into::into).or_else(|| {
        let real = on_disk(folder).canonicalize().ok()?;
        real.file_name().map(ToOwned::to_owned)
    });
    name.unwrap_or_default().to_string_lossy().into_owned()
}
