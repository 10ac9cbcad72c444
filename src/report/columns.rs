//! Which columns of the results mean what, and one batch of them in plain types.

use std::borrow::Cow;

use arrow::array::{Array, ArrayRef, AsArray, Float64Array, RecordBatch, StringArray, UInt64Array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Schema};

use super::ReportOptions;
use crate::{Error, Result};

/// The most input columns that an example shows.
const MAX_INPUTS: usize = 8;

pub(super) struct Columns {
    /// Of a classifier, or the response if it was one of `--choices`.
    pub(super) label: Option<String>,
    pub(super) response: Option<String>,
    pub(super) image: Option<String>,
    /// Whether the user named that column. Only then are the web servers in it contacted.
    pub(super) is_image_named: bool,
    /// Shown beside an example that has no photo.
    pub(super) inputs: Vec<String>,
    class: Option<String>,
    score: Option<String>,
    top_k: Option<String>,
    finish_reason: Option<String>,
    prompt_tokens: Option<String>,
    output_tokens: Option<String>,
    error: Option<String>,
}

impl Columns {
    pub(super) fn find(schema: &Schema, options: &ReportOptions) -> Result<Self> {
        let present = |name: String| schema.index_of(&name).is_ok().then_some(name);
        let position = |name: &Option<String>| name.as_ref().and_then(|name| schema.index_of(name).ok());
        let added = |name: &str| present(format!("{}{name}", options.prefix));
        let chosen = |given: &Option<String>, default: &str, flag: &str| match given {
            Some(name) => match present(name.clone()) {
                None => Err(Error::no_column(name, schema, &format!("Choose one with {flag}."))),
                found => Ok(found),
            },
            None => Ok(present(default.into())),
        };
        let class = chosen(&options.class_column, "class", "--class-column")?;
        let image = chosen(&options.image_column, "path", "--image-column")?;

        // A model's columns come after its input's, which may have the same names.
        let (label, response, score) = (added("label"), added("response"), added("score"));
        let (label, response, score, image) = if position(&response) > position(&label) {
            let is_choice = position(&score) == position(&response).map(|response| response + 1);
            let label = response.clone().filter(|_| is_choice || options.class_column.is_some());
            (label, response, score.filter(|_| is_choice), options.image_column.clone())
        } else {
            (label, None, score, image)
        };
        let error = added("error");
        if label.is_none() && response.is_none() && added("embedding").is_none() {
            let advice =
                "A report is of what classify, generate or embed wrote. If that job had a --prefix, give it too.";
            return Err(Error::no_column(&format!("{}label", options.prefix), schema, advice));
        }
        let of_text = |name| added(name).filter(|_| response.is_some());
        let mut columns = Self {
            top_k: added("top_k").filter(|_| response.is_none()),
            finish_reason: of_text("finish_reason"),
            prompt_tokens: of_text("prompt_tokens"),
            output_tokens: of_text("output_tokens"),
            class: class.filter(|_| label.is_some()),
            is_image_named: options.image_column.is_some(),
            inputs: Vec::new(),
            label,
            response,
            image,
            score,
            error,
        };
        let answer = position(&columns.label).or(position(&columns.response)).unwrap_or(usize::MAX);
        let inputs = schema.fields().iter().take(answer).filter(|field| {
            let kind = field.data_type();
            columns.image.is_none() && !kind.is_nested() && !kind.is_binary() && !columns.includes(field.name())
        });
        columns.inputs = inputs.take(MAX_INPUTS).map(|field| field.name().clone()).collect();
        Ok(columns)
    }

    pub(super) fn includes(&self, name: &str) -> bool {
        let Self { label, response, image, inputs, class, score, top_k, error, .. } = self;
        let of_text = [&self.finish_reason, &self.prompt_tokens, &self.output_tokens];
        let named = [label, response, image, class, score, top_k, error].into_iter().chain(of_text).flatten();
        named.chain(inputs).any(|column| column == name)
    }
}

/// A batch. A column that the results lack is all nulls.
pub(super) struct Rows<'a> {
    pub(super) columns: &'a Columns,
    pub(super) batch: &'a RecordBatch,
    /// How many rows came before.
    pub(super) start: u64,
    pub(super) label: StringArray,
    pub(super) response: StringArray,
    pub(super) class: StringArray,
    pub(super) score: Float64Array,
    pub(super) finish_reason: StringArray,
    pub(super) prompt_tokens: UInt64Array,
    pub(super) output_tokens: UInt64Array,
    error: StringArray,
}

impl<'a> Rows<'a> {
    pub(super) fn new(columns: &'a Columns, batch: &'a RecordBatch, start: u64) -> Result<Self> {
        let column = |name: &Option<String>, kind: DataType| match name.as_ref().zip(find(batch, name)) {
            Some((name, column)) => cast(column, &kind).map_err(|_| {
                Error::Invalid(format!("cannot report on \"{name}\": it is {}, not {kind}", column.data_type()))
            }),
            None => Ok(arrow::array::new_null_array(&kind, batch.num_rows())),
        };
        let text = |name| column(name, DataType::Utf8).map(|column| column.as_string().clone());
        let counts = |name| column(name, DataType::UInt64).map(|column| column.as_primitive().clone());
        Ok(Self {
            columns,
            batch,
            start,
            label: text(&columns.label)?,
            response: text(&columns.response)?,
            class: text(&columns.class)?,
            score: column(&columns.score, DataType::Float64)?.as_primitive().clone(),
            finish_reason: text(&columns.finish_reason)?,
            prompt_tokens: counts(&columns.prompt_tokens)?,
            output_tokens: counts(&columns.output_tokens)?,
            error: text(&columns.error)?,
        })
    }

    /// Why the row has no answer, if it has none.
    pub(super) fn failure(&self, row: usize) -> Option<&str> {
        let is_unlabelled = self.columns.response.is_none() && self.columns.label.is_some() && self.label.is_null(row);
        cell(&self.error, row).or(is_unlabelled.then_some("the row has no label"))
    }

    /// The rows that have an answer.
    pub(super) fn answered(&self) -> impl Iterator<Item = usize> {
        (0..self.batch.num_rows()).filter(|&row| self.failure(row).is_none())
    }

    pub(super) fn confidence(&self, row: usize) -> Option<f64> {
        self.score.is_valid(row).then(|| self.score.value(row)).filter(|score| score.is_finite())
    }

    /// Every label among the `top_k` guesses, if the results kept them as a list.
    pub(super) fn guesses(&self) -> Option<&StringArray> {
        let guesses = find(self.batch, &self.columns.top_k)?.as_list_opt::<i32>()?.values().as_struct_opt()?;
        guesses.column_by_name("label")?.as_string_opt()
    }
}

pub(super) fn find<'a>(batch: &'a RecordBatch, name: &Option<String>) -> Option<&'a ArrayRef> {
    batch.column_by_name(name.as_ref()?)
}

/// A cell that is neither null nor empty. CSV cannot tell the two apart.
pub(super) fn cell(column: &StringArray, row: usize) -> Option<&str> {
    column.is_valid(row).then(|| column.value(row)).filter(|text| !text.is_empty())
}

/// At most `length` characters of `text`, and a mark if there were more.
pub(super) fn cut(text: &str, length: usize) -> Cow<'_, str> {
    text.char_indices().nth(length).map_or(text.into(), |(end, _)| format!("{}…", &text[..end]).into())
}
