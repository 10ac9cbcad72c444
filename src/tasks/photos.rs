//! From a cell that holds a photo's path or bytes to a model's pixels, or to a JPEG file that its GPU will decode.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, downcast_dictionary_array};
use arrow::datatypes::{DataType, Schema};
use forebay_models::{BadRow, Fidelity, ImageActor, Offload, Photo, Precision, Preprocessor};
use futures::{FutureExt, TryFutureExt};
use serde::Serialize;
use serde::de::DeserializeOwned;
use xxhash_rust::xxh3::xxh3_128;

use crate::engine::{Locating, Remote, Row, RowError, Scratch, Task};
use crate::io::photo::{self, Failure, Finder, Located};
use crate::io::store;
use crate::{Error, Result};

/// The columns that [`Photos`] reads. It refuses one that is missing, or that can hold neither paths nor files.
pub(super) fn columns(input: &Schema, name: &str) -> Result<Vec<String>> {
    let Some((_, field)) = input.column_with_name(name) else {
        return Err(Error::no_column(name, input, "Choose the one that holds the photos with --image-column."));
    };
    if holds_photos(field.data_type()) {
        let versions = input.column_with_name(photo::VERSION).map(|_| photo::VERSION);
        return Ok([name].into_iter().chain(versions).map(Into::into).collect());
    }
    Err(Error::Invalid(format!(
        "the column \"{name}\" holds {}, not paths or bytes. Choose another with --image-column.",
        field.data_type()
    )))
}

/// Hugging Face data sets store a photo as a struct of these, in which the first that is not null counts.
const STRUCT_FIELDS: [&str; 2] = ["bytes", "path"];

fn holds_photos(kind: &DataType) -> bool {
    match kind {
        DataType::Dictionary(_, values) => holds_photos(values),
        DataType::Struct(fields) => {
            STRUCT_FIELDS.iter().any(|name| fields.find(name).is_some_and(|(_, field)| holds_photos(field.data_type())))
        }
        kind => kind.is_string() || kind.is_binary(),
    }
}

enum Cell<'a> {
    Path(&'a str),
    Bytes(&'a [u8]),
}

impl<'a> Cell<'a> {
    fn of(row: Row<'a>) -> Result<Self, RowError> {
        Self::at(row.batch.column(0), row.index).ok_or_else(|| RowError::Bad("the row has no photo".into()))
    }

    fn at(array: &'a dyn Array, index: usize) -> Option<Self> {
        if array.is_null(index) {
            return None;
        }
        let path = |path: &'a str| (!path.is_empty()).then_some(Self::Path(path));
        downcast_dictionary_array!(
            array => Self::at(array.values(), array.key(index)?),
            DataType::Utf8 => path(array.as_string::<i32>().value(index)),
            DataType::LargeUtf8 => path(array.as_string::<i64>().value(index)),
            DataType::Utf8View => path(array.as_string_view().value(index)),
            DataType::Binary => Some(Self::Bytes(array.as_binary::<i32>().value(index))),
            DataType::LargeBinary => Some(Self::Bytes(array.as_binary::<i64>().value(index))),
            DataType::BinaryView => Some(Self::Bytes(array.as_binary_view().value(index))),
            DataType::FixedSizeBinary(_) => Some(Self::Bytes(array.as_fixed_size_binary().value(index))),
            DataType::Struct(_) => {
                STRUCT_FIELDS.iter().find_map(|name| Self::at(array.as_struct().column_by_name(name)?, index))
            }
            _ => None,
        )
    }
}

/// What is asked of an image model, and the columns that its answers become.
pub(super) trait Answers: Send + Sync + 'static {
    type Answer: Serialize + DeserializeOwned + Send + 'static;

    fn ask(&self, actor: &mut dyn ImageActor, photos: &[Photo]) -> Result<Vec<Result<Self::Answer, BadRow>>>;

    /// About the heap bytes of one answer.
    fn bytes(&self) -> usize;

    fn columns(&self, answers: &[Option<Self::Answer>]) -> Result<Vec<ArrayRef>>;
}

/// The task whose rows have a photo in their first column.
pub(super) struct Photos<A> {
    answers: Arc<A>,
    preprocessor: Preprocessor,
    fidelity: Fidelity,
    offload: Offload,
    finder: Finder,
}

impl<A> Photos<A> {
    /// Below f32, the model's own rounding outweighs that of decoding a large JPEG at reduced scale.
    pub(super) fn new(answers: Arc<A>, preprocessor: Preprocessor, precision: Precision, offload: Offload) -> Self {
        let fidelity = if precision == Precision::F32 { Fidelity::Exact } else { Fidelity::Fast };
        Self { answers, preprocessor, fidelity, offload, finder: Finder::default() }
    }

    fn decode(&self, bytes: &[u8], scratch: &Scratch) -> Result<Photo, BadRow> {
        if let Some(photo) = self.offload.take(&self.preprocessor, bytes) {
            return Ok(photo);
        }
        let _picture = scratch.decode.reserve(self.preprocessor.working_bytes(bytes, self.fidelity));
        self.preprocessor.prepare(bytes, self.fidelity).map(Photo::Pixels)
    }
}

impl<A: Answers> Task for Photos<A> {
    type Input = Photo;
    type Answer = A::Answer;

    /// An object is known by its URL, size and tag.
    fn locate(&self, row: Row<'_>, may_be_finished: bool) -> Option<Locating> {
        let Cell::Path(url) = Cell::at(row.batch.column(0), row.index)? else { return None };
        let url: Arc<str> = store::is_url(url).then(|| url.into())?;
        let versions = row.batch.column_by_name(photo::VERSION).and_then(|column| column.as_string_opt::<i32>());
        let listed = versions.filter(|versions| versions.is_valid(row.index)).map(|versions| versions.value(row.index));
        let located = self.finder.locate(&url, listed, may_be_finished);
        let remote = async move {
            let Located { version, size, bytes } = located.await.map_err(unreadable(&url))?;
            Ok(Remote {
                identity: version.map(|version| format!("{size:?} {version}\0{url}").into_bytes()),
                size: size.map(|size| size as usize),
                bytes: bytes.map_err(move |failure| unreadable(&url)(failure)).boxed(),
            })
        };
        Some(remote.boxed())
    }

    /// A file is known by its path, size and modification time, so a finished photo is not read again.
    fn identify(&self, row: Row<'_>, identity: &mut Vec<u8>) -> Result<(), RowError> {
        match row.fetched.map_or_else(|| Cell::of(row), |bytes| Ok(Cell::Bytes(bytes)))? {
            Cell::Path(path) => {
                let version = self.finder.version(path).map_err(unreadable(path))?;
                identity.extend(version.size.to_le_bytes());
                identity.extend(version.modified_nanos.to_le_bytes());
                identity.extend(path.as_bytes());
            }
            Cell::Bytes(bytes) => identity.extend(xxh3_128(bytes).to_le_bytes()),
        }
        Ok(())
    }

    fn prepare(&self, row: Row<'_>, scratch: &Scratch) -> Result<Photo, RowError> {
        let path = match Cell::of(row)? {
            Cell::Path(path) => path,
            Cell::Bytes(bytes) => return Ok(self.decode(bytes, scratch)?),
        };
        let decode = |bytes: &[u8]| {
            self.decode(bytes, scratch).map_err(|reason| RowError::Bad(format!("{}: {reason}", store::shown(path))))
        };
        if let Some(bytes) = row.fetched {
            return decode(bytes);
        }
        let file = photo::open(path).map_err(unreadable(path))?;
        let _file = scratch.fetch.reserve(file.size as usize);
        decode(&file.read().map_err(unreadable(path))?)
    }

    fn input_bytes(&self, photo: &Photo) -> usize {
        photo.bytes()
    }

    fn answer_bytes(&self) -> usize {
        self.answers.bytes()
    }

    fn columns(&self, answers: &[Option<A::Answer>]) -> Result<Vec<ArrayRef>> {
        self.answers.columns(answers)
    }
}

fn unreadable(path: &str) -> impl FnOnce(Failure) -> RowError {
    move |failure| match failure {
        // A column of prose or base64 that was taken for paths should not be repeated whole.
        Failure::BadRow(reason) => RowError::Bad(format!("{:.300}: {reason}", store::shown(path))),
        Failure::Storage(error) => RowError::Fatal(error.into()),
    }
}
