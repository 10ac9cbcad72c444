//! Choosing columns.

use crate::dataset::frame::{Frame, is_hidden};
use crate::dataset::{Dataset, Step};
use crate::{Error, Result};

impl Dataset {
    /// Keeps these columns, in this order.
    pub fn select(self, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.then(Step::Select(columns.into_iter().map(Into::into).collect()))
    }
}

impl Frame {
    pub(in crate::dataset) fn select(self, names: &[String]) -> Result<Self> {
        if names.is_empty() {
            return Err(Error::Invalid("select at least one column".into()));
        }
        let mut kept = Vec::new();
        for (index, name) in names.iter().enumerate() {
            if names[..index].contains(name) {
                return Err(Error::Invalid(format!("the column \"{name}\" is selected twice")));
            }
            kept.push(self.column(name, "Select from those.")?);
        }
        kept.extend(self.columns(is_hidden));
        self.project(kept)
    }
}
