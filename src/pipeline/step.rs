//! One step: from how it is written to what it does, reads and makes. Whatever is wrong with it alone is found here.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::python::Function;
use crate::dataset::Named;
use crate::io::artifacts::{Address, Kind, check_name};
use crate::{Error, Fit, ModelOptions, ReportOptions, Result, Sql};

pub(super) type Settings = Map<String, Value>;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Written {
    sql: Option<String>,
    pub(super) python: Option<String>,
    classify: Option<Settings>,
    embed: Option<Settings>,
    generate: Option<Settings>,
    fit: Option<Settings>,
    report: Option<Settings>,
    input: Option<String>,
    inputs: BTreeMap<String, String>,
    outputs: Vec<String>,
    params: Settings,
    depends: Vec<String>,
    always: bool,
}

impl Written {
    pub(super) fn parse(step: Value) -> Result<Self> {
        // One key at a time, so that a refusal can name it.
        for (key, value) in step.as_object().ok_or_else(|| Error::Invalid("a step is a table of keys".into()))? {
            Self::deserialize(json!({ key: value })).map_err(|why| Error::Invalid(format!("{key}: {why}")))?;
        }
        Self::deserialize(step).map_err(|why| Error::Invalid(why.to_string()))
    }

    fn task(&self, function: Option<Function>) -> Result<Task> {
        let input =
            || self.input.clone().ok_or_else(|| Error::Invalid("name what it reads, as in input = \"data/\"".into()));
        let models = [("classify", &self.classify), ("embed", &self.embed), ("generate", &self.generate)];
        let mut tasks = Vec::new();
        for (task, settings) in models.into_iter().filter_map(|(task, settings)| Some((task, settings.clone()?))) {
            tasks.push(Task::Model { input: input()?, task, settings });
        }
        if let Some(settings) = &self.fit {
            tasks.push(Task::Fit { input: input()?, fit: Named::new("fit", settings.clone()).parse()? });
        }
        if let Some(settings) = &self.report {
            tasks.push(Task::Report { input: input()?, report: Named::new("report", settings.clone()).parse()? });
        }
        if let Some(query) = &self.sql {
            let mut sql = Sql { params: self.params.clone(), ..Sql::new(query) };
            sql.forget_unused_params()?;
            tasks.push(Task::Sql { sql: Box::new(sql), inputs: self.inputs.clone() });
        }
        tasks.extend(function.map(|function| Task::Python { function, inputs: self.inputs.clone() }));
        let [task] = <[Task; 1]>::try_from(tasks).map_err(|_| {
            Error::Invalid("give exactly one of sql, python, classify, embed, generate, fit and report".into())
        })?;
        let takes_names = matches!(task, Task::Sql { .. } | Task::Python { .. });
        if takes_names && self.input.is_some() {
            return Err(Error::Invalid("give its inputs by name, as in inputs = { rows = \"data/\" }".into()));
        }
        if !takes_names && (!self.inputs.is_empty() || !self.params.is_empty()) {
            return Err(Error::Invalid(
                "inputs and params are for sql and python. It takes input, and its own settings.".into(),
            ));
        }
        Ok(task)
    }
}

pub(super) enum Task {
    Sql { sql: Box<Sql>, inputs: BTreeMap<String, String> },
    Python { function: Function, inputs: BTreeMap<String, String> },
    Model { input: String, task: &'static str, settings: Settings },
    Fit { input: String, fit: Fit },
    Report { input: String, report: ReportOptions },
}

/// What a step does with something that it names.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Role {
    Rows,
    Model,
    Any,
    /// Opened just as it is written, as in a query's text.
    FixedPath,
    FixedModel,
}

pub(super) struct Step {
    pub(super) name: String,
    pub(super) task: Task,
    /// The outputs of other steps, artifacts, files and models whose change makes it run again.
    pub(super) needs: Vec<(String, Role)>,
    pub(super) outputs: Vec<Address>,
    /// Those that it uses.
    pub(super) params: Settings,
    /// All else that decides its result. It is hashed into stored keys, so its shape must not change.
    pub(super) definition: Value,
    pub(super) always: bool,
}

impl Step {
    /// `function` is that of a Python step.
    pub(super) fn new(project: &str, name: &str, written: Written, function: Option<Function>) -> Result<Self> {
        let mut task = written.task(function)?;
        let (mut kind, mut params, mut declared, mut needs) = (Kind::Table, written.params, Vec::new(), Vec::new());
        let mut need = |names: Vec<String>, role| needs.extend(names.into_iter().map(|name| (name, role)));
        let definition = match &mut task {
            Task::Sql { sql, inputs } => {
                let mentions = sql.mentions()?;
                for table in mentions.tables {
                    inputs.entry(table.clone()).or_insert(table);
                }
                need(inputs.values().cloned().collect(), Role::Rows);
                need(mentions.paths, Role::FixedPath);
                need(mentions.models, Role::FixedModel);
                params.clone_from(&sql.params);
                json!({ "sql": sql.query, "inputs": Vec::from_iter(inputs.keys()) })
            }
            Task::Python { function, inputs } => {
                need(inputs.values().cloned().collect(), Role::Any);
                declared.clone_from(&function.outputs);
                json!({ "python": function.code, "inputs": Vec::from_iter(inputs.keys()) })
            }
            Task::Model { input, task, settings } => {
                let named = Named::new(task, settings.clone());
                need(vec![input.clone()], Role::Rows);
                need(named.files(), Role::Rows);
                need(
                    Vec::from_iter(named.model(&ModelOptions::default())?.0.weights().into_iter().map(String::from)),
                    Role::Model,
                );
                json!({ *task: settings })
            }
            Task::Fit { input, fit } => {
                kind = Kind::Model;
                need(vec![input.clone()], Role::Rows);
                need(Vec::from_iter(fit.model.clone()), Role::FixedModel);
                json!({ "fit": written.fit })
            }
            Task::Report { input, report } => {
                kind = Kind::Report;
                need(vec![input.clone()], Role::Rows);
                need(Vec::from_iter(report.stats.iter().map(|file| file.to_string_lossy().into())), Role::FixedPath);
                json!({ "report": written.report })
            }
        };
        need(written.depends, Role::Any);

        let count = if matches!(task, Task::Python { .. }) && declared.is_empty() {
            written.outputs.len()
        } else {
            declared.len()
        };
        let names =
            [written.outputs, declared].into_iter().find(|names| !names.is_empty()).unwrap_or(vec![name.into()]);
        if names.len() != count.max(1) {
            return Err(Error::Invalid(format!("outputs names {}, but the step makes {}", names.len(), count.max(1))));
        }
        names.iter().map(String::as_str).chain([name]).try_for_each(check_name).map_err(Error::Invalid)?;
        let definition = json!([definition, params, names]);
        let outputs =
            names.into_iter().map(|name| Address { kind, project: project.into(), name, version: None }).collect();
        Ok(Self { name: name.into(), task, needs, outputs, params, definition, always: written.always })
    }
}
