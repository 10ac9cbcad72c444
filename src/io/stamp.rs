//! A hash that changes when the files of an input do, and is quick to take however large they are.

use std::fs;
use std::path::Path;

use xxhash_rust::xxh3::xxh3_64;

use super::listing::{Found, Listing, Selection};
use super::{Error, Result, manifest, store};

/// Up to this size, a file that is a whole input is known by its bytes. A fresh checkout or download of a prompt or a
/// small table then changes nothing.
const SMALL_BYTES: u64 = 16 << 20;

/// Covers each file's name, and its size and time or its ETag. A web address is known by its bytes.
pub(crate) fn stamp(input: &str) -> Result<String> {
    let path = Path::new(input);
    if path.metadata().is_ok_and(|found| found.is_file() && found.len() <= SMALL_BYTES) {
        return Ok(format!("{:016x}", xxh3_64(&fs::read(path).map_err(Error::reading(path))?)));
    }
    let mut listing = Listing::take(&[input.into()], &mut AnyFile)?;
    listing.substitute(store::is_web, |file, copy| store::download(&file.path, copy))?;
    Ok(format!("{:016x}", listing.fingerprint(false)?))
}

struct AnyFile;

impl Selection for AnyFile {
    fn describe(&self) -> String {
        "files".into()
    }

    fn wants(&mut self, path: &Path, _: Found) -> Result<bool> {
        Ok(!path.file_name().is_some_and(manifest::is_manifest))
    }

    fn follows_manifests(&self) -> bool {
        true
    }
}
