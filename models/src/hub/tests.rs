use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;

use tempfile::TempDir;

use super::fetch::{Wanted, find};
use super::mock::{Fault, Hub, MODEL, Request, etag};
use super::settings::Settings;
use super::*;
use crate::Result;

const WEIGHTS: &str = "model.safetensors";

fn weights() -> Vec<u8> {
    (0..600_000u32).map(|at| (at % 251) as u8).collect()
}

/// A hub that holds one image model, and a user with an empty cache.
struct Setup {
    hub: Hub,
    home: TempDir,
    vars: HashMap<&'static str, String>,
}

impl Setup {
    fn new() -> Self {
        let (hub, home) = (Hub::start(), TempDir::new().unwrap());
        let vars = [("HF_HOME", home.path().display().to_string()), ("HF_ENDPOINT", format!("{}/", hub.endpoint))];
        let setup = Self { hub, home, vars: vars.into() };
        setup.publish("config.json", "{}");
        setup.publish("preprocessor_config.json", r#"{"size": 8}"#);
        setup.publish(WEIGHTS, weights());
        setup
    }

    fn publish(&self, name: &str, bytes: impl Into<Vec<u8>>) {
        self.hub.state().files.insert(name.into(), bytes.into());
    }

    fn settings(&self) -> Settings {
        Settings { backoff: Duration::ZERO, ..Settings::from_vars(|name| self.vars.get(name).cloned()) }
    }

    fn locate(&self, model: &str) -> Result<ModelFiles> {
        find(model, Wanted::Any, &self.settings(), &|_| ())
    }

    fn error(&self, model: &str) -> String {
        self.locate(model).unwrap_err().to_string()
    }

    fn take_requests(&self) -> Vec<Request> {
        std::mem::take(&mut self.hub.state().requests)
    }

    /// The first byte asked for by each download of weights.
    fn take_starts(&self) -> Vec<usize> {
        self.take_requests().iter().filter(|request| request.at_storage).map(|request| request.start).collect()
    }

    fn repo(&self) -> PathBuf {
        self.home.path().join("hub/models--acme--tiny")
    }
}

fn names(folder: &Path) -> Vec<String> {
    let mut names: Vec<_> =
        fs::read_dir(folder).unwrap().map(|e| e.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

fn assert_whole(files: &ModelFiles) {
    assert!(fs::read(&files.weight_files().unwrap()[0]).unwrap() == weights());
}

#[test]
fn downloads_only_what_the_model_needs_into_pythons_layout() {
    let setup = Setup::new();
    for extra in ["README.md", "pytorch_model.bin", "consolidated.safetensors", "onnx/config.json"] {
        setup.publish(extra, "unused");
    }
    let reports = Mutex::new(Vec::new());
    let files = find(MODEL, Wanted::Any, &setup.settings(), &|report| reports.lock().unwrap().push(report)).unwrap();

    assert_whole(&files);
    assert_eq!(files.folder(), setup.repo().join("snapshots").join("a".repeat(40)));
    assert_eq!(names(files.folder()), ["config.json", WEIGHTS, "preprocessor_config.json"]);
    let target = fs::read_link(files.folder().join(WEIGHTS)).unwrap();
    assert_eq!(target, Path::new("../../blobs").join(etag(WEIGHTS, &weights())));
    assert_eq!(fs::read_to_string(setup.repo().join("refs/main")).unwrap(), "a".repeat(40));
    assert_eq!(names(&setup.repo().join("blobs")).len(), 3);
    let last = Download { file: WEIGHTS.into(), done: 600_000, total: 600_000 };
    assert_eq!(reports.into_inner().unwrap().last(), Some(&last));
}

#[test]
fn a_sentence_model_that_was_cached_without_its_pooling_gets_it() {
    for has_modules in [true, false] {
        let setup = Setup::new();
        setup.publish("config.json", r#"{"model_type": "bert"}"#);
        setup.locate(MODEL).unwrap();
        fs::remove_dir_all(setup.repo().join(".no_exist")).unwrap();
        if has_modules {
            setup.publish("modules.json", "[]");
            setup.publish("1_Pooling/config.json", r#"{"pooling_mode": "cls"}"#);
        }
        assert_eq!(setup.locate(MODEL).unwrap().has("1_Pooling/config.json"), has_modules);
        setup.take_requests();
        setup.locate(MODEL).unwrap();
        assert!(setup.take_requests().is_empty());
    }
}

#[test]
fn a_pin_finds_its_own_commit_after_the_hub_has_moved_on() {
    let setup = Setup::new();
    let pin = Pin::of(&setup.locate(MODEL).unwrap()).unwrap();
    setup.hub.state().commit = "b".repeat(40);
    let newest = find(MODEL, Wanted::Newest, &setup.settings(), &|_| ()).unwrap();
    assert!(pin.check(&newest).unwrap_err().to_string().contains("another model"));
    pin.check(&setup.locate(&pin.name()).unwrap()).unwrap();
}

#[test]
fn a_cached_model_causes_no_traffic() {
    let setup = Setup::new();
    let first = setup.locate(MODEL).unwrap();
    setup.take_requests();
    for model in [MODEL.into(), format!("{MODEL}@main"), format!("{MODEL}@{}", "a".repeat(40))] {
        assert_eq!(setup.locate(&model).unwrap().folder(), first.folder());
    }
    assert!(setup.take_requests().is_empty());
}

#[test]
fn a_pull_follows_the_branch_and_reuses_unchanged_files() {
    let setup = Setup::new();
    let old = setup.locate(MODEL).unwrap();
    setup.hub.state().commit = "b".repeat(40);
    setup.publish("config.json", r#"{"new": true}"#);
    assert_eq!(setup.locate(MODEL).unwrap().folder(), old.folder());
    setup.take_requests();

    let new = find(MODEL, Wanted::Newest, &setup.settings(), &|_| ()).unwrap();
    assert!(new.folder().ends_with("b".repeat(40)));
    assert_eq!(setup.locate(MODEL).unwrap().folder(), new.folder());
    assert!(setup.take_starts().is_empty());
    assert_ne!(old.fingerprint().unwrap(), new.fingerprint().unwrap());
}

#[test]
fn a_revision_may_hold_slashes() {
    let setup = Setup::new();
    assert_whole(&setup.locate("acme/tiny@refs/pr/1").unwrap());
    assert!(setup.repo().join("refs/refs/pr/1").is_file());
}

#[test]
fn shards_come_from_the_index_and_stay_inside_the_snapshot() {
    let setup = Setup::new();
    setup.hub.state().files.remove(WEIGHTS);
    setup.publish("model-1.safetensors", "one");
    setup.publish("model-2.safetensors", "two");
    let index =
        r#"{"weight_map": {"a": "model-2.safetensors", "b": "model-1.safetensors", "c": "model-2.safetensors"}}"#;
    setup.publish("model.safetensors.index.json", index);
    let shards = setup.locate(MODEL).unwrap().weight_files().unwrap();
    assert_eq!(shards.iter().map(|path| fs::read_to_string(path).unwrap()).collect::<Vec<_>>(), ["one", "two"]);

    fs::remove_dir_all(setup.repo()).unwrap();
    setup.publish("model.safetensors.index.json", r#"{"weight_map": {"a": "../model-1.safetensors"}}"#);
    assert!(setup.error(MODEL).contains("bad shard name"));
}

#[test]
fn a_snapshot_that_python_left_partial_is_completed() {
    let setup = Setup::new();
    setup.publish("generation_config.json", r#"{"eos_token_id": 2}"#);
    let folder = setup.locate(MODEL).unwrap().folder().to_owned();
    fs::create_dir(setup.repo().join("trees")).unwrap();
    let tree = r#"{"format_version": 1, "files": {"README.md": {}, "generation_config.json": {"size": 19}}}"#;
    fs::write(setup.repo().join(format!("trees/{}.json", "a".repeat(40))), tree).unwrap();
    for file in names(&folder) {
        fs::remove_file(folder.join(&file)).unwrap();
        setup.locate(MODEL).unwrap();
        assert!(folder.join(&file).is_file(), "{file}");
    }
}

#[test]
fn offline_mode_uses_the_cache_or_says_how_to_fill_it() {
    let mut setup = Setup::new();
    setup.vars.insert("HF_HUB_OFFLINE", "1".into());
    assert!(setup.error(MODEL).contains("forebay pull acme/tiny"));
    assert!(setup.take_requests().is_empty());

    setup.vars.insert("HF_HUB_OFFLINE", "0".into());
    setup.locate(MODEL).unwrap();
    setup.take_requests();
    setup.vars.insert("HF_HUB_OFFLINE", "True".into());
    assert_whole(&find(MODEL, Wanted::Newest, &setup.settings(), &|_| ()).unwrap());
    assert!(setup.take_requests().is_empty());
}

#[test]
fn the_token_opens_a_gated_model_and_never_reaches_the_storage_host() {
    let mut setup = Setup::new();
    setup.hub.state().gate = Some("hf_made_up".into());
    assert!(setup.error(MODEL).contains("acme/tiny is gated"));

    fs::write(setup.home.path().join("token"), "hf_made_up\n").unwrap();
    assert_whole(&setup.locate(MODEL).unwrap());
    let at_storage: Vec<_> = setup.take_requests().into_iter().filter(|request| request.at_storage).collect();
    assert!(matches!(&at_storage[..], [Request { method, authorization: None, .. }] if method == "GET"));

    setup.vars.insert("HF_TOKEN", "hf_other".into());
    assert_eq!(setup.settings().token.as_deref(), Some("hf_other"));
}

#[test]
fn the_cache_is_where_python_puts_it() {
    let cache = |vars: &[(&str, &str)]| {
        let var = |name: &str| vars.iter().find(|var| var.0 == name).map(|var| var.1.to_owned());
        Settings::from_vars(|name| if name == "HF_TOKEN" { Some("hf_made_up".into()) } else { var(name) }).cache
    };
    let user = std::env::home_dir().unwrap();
    assert_eq!(cache(&[("HF_HOME", "")]), user.join(".cache/huggingface/hub"));
    assert_eq!(cache(&[("XDG_CACHE_HOME", "/x")]), Path::new("/x/huggingface/hub"));
    assert_eq!(cache(&[("XDG_CACHE_HOME", "/x"), ("HF_HOME", "~/hf")]), user.join("hf/hub"));
    assert_eq!(cache(&[("HF_HOME", "/h"), ("HF_HUB_CACHE", "/c")]), Path::new("/c"));
}

#[test]
fn a_broken_download_goes_on_from_its_last_byte() {
    let setup = Setup::new();
    setup.hub.state().faults = [Fault::Unavailable, Fault::CutAfter(1000), Fault::CutAfter(500)].into();
    assert_whole(&setup.locate(MODEL).unwrap());
    assert_eq!(setup.take_starts(), [0, 0, 1000, 1500]);
}

#[test]
fn wrong_bytes_and_ignored_ranges_start_the_file_again() {
    let setup = Setup::new();
    setup.hub.state().faults = [Fault::FlippedByte, Fault::CutAfter(1000), Fault::IgnoresRange].into();
    assert_whole(&setup.locate(MODEL).unwrap());
    assert_eq!(setup.take_starts(), [0, 0, 1000]);
}

#[test]
fn a_download_that_gives_up_is_resumed_by_the_next_run() {
    let setup = Setup::new();
    setup.hub.state().faults = [Fault::CutAfter(1000)].into_iter().chain([Fault::Unavailable; 5]).collect();
    assert!(setup.error(MODEL).contains("503 Service Unavailable"));
    assert!(!setup.repo().join("refs/main").exists());
    setup.take_requests();
    assert_whole(&setup.locate(MODEL).unwrap());
    assert_eq!(setup.take_starts(), [1000]);
}

/// The lock belongs to an open file, so threads contend for it exactly as processes do.
#[test]
fn jobs_that_start_together_download_each_file_once() {
    let setup = Setup::new();
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| assert_whole(&setup.locate(MODEL).unwrap()));
        }
    });
    assert_eq!(setup.take_starts(), [0]);
}

#[test]
fn each_refusal_names_its_cause() {
    let mut setup = Setup::new();
    assert!(setup.error("./acme/tiny").contains("no such folder"));
    assert!(setup.error(setup.home.path().to_str().unwrap()).contains("holds no config.json"));
    assert!(setup.take_requests().is_empty());

    assert!(setup.error("acme/tinny").contains("acme/tinny is neither a folder nor a model"));
    assert!(setup.error("acme/tiny@v9").contains("has no revision \"v9\""));
    setup.hub.state().files.remove(WEIGHTS);
    assert!(setup.error(MODEL).contains("has no model.safetensors"));
    assert!(setup.take_requests().iter().all(|request| request.path.starts_with("/api/")));
    assert!(names(setup.home.path()).is_empty());

    setup.vars.insert("HF_ENDPOINT", "no scheme".into());
    assert!(setup.error(MODEL).contains("HF_ENDPOINT is not a URL"));
}

#[test]
fn a_folders_fingerprint_follows_its_bytes_and_not_its_place() {
    let setup = Setup::new();
    let fingerprint = |config: &str, weights: &[u8]| {
        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join("config.json"), config).unwrap();
        fs::write(folder.path().join(WEIGHTS), weights).unwrap();
        setup.locate(folder.path().to_str().unwrap()).unwrap().fingerprint().unwrap()
    };
    let mut tuned = weights();
    tuned[345_678] ^= 1;
    assert_eq!(fingerprint("{}", &weights()), fingerprint("{}", &weights()));
    assert_ne!(fingerprint("{}", &weights()), fingerprint("{}", &tuned));
    assert_ne!(fingerprint("{}", &weights()), fingerprint(r#"{"a": 1}"#, &weights()));
}
