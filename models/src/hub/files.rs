//! A folder that holds one model, and reading from it.

use std::collections::{BTreeSet, HashMap};
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, ErrorKind};
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use xxhash_rust::xxh3::Xxh3;

use super::fetch::{Wanted, find};
use super::name::is_plain_path;
use super::settings::Settings;
use super::{Download, HubError};
use crate::arch::encoder_config::Family;
use crate::{Error, Head, Result, random};

/// Every file but the weights that can change a model's answers. A model has only some of them.
pub(super) const SETTINGS_FILES: [&str; 11] = [
    "config.json",
    "generation_config.json",
    "preprocessor_config.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    "tokenizer.json",
    MODULES,
    "sentence_bert_config.json",
    "config_sentence_transformers.json",
    "1_Pooling/config.json",
];
/// Lists the steps of a sentence-transformers model.
pub(super) const MODULES: &str = "modules.json";
pub(super) const WEIGHTS: &str = "model.safetensors";
pub(super) const SHARD_INDEX: &str = "model.safetensors.index.json";

/// The files of one model, on a local disk.
#[derive(Clone, Debug)]
pub struct ModelFiles {
    name: String,
    folder: PathBuf,
    /// Set for a model from the hub.
    commit: Option<String>,
    /// Set for a model with random weights: the text of the files that it has in place of a folder's.
    random: Option<HashMap<&'static str, String>>,
}

impl ModelFiles {
    /// Finds `model`: a folder, a Hugging Face name, or `NAME@REVISION`. Blocks while it downloads
    /// what the cache lacks; a cached model causes no traffic. `random:NAME` is a model with random weights.
    pub fn locate(model: &str, progress: &(dyn Fn(Download) + Sync)) -> Result<Self> {
        if let Some(shape) = model.strip_prefix(random::PREFIX) {
            let files = random::files(shape)?;
            let folder = if files.is_empty() { shape } else { model }.into();
            return Ok(Self { name: model.into(), folder, commit: None, random: Some(files) });
        }
        find(model, Wanted::Any, &Settings::from_env(), progress)
    }

    /// Like [`locate`](Self::locate), but first asks the hub whether the revision has moved.
    pub fn pull(model: &str, progress: &(dyn Fn(Download) + Sync)) -> Result<Self> {
        find(model, Wanted::Newest, &Settings::from_env(), progress)
    }

    pub(super) fn in_folder(name: &str, folder: PathBuf) -> Result<Self> {
        let files = Self { name: name.into(), folder, commit: None, random: None };
        if files.has("config.json") {
            Ok(files)
        } else {
            Err(Error::invalid(files.folder, "this folder holds no config.json, so it is not a model"))
        }
    }

    pub(super) fn in_snapshot(name: &str, folder: PathBuf, commit: String) -> Self {
        Self { name: name.into(), folder, commit: Some(commit), random: None }
    }

    /// The model as the user named it.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The folder that holds the files.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub(super) fn commit(&self) -> Option<&str> {
        self.commit.as_deref()
    }

    /// Parses a JSON file that the model must have.
    pub fn json<T: DeserializeOwned>(&self, file: &str) -> Result<T> {
        self.optional_json(file)?.ok_or_else(|| Error::invalid(&self.name, format!("this model has no {file}")))
    }

    /// Parses a JSON file, if the model has it.
    pub(crate) fn optional_json<T: DeserializeOwned>(&self, file: &str) -> Result<Option<T>> {
        let parse = |text: String| serde_json::from_str(&text).map_err(|e| Error::invalid(self.folder.join(file), e));
        self.optional_text(file)?.map(parse).transpose()
    }

    pub(crate) fn optional_text(&self, file: &str) -> Result<Option<String>> {
        if let Some(text) = self.random.as_ref().and_then(|files| files.get(file)) {
            return Ok(Some(text.clone()));
        }
        let path = self.folder.join(file);
        match fs::read_to_string(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            read => read.map(Some).map_err(Error::io(&path)),
        }
    }

    pub(crate) fn has_random_weights(&self) -> bool {
        self.random.is_some()
    }

    /// The error for an architecture or setting of this model that is not implemented.
    pub(crate) fn unsupported(&self, what: impl Into<String>) -> Error {
        Error::Unsupported { model: self.name.clone(), what: what.into() }
    }

    /// The safetensors files: one, or every shard in order.
    pub fn weight_files(&self) -> Result<Vec<PathBuf>> {
        let names = self.weight_names()?;
        match names.iter().find(|name| !self.has(name)) {
            Some(name) => Err(Error::invalid(&self.folder, format!("{name} is missing; {SHARD_INDEX} lists it"))),
            None => Ok(names.iter().map(|name| self.folder.join(name)).collect()),
        }
    }

    /// A hash that changes when the model's files do, and not when they are moved or copied.
    ///
    /// The commit stands for the weights of a hub model. A folder's weights are read once, at the speed
    /// of the disk, since fine-tuning may change a few of their bytes and nothing else.
    pub fn fingerprint(&self) -> Result<String> {
        let mut hasher = Xxh3::new();
        let mut names: Vec<String> = SETTINGS_FILES.into_iter().filter(|file| self.has(file)).map(Into::into).collect();
        match &self.commit {
            Some(commit) => hasher.update(commit.as_bytes()),
            None if self.has_random_weights() => hasher.update(self.name.as_bytes()),
            // A fitted model's weights are in its config.json.
            None if Head::is_fitted(&self.json("config.json")?) => {}
            None => names.extend(self.weight_names()?),
        }
        for name in names {
            let path = self.folder.join(&name);
            hasher.update(name.as_bytes());
            read_in_chunks(&path, |chunk| hasher.update(chunk)).map_err(Error::io(&path))?;
        }
        Ok(format!("{:032x}", hasher.digest128()))
    }

    pub(super) fn has(&self, file: &str) -> bool {
        self.folder.join(file).is_file()
    }

    pub(super) fn weight_names(&self) -> Result<Vec<String>> {
        #[derive(Deserialize)]
        struct Index {
            weight_map: HashMap<String, String>,
        }
        if self.has(WEIGHTS) {
            return Ok(vec![WEIGHTS.into()]);
        }
        let index: Index = self.optional_json(SHARD_INDEX)?.ok_or(HubError::NoSafetensors(self.name.clone()))?;
        let shards: BTreeSet<String> = index.weight_map.into_values().collect();
        match shards.iter().find(|shard| !is_plain_path(shard)) {
            Some(shard) => Err(Error::invalid(self.folder.join(SHARD_INDEX), format!("bad shard name \"{shard}\""))),
            None => Ok(shards.into_iter().collect()),
        }
    }

    /// Whether this is a text encoder without [`MODULES`]. transformers caches one so, whatever the hub has.
    pub(super) fn lacks_modules(&self) -> bool {
        let config = || self.json::<serde_json::Value>("config.json").unwrap_or_default();
        !self.has(MODULES) && config()["model_type"].as_str().and_then(Family::of).is_some_and(Family::is_bert)
    }

    /// A part without which no model can run. Python often caches a tokenizer alone, or weights alone.
    pub(super) fn missing(&self) -> Option<&'static str> {
        #[derive(Deserialize)]
        struct Config {
            pretrained_cfg: Option<IgnoredAny>,
        }
        let Ok(config) = self.json::<Config>("config.json") else { return Some("config.json") };
        let reads_images = config.pretrained_cfg.is_some() || self.has("preprocessor_config.json");
        let reads_text = self.has("tokenizer.json") && self.has("tokenizer_config.json");
        if self.weight_files().is_err() {
            Some("a file of weights")
        } else {
            (!reads_images && !reads_text).then_some("the tokenizer or preprocessor")
        }
    }
}

pub(super) fn read_in_chunks(path: &Path, mut take: impl FnMut(&[u8])) -> io::Result<()> {
    let mut reader = BufReader::with_capacity(1 << 18, File::open(path)?);
    while let chunk @ [_, ..] = reader.fill_buf()? {
        take(chunk);
        let count = chunk.len();
        reader.consume(count);
    }
    Ok(())
}
