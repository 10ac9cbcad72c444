//! The manifest of a folder of Parquet parts, and the names of those parts.
//!
//! A folder's rows are those of the parts that its manifest lists. Replacing the manifest is the commit.

use std::ffi::OsStr;
use std::io::ErrorKind;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::{Error, Result};

/// Spark, pyarrow and pandas pass over a name that starts with an underscore.
pub(super) const FILE_NAME: &str = "_forebay.json";

const VERSION: u32 = 1;

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Manifest {
    version: u32,
    /// In row order, which is also the order of their names.
    parts: Vec<Part>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Part {
    pub(super) name: String,
    pub(super) rows: u64,
    pub(super) bytes: u64,
}

impl Manifest {
    pub(super) fn new(parts: Vec<Part>) -> Self {
        Self { version: VERSION, parts }
    }

    /// The folder's manifest, if it has one.
    pub(super) fn read(folder: &Path) -> Result<Option<Self>> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }

        let path = folder.join(FILE_NAME);
        let bytes = match std::fs::read(&path) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(None),
            read => read.map_err(Error::reading(&path))?,
        };
        let damaged = |error| Error::invalid(&path, format!("the manifest is damaged: {error}"));
        let Versioned { version } = serde_json::from_slice(&bytes).map_err(damaged)?;
        if version != VERSION {
            let reason = format!("the manifest has version {version}, and this forebay reads version {VERSION}");
            return Err(Error::invalid(&path, reason));
        }
        serde_json::from_slice(&bytes).map(Some).map_err(damaged)
    }

    pub(super) fn lists(&self, name: &OsStr) -> bool {
        self.parts.iter().any(|part| *part.name == *name)
    }

    /// Fails if a listed part is missing or has another size, as after a copy that was cut short.
    pub(super) fn check_parts(&self, folder: &Path) -> Result<()> {
        for part in &self.parts {
            let path = folder.join(&part.name);
            let reason = match path.metadata() {
                Ok(file) if file.len() == part.bytes => continue,
                Ok(file) => format!("it has {} bytes, but {FILE_NAME} says {}", file.len(), part.bytes),
                Err(cause) => format!("{FILE_NAME} lists this part, but it cannot be read: {cause}"),
            };
            return Err(Error::invalid(path, reason));
        }
        Ok(())
    }
}

/// The error for a folder that holds our parts and no manifest.
pub(super) fn missing(folder: &Path) -> Error {
    let reason = format!(
        "it holds parts but no {FILE_NAME}, so some may be missing. Run the job that writes it again, or name the \
         files one by one."
    );
    Error::invalid(super::listing::on_disk(folder), reason)
}

pub(super) fn part_name(run: &str, index: usize) -> String {
    format!("part-{index:06}-forebay-{run}.parquet")
}

/// The run that wrote the file, if [`part_name`] made its name.
pub(super) fn run_of_part(name: &OsStr) -> Option<&str> {
    let (index, run) = name.to_str()?.strip_prefix("part-")?.strip_suffix(".parquet")?.split_once("-forebay-")?;
    let ours = index.bytes().all(|byte| byte.is_ascii_digit()) && run.bytes().all(|byte| byte.is_ascii_alphanumeric());
    ours.then_some(run)
}
