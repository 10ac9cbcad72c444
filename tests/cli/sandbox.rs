//! A temporary folder to run `forebay` in, and things to give it.

use std::fs;
use std::io::Cursor;
use std::path::PathBuf;
use std::process::{Command, Output, Stdio};

use image::{ImageFormat, Rgb, RgbImage};
use tempfile::TempDir;

pub(crate) struct Sandbox(TempDir);

impl Sandbox {
    pub(crate) fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Writes a file, and the folders that lead to it.
    pub(crate) fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    pub(crate) fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// The sorted names in a folder, hidden ones included.
    pub(crate) fn list(&self, folder: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(folder)).into_iter().flatten();
        let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.retain(|name| name != ".cache");
        names.sort();
        names
    }

    /// A number from the file that `--stats stats.json` wrote.
    pub(crate) fn stat(&self, name: &str) -> u64 {
        serde_json::from_str::<serde_json::Value>(&self.read("stats.json")).unwrap()[name].as_u64().unwrap()
    }

    /// `forebay` in this folder, with an empty cache of its own and no network.
    pub(crate) fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.command_with_hub(arguments);
        command.env("XDG_CACHE_HOME", self.path(".cache")).env("HF_HOME", self.path(".cache/hub"));
        command.env("HF_HUB_OFFLINE", "1");
        command
    }

    /// `forebay` in this folder, with the user's own model cache and hub.
    pub(crate) fn command_with_hub(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_forebay"));
        command.args(arguments).current_dir(self.0.path());
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub(crate) fn forebay(&self, arguments: &[&str]) -> Outcome {
        self.command(arguments).output().unwrap().into()
    }
}

#[derive(Debug)]
pub(crate) struct Outcome {
    /// The exit code, or -1 if a signal ended the process.
    pub(crate) code: i32,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl From<Output> for Outcome {
    fn from(output: Output) -> Self {
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Self { code: output.status.code().unwrap_or(-1), stdout, stderr }
    }
}

impl Outcome {
    #[track_caller]
    pub(crate) fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "{}", self.stderr);
        self
    }

    #[track_caller]
    pub(crate) fn says(self, words: &str) -> Self {
        assert!(self.stderr.contains(words), "no {words:?} in: {}", self.stderr);
        self
    }
}

pub(crate) fn in_repository(path: &str) -> String {
    format!("{}/{path}", env!("CARGO_MANIFEST_DIR"))
}

/// A decoder with random weights, a chat template and room for 1,024 tokens.
pub(crate) fn tiny_llm() -> &'static str {
    concat!(env!("CARGO_MANIFEST_DIR"), "/models/tests/checkpoints/qwen2")
}

/// A ResNet with random weights and ten labels.
pub(crate) fn tiny_classifier() -> &'static str {
    concat!(env!("CARGO_MANIFEST_DIR"), "/models/tests/checkpoints/resnet-basic")
}

/// A small JPEG, which differs from seed to seed.
pub(crate) fn photo(seed: u32) -> Vec<u8> {
    let shade = |x: u32, y: u32| [x * (seed % 5) + seed * 37, y * (seed % 3) + seed * 101, x * y / 9 + seed * 59];
    let mut file = Cursor::new(Vec::new());
    let picture = RgbImage::from_fn(96, 64, |x, y| Rgb(shade(x, y).map(|value| value as u8)));
    picture.write_to(&mut file, ImageFormat::Jpeg).unwrap();
    file.into_inner()
}

/// The cells of one column of CSV text.
#[track_caller]
pub(crate) fn column(csv: &str, name: &str) -> Vec<String> {
    let mut reader = csv::Reader::from_reader(csv.as_bytes());
    let index = reader.headers().unwrap().iter().position(|header| header == name).expect("the column is there");
    reader.records().map(|record| record.unwrap()[index].to_owned()).collect()
}
