//! The user's own labels, and the texts that stand for them.

use std::collections::HashSet;

use crate::{Error, Result};

const USUAL_TEMPLATE: &str = "This is a photo of {}.";
/// More than these are a class for each photo, as a column of ids gives.
pub(crate) const MOST_CLASSES: usize = 30_000;

/// Refuses what can be seen to be wrong without the model.
pub(super) fn check(labels: &[String], template: Option<&str>) -> Result<()> {
    if template.is_some_and(|template| !template.contains("{}")) {
        return Err(Error::Invalid(format!("--label-template needs {{}} for the label, as in '{USUAL_TEMPLATE}'")));
    }
    let mut seen = HashSet::new();
    match labels.iter().find(|label| label.trim().is_empty() || !seen.insert(*label)) {
        Some(label) if label.trim().is_empty() => Err(Error::Invalid("--labels has an empty label".into())),
        Some(label) => Err(Error::Invalid(format!("--labels has \"{label}\" twice"))),
        None => Ok(()),
    }
}

/// The input's distinct classes as labels.
pub(super) fn of_classes(classes: &[String]) -> Result<Vec<String>> {
    match classes {
        [] => Err(unusable_classes("there are none")),
        [only] => Err(unusable_classes(&format!("the only one is \"{only}\""))),
        _ => Ok(classes.into()),
    }
}

pub(crate) fn unusable_classes(reason: &str) -> Error {
    Error::Invalid(format!(
        "--labels with no list takes the input's folder names, or its class column, and {reason}. List the labels, as \
         in --labels beagle,pug"
    ))
}

/// An underscore stands for a space, as it does in the name of a folder.
pub(super) fn texts(labels: &[String], template: Option<&str>) -> Vec<String> {
    labels.iter().map(|label| template.unwrap_or(USUAL_TEMPLATE).replace("{}", &label.replace('_', " "))).collect()
}
