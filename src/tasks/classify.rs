//! Labels photos: a column of paths or bytes in; `label`, `label_id`, `score` and perhaps `top_k` out.

use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, Float32Array, Int64Array, ListArray, StringArray, StructArray};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema};
use forebay_models::{BadRow, Head, ImageActor, ImageModel, Photo, Scored};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::photos::{self, Answers};
use super::placement::Placement;
use super::{Embed, Loaded, Loading, Model, ModelOptions, image_actors, zero_shot};
use crate::{Error, Result};

/// Labels each row's photo. It adds `label`, `label_id`, `score`, then `top_k` if that is above 1, and `error`.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(from = "Stated")]
pub struct Classify {
    /// A Hugging Face name, `NAME@REVISION`, or a folder, such as one that [`Dataset::fit`](crate::Dataset::fit) saved.
    pub model: String,
    /// The column that holds each photo's path or bytes.
    pub image_column: String,
    /// How many of the likeliest labels to list.
    pub top_k: usize,
    /// Labels of your own, for a model that also reads text: see [`zero_shot`](Self::zero_shot).
    pub labels: Option<Vec<String>>,
    /// The text that stands for each of those, with `{}` for the label. By default, `This is a photo of {}.`
    pub label_template: Option<String>,
    /// The settings that every model has.
    pub options: ModelOptions,
}

impl Default for Classify {
    fn default() -> Self {
        Stated::default().into()
    }
}

impl Classify {
    /// Chooses among `labels` with SigLIP, which needs no training. With none, the labels are the input's classes: the
    /// names of its folders.
    pub fn zero_shot(labels: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Stated { labels: Some(labels.into_iter().map(Into::into).collect()), ..Stated::default() }.into()
    }

    /// Whether the labels are the input's classes.
    pub(crate) fn takes_classes(&self) -> bool {
        self.labels.as_ref().is_some_and(Vec::is_empty)
    }
}

/// The settings before their defaults, of which the model depends on the labels.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Stated {
    model: Option<String>,
    image_column: Option<String>,
    top_k: Option<usize>,
    labels: Option<Vec<String>>,
    label_template: Option<String>,
    options: ModelOptions,
}

impl From<Stated> for Classify {
    fn from(Stated { model, image_column, top_k, labels, label_template, options }: Stated) -> Self {
        let usual = if labels.is_some() { Embed::IMAGE_MODEL } else { "microsoft/resnet-50" };
        let (model, image_column) = (model.unwrap_or(usual.into()), image_column.unwrap_or("path".into()));
        Self { model, image_column, top_k: top_k.unwrap_or(1), labels, label_template, options }
    }
}

/// A journal in the cache is named after this text, so a job with no labels of its own says nothing of them.
impl fmt::Debug for Classify {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { model, image_column, top_k, labels, label_template, options } = self;
        let mut text = f.debug_struct("Classify");
        text.field("model", model).field("image_column", image_column).field("top_k", top_k);
        if labels.is_some() || label_template.is_some() {
            text.field("labels", labels).field("label_template", label_template);
        }
        text.field("options", options).finish()
    }
}

impl Model for Classify {
    fn name(&self) -> &str {
        "classify"
    }

    fn weights(&self) -> Vec<&str> {
        vec![&self.model]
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
        match (&self.labels, self.label_template.as_deref()) {
            (Some(labels), template) => zero_shot::check(labels, template)?,
            (None, Some(_)) => return Err(Error::Invalid("--label-template needs --labels".into())),
            (None, None) => {}
        }
        photos::columns(input, &self.image_column)
    }

    fn load(&self, loading: Loading<'_>) -> Result<Loaded> {
        let listed =
            if self.takes_classes() { Some(zero_shot::of_classes(&loading.classes)?) } else { self.labels.clone() };
        let placement = Placement::new(&self.model, &self.options, &loading)?;
        let files = &placement.files;
        let texts = listed.as_ref().map(|labels| zero_shot::texts(labels, self.label_template.as_deref()));
        let encoder = match listed.zip(texts.as_ref()) {
            Some((labels, texts)) => {
                Some((Head::zero_shot(files, placement.first_runtime(), labels, texts)?, files.clone()))
            }
            None => Head::load(files, loading.on_download)?,
        };
        let models = placement.on_each_device(|runtime| match &encoder {
            Some((head, files)) => Ok(ImageModel::load_encoder(files, Some(head.clone()), runtime)?),
            None => Ok(ImageModel::load(files, runtime)?),
        })?;
        let labels = models[0].labels().to_vec();
        let top_k = self.top_k.min(labels.len());

        let mut settings = json!({ "task": "classify", "top_k": top_k });
        if let Some(texts) = texts {
            settings["labels"] = texts.into();
        }
        let answers = Labelling { labels, top_k, lists_guesses: self.top_k > 1 };
        image_actors::pool(&models, &placement, &self.options, answers, settings)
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

impl Answers for Labelling {
    type Answer = Guesses;

    fn ask(&self, actor: &mut dyn ImageActor, photos: &[Photo]) -> Result<Vec<Result<Guesses, BadRow>>> {
        let guesses = |row: Vec<Scored>| Guesses::from_iter(row.iter().map(|guess| (guess.id, guess.score)));
        Ok(actor.classify_photos(photos, self.top_k)?.into_iter().map(|row| row.map(guesses)).collect())
    }

    fn bytes(&self) -> usize {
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
