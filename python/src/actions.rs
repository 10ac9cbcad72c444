//! What can be done with a dataset: each action is one blocking call of the engine, whose result goes to Python.

use forebay::{Dataset, Result, RunOptions, Store};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use serde::Serialize;
use serde_json::json;

use crate::job::{Message, Outbox};
use crate::pipeline;
use crate::values::Arguments;

pub(crate) type Work = Box<dyn FnOnce(&RunOptions, &Outbox) -> Result<()> + Send>;

/// Reads the arguments now, while the GIL is held, for work that runs without it.
pub(crate) fn prepare(dataset: Option<Dataset>, arguments: &Arguments<'_, '_>) -> PyResult<Work> {
    Ok(match (arguments.call, dataset) {
        ("stream", Some(rows)) => Box::new(move |options, outbox| {
            let mut batches = rows.stream(options)?;
            outbox.send(Message::Schema(batches.schema()))?;
            batches.try_for_each(|batch| outbox.send(Message::Batch(batch?)))
        }),
        ("schema", Some(rows)) => sending(Message::Schema, move |options| rows.schema_with(options)),
        ("glance", Some(rows)) => {
            let count = arguments.parse()?;
            Box::new(move |options, outbox| {
                let glance = rows.glance(count, options)?;
                outbox.send(Message::Batch(glance.rows))?;
                outbox.send(Message::Json(glance.is_certain.into()))
            })
        }
        ("materialize", Some(rows)) => sending(Message::Dataset, move |options| rows.materialize(options)),
        ("count", Some(rows)) => as_json(move |options| rows.count(options)),
        ("size_bytes", Some(rows)) => as_json(move |options| rows.size_bytes(options)),
        ("num_partitions", Some(rows)) => as_json(move |options| rows.num_partitions(options)),
        ("explain", Some(rows)) => as_json(move |options| rows.explain(options)),
        ("write", Some(rows)) => {
            let (target, how): (String, _) = arguments.parse()?;
            as_json(move |options| rows.write_with(&target, &how, options))
        }
        ("search", Some(rows)) => {
            let query = arguments.parse()?;
            sending(Message::Dataset, move |options| rows.search(&query, options))
        }
        ("fit", Some(rows)) => {
            let (folder, how): (String, _) = arguments.parse()?;
            as_json(move |options| rows.fit(&how, &folder, options))
        }
        ("write_iceberg", Some(rows)) => {
            let (table, write) = arguments.parse()?;
            as_json(move |options| rows.write_iceberg(&table, &write, options))
        }
        ("report", Some(rows)) => {
            let (target, what): (Option<String>, _) = arguments.parse()?;
            as_json(move |options| {
                let report = match &target {
                    Some(target) => rows.write_report(target, &what, options)?,
                    None => rows.report(&what, options)?,
                };
                Ok(json!([&report, &report.html]))
            })
        }
        ("batch", None) => {
            let (requests, output, how): (Vec<String>, String, forebay::Batch) = arguments.parse()?;
            as_json(move |options| how.run(&requests, &output, options))
        }
        ("pipeline", None) => pipeline::prepare(arguments)?,
        ("artifact", None) => {
            let name: String = arguments.parse()?;
            as_json(move |_| Ok(Store::from_env()?.find(&name)?))
        }
        ("artifacts", None) => {
            let project: String = arguments.parse()?;
            as_json(move |_| Ok(Store::from_env()?.list(Some(&project))?))
        }
        ("pull", None) => {
            let model: String = arguments.parse()?;
            as_json(move |options| forebay::pull(&model, options))
        }
        (action, _) => return Err(PyValueError::new_err(format!("there is no action {action:?}"))),
    })
}

fn sending<T: 'static>(
    message: fn(T) -> Message,
    work: impl FnOnce(&RunOptions) -> Result<T> + Send + 'static,
) -> Work {
    Box::new(move |options, outbox| outbox.send(message(work(options)?)))
}

fn as_json<T: Serialize + 'static>(work: impl FnOnce(&RunOptions) -> Result<T> + Send + 'static) -> Work {
    sending(|result| Message::Json(json!(result)), work)
}
