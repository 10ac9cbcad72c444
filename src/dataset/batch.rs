//! Runs a [`Batch`]: a dataset of lines, whose output is one line of JSON for each.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{Array, AsArray, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};

use super::job::Job;
use super::lower::Wants;
use super::physical::{Context, Rows};
use super::plan::Plan;
use super::stage::Stage;
use super::{Dataset, Progress, RunOptions, Stats};
use crate::io::{ENCODED, Format, Output, Source, WriteOptions};
use crate::tasks::batch::{Batch, Census, failure};
use crate::{Error, Result};

impl Batch {
    /// Answers the requests in `inputs`, which are files, folders, globs or URLs, and writes their results in the same
    /// order to `target`, or to standard output if that is `-`. A file appears whole or not at all.
    pub fn run(&self, inputs: &[String], target: &str, options: &RunOptions) -> Result<Stats> {
        let source = Source::Lines { inputs: inputs.into(), encoding: self.encoding.clone() };
        let how = WriteOptions { format: Some(Format::JsonLines), ..WriteOptions::default() };
        if how.is_numbered(target)? {
            return Err(Error::Invalid(format!("{target}: the results have no partitions for a * to number")));
        }
        source.check_outside(target, &how)?;

        options.tell(Progress::Checking);
        let (lines, mut census) = (Dataset::read(source), Census::default());
        for batch in lines.stream(&options.aside())? {
            batch?.column(0).as_string::<i32>().iter().flatten().for_each(|line| census.look_at(line));
        }
        let requests =
            census.settle(self).map_err(|reason| Error::Invalid(format!("{}: {reason}", inputs.join(", "))))?;

        let plan = Plan::ending(&lines.infer(requests), options, Wants::default(), |frame| {
            frame.visible()?.through(ResultLines)
        })?;
        let output = Output::prepare(target, &how, options.overwrite, &|path| plan.reads(path))?;
        Job::start(plan, output.path(), options)?.write(output)
    }
}

/// Turns rows of a request, its result and its error into the lines of the output.
#[derive(Debug)]
struct ResultLines;

impl Stage for ResultLines {
    fn schema(&self, _: &Schema) -> Result<Schema> {
        Ok(Schema::new(vec![Field::new(ENCODED, DataType::Utf8, false)]))
    }

    fn run(&self, input: Rows, output: SchemaRef, _: &Context) -> Result<Rows> {
        Ok(Box::new(input.map(move |batch| {
            let batch = batch?;
            let [requests, results, errors] = [0, 1, 2].map(|column| batch.column(column).as_string::<i32>());
            let line = |row| match errors.is_null(row) {
                true => Cow::from(results.value(row)),
                false => failure(requests.value(row), errors.value(row)).into(),
            };
            let lines = StringArray::from_iter_values((0..batch.num_rows()).map(line));
            Ok(RecordBatch::try_new(Arc::clone(&output), vec![Arc::new(lines)])?)
        })))
    }

    fn row_for_row(&self) -> bool {
        true
    }
}
