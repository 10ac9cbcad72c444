//! The classes of a job's input, which are the labels of a zero-shot job that lists none.
//!
//! They are read from the whole of each source, so that a filter, a limit or a shard changes no row's answer.

use std::collections::BTreeSet;

use arrow::array::AsArray;
use arrow::compute::cast;
use arrow::datatypes::DataType;

use super::{Dataset, RunOptions};
use crate::{Error, Result};

const COLUMN: &str = "class";
/// More than these are a folder for each photo, and no set of labels.
const MOST_CLASSES: usize = 30_000;

/// The distinct classes, sorted.
pub(super) fn of(sources: &[Dataset], options: &RunOptions) -> Result<Vec<String>> {
    let refuse = |found: &str| {
        let advice = "List the labels, as in --labels beagle,pug";
        Error::Invalid(format!(
            "--labels with no list takes the input's folder names, or its class column, and {found}. {advice}"
        ))
    };
    let (options, mut classes) = (options.aside(), BTreeSet::new());
    for dataset in sources.iter().cloned() {
        if dataset.schema()?.column_with_name(COLUMN).is_none() {
            continue;
        }
        for batch in dataset.select([COLUMN]).stream(&options)? {
            let names = cast(batch?.column(0), &DataType::Utf8)?;
            classes.extend(names.as_string::<i32>().iter().flatten().filter(|name| !name.is_empty()).map(String::from));
            if classes.len() > MOST_CLASSES {
                return Err(refuse(&format!("there are over {MOST_CLASSES}")));
            }
        }
    }
    match classes.first() {
        None => Err(refuse("there are none")),
        Some(only) if classes.len() == 1 => Err(refuse(&format!("the only one is \"{only}\""))),
        Some(_) => Ok(classes.into_iter().collect()),
    }
}
