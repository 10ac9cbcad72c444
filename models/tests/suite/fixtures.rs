//! Finding the checkpoints and reading their expected values.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use forebay_models::{BackendKind, Chat, Device, Error, HubError, ModelFiles, Precision, Runtime};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tempfile::TempDir;

pub(crate) const DECODERS: [&str; 6] = ["llama3", "llama-linear", "qwen2", "qwen2-penalty", "qwen3", "mistral"];
pub(crate) const CLASSIFIERS: [&str; 5] = ["resnet-basic", "resnet-bottleneck", "timm-basic", "timm-bottleneck", "vit"];
pub(crate) const BACKENDS: [BackendKind; 2] = [BackendKind::Reference, BackendKind::Tuned];
pub(crate) const SMOLLM: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";

/// A conversation, and what transformers made of it.
#[derive(Deserialize)]
pub(crate) struct TextCase {
    pub(crate) prompt: String,
    system: Option<String>,
    examples: Vec<(String, String)>,
    raw: bool,
    pub(crate) max_tokens: usize,
    pub(crate) prompt_ids: Vec<u32>,
    /// Ends with the end token if `stopped`.
    pub(crate) answer_ids: Vec<u32>,
    pub(crate) stopped: bool,
    pub(crate) response: String,
}

impl TextCase {
    pub(crate) fn chat(&self) -> Chat {
        Chat { system: self.system.clone(), examples: self.examples.clone(), raw: self.raw }
    }
}

pub(crate) fn on_cpu(backend: BackendKind) -> Runtime {
    Runtime::new(Device::Cpu, Some(Precision::F32), backend, 2, None).unwrap()
}

pub(crate) fn path(relative: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests").join(relative)
}

/// The entries of a folder, sorted.
pub(crate) fn entries(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths
}

/// The bytes of the example photos, in the order of the expected values.
pub(crate) fn photos() -> Vec<Vec<u8>> {
    let classes = entries(&path("../../examples/photos"));
    classes.iter().flat_map(|class| entries(class)).map(|photo| fs::read(photo).unwrap()).collect()
}

pub(crate) fn in_folder(folder: &Path) -> ModelFiles {
    ModelFiles::locate(folder.to_str().unwrap(), &|_| ()).unwrap()
}

pub(crate) fn checkpoint(name: &str) -> ModelFiles {
    in_folder(&path("checkpoints").join(name))
}

/// A copy of a checkpoint in which the keys of `changes` replace those of the JSON `file`.
pub(crate) fn edited(name: &str, file: &str, changes: Value) -> TempDir {
    let (original, copy) = (checkpoint(name), TempDir::new().unwrap());
    let within = |entry: PathBuf| if entry.is_dir() { entries(&entry) } else { vec![entry] };
    for entry in entries(original.folder()).into_iter().flat_map(within) {
        let target = copy.path().join(entry.strip_prefix(original.folder()).unwrap());
        fs::create_dir_all(target.parent().unwrap()).and_then(|()| fs::copy(&entry, target)).unwrap();
    }
    let mut json: serde_json::Map<String, Value> = original.json(file).unwrap();
    json.extend(changes.as_object().unwrap().clone());
    fs::write(copy.path().join(file), Value::from(json).to_string()).unwrap();
    copy
}

/// A model from the hub and its saved answers. Where the hub is out of reach, says that the test is skipped.
pub(crate) fn published<T: DeserializeOwned>(name: &str) -> Option<(ModelFiles, T)> {
    let saved = fs::read(path("published").join(format!("{}.json", name.replace('/', "--")))).unwrap();
    match ModelFiles::locate(name, &|_| ()) {
        Err(Error::Hub(error @ (HubError::Offline(..) | HubError::Transfer(..)))) => {
            // The harness hides what `eprintln!` writes in a passing test.
            writeln!(std::io::stderr(), "SKIPPED: {error}").ok();
            None
        }
        files => Some((files.unwrap(), serde_json::from_slice(&saved).unwrap())),
    }
}
