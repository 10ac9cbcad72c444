//! A column `image` that stands for a row's photo, so that a function can change its pixels before a model sees them.

use std::sync::Arc;

use arrow::datatypes::DataType;
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::dataset::frame::Frame;
use crate::dataset::lower::{Lowering, Wants};
use crate::dataset::{Dataset, SortKey, Step};
use crate::tasks::{Classify, Embed};

const IMAGE: &str = "image";

impl Dataset {
    /// Has the last step, a model, take its photos from the column `image` if the rows have one that is a struct of
    /// `path` and `bytes`, as the Python package's `read_images` makes. The column is then dropped, unless `keep`.
    pub fn on_image(mut self, keep: bool) -> Self {
        match self.steps.pop() {
            Some(step) => self.then(Step::OnImage(Box::new(OnImage { step, keep }))),
            None => self,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(in crate::dataset) struct OnImage {
    pub(in crate::dataset) step: Step,
    keep: bool,
}

impl OnImage {
    pub(in crate::dataset) fn lower(
        &self,
        frame: Frame,
        sorted: &[SortKey],
        lowering: &Lowering,
        wants: Wants,
    ) -> Result<Frame> {
        if !frame.fields().any(|field| field.name() == IMAGE && is_photo(field.data_type())) {
            return self.step.lower(frame, sorted, lowering, wants);
        }
        let step = match &self.step {
            Step::Classify(task) => {
                Step::Classify(Arc::new(Classify { image_column: IMAGE.into(), ..Classify::clone(task) }))
            }
            Step::Embed(task) => {
                Step::Embed(Arc::new(Embed { image_column: Some(IMAGE.into()), ..Embed::clone(task) }))
            }
            step => step.clone(),
        };
        step.lower(frame, sorted, lowering, wants)?.retain(|name| self.keep || name != IMAGE)
    }
}

pub(super) fn is_photo(kind: &DataType) -> bool {
    matches!(kind, DataType::Struct(fields) if fields.iter().map(|field| field.name()).eq(["path", "bytes"]))
}
