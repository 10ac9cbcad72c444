//! Steps that are Python functions. The package only describes a function, and calls it to write the files that it is
//! told to. Whether it runs, and what is published, is decided here.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use super::step::Step;
use crate::io::artifacts::Draft;
use crate::io::{Artifact, Origin, Store};
use crate::{Cancel, Error, Progress, Result, RunOptions};

/// A way to reach the Python package, whose `_pipelines/calls.py` defines the requests.
pub trait Python {
    /// The JSON text that answers `request`. It may block until `cancel` is thrown.
    fn ask(&self, request: Value, cancel: &Cancel) -> Result<String>;
}

/// What Python says of a function.
#[derive(Deserialize)]
pub(super) struct Function {
    /// As the step names it.
    name: String,
    /// A hash of its code, and of the user's other code and values that it names.
    pub(super) code: String,
    /// Empty unless it was marked with them.
    pub(super) outputs: Vec<String>,
    required: Vec<String>,
    /// Nothing, if it takes any.
    accepted: Option<Vec<String>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Answer<T> {
    Value(T),
    Error(String),
}

impl<T> Answer<T> {
    fn result(self) -> Result<T> {
        match self {
            Self::Value(value) => Ok(value),
            Self::Error(why) => Err(Error::Invalid(why)),
        }
    }
}

fn ask<T: DeserializeOwned>(python: &dyn Python, request: Value, cancel: &Cancel) -> Result<T> {
    serde_json::from_str(&python.ask(request, cancel)?).map_err(|why| {
        Error::Invalid(format!("cannot read Python's answer: {why}. Is its forebay package of this version?"))
    })
}

/// Each function, or why it could not be loaded. Each file is asked about alone, as it will be called alone: another
/// might have a neighbour of the same name, or change what both import.
pub(super) fn describe(python: &dyn Python, names: &[&str], cancel: &Cancel) -> Result<Vec<Result<Function>>> {
    fn file(name: &str) -> &str {
        name.rsplit_once(':').unwrap_or_default().0
    }
    let (mut by_file, mut functions) = (HashMap::new(), Vec::new());
    for name in names {
        let answers = match by_file.entry(file(name)) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                let together = Vec::from_iter(names.iter().filter(|other| file(other) == file(name)));
                new.insert(ask::<Vec<Answer<Function>>>(python, json!({ "describe": together }), cancel)?.into_iter())
            }
        };
        functions.push(answers.next().ok_or_else(|| Error::bug("Python left out a function"))?.result());
    }
    Ok(functions)
}

impl Function {
    pub(super) fn check_arguments<'a>(&self, names: impl Iterator<Item = &'a String>) -> Result<()> {
        let mut given = HashSet::new();
        for name in names {
            if let Some(accepted) = self.accepted.as_ref().filter(|accepted| !accepted.contains(name)) {
                let takes = if accepted.is_empty() { "none".into() } else { accepted.join(", ") };
                return Err(Error::Invalid(format!("the function has no argument {name}; it takes {takes}")));
            }
            if !given.insert(name) {
                return Err(Error::Invalid(format!("{name} is in both inputs and params")));
            }
        }
        let missing = self.required.iter().find(|name| !given.contains(name));
        missing.map_or(Ok(()), |name| {
            Err(Error::Invalid(format!("the function needs {name}. Give it in inputs or params.")))
        })
    }

    pub(super) fn run(
        &self,
        python: &dyn Python,
        step: &Step,
        inputs: Map<String, Value>,
        origin: Origin,
        options: &RunOptions,
    ) -> Result<Vec<Artifact>> {
        let store = Store::from_env()?;
        let draft = Draft::begin(&store, &step.outputs)?;
        // A function may run many jobs, so their answers are kept until the whole step is published.
        let own_journal = store.folder(&step.outputs[0]).join(".journal");
        let journal = options.journal.as_ref().unwrap_or(&own_journal).to_string_lossy();
        let spill_dir = options.spill_dir.as_ref().map(|folder| folder.to_string_lossy());
        let outputs =
            Vec::from_iter(step.outputs.iter().enumerate().map(|(index, output)| (&output.name, draft.path(index))));
        let settings = json!({ "journal": journal, "memory_limit": options.memory_limit, "spill_dir": spill_dir });
        let call = json!({ "name": self.name, "inputs": inputs, "params": step.params, "outputs": outputs, "settings": settings });
        options.tell(Progress::Finishing);
        let failed_rows = ask::<Answer<u64>>(python, json!({ "call": call }), &options.cancel)?.result()?;

        let artifacts = draft.publish(Origin { failed_rows, ..origin })?;
        // The folder stays, since another run may be about to use it. A segment that stays costs only space.
        for segment in fs::read_dir(&own_journal).into_iter().flatten().flatten().filter(|_| failed_rows == 0) {
            let _ = fs::remove_file(segment.path());
        }
        artifacts.iter().for_each(|artifact| options.tell(Progress::Published(artifact)));
        Ok(artifacts)
    }
}

/// An interpreter for each request, so that a step leaves nothing in memory or on a GPU for the next.
pub(super) struct Program;

impl Python for Program {
    fn ask(&self, request: Value, cancel: &Cancel) -> Result<String> {
        let program =
            std::env::var_os("FOREBAY_PYTHON").filter(|name| !name.is_empty()).unwrap_or(OsString::from("python3"));
        let advice = "A Python step needs an interpreter with the forebay package, which FOREBAY_PYTHON can name.";
        let mut command = Command::new(&program);
        // Cached bytecode would hide an edit that keeps a file's size and falls in the same second.
        command.args(["-B", "-m", "forebay._pipelines"]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command
            .spawn()
            .map_err(|why| Error::Invalid(format!("cannot start {}: {why}. {advice}", program.display())))?;
        let (mut requests, answers) = child.stdin.take().zip(child.stdout.take()).expect("both are piped");
        // The pipe stays open until the answer has come. Python ends when it closes, as it does if this process dies.
        let answer = cancel.race(move || {
            let mut line = String::new();
            let asked = writeln!(requests, "{request}").and_then(|()| BufReader::new(answers).read_line(&mut line));
            Ok(Some(line).filter(|line| asked.is_ok() && line.ends_with('\n')))
        });
        if answer.is_err() {
            let _ = child.kill();
        }
        let status = child.wait().map_or_else(|why| why.to_string(), |status| status.to_string());
        cancel.check()?;
        answer?
            .ok_or_else(|| Error::Invalid(format!("{} ended with no answer ({status}). {advice}", program.display())))
    }
}
