//! Frees the space of old versions.

use std::collections::HashSet;
use std::fs;
use std::num::NonZeroUsize;

use super::{Artifact, RECORD, Store};
use crate::io::store::unless_absent;
use crate::io::{Error, Result};

impl Store {
    /// Removes all but the newest `keep` versions of each artifact, of one project or of all, and lists those that
    /// went. A version stays if one that stays, in any project, was made from it.
    pub fn prune(&self, project: Option<&str>, keep: NonZeroUsize, dry_run: bool) -> Result<Vec<Artifact>> {
        let (mut old, mut needed) = (Vec::new(), Vec::new());
        for address in self.addresses()? {
            let is_chosen = project.is_none_or(|project| address.project == project);
            let mut kept = 0;
            for number in self.numbers(&address)?.into_iter().rev() {
                let version = address.at(Some(number));
                if is_chosen && kept == keep.get() {
                    old.push(version);
                } else if let Some(artifact) = self.look_up(&version)? {
                    kept += 1;
                    needed.extend(artifact.origin.inputs);
                }
            }
        }
        let mut spared = HashSet::new();
        while let Some(name) = needed.pop() {
            if spared.insert(name.clone()) {
                needed.extend(self.input(&name)?.into_iter().flat_map(|input| input.origin.inputs));
            }
        }

        let mut removed = Vec::new();
        for version in old.iter().filter(|version| !spared.contains(&version.to_string())) {
            removed.extend(self.look_up(version)?);
            if let Some(number) = version.version.filter(|_| !dry_run) {
                // Without its record it no longer counts, so nobody finds half a version.
                let folder = self.folder(version).join(number.to_string());
                unless_absent(fs::remove_file(folder.join(RECORD)))
                    .and_then(|_| unless_absent(fs::remove_dir_all(&folder)))
                    .map_err(Error::writing(&folder))?;
            }
        }
        Ok(removed)
    }
}
