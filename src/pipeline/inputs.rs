//! The state of something that a step reads.

use std::path::Path;

use forebay_models::ModelFiles;

use super::step::Role;
use crate::io::artifacts::{Address, Kind};
use crate::io::iceberg::{IcebergScan, parse_address};
use crate::io::store::shown;
use crate::io::{self, Artifact, Store};
use crate::{Error, Progress, Result, RunOptions};

#[derive(Clone)]
pub(super) struct Input {
    /// What to open. An artifact's has its version, so another run cannot change it.
    pub(super) location: String,
    /// The same for the lineage, without any password.
    pub(super) shown: String,
    /// It changes when the content may have.
    pub(super) stamp: String,
}

impl From<&Artifact> for Input {
    fn from(artifact: &Artifact) -> Self {
        Self { location: artifact.address.clone(), shown: artifact.address.clone(), stamp: artifact.run.clone() }
    }
}

impl Input {
    /// Looks at what no step of the pipeline makes. It downloads a model that is not in the cache.
    pub(super) fn outside(name: &str, role: Role, options: &RunOptions) -> Result<Self> {
        let (name, audience) = (name.to_owned(), options.clone());
        options.cancel.race(move || {
            let is_model = matches!(role, Role::Model | Role::FixedModel);
            let address = match role {
                Role::Any => Address::parse(&name)?,
                _ => Address::parse_as(&name, if is_model { Kind::Model } else { Kind::Table })?,
            };
            if let Some(address) = address {
                return Ok(Self::from(&Store::from_env()?.get(&address)?));
            }
            if let Some((table, _)) = parse_address(&name)? {
                return Ok(Self {
                    shown: table.to_string(),
                    stamp: IcebergScan::open(&table)?.stamp(),
                    location: name,
                });
            }
            let stamp = if is_model && !Path::new(&name).is_dir() {
                ModelFiles::locate(&name, &|download| audience.tell(Progress::Downloading(&download)))?.fingerprint()?
            } else if !name.contains(['.', '/', '*', '?', '[', '{']) && !Path::new(&name).exists() {
                return Err(Error::Invalid(format!("no step makes \"{name}\", and there is no such file or folder")));
            } else {
                io::stamp(&name)?
            };
            Ok(Self { shown: shown(&name), location: name, stamp })
        })
    }
}
