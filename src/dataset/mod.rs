//! The public API: a [`Dataset`] is a source and a list of steps, and does nothing until it is run.
//!
//! Running it lowers the steps to a DataFusion plan ([`lower`]), in which a model is one more operator
//! ([`inference`]). A [`job`] loads the models, pulls the plan's batches and looks after the journal.

mod condition;
mod inference;
mod job;
mod journal_folder;
mod lower;
mod options;
mod plan;
mod stats;
mod system;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use serde::{Deserialize, Serialize};

pub use self::job::Batches;
use self::job::Job;
pub use self::options::{Cancel, Observer, Progress, RunOptions};
use self::plan::Plan;
pub use self::stats::Stats;
use crate::Result;
use crate::io::{CsvOptions, Format, Output, Source};
use crate::tasks::{Classify, Generate, Model};

/// Rows that are yet to be computed: a source and the steps to apply to it.
///
/// Building one is free and cannot fail, and it serialises with serde. The methods that run it block, so async
/// code calls them from `spawn_blocking`. Rows stay in input order unless a step sorts them.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[must_use = "a dataset does nothing until it is written, collected or streamed"]
pub struct Dataset {
    source: Source,
    steps: Vec<Step>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Step {
    Filter(String),
    Select(Vec<String>),
    Limit(usize),
    Sort(Vec<SortKey>),
    Classify(Arc<Classify>),
    Generate(Arc<Generate>),
    #[serde(skip)]
    Infer(Arc<dyn Model>),
}

/// A column to sort by.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SortKey {
    /// The column's name, as it is written.
    pub column: String,
    /// Whether the largest value comes first.
    pub descending: bool,
    /// Whether nulls come before every value.
    pub nulls_first: bool,
}

impl SortKey {
    /// The smallest value first, and nulls last.
    pub fn ascending(column: impl Into<String>) -> Self {
        Self { column: column.into(), descending: false, nulls_first: false }
    }

    /// The largest value first, and nulls last.
    pub fn descending(column: impl Into<String>) -> Self {
        Self { descending: true, ..Self::ascending(column) }
    }
}

impl Dataset {
    /// Reads any source, such as several inputs at once.
    pub fn read(source: Source) -> Self {
        Self { source, steps: Vec::new() }
    }

    /// Lists the photos of a file, folder or glob, as the columns `path` and `class`.
    pub fn read_images(input: impl Into<String>) -> Self {
        Self::read(Source::Images { inputs: vec![input.into()] })
    }

    /// Reads the CSV files of a file, folder or glob.
    pub fn read_csv(input: impl Into<String>, options: CsvOptions) -> Self {
        Self::read_table(input.into(), Format::Csv, options)
    }

    /// Reads the Parquet files of a file, folder or glob.
    pub fn read_parquet(input: impl Into<String>) -> Self {
        Self::read_table(input.into(), Format::Parquet, CsvOptions::default())
    }

    /// Reads the JSON Lines files of a file, folder or glob.
    pub fn read_json(input: impl Into<String>) -> Self {
        Self::read_table(input.into(), Format::JsonLines, CsvOptions::default())
    }

    fn read_table(input: String, format: Format, csv: CsvOptions) -> Self {
        Self::read(Source::Table { inputs: vec![input], format: Some(format), csv })
    }

    /// Keeps the rows for which a SQL condition is true. After a model, a condition on the model's input is
    /// applied before it.
    pub fn filter(self, condition: impl Into<String>) -> Self {
        self.then(Step::Filter(condition.into()))
    }

    /// Keeps these columns, in this order.
    pub fn select(self, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.then(Step::Select(columns.into_iter().map(Into::into).collect()))
    }

    /// Keeps the first rows. After a model, only those reach it.
    pub fn limit(self, rows: usize) -> Self {
        self.then(Step::Limit(rows))
    }

    /// Sorts the rows, keeping ties in their order. It spills to disk to stay within the memory limit.
    pub fn sort(self, keys: impl IntoIterator<Item = SortKey>) -> Self {
        self.then(Step::Sort(keys.into_iter().collect()))
    }

    /// Labels each row's photo.
    pub fn classify(self, task: Classify) -> Self {
        self.then(Step::Classify(Arc::new(task)))
    }

    /// Has a language model answer a prompt for each row.
    pub fn generate(self, task: Generate) -> Self {
        self.then(Step::Generate(Arc::new(task)))
    }

    /// Runs a model of your own in the engine. The dataset can then no longer be serialised.
    pub fn infer(self, model: impl Model + 'static) -> Self {
        self.then(Step::Infer(Arc::new(model)))
    }

    fn then(mut self, step: Step) -> Self {
        self.steps.push(step);
        self
    }

    /// The columns of the result. This reads the input as far as its types need, and loads no model.
    pub fn schema(&self) -> Result<SchemaRef> {
        Ok(Plan::new(self, &RunOptions::default())?.schema())
    }

    /// Runs the job into one file, in the format of its extension, or into a folder of Parquet parts if `target`
    /// ends in `/`. The output appears whole or not at all.
    pub fn write(&self, target: &str, options: &RunOptions) -> Result<Stats> {
        self.source.check_outside(target.as_ref())?;
        let plan = Plan::new(self, options)?;
        let output = Output::prepare(target, options.overwrite, &|path| plan.reads(path))?;
        Job::start(plan, output.path(), options)?.write(output)
    }

    /// Runs the job into standard output: a table on a terminal, and CSV otherwise.
    pub fn print(&self, options: &RunOptions) -> Result<Stats> {
        Job::start(Plan::new(self, options)?, None, options)?.write(Output::stdout())
    }

    /// Starts the job, and yields its rows as they are finished. Dropping the iterator stops the job.
    pub fn stream(&self, options: &RunOptions) -> Result<Batches> {
        Ok(Batches::new(Job::start(Plan::new(self, options)?, None, options)?))
    }

    /// Runs the job into memory.
    pub fn collect(&self, options: &RunOptions) -> Result<Vec<RecordBatch>> {
        self.stream(options)?.collect()
    }
}
