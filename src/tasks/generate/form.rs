//! What each form of answer adds to its text: nothing, a score, or typed fields.

use std::sync::Arc;

use arrow::array::{ArrayRef, Float32Array};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::fields::Fields;
use crate::{Error, Result};

/// An answer, as the journal keeps it.
#[derive(Serialize, Deserialize)]
pub(super) struct Answer<Extra> {
    pub(super) text: String,
    pub(super) cut_off: bool,
    pub(super) prompt_tokens: usize,
    pub(super) output_tokens: usize,
    pub(super) extra: Extra,
}

pub(super) trait Form: Clone + Send + Sync + 'static {
    /// What the journal keeps beside the text. `()` takes no bytes.
    type Extra: Serialize + DeserializeOwned + Send + 'static;

    /// Takes an answer from the model, or says why its row fails.
    fn accept(&self, answer: &forebay_models::Answer) -> Result<Self::Extra, String>;

    /// The columns that follow `response`.
    fn columns(&self, answers: &[Option<Answer<Self::Extra>>]) -> Result<Vec<ArrayRef>>;
}

#[derive(Clone)]
pub(super) struct FreeText;

impl Form for FreeText {
    type Extra = ();

    fn accept(&self, _: &forebay_models::Answer) -> Result<(), String> {
        Ok(())
    }

    fn columns(&self, _: &[Option<Answer<()>>]) -> Result<Vec<ArrayRef>> {
        Ok(Vec::new())
    }
}

#[derive(Clone)]
pub(super) struct OneOfChoices;

impl Form for OneOfChoices {
    type Extra = Option<f32>;

    fn accept(&self, answer: &forebay_models::Answer) -> Result<Option<f32>, String> {
        Ok(answer.score)
    }

    fn columns(&self, answers: &[Option<Answer<Option<f32>>>]) -> Result<Vec<ArrayRef>> {
        Ok(vec![Arc::new(answers.iter().map(|answer| answer.as_ref()?.extra).collect::<Float32Array>())])
    }
}

impl Form for Fields {
    type Extra = ();

    fn accept(&self, answer: &forebay_models::Answer) -> Result<(), String> {
        self.row(&answer.text).map(drop)
    }

    fn columns(&self, answers: &[Option<Answer<()>>]) -> Result<Vec<ArrayRef>> {
        let rows = answers
            .iter()
            .map(|answer| answer.as_ref().map_or_else(|| Ok(Default::default()), |answer| self.row(&answer.text)));
        Fields::columns(self, &rows.collect::<Result<Vec<_>, _>>().map_err(Error::bug)?)
    }
}
