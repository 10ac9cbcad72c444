//! Writes a folder of Parquet parts, and commits it by replacing its manifest.
//!
//! A run stages its manifest first, as its claim on the folder. Parts carry the run's name, and stay hidden until the
//! commit reveals them and then renames the manifest into place. A part is removed only when its run has no staged
//! manifest and the folder's manifest does not list it. Nothing else is ever removed.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;

use super::staged::{Staged, folder_of, sync_folder};
use super::{Encoder, already_exists};
use crate::io::manifest::{self, Manifest, Part};
use crate::io::parquet::ParquetEncoder;
use crate::io::{Error, Result};

const PART_BYTES: usize = 128 << 20;

/// A run's claim on a folder.
#[derive(Debug)]
pub(super) struct Folder {
    path: PathBuf,
    run: String,
    /// Taken by the commit.
    manifest: Option<Staged>,
    created: bool,
}

impl Folder {
    pub(super) fn claim(path: &Path, overwrite: bool) -> Result<Self> {
        let created = match fs::create_dir(path) {
            Err(cause) if cause.kind() == io::ErrorKind::AlreadyExists => false,
            made => made.map(|()| true).map_err(Error::writing(path))?,
        };
        if !path.is_dir() {
            return Err(Error::invalid(path, "it is a file, so it cannot be a folder of parts"));
        }
        if !overwrite && is_occupied(path).map_err(Error::writing(path))? {
            return Err(already_exists(path));
        }
        let manifest = Staged::begin(&path.join(manifest::FILE_NAME), overwrite).map_err(Error::writing(path))?;
        let folder = Self { path: path.into(), run: manifest.run(), manifest: Some(manifest), created };
        remove_dead_parts(path).map_err(Error::writing(path))?;
        Ok(folder)
    }

    fn hidden(&self, part: &str) -> PathBuf {
        self.path.join(format!(".{part}.tmp"))
    }
}

/// After a commit this removes the parts that it replaced, and without one, the run's own.
impl Drop for Folder {
    fn drop(&mut self) {
        self.manifest = None;
        // What cannot be removed now is not listed, so it is not read, and the next run tries again.
        let _ = remove_dead_parts(&self.path);
        if self.created {
            // Fails, as it should, unless the folder is empty.
            let _ = fs::remove_dir(&self.path);
        }
    }
}

/// Whether the folder holds anything but hidden files and the parts of a commit that never happened.
fn is_occupied(folder: &Path) -> io::Result<bool> {
    for entry in fs::read_dir(folder)? {
        let name = entry?.file_name();
        if !name.as_encoded_bytes().starts_with(b".") && manifest::run_of_part(&name).is_none() {
            return Ok(true);
        }
    }
    Ok(false)
}

fn remove_dead_parts(folder: &Path) -> io::Result<()> {
    let (mut pending, mut finished) = (HashMap::new(), Vec::new());
    for entry in fs::read_dir(folder)? {
        let name = entry?.file_name();
        let hidden = name.to_str().and_then(|name| name.strip_prefix('.')?.strip_suffix(".tmp"));
        let Some(run) = manifest::run_of_part(hidden.map_or(&name, OsStr::new)) else { continue };
        if !pending.contains_key(run) {
            pending.insert(run.to_owned(), Staged::is_pending(&folder.join(manifest::FILE_NAME), run)?);
        }
        if !pending[run] {
            finished.push(name);
        }
    }
    // Read only now: a run that was no longer pending above has either committed by now or never will.
    // While the manifest cannot be understood, any part may be one that it lists.
    let Ok(current) = Manifest::read(folder) else { return Ok(()) };
    for name in finished.iter().filter(|name| !current.as_ref().is_some_and(|manifest| manifest.lists(name))) {
        match fs::remove_file(folder.join(name)) {
            Err(cause) if cause.kind() != io::ErrorKind::NotFound => return Err(cause),
            _ => {}
        }
    }
    Ok(())
}

pub(super) struct Parts {
    schema: SchemaRef,
    pub(super) part_bytes: usize,
    open: OpenPart,
    closed: Vec<Part>,
    /// Last, so that the open part is closed before the folder is tidied.
    folder: Folder,
}

struct OpenPart {
    name: String,
    file: File,
    encoder: ParquetEncoder<File>,
    rows: u64,
}

impl OpenPart {
    fn new(folder: &Folder, index: usize, schema: &SchemaRef) -> io::Result<Self> {
        let name = manifest::part_name(&folder.run, index);
        let file = File::create_new(folder.hidden(&name))?;
        Ok(Self { encoder: ParquetEncoder::new(file.try_clone()?, Arc::clone(schema))?, name, file, rows: 0 })
    }

    fn close(&mut self) -> io::Result<Part> {
        self.encoder.finish()?;
        self.file.sync_all()?;
        Ok(Part { name: self.name.clone(), rows: self.rows, bytes: self.file.metadata()?.len() })
    }
}

impl Parts {
    /// There is always a first part, so that a table with no rows keeps its columns.
    pub(super) fn new(folder: Folder, schema: SchemaRef) -> io::Result<Self> {
        Ok(Self {
            open: OpenPart::new(&folder, 0, &schema)?,
            schema,
            part_bytes: PART_BYTES,
            closed: Vec::new(),
            folder,
        })
    }

    pub(super) fn write(&mut self, batch: &RecordBatch) -> io::Result<()> {
        if self.open.rows > 0 && self.open.encoder.bytes_written() >= self.part_bytes {
            self.closed.push(self.open.close()?);
            self.open = OpenPart::new(&self.folder, self.closed.len(), &self.schema)?;
        }
        self.open.rows += batch.num_rows() as u64;
        self.open.encoder.write(batch)
    }

    pub(super) fn commit(mut self) -> io::Result<()> {
        self.closed.push(self.open.close()?);
        for part in &self.closed {
            fs::rename(self.folder.hidden(&part.name), self.folder.path.join(&part.name))?;
        }
        sync_folder(&self.folder.path)?;
        sync_folder(folder_of(&self.folder.path))?;
        let staged = self.folder.manifest.take().expect("only the commit takes the manifest");
        staged.handle()?.write_all(&serde_json::to_vec_pretty(&Manifest::new(self.closed))?)?;
        staged.commit()
    }
}
