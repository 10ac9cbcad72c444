//! Named steps that feed each other through the artifact store.
//!
//! ```text
//! TOML ─file─▶ definition ─step─▶ steps ─order─▶ Pipeline ─run─▶ artifacts
//!              Python gives       each checked   each after      all are checked against their
//!              this itself        by itself      those it reads  inputs, then those due are run
//! ```
//!
//! The store is the only state. A step is up to date if the latest version of each of its outputs has the step's key.

mod file;
mod inputs;
mod order;
mod python;
mod run;
mod step;

use std::collections::HashMap;
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use self::python::Program;
pub use self::python::Python;
use self::step::{Role, Step, Written};
use crate::io::Artifact;
use crate::io::artifacts::{Address, check_name};
use crate::{Cancel, Error, Result};

/// Steps whose definitions have been checked, and which can be put in order.
///
/// ```no_run
/// # use forebay::{Choice, Pipeline, RunOptions};
/// let options = RunOptions::default();
/// let pipeline = Pipeline::read("pipeline.toml".as_ref(), &[("day".into(), "2024-03-01".into())], &options.cancel)?;
/// for outcome in pipeline.run(&Choice::default(), &options)? {
///     println!("{}: {}", outcome.step, outcome.artifacts[0].address);
/// }
/// # Ok::<(), forebay::Error>(())
/// ```
pub struct Pipeline<'a> {
    steps: Vec<Step>,
    /// By its name, each output and the index of its step.
    outputs: HashMap<String, (Address, usize)>,
    python: &'a dyn Python,
}

/// Which steps to run.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Choice {
    /// These steps and those that they read. With none, every step.
    pub steps: Vec<String>,
    /// Runs the named steps, or all if none is named, even if they are up to date.
    pub force: bool,
    /// Checks the steps, and runs none.
    pub dry_run: bool,
}

/// What became of a step.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Outcome {
    /// Its name.
    pub step: String,
    /// Whether it ran or, in a dry run, would have.
    pub ran: bool,
    /// Its outputs. A step that would have run has none.
    pub artifacts: Vec<Artifact>,
}

impl<'a> Pipeline<'a> {
    /// Reads a TOML file. `params` replace the defaults of its parameters. Its Python steps run in processes of their own.
    pub fn read(path: &Path, params: &[(String, String)], cancel: &Cancel) -> Result<Self> {
        let (project, steps) = file::read(path, params)?;
        Self::new(&project, steps, &Program, cancel)
    }

    /// Takes steps by their names, in the shape that they have in a file.
    pub fn new(project: &str, steps: Map<String, Value>, python: &'a dyn Python, cancel: &Cancel) -> Result<Self> {
        check_name(project).map_err(|why| Error::Invalid(format!("project: {why}")))?;
        if steps.is_empty() {
            return Err(Error::Invalid("there are no steps".into()));
        }
        let parse = |(name, step): (String, Value)| Ok((Written::parse(step).map_err(in_step(&name))?, name));
        let written = steps.into_iter().map(parse).collect::<Result<Vec<_>>>()?;
        let functions = Vec::from_iter(written.iter().filter_map(|(step, _)| step.python.as_deref()));
        let mut functions = python::describe(python, &functions, cancel)?.into_iter();

        let mut pipeline = Self { steps: Vec::new(), outputs: HashMap::new(), python };
        for (index, (written, name)) in written.into_iter().enumerate() {
            let function = written.python.as_ref().and_then(|_| functions.next()).transpose();
            let step =
                function.and_then(|function| Step::new(project, &name, written, function)).map_err(in_step(&name))?;
            pipeline.steps.push(step);
            for output in &pipeline.steps[index].outputs {
                if let Some((_, other)) = pipeline.outputs.insert(output.name.clone(), (output.clone(), index)) {
                    let reason =
                        format!("{} is already an output of the step {}", output.name, pipeline.steps[other].name);
                    return Err(in_step(&name)(Error::Invalid(reason)));
                }
            }
        }
        pipeline.order(&[])?;
        Ok(pipeline)
    }

    /// The output that `name` stands for, by its name or its address with no version, and the index of its step.
    fn output(&self, name: &str, role: Role) -> Result<Option<&(Address, usize)>> {
        Ok(match Address::parse(name)? {
            Some(address) => self.outputs.get(&address.name).filter(|(output, _)| *output == address),
            // In a query, quotes make it a path.
            None => self.outputs.get(name).filter(|_| role != Role::FixedPath),
        })
    }
}

fn in_step(step: &str) -> impl FnOnce(Error) -> Error + '_ {
    move |error| match error {
        Error::Cancelled => error,
        _ => Error::Step { step: step.into(), source: Box::new(error) },
    }
}
