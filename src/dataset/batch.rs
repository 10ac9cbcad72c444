//! Runs a [`Batch`]: a dataset of requests, with one result for each.
//!
//! The input is read twice: once to check it, count it and find the models that it needs, and once to answer it.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{Array, AsArray, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};

use super::frame::Frame;
use super::input::{Checked, Input};
use super::lower::Lowering;
use super::physical::{Context, Rows};
use super::stage::Stage;
use super::{Dataset, Progress, RunOptions, Stats, Step};
use crate::io::artifacts::{Address, Kind};
use crate::io::{CsvOptions, Depth, ENCODED, Format, LINE, Source, WriteOptions};
use crate::tasks::batch::{Batch, Census, Requests, Tables, failure, table};
use crate::{Error, Result};

impl Batch {
    /// Answers the requests in `inputs`, which are files, folders, globs or URLs, and writes their results in the same
    /// order to `target`, or to standard output if that is `-`. A file appears whole or not at all.
    ///
    /// An address in the [store](crate::Store) is a table, with a column for each key of a request or of a result.
    pub fn run(&self, inputs: &[String], target: &str, options: &RunOptions) -> Result<Stats> {
        let tables = Tables {
            requests: !inputs.is_empty() && inputs.iter().all(|input| matches!(Address::parse(input), Ok(Some(_)))),
            results: Address::parse_as(target, Kind::Table)?.is_some(),
        };
        let source = match tables.requests {
            true => Source::Table { inputs: inputs.into(), format: None, csv: CsvOptions::default() },
            false => Source::Lines { inputs: inputs.into(), encoding: self.encoding.clone() },
        };
        let format = (!tables.results).then_some(Format::JsonLines);
        let how = WriteOptions { format, shard: self.shard, ..WriteOptions::default() };
        if !tables.results {
            if how.is_numbered(target)? {
                return Err(Error::Invalid(format!("{target}: the results have no partitions for a * to number")));
            }
            source.check_outside(target, &how)?;
        }

        options.tell(Progress::Checking);
        let (input, census) = options.cancel.race(move || {
            let mut census = Census::default();
            let scan = source.look_at_lines(Depth::Whole, &mut |line| census.look_at(line))?;
            if tables.requests {
                for rows in scan.batches(1 << 20) {
                    table::requests(&rows?)?.iter().for_each(|line| census.look_at(line));
                }
            }
            Ok((Checked { source, scan }, census))
        })?;
        let requests = census.settle(self, tables);
        let requests = requests.map_err(|reason| Error::Invalid(format!("{}: {reason}", inputs.join(", "))))?;
        Dataset::new(Input::Checked(input)).then(Step::Batch(Arc::new(requests))).write_with(target, &how, options)
    }
}

/// Replaces the requests in `frame` by their results.
pub(super) fn lower(requests: &Arc<Requests>, frame: Frame, lowering: &Lowering) -> Result<Frame> {
    let lines = match requests.tables.requests {
        true => frame.retain(|name| table::REQUEST_COLUMNS.contains(&name))?.through(RequestLines)?,
        false => frame.visible()?,
    };
    lowering.infer(lines, requests.clone())?.through(Results { as_table: requests.tables.results })
}

fn text_column(name: &str) -> Schema {
    Schema::new(vec![Field::new(name, DataType::Utf8, false)])
}

fn text_rows(schema: &SchemaRef, texts: impl IntoIterator<Item = impl AsRef<str>>) -> Result<RecordBatch> {
    Ok(RecordBatch::try_new(Arc::clone(schema), vec![Arc::new(StringArray::from_iter_values(texts))])?)
}

/// Turns the rows of a table into the lines that a file of requests would have.
#[derive(Debug)]
struct RequestLines;

impl Stage for RequestLines {
    fn schema(&self, _: &Schema) -> Result<Schema> {
        Ok(text_column(LINE))
    }

    fn run(&self, input: Rows, output: SchemaRef, _: &Context) -> Result<Rows> {
        Ok(Box::new(input.map(move |rows| text_rows(&output, table::requests(&rows?)?))))
    }

    fn row_for_row(&self) -> bool {
        true
    }
}

/// Turns rows of a request, its result and its error into the output's lines, or its rows.
#[derive(Debug)]
struct Results {
    as_table: bool,
}

impl Stage for Results {
    fn schema(&self, _: &Schema) -> Result<Schema> {
        Ok(if self.as_table { table::result_columns() } else { text_column(ENCODED) })
    }

    fn run(&self, input: Rows, output: SchemaRef, _: &Context) -> Result<Rows> {
        let as_table = self.as_table;
        Ok(Box::new(input.map(move |batch| {
            let batch = batch?;
            let [requests, results, errors] = [0, 1, 2].map(|column| batch.column(column).as_string::<i32>());
            let lines = (0..batch.num_rows()).map(|row| match errors.is_null(row) {
                true => Cow::from(results.value(row)),
                false => failure(requests.value(row), errors.value(row), as_table).into(),
            });
            if as_table { table::results(lines, &output) } else { text_rows(&output, lines) }
        })))
    }

    fn row_for_row(&self) -> bool {
        true
    }
}
