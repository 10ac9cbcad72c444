//! Bringing the files that a model needs into the cache, and no others.
//!
//! The weights come last and the revision is recorded after them, so a download that is cut short
//! never looks like a cached model.

use std::fs;

use super::cache::Cache;
use super::client::Client;
use super::files::{MODULES, SETTINGS_FILES, SHARD_INDEX, WEIGHTS};
use super::name::{Location, Repo};
use super::settings::Settings;
use super::{Download, HubError, ModelFiles, Progress};
use crate::{Error, Result};

/// Whether a cached copy will do.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Wanted {
    Any,
    Newest,
}

pub(super) fn find(model: &str, wanted: Wanted, settings: &Settings, progress: Progress) -> Result<ModelFiles> {
    let repo = match Location::parse(model)? {
        Location::Folder(folder) => return ModelFiles::in_folder(model, folder),
        Location::Hub(repo) => repo,
    };
    let cache = Cache::new(&settings.cache, &repo.name);
    match cached(model, &repo, &cache) {
        Ok(files) if wanted == Wanted::Any || settings.offline => Ok(files),
        Err(missing) if settings.offline => Err(HubError::Offline(model.into(), missing).into()),
        _ => download(model, &repo, &cache, &Client::new(settings, &repo)?, progress),
    }
}

/// The cached model, or what the cache lacks of it.
fn cached(model: &str, repo: &Repo, cache: &Cache) -> Result<ModelFiles, String> {
    let commit = cache.commit(&repo.revision).ok_or("the model")?;
    let mut known = cache.known_files(&commit);
    let files = ModelFiles::in_snapshot(model, cache.snapshot(&commit), commit.clone());
    if known.is_empty() && files.lacks_modules() && !cache.is_absent(&commit, MODULES) {
        known.push(MODULES.into());
    }
    let skipped = known.into_iter().find(|file| SETTINGS_FILES.contains(&file.as_str()) && !files.has(file));
    match skipped.or_else(|| files.missing().map(String::from)) {
        Some(file) => Err(file),
        None => Ok(files),
    }
}

fn download(model: &str, repo: &Repo, cache: &Cache, client: &Client, progress: Progress) -> Result<ModelFiles> {
    let listing = client.list()?;
    let commit = &listing.commit;
    let listed = |file: &str| listing.files.iter().any(|listed| listed == file);
    if !listed(WEIGHTS) && !listed(SHARD_INDEX) {
        return Err(HubError::NoSafetensors(model.into()).into());
    }
    let files = ModelFiles::in_snapshot(model, cache.snapshot(commit), commit.clone());
    let fetch = |file: &str| -> Result<()> {
        if files.has(file) {
            return Ok(());
        }
        let remote = client.describe(commit, file)?;
        let claim = cache.claim(&remote.etag)?;
        let blob = cache.blob(&remote.etag);
        if !blob.exists() {
            let report = |done| progress(Download { file: file.into(), done, total: remote.size });
            client.download(&remote, &claim.partial, &report)?;
            fs::rename(&claim.partial, &blob).map_err(Error::io(&blob))?;
        }
        cache.link(&remote.etag, commit, file)
    };
    SETTINGS_FILES.into_iter().filter(|file| listed(file)).try_for_each(fetch)?;
    if files.lacks_modules() {
        cache.set_absent(commit, MODULES)?;
    }
    fetch(if listed(WEIGHTS) { WEIGHTS } else { SHARD_INDEX })?;
    files.weight_names()?.iter().try_for_each(|shard| fetch(shard))?;
    cache.set_commit(&repo.revision, commit)?;
    Ok(files)
}
