//! Embeds photos or texts: one column in; `embedding` out.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Float32Array, ListArray};
use arrow::buffer::OffsetBuffer;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, FieldRef, Schema};
use forebay_models::{
    BadRow, ImageActor, ImageModel, Photo, Sentence, SentenceTokenizer, TextActor, TextEmbedder, image_width,
};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::photos::{self, Answers};
use super::placement::Placement;
use super::provenance::{Embedded, Provenance};
use super::{Loaded, Loading, Model, ModelOptions, image_actors};
use crate::engine::{Actor, Batcher, Row, RowError, Scratch, Task};
use crate::{Error, Result};

/// Embeds each row's photo, or its text. It adds `embedding`, a list of floats of unit length, and `error`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Embed {
    /// A Hugging Face name, `NAME@REVISION`, or a folder. By default, SigLIP for photos and MiniLM for text.
    pub model: Option<String>,
    /// The column that holds each photo's path or bytes. If neither column is given, it is `path`.
    pub image_column: Option<String>,
    /// The column that holds each text. A text is cut at the model's limit.
    pub text_column: Option<String>,
    /// The settings that every model has.
    pub options: ModelOptions,
}

impl Embed {
    /// The model for photos.
    pub const IMAGE_MODEL: &str = "google/siglip-base-patch16-224";
    /// The model for text.
    pub const TEXT_MODEL: &str = "sentence-transformers/all-MiniLM-L6-v2";

    /// The model that runs: the one that is named, or the default.
    pub fn model(&self) -> &str {
        self.model.as_deref().unwrap_or(if self.text_column.is_some() { Self::TEXT_MODEL } else { Self::IMAGE_MODEL })
    }

    fn load_for_photos(&self, placement: Placement) -> Result<Loaded> {
        let width = image_width(&placement.files)?;
        let models =
            placement.on_each_device(|runtime| Ok(ImageModel::load_encoder(&placement.files, None, runtime)?))?;
        let settings = json!({ "task": "embed", "input": "image" });
        image_actors::pool(&models, &placement, &self.options, PhotoEmbedding { width }, settings)
    }

    fn load_for_texts(&self, placement: Placement) -> Result<Loaded> {
        let embedders = placement.on_each_device(|runtime| Ok(TextEmbedder::load(&placement.files, runtime)?))?;
        let mut actors = Vec::<Box<dyn Actor<Sentence, (Vec<f32>, bool)>>>::new();
        for (mut actor, batch_size) in text_actors(&embedders, self.options.actors, &self.options)? {
            actors.push(Box::new(Batcher::new(batch_size, move |texts: &[Sentence]| {
                let embeddings = actor.embed(&Vec::from_iter(texts.iter().map(|text| text.ids.as_slice())))?;
                Ok(embeddings.into_iter().zip(texts).map(|(values, text)| Ok((values, text.is_cut))).collect())
            })));
        }
        let task = TextEmbedding { tokenizer: Arc::clone(embedders[0].tokenizer()), width: embedders[0].width() };
        placement.pool(task, actors, json!({ "task": "embed", "input": "text" }))
    }
}

impl Model for Embed {
    fn name(&self) -> &str {
        "embed"
    }

    fn weights(&self) -> Vec<&str> {
        vec![self.model()]
    }

    fn options(&self) -> &ModelOptions {
        &self.options
    }

    fn answer_fields(&self) -> Vec<Field> {
        let input = if self.text_column.is_some() { Embedded::Text } else { Embedded::Image };
        vec![Provenance::new(self.model(), input).mark(Field::new("embedding", DataType::List(value_field()), true))]
    }

    fn reads(&self, input: &Schema) -> Result<Vec<String>> {
        match (&self.image_column, &self.text_column) {
            (Some(_), Some(_)) => Err(Error::Invalid("give --image-column or --text-column, not both".into())),
            (None, Some(name)) => check_texts(input, name).map(|()| vec![name.clone()]),
            (name, None) => photos::columns(input, name.as_deref().unwrap_or("path")),
        }
    }

    fn load(&self, loading: Loading<'_>) -> Result<Loaded> {
        let placement = Placement::new(self.model(), &self.options, &loading)?;
        if self.text_column.is_some() { self.load_for_texts(placement) } else { self.load_for_photos(placement) }
    }
}

/// `count` actors of each of `embedders` in turn, with the number of texts that each takes at once.
pub(super) fn text_actors(
    embedders: &[TextEmbedder],
    count: Option<usize>,
    options: &ModelOptions,
) -> Result<Vec<(Box<dyn TextActor>, usize)>> {
    let mut all = Vec::new();
    for embedder in embedders {
        let count = count.unwrap_or_else(|| embedder.default_actors());
        for _ in 0..count {
            all.push((embedder.actor(count)?, options.batch_size.unwrap_or_else(|| embedder.default_batch_size())));
        }
    }
    Ok(all)
}

fn check_texts(input: &Schema, name: &str) -> Result<()> {
    let Some((_, field)) = input.column_with_name(name) else {
        return Err(Error::no_column(name, input, "Choose the one that holds the texts with --text-column."));
    };
    match field.data_type() {
        DataType::Dictionary(_, values) if values.is_string() => Ok(()),
        kind if kind.is_string() || kind.is_null() => Ok(()),
        kind => Err(Error::Invalid(format!(
            "the column \"{name}\" holds {kind}, not text. Choose another with --text-column, or read it as text with \
             --column-types."
        ))),
    }
}

fn value_field() -> FieldRef {
    Arc::new(Field::new_list_field(DataType::Float32, true))
}

/// Not a list of fixed size, whose width a plan cannot know and whose nulls pyarrow cannot read from Parquet.
fn column<'a>(rows: impl Iterator<Item = Option<&'a [f32]>> + Clone) -> Result<Vec<ArrayRef>> {
    let slices = Vec::from_iter(rows.clone().map(Option::unwrap_or_default));
    let (offsets, values) = (OffsetBuffer::from_lengths(slices.iter().map(|row| row.len())), slices.concat());
    let present = rows.map(|row| row.is_some()).collect();
    Ok(vec![Arc::new(ListArray::try_new(value_field(), offsets, Arc::new(Float32Array::from(values)), Some(present))?)])
}

struct PhotoEmbedding {
    width: usize,
}

impl Answers for PhotoEmbedding {
    type Answer = Vec<f32>;

    fn ask(&self, actor: &mut dyn ImageActor, photos: &[Photo]) -> Result<Vec<Result<Vec<f32>, BadRow>>> {
        Ok(actor.embed_photos(photos)?)
    }

    fn bytes(&self) -> usize {
        self.width * size_of::<f32>()
    }

    fn columns(&self, answers: &[Option<Vec<f32>>]) -> Result<Vec<ArrayRef>> {
        column(answers.iter().map(Option::as_deref))
    }
}

struct TextEmbedding {
    tokenizer: Arc<SentenceTokenizer>,
    width: usize,
}

/// Calls `take` with the text in the row's first column.
fn with_text<T>(row: Row<'_>, take: impl FnOnce(&str) -> T) -> Result<T, RowError> {
    let cell = cast(&row.batch.column(0).slice(row.index, 1), &DataType::Utf8).map_err(Error::from)?;
    if cell.is_null(0) {
        return Err(RowError::Bad("the row has no text".into()));
    }
    Ok(take(cell.as_string::<i32>().value(0)))
}

impl Task for TextEmbedding {
    type Input = Sentence;
    /// The embedding, and whether its text was cut.
    type Answer = (Vec<f32>, bool);

    fn identify(&self, row: Row<'_>, identity: &mut Vec<u8>) -> Result<(), RowError> {
        with_text(row, |text| identity.extend(text.as_bytes()))
    }

    fn prepare(&self, row: Row<'_>, _: &Scratch) -> Result<Sentence, RowError> {
        Ok(with_text(row, |text| self.tokenizer.encode(text))??)
    }

    fn input_bytes(&self, text: &Sentence) -> usize {
        text.ids.capacity() * size_of::<u32>()
    }

    fn answer_bytes(&self) -> usize {
        self.width * size_of::<f32>()
    }

    fn is_cut_off(&self, &(_, is_cut): &Self::Answer) -> bool {
        is_cut
    }

    fn columns(&self, answers: &[Option<Self::Answer>]) -> Result<Vec<ArrayRef>> {
        column(answers.iter().map(|answer| answer.as_ref().map(|(values, _)| values.as_slice())))
    }
}
