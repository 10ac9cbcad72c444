//! The record of which model made a column of embeddings. It is JSON in the column's Arrow metadata, which Parquet and
//! Arrow files keep.
//!
//! A plan knows only the model's name. The record gets its commit or fingerprint once the model has been loaded.

use arrow::datatypes::{Field, Schema};
use forebay_models::{ModelFiles, Pin};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::io::{MIXED_MODELS, MODEL_RECORD};
use crate::{Error, Result};

const VERSION: u32 = 1;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Provenance {
    version: u32,
    pub(crate) input: Embedded,
    #[serde(flatten)]
    pub(crate) pin: Pin,
}

/// What was embedded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Embedded {
    Image,
    Text,
}

impl Provenance {
    pub(super) fn new(model: &str, input: Embedded) -> Self {
        Self { version: VERSION, input, pin: Pin { model: model.into(), revision: None, fingerprint: None } }
    }

    pub(crate) fn of(field: &Field) -> Result<Option<Self>> {
        let Some(text) = field.metadata().get(MODEL_RECORD) else { return Ok(None) };
        let refuse = |reason: String| Error::Invalid(format!("the column \"{}\" {reason}", field.name()));
        if text == MIXED_MODELS {
            let reason = "does not record the same model in every input, so its rows cannot be compared. \
                          Read only those of one model.";
            return Err(refuse(reason.into()));
        }
        let damaged = |error| refuse(format!("has a damaged record of its model: {error}"));
        let record: Value = serde_json::from_str(text).map_err(damaged)?;
        if record["version"] != VERSION {
            let version = &record["version"];
            return Err(refuse(format!("records its model in version {version}, and this forebay reads {VERSION}.")));
        }
        Self::deserialize(record).map(Some).map_err(damaged)
    }

    pub(crate) fn is_pinned(&self) -> bool {
        self.pin.revision.is_some() || self.pin.fingerprint.is_some()
    }

    pub(super) fn mark(&self, mut field: Field) -> Field {
        field.metadata_mut().insert(MODEL_RECORD.into(), serde_json::to_string(self).expect("it is plain data"));
        field
    }

    /// `field` with its record complete, if it has one.
    pub(crate) fn pin(field: &Field) -> Result<Field> {
        match Self::of(field) {
            Ok(Some(record)) if !record.is_pinned() => {
                let pin = Pin::of(&ModelFiles::locate(&record.pin.model, &|_| ())?)?;
                Ok(Self { pin, ..record }.mark(field.clone()))
            }
            _ => Ok(field.clone()),
        }
    }

    /// `schema` with every record complete. The models must be at hand.
    pub(crate) fn pin_all(schema: &Schema) -> Result<Schema> {
        let fields = schema.fields().iter().map(|field| Self::pin(field)).collect::<Result<Vec<_>>>()?;
        Ok(Schema::new_with_metadata(fields, schema.metadata().clone()))
    }
}
