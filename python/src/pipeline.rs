//! A project's pipeline as an action. Its functions are called by the thread that waits for it, as any call of the
//! user's would be: Ctrl-C, a debugger and exceptions then work as usual.

use forebay::{Cancel, Choice, Error, Pipeline, Result};
use pyo3::prelude::*;
use serde_json::{Value, json};

use crate::actions::Work;
use crate::function::attach;
use crate::job::{Message, Outbox};
use crate::values::Arguments;

/// The arguments are the project's name, its steps and the choice among them, and then the queue of answers.
pub(crate) fn prepare(arguments: &Arguments<'_, '_>) -> PyResult<Work> {
    let plain = Arguments { call: arguments.call, object: &arguments.object.get_item(0)? };
    let (project, steps, choice): (String, _, Choice) = plain.parse()?;
    let answers = arguments.object.get_item(1)?.unbind();
    Ok(Box::new(move |options, outbox| {
        let caller = Caller { outbox, answers };
        let outcomes = Pipeline::new(&project, steps, &caller, &options.cancel)?.run(&choice, options)?;
        outbox.send(Message::Json(json!({ "outcomes": outcomes })))
    }))
}

struct Caller<'a> {
    outbox: &'a Outbox,
    answers: Py<PyAny>,
}

impl forebay::Python for Caller<'_> {
    /// A caller that leaves answers `None`.
    fn ask(&self, request: Value, _: &Cancel) -> Result<String> {
        self.outbox.send(Message::Json(request))?;
        attach(|py| self.answers.bind(py).call_method0("get")?.extract()).map_err(|_| Error::Cancelled)
    }
}
