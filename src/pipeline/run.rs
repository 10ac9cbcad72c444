//! One run: checks every step against its inputs, and only then runs those that are due, one at a time.
//!
//! The check takes the state of each file before anything reads it, so a file that changes meanwhile makes the next
//! run repeat the step. It plans each step that is due over empty tables with the columns that the earlier ones will
//! give. Only a Python function's columns cannot be known, so the steps after one are planned when their turn comes.
//! A CSV file's types are taken from its first rows, unless the plans then fail.

use std::collections::HashMap;
use std::path::Path;

use arrow::datatypes::SchemaRef;
use indexmap::IndexSet;
use serde_json::{Value, json};
use xxhash_rust::xxh3::xxh3_128;

use super::inputs::Input;
use super::step::{Role, Step, Task};
use super::{Choice, Outcome, Pipeline, in_step};
use crate::dataset::Named;
use crate::io::artifacts::{Address, Kind};
use crate::io::store::shown;
use crate::io::{self, Artifact, CsvOptions, Origin, Source, Store, WriteOptions};
use crate::report::Tally;
use crate::{Dataset, Error, ModelOptions, Progress, Result, RunOptions, Sql};

impl Pipeline<'_> {
    /// Runs the steps that are not up to date. It stops at the first that fails, and the same call resumes there.
    pub fn run(&self, choice: &Choice, options: &RunOptions) -> Result<Vec<Outcome>> {
        let (steps, store) = (self.order(&choice.steps)?, Store::from_env()?);
        let mut run = Run {
            pipeline: self,
            options,
            store,
            outside: HashMap::new(),
            made: HashMap::new(),
            columns: HashMap::new(),
        };
        let mut outcomes = Vec::new();
        for step in &steps {
            let is_forced =
                step.always || (choice.force && (choice.steps.is_empty() || choice.steps.contains(&step.name)));
            let current = run.current(step, is_forced).map_err(in_step(&step.name))?;
            outcomes.push(Outcome {
                step: step.name.clone(),
                ran: current.is_none(),
                artifacts: current.unwrap_or_default(),
            });
        }
        let due = Vec::from_iter(steps.iter().zip(&outcomes).filter(|(_, it)| it.ran).map(|(step, _)| *step));
        let mut check =
            |schema: FindSchema| due.iter().try_for_each(|step| run.check(step, schema).map_err(in_step(&step.name)));
        check(Dataset::likely_schema).or_else(|_| check(Dataset::schema_with))?;

        for (step, outcome) in steps.iter().zip(&mut outcomes).filter(|(_, outcome)| outcome.ran && !choice.dry_run) {
            options.tell(Progress::Step(&step.name));
            outcome.artifacts = run.execute(step).map_err(in_step(&step.name))?;
            run.note(step, &outcome.artifacts);
        }
        Ok(outcomes)
    }
}

type FindSchema = fn(&Dataset, &RunOptions) -> Result<SchemaRef>;

struct Run<'a> {
    pipeline: &'a Pipeline<'a>,
    options: &'a RunOptions,
    store: Store,
    /// What the steps read and none of them makes.
    outside: HashMap<(String, Role), Input>,
    /// The outputs that are up to date.
    made: HashMap<Address, Input>,
    /// The columns that the other outputs will have, where they can be told.
    columns: HashMap<Address, SchemaRef>,
}

impl Run<'_> {
    /// The step's outputs, if it is up to date.
    fn current(&mut self, step: &Step, is_forced: bool) -> Result<Option<Vec<Artifact>>> {
        self.options.tell(Progress::Checking);
        for need @ (name, role) in &step.needs {
            if self.pipeline.output(name, *role)?.is_none() && !self.outside.contains_key(need) {
                self.outside.insert(need.clone(), Input::outside(name, *role, self.options)?);
            }
        }
        if let Some(origin) = self.origin(step)?.filter(|_| !is_forced) {
            let is_current =
                |artifact: &Artifact| artifact.origin.key == origin.key && Path::new(&artifact.path).exists();
            let current = step.outputs.iter().map(|output| Ok(self.store.look_up(output)?.filter(is_current)));
            if let Some(artifacts) = current.collect::<Result<Option<Vec<_>>>>()? {
                self.note(step, &artifacts);
                return Ok(Some(artifacts));
            }
        }
        Ok(None)
    }

    /// Finds the mistakes of a step that is due, and notes the columns that it will give.
    fn check(&mut self, step: &Step, schema: FindSchema) -> Result<()> {
        if let Task::Python { function, inputs } = &step.task {
            function.check_arguments(inputs.keys().chain(step.params.keys()))?;
        }
        let Some(dataset) = self.dataset(step)? else { return Ok(()) };
        // What there is to say about an input is said when the step runs.
        let schema = schema(&dataset, &self.options.aside())?;
        match &step.task {
            Task::Fit { fit, .. } => drop(fit.columns(&schema)?),
            Task::Report { report, .. } => drop(Tally::new(&schema, report)?),
            _ => drop(self.columns.insert(step.outputs[0].clone(), schema)),
        }
        Ok(())
    }

    fn execute(&self, step: &Step) -> Result<Vec<Artifact>> {
        let too_soon = || Error::bug("a step ran before its inputs were made");
        let (origin, output, options) = (self.origin(step)?.ok_or_else(too_soon)?, &step.outputs[0], self.options);
        if let Task::Python { function, inputs } = &step.task {
            let mut arguments = serde_json::Map::new();
            for (argument, name) in inputs {
                let location = &self.input(name, Role::Any)?.ok_or_else(too_soon)?.location;
                let is_rows = Address::parse(location)?.is_none_or(|address| address.kind == Kind::Table);
                arguments
                    .insert(argument.clone(), if is_rows { json!(source(location, None)) } else { json!(location) });
            }
            return function.run(self.pipeline.python, step, arguments, origin, options);
        }
        let (rows, origin) = (self.dataset(step)?.ok_or_else(too_soon)?, Some(origin));
        Ok(vec![match &step.task {
            Task::Fit { fit, .. } => rows.publish_with(output, origin, options, |path| rows.fit(fit, path, options))?.1,
            Task::Report { report, .. } => {
                rows.publish_with(output, origin, options, |path| rows.write_report(path, report, options))?.1
            }
            _ => rows.publish(output, &WriteOptions::default(), origin, options)?.1,
        }])
    }

    fn note(&mut self, step: &Step, artifacts: &[Artifact]) {
        self.made.extend(step.outputs.iter().cloned().zip(artifacts.iter().map(Input::from)));
    }

    /// Nothing, if a step has yet to make it.
    fn input(&self, name: &str, role: Role) -> Result<Option<&Input>> {
        Ok(match self.pipeline.output(name, role)? {
            Some((output, _)) => self.made.get(output),
            None => self.outside.get(&(name.to_owned(), role)),
        })
    }

    /// What the step's outputs would record, once all that it reads has been made.
    fn origin(&self, step: &Step) -> Result<Option<Origin>> {
        let inputs = step.needs.iter().map(|(name, role)| self.input(name, *role));
        let Some(inputs) = inputs.collect::<Result<Option<Vec<_>>>>()? else { return Ok(None) };
        let state = Vec::from_iter(inputs.iter().map(|input| [&input.shown, &input.stamp]));
        let without_password = |value: &Value| value.as_str().map_or_else(|| value.clone(), |text| shown(text).into());
        Ok(Some(Origin {
            step: Some(step.name.clone()),
            key: Some(format!("{:032x}", xxh3_128(json!([step.definition, state]).to_string().as_bytes()))),
            params: step.params.iter().map(|(name, value)| (name.clone(), without_password(value))).collect(),
            inputs: IndexSet::<_>::from_iter(inputs.iter().map(|input| input.shown.clone())).into_iter().collect(),
            failed_rows: 0,
        }))
    }

    /// The rows that the step writes, fits or reports on. Nothing, if their columns cannot be told yet.
    fn dataset(&self, step: &Step) -> Result<Option<Dataset>> {
        match &step.task {
            Task::Python { .. } => Ok(None),
            Task::Fit { input, .. } | Task::Report { input, .. } => self.rows(input, Some(false)),
            Task::Sql { sql, inputs } => {
                let tables =
                    inputs.iter().map(|(table, name)| Ok(self.rows(name, None)?.map(|rows| (table.clone(), rows))));
                Ok(tables.collect::<Result<Option<_>>>()?.map(|tables| Dataset::sql(Sql { tables, ..Sql::clone(sql) })))
            }
            Task::Model { input, task, settings } => {
                let mut settings = settings.clone();
                for (key, role) in [("model", Role::Model), ("examples", Role::Rows)] {
                    let Some(Value::String(name)) = settings.get_mut(key) else { continue };
                    match self.input(name, role)? {
                        Some(input) => name.clone_from(&input.location),
                        // A plan opens the examples, but not the model.
                        None if role == Role::Rows => return Ok(None),
                        None => {}
                    }
                }
                let (model, reads_photos) = Named::new(task, settings).model(&ModelOptions::default())?;
                Ok(self.rows(input, Some(reads_photos))?.map(|rows| rows.infer_shared(model)))
            }
        }
    }

    fn rows(&self, name: &str, are_photos: Option<bool>) -> Result<Option<Dataset>> {
        if let Some(input) = self.input(name, Role::Rows)? {
            return Ok(Some(Dataset::read(source(&input.location, are_photos))));
        }
        let schema = self.pipeline.output(name, Role::Rows)?.and_then(|(output, _)| self.columns.get(output));
        Ok(schema.map(|schema| Dataset::from_batches(schema.clone(), Vec::new())))
    }
}

/// An address is a table's. Files are photos if the step says so or, if it does not say, when there is no table.
fn source(location: &str, are_photos: Option<bool>) -> Source {
    let inputs = vec![location.to_owned()];
    let is_address = !matches!((Address::parse(location), io::iceberg::parse_address(location)), (Ok(None), Ok(None)));
    if !is_address && are_photos.unwrap_or_else(|| io::are_photos(&inputs)) {
        Source::Images { inputs }
    } else {
        Source::Table { inputs, format: None, csv: CsvOptions::default() }
    }
}
