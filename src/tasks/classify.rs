//! Labels photos: a column of paths or bytes in; `label`, `label_id`, `score` and perhaps `top_k` out.

use std::sync::Arc;

use arrow::array::{ArrayRef, Float32Array, Int64Array, ListArray, StringArray, StructArray};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema};
use forebay_models::{ImageModel, Offload, Photo, Scored};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::photos::{self, Photos};
use super::placement::Placement;
use super::{Loaded, Loading, Model, ModelOptions};
use crate::engine::{Actor, Batcher, Row, RowError, Scratch, Task};
use crate::{Error, Result};

/// Labels each row's photo. It adds `label`, `label_id`, `score`, then `top_k` if that is above 1, and `error`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Classify {
    /// A Hugging Face name, `NAME@REVISION`, or a folder.
    pub model: String,
    /// The column that holds each photo's path or bytes.
    pub image_column: String,
    /// How many of the likeliest labels to list.
    pub top_k: usize,
    /// The settings that every model has.
    pub options: ModelOptions,
}

impl Default for Classify {
    fn default() -> Self {
        Self { model: "microsoft/resnet-50".into(), image_column: "path".into(), top_k: 1, options: Default::default() }
    }
}

impl Model for Classify {
    fn name(&self) -> &str {
        "classify"
    }

    fn options(&self) -> &ModelOptions {
        &self.options
    }

    fn answer_fields(&self) -> Vec<Field> {
        let top_k = Field::new("top_k", DataType::List(guess_field()), true);
        guess_fields().into_iter().chain((self.top_k > 1).then_some(top_k)).collect()
    }

    fn reads(&self, input: &Schema) -> Result<Vec<String>> {
        if self.top_k == 0 {
            return Err(Error::Invalid("--top-k must be at least 1".into()));
        }
        photos::check_column(input, &self.image_column)?;
        Ok(vec![self.image_column.clone()])
    }

    fn load(&self, loading: Loading<'_>) -> Result<Loaded> {
        let placement = Placement::new(&self.model, &self.options, &loading)?;
        let classifiers = placement.on_each_device(|runtime| Ok(ImageModel::load(&placement.files, runtime)?))?;
        let labels = classifiers[0].labels().to_vec();
        let top_k = self.top_k.min(labels.len());

        let (mut actors, mut in_flight) = (Vec::<Box<dyn Actor<Photo, Guesses>>>::new(), 0);
        for classifier in &classifiers {
            let count = self.options.actors.unwrap_or_else(|| classifier.default_actors());
            let batch_size = self.options.batch_size.unwrap_or_else(|| classifier.default_batch_size());
            for _ in 0..count {
                let mut actor = classifier.actor(batch_size, count)?;
                actors.push(Box::new(Batcher::new(batch_size, move |photos: &[Photo]| {
                    let guesses = |row: Vec<Scored>| row.iter().map(|guess| (guess.id, guess.score)).collect();
                    let rows = actor.classify_photos(photos, top_k)?.into_iter();
                    Ok(rows.map(|row| row.map(guesses).map_err(|bad| bad.0)).collect())
                })));
                in_flight = batch_size.saturating_add(in_flight);
            }
        }
        // While the GPUs keep up, that is about half of each batch. Once rows queue for them, it is a smaller share.
        let offload = Offload::new(if classifiers.iter().all(ImageModel::decodes_jpeg) { in_flight / 2 } else { 0 });
        let photos = Photos::new(classifiers[0].preprocessor().clone(), placement.precision(), offload);
        let task = Labelling { photos, labels, top_k, lists_guesses: self.top_k > 1 };
        placement.pool(task, actors, json!({ "task": "classify", "top_k": top_k }))
    }
}

/// Label ids with their scores, the likeliest first.
type Guesses = Vec<(u32, f32)>;

fn guess_fields() -> [Field; 3] {
    [("label", DataType::Utf8), ("label_id", DataType::Int64), ("score", DataType::Float32)]
        .map(|(name, kind)| Field::new(name, kind, true))
}

fn guess_field() -> FieldRef {
    Arc::new(Field::new_list_field(DataType::Struct(Fields::from_iter(guess_fields())), true))
}

struct Labelling {
    photos: Photos,
    labels: Vec<String>,
    top_k: usize,
    lists_guesses: bool,
}

impl Labelling {
    /// The columns of [`guess_fields`].
    fn guess_columns<'a>(&self, guesses: impl Iterator<Item = Option<&'a (u32, f32)>> + Clone) -> Vec<ArrayRef> {
        let ids = guesses.clone().map(|guess| guess.map(|&(id, _)| id));
        vec![
            Arc::new(ids.clone().map(|id| self.labels.get(id? as usize)).collect::<StringArray>()),
            Arc::new(ids.map(|id| id.map(i64::from)).collect::<Int64Array>()),
            Arc::new(guesses.map(|guess| guess.map(|&(_, score)| score)).collect::<Float32Array>()),
        ]
    }
}

impl Task for Labelling {
    type Input = Photo;
    type Answer = Guesses;

    fn identify(&self, row: Row<'_>, identity: &mut Vec<u8>) -> Result<(), RowError> {
        self.photos.identify(row, identity)
    }

    fn prepare(&self, row: Row<'_>, scratch: &Scratch) -> Result<Photo, RowError> {
        self.photos.prepare(row, scratch)
    }

    fn input_bytes(&self, photo: &Photo) -> usize {
        photo.bytes()
    }

    fn answer_bytes(&self) -> usize {
        // An id, a score and a label of typical length for each guess.
        self.top_k * 64
    }

    fn columns(&self, answers: &[Option<Guesses>]) -> Result<Vec<ArrayRef>> {
        let mut columns = self.guess_columns(answers.iter().map(|answer| answer.as_ref()?.first()));
        if self.lists_guesses {
            let all: Vec<_> = answers.iter().flatten().flatten().map(Some).collect();
            let guesses =
                StructArray::try_new(Fields::from_iter(guess_fields()), self.guess_columns(all.into_iter()), None)?;
            let offsets = OffsetBuffer::from_lengths(answers.iter().map(|answer| answer.as_ref().map_or(0, Vec::len)));
            let present = answers.iter().map(Option::is_some).collect();
            columns.push(Arc::new(ListArray::try_new(guess_field(), offsets, Arc::new(guesses), Some(present))?));
        }
        Ok(columns)
    }
}
