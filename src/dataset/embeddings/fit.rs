//! Trains a linear head on embeddings of photos and their classes, and saves it as a model that `classify` takes.

use std::fs;
use std::io::Write;
use std::path::Path;

use arrow::array::AsArray;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Schema};
use forebay_models::{Examples, Head, Pin, image_width};
use serde::{Deserialize, Serialize};

use super::{Vectors, find_column, find_model};
use crate::io::OutputFile;
use crate::io::artifacts::{Address, Kind};
use crate::tasks::{Embedded, MOST_CLASSES, Provenance};
use crate::{Dataset, Error, Progress, Result, RunOptions};

const ADVICE: &str = "Choose the one that holds the classes with --class-column.";

/// How to fit a head.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Fit {
    /// The column that holds each row's class.
    pub class_column: String,
    /// By default `embedding`, or else the only column that records a model.
    pub embedding_column: Option<String>,
    /// The model that made the embeddings. It is needed only if they do not record it, or if its folder has moved.
    pub model: Option<String>,
    /// The share of each class that accuracy is measured on, from 0 to below 1.
    pub holdout: f64,
    /// How strongly large weights are penalised: the inverse of scikit-learn's `C`, on standardised embeddings.
    pub regularization: f64,
}

impl Default for Fit {
    fn default() -> Self {
        Self { class_column: "class".into(), embedding_column: None, model: None, holdout: 0.2, regularization: 1.0 }
    }
}

/// What [`Dataset::fit`] did.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct FitReport {
    /// The labels of the saved model, by their ids.
    pub classes: Vec<String>,
    /// The rows that it was fitted to.
    pub rows: u64,
    /// The rows that had no embedding or no class.
    pub skipped_rows: u64,
    /// The rows that accuracy was measured on.
    pub held_out_rows: u64,
    /// The share of those that were labelled rightly before they were trained on, if there were any.
    pub accuracy: Option<f64>,
}

impl Dataset {
    /// Fits a linear head to the rows' embeddings and classes, and saves it in `folder` for [`Classify`](crate::Classify).
    ///
    /// It trains without the held-out rows, measures its accuracy on them, and then trains on every row.
    pub fn fit(&self, fit: &Fit, folder: &str, options: &RunOptions) -> Result<FitReport> {
        if let Some(address) = Address::parse_as(folder, Kind::Model)? {
            return Ok(self.publish_with(&address, None, options, |folder| self.fit(fit, folder, options))?.0);
        }
        fit.check()?;
        let schema = self.schema_with(&options.aside())?;
        let (field, class) = fit.columns(&schema)?;
        check_folder(Path::new(folder), options.overwrite)?;
        let files = find_model(field, fit.model.as_deref(), options)?;
        let width = image_width(&files)?;

        let temporary = options.temporary_folder();
        let scratch =
            || tempfile::tempfile_in(&temporary).map_err(|source| Error::Spill { path: temporary.clone(), source });
        let batches = self.clone().select([field.name(), class.name()]).stream(options)?;
        let mut examples = Examples::new(width, fit.holdout, [scratch()?, scratch()?], &temporary);
        let (mut rows, mut skipped_rows) = (0, 0);
        for batch in batches {
            let batch = batch?;
            let (vectors, classes) = (Vectors::new(batch.column(0), width)?, cast(batch.column(1), &DataType::Utf8)?);
            for (row, class) in classes.as_string::<i32>().iter().enumerate() {
                let Some((class, (values, length))) = class.filter(|class| !class.is_empty()).zip(vectors.get(row))
                else {
                    skipped_rows += 1;
                    continue;
                };
                examples.push(class, &Vec::from_iter(values.iter().map(|value| value / length)))?;
                rows += 1;
            }
            if examples.classes() > MOST_CLASSES {
                return Err(Error::Invalid(format!("\"{}\" has over {MOST_CLASSES} classes. {ADVICE}", class.name())));
            }
        }
        if examples.classes() < 2 {
            return Err(Error::Invalid(format!(
                "fitting needs at least two classes, and the rows with an embedding have {} in \"{}\". {ADVICE}",
                examples.classes(),
                class.name()
            )));
        }

        options.tell(Progress::Fitting);
        let fitted = examples.fit(fit.regularization, || options.cancel.check())?;
        save(Path::new(folder), &fitted.config(Pin::of(&files)?)?, options.overwrite)?;
        let accuracy = (fitted.held_out > 0).then(|| fitted.right as f64 / fitted.held_out as f64);
        Ok(FitReport {
            classes: fitted.head.labels().into(),
            rows,
            skipped_rows,
            held_out_rows: fitted.held_out,
            accuracy,
        })
    }
}

impl Fit {
    /// The columns of embeddings and of classes. It refuses whatever the settings and the columns alone reveal.
    pub(crate) fn columns<'a>(&self, schema: &'a Schema) -> Result<(&'a Field, &'a Field)> {
        self.check()?;
        let field = find_column(schema, self.embedding_column.as_deref())?;
        let (_, class) = schema
            .column_with_name(&self.class_column)
            .ok_or_else(|| Error::no_column(&self.class_column, schema, ADVICE))?;
        if class.data_type().is_nested() {
            return Err(Error::Invalid(format!(
                "the column \"{}\" holds {}. {ADVICE}",
                class.name(),
                class.data_type()
            )));
        }
        if Provenance::of(field)?.is_some_and(|record| record.input == Embedded::Text) {
            return Err(Error::Invalid("these are embeddings of texts, and a fitted model labels photos".into()));
        }
        Ok((field, class))
    }

    fn check(&self) -> Result<()> {
        if !(0.0..1.0).contains(&self.holdout) {
            return Err(Error::Invalid("--holdout must be at least 0 and below 1, such as 0.2".into()));
        }
        if !(self.regularization > 0.0 && self.regularization.is_finite()) {
            return Err(Error::Invalid("--regularization must be above 0".into()));
        }
        Ok(())
    }
}

/// Refuses a folder that cannot be written, and any config.json in it that is not a fitted model to be replaced.
fn check_folder(folder: &Path, overwrite: bool) -> Result<()> {
    let refuse = |reason: &str| Err(Error::Invalid(format!("{}: {reason}", folder.display())));
    if folder.to_string_lossy().contains("://") {
        return refuse("a model is saved to a folder on this machine, not to a URL");
    }
    if let Ok(config) = fs::read(folder.join("config.json")) {
        if !serde_json::from_slice(&config).is_ok_and(|config| Head::is_fitted(&config)) {
            return refuse("it holds a config.json that fit did not write. Choose another folder.");
        }
        if !overwrite {
            return refuse("it already holds a fitted model. Use --overwrite to replace it.");
        }
    }
    let nearest = folder.ancestors().find(|path| path.exists()).unwrap_or(Path::new("."));
    tempfile::tempfile_in(nearest).map(drop).or_else(|error| refuse(&format!("cannot write there: {error}")))
}

fn save(folder: &Path, config: &str, overwrite: bool) -> Result<()> {
    let unwritable = |error| Error::Invalid(format!("{}: cannot write there: {error}", folder.display()));
    fs::create_dir_all(folder).map_err(unwritable)?;
    let mut file = OutputFile::create(&folder.join("config.json").to_string_lossy(), overwrite, &|_| false)?;
    file.write_all(config.as_bytes()).map_err(unwritable)?;
    Ok(file.commit()?)
}
