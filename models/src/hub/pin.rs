//! A stored reference to exactly one model, by which embeddings and fitted heads find the model that they belong to.

use serde::{Deserialize, Serialize};

use super::ModelFiles;
use crate::{Error, Result};

/// A model, and which state of it. It is part of stored formats, whose versions cover it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pin {
    /// A hub name, or the absolute path of a folder.
    pub model: String,
    /// A hub model's commit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revision: Option<String>,
    /// The hash of any other model's files.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fingerprint: Option<String>,
}

impl Pin {
    /// The model in `files`, as it is now.
    pub fn of(files: &ModelFiles) -> Result<Self> {
        if let Some(commit) = files.commit() {
            let model = files.name().split('@').next().unwrap_or_default().into();
            return Ok(Self { model, revision: Some(commit.into()), fingerprint: None });
        }
        let folder = files.folder().canonicalize().ok().filter(|_| !files.has_random_weights());
        let model = folder.map_or_else(|| files.name().into(), |folder| folder.to_string_lossy().into());
        Ok(Self { model, revision: None, fingerprint: Some(files.fingerprint()?) })
    }

    /// What [`ModelFiles::locate`] finds it by.
    pub fn name(&self) -> String {
        self.revision.as_ref().map_or_else(|| self.model.clone(), |commit| format!("{}@{commit}", self.model))
    }

    /// Refuses any other model, and this one if its files have changed. It may have been moved.
    pub fn check(&self, files: &ModelFiles) -> Result<()> {
        let found = Self::of(files)?;
        if (&found.revision, &found.fingerprint) == (&self.revision, &self.fingerprint) {
            return Ok(());
        }
        let (made, given) = (self.name(), found.name());
        Err(Error::Settings(if made == given {
            format!("the files of {made} have changed since the embeddings were made. Restore them, or embed again.")
        } else {
            format!("the embeddings were made by {made}, and {given} is another model. Use the first, or embed again.")
        }))
    }
}
