//! The artifact store: a folder of numbered versions of tables, models and reports, which never change.
//!
//! ```text
//! datasets/PROJECT/NAME/VERSION/   data.parquet, and its record in artifact.json; also models/ and reports/
//! runs/RUN                         empty: the versions that name this run count only once it exists
//! staging/RUN/                     what a run is still writing
//! ```
//!
//! Reading takes no lock and writes nothing. A [`Draft`] adds versions, and only [`Store::prune`] removes any.

mod address;
mod draft;
mod prune;
#[cfg(test)]
mod tests;

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub(crate) use self::address::{Address, Kind, check_name};
pub(crate) use self::draft::Draft;
use super::store::{is_url, unless_absent};
use super::{Error, Result};

/// The version of the layout and of the records.
const FORMAT: u32 = 1;
const RECORD: &str = "artifact.json";

/// One version of an output, and how it was made.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Artifact {
    /// Its address, with its version. A record leaves this out, since its folder says it.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub address: String,
    /// Its Parquet file, model folder or page. A record leaves this out too, so a store can be moved.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub path: String,
    format: u32,
    /// Names the run that made it. The outputs of one step share it.
    pub run: String,
    /// When that run started, in UTC.
    pub started: String,
    /// How long it took.
    pub seconds: f64,
    /// A table's rows.
    pub rows: Option<u64>,
    /// The name and the Arrow type of each of a table's columns.
    pub columns: Vec<(String, String)>,
    /// What made it.
    #[serde(flatten)]
    pub origin: Origin,
}

/// What made an artifact.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Origin {
    /// The pipeline's step. An output that was written by itself has none.
    pub step: Option<String>,
    /// A hash of that step's definition and of the state of its inputs.
    pub key: Option<String>,
    /// The parameters of its query or function.
    pub params: Map<String, Value>,
    /// The artifacts, with their versions, and the paths, URLs and models that were read.
    pub inputs: Vec<String>,
    /// The rows that have a reason in `error`, and no answer.
    pub failed_rows: u64,
}

/// One of the things that an artifact came from.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Ancestor {
    /// 1 for an input, 2 for an input of that one, and so on.
    pub depth: usize,
    /// An address, path, URL or model.
    pub name: String,
    /// The step that made it, if it is an artifact of a pipeline.
    pub step: Option<String>,
}

/// The folder that `store://` addresses lead to.
#[derive(Clone, Debug)]
pub struct Store {
    root: PathBuf,
}

impl Store {
    /// The folder that `FOREBAY_STORE` names, or else `.forebay-store` in the working folder. It need not exist yet.
    pub fn from_env() -> Result<Self> {
        let named = std::env::var_os("FOREBAY_STORE").filter(|folder| !folder.is_empty());
        let folder = PathBuf::from(named.unwrap_or(".forebay-store".into()));
        if is_url(&folder) {
            return Err(Error::invalid(folder, "FOREBAY_STORE must be a folder on a local or a network file system"));
        }
        let root = std::path::absolute(&folder).map_err(Error::reading(&folder))?;
        match root.to_str() {
            Some(_) => Ok(Self { root }),
            None => Err(Error::invalid(root, "the store's path is not UTF-8. Name another with FOREBAY_STORE.")),
        }
    }

    /// Where the store is.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// The latest version of each artifact, of one project or of all.
    pub fn list(&self, project: Option<&str>) -> Result<Vec<Artifact>> {
        let addresses = self.addresses()?.into_iter().filter(|it| project.is_none_or(|project| it.project == project));
        addresses.filter_map(|address| self.look_up(&address).transpose()).collect()
    }

    /// The artifact with this address, or `PROJECT/NAME`, or `NAME` if only one project has it. Each may end in
    /// `@VERSION`.
    pub fn find(&self, name: &str) -> Result<Artifact> {
        if let Some(address) = Address::parse(name)? {
            return self.get(&address);
        }
        let (short, version) = name.split_at(name.find('@').unwrap_or(name.len()));
        let mut found = self.list(None)?;
        found.retain(|artifact| unversioned(artifact).ends_with(&format!("/{short}")));
        match &found[..] {
            [only] => self.find(&[unversioned(only), version].concat()),
            [] => Err(self.absent(name, "no such artifact")),
            several => {
                let addresses = Vec::from_iter(several.iter().map(unversioned));
                Err(Error::invalid(name, format!("it could be {}", addresses.join(" or "))))
            }
        }
    }

    /// Every version of `artifact`, the newest first.
    pub fn versions(&self, artifact: &Artifact) -> Result<Vec<Artifact>> {
        let Some(address) = Address::parse(&artifact.address)? else { return Ok(Vec::new()) };
        self.newest_first(&address)?.collect()
    }

    /// What `artifact` came from, depth first. The inputs of one that comes again are not repeated.
    pub fn lineage(&self, artifact: &Artifact) -> Result<Vec<Ancestor>> {
        let inputs = |of: &Artifact, depth: usize| {
            Vec::from_iter(of.origin.inputs.iter().rev().map(|name| (depth, name.clone())))
        };
        let (mut waiting, mut seen, mut lineage) = (inputs(artifact, 1), HashSet::new(), Vec::new());
        while let Some((depth, name)) = waiting.pop() {
            let input = self.input(&name)?;
            if let Some(input) = input.as_ref().filter(|_| seen.insert(name.clone())) {
                waiting.extend(inputs(input, depth + 1));
            }
            lineage.push(Ancestor { depth, name, step: input.and_then(|input| input.origin.step) });
        }
        Ok(lineage)
    }

    /// The artifact that a record names as an input, if it is one and is still there.
    fn input(&self, name: &str) -> Result<Option<Artifact>> {
        Address::parse(name)?.map_or(Ok(None), |address| self.look_up(&address))
    }

    pub(crate) fn get(&self, address: &Address) -> Result<Artifact> {
        if let Some(artifact) = self.look_up(address)? {
            return Ok(artifact);
        }
        let latest =
            self.look_up(&address.at(None))?.map(|latest| format!("no such version; the latest is {}", latest.address));
        Err(self.absent(&address.to_string(), latest.as_deref().unwrap_or("no such artifact")))
    }

    pub(crate) fn look_up(&self, address: &Address) -> Result<Option<Artifact>> {
        let Some(version) = address.version else { return self.newest_first(address)?.next().transpose() };
        let folder = self.folder(address).join(version.to_string());
        let path = folder.join(RECORD);
        let Some(bytes) = unless_absent(fs::read(&path)).map_err(Error::reading(&path))? else { return Ok(None) };
        let damaged =
            |error| Error::invalid(&path, format!("the record is damaged: {error}. Restore or delete its folder."));
        let record: Value = serde_json::from_slice(&bytes).map_err(damaged)?;
        if let Some(format) = record["format"].as_u64().filter(|&format| format != u64::from(FORMAT)) {
            return Err(Error::invalid(
                &path,
                format!("it has format {format}, and this forebay reads {FORMAT}. Upgrade forebay."),
            ));
        }
        let artifact = Artifact::deserialize(record).map_err(damaged)?;
        let mark = self.mark(&artifact.run);
        let path = folder.join(address.kind.content()).to_string_lossy().into();
        Ok(mark.try_exists().map_err(Error::reading(&mark))?.then(|| Artifact {
            address: address.to_string(),
            path,
            ..artifact
        }))
    }

    /// The folder that holds the versions of `address`.
    pub(crate) fn folder(&self, address: &Address) -> PathBuf {
        self.root.join(address.kind.word()).join(&address.project).join(&address.name)
    }

    fn mark(&self, run: &str) -> PathBuf {
        self.root.join("runs").join(run)
    }

    fn newest_first(&self, address: &Address) -> Result<impl Iterator<Item = Result<Artifact>>> {
        Ok(self
            .numbers(address)?
            .into_iter()
            .rev()
            .filter_map(|number| self.look_up(&address.at(Some(number))).transpose()))
    }

    /// The numbers that are taken, in order. A run that was killed as it published may have left one unused.
    fn numbers(&self, address: &Address) -> Result<Vec<u64>> {
        let mut numbers =
            Vec::from_iter(folders(&self.folder(address))?.iter().filter_map(|name| name.parse::<u64>().ok()));
        numbers.sort_unstable();
        Ok(numbers)
    }

    fn addresses(&self) -> Result<Vec<Address>> {
        let mut addresses = Vec::new();
        for kind in Kind::ALL {
            for project in folders(&self.root.join(kind.word()))? {
                let names = folders(&self.root.join(kind.word()).join(&project))?.into_iter();
                addresses.extend(names.map(|name| Address { kind, project: project.clone(), name, version: None }));
            }
        }
        addresses.sort_by(|a, b| (&a.project, &a.name).cmp(&(&b.project, &b.name)));
        Ok(addresses)
    }

    fn absent(&self, name: &str, reason: &str) -> Error {
        let reason = format!("{reason}. The store is {}; FOREBAY_STORE names another.", self.root.display());
        Error::Read { path: name.into(), cause: std::io::Error::new(std::io::ErrorKind::NotFound, reason) }
    }
}

/// The artifact that `name` stands for, if it is an address.
pub(crate) fn resolve(name: &str, kind: Kind) -> Result<Option<Artifact>> {
    Address::parse_as(name, kind)?.map(|address| Store::from_env()?.get(&address)).transpose()
}

fn unversioned(artifact: &Artifact) -> &str {
    artifact.address.split('@').next().unwrap_or_default()
}

/// The folders in `parent` that the store could have made.
fn folders(parent: &Path) -> Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in unless_absent(fs::read_dir(parent)).map_err(Error::reading(parent))?.into_iter().flatten() {
        let entry = entry.map_err(Error::reading(parent))?;
        let is_file = entry.file_type().is_ok_and(|kind| kind.is_file());
        names.extend(entry.file_name().into_string().ok().filter(|name| !is_file && check_name(name).is_ok()));
    }
    Ok(names)
}
