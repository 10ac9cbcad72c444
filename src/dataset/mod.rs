//! The public API: a [`Dataset`] is an input and a list of steps, and does nothing until it is run.
//!
//! ```text
//! Dataset ─lower─▶ Frame ─optimise─▶ Plan ─▶ Job ─▶ batches
//! input, steps     a logical plan    physical       loads the models, keeps the journal
//! ```
//!
//! Each family of steps, with its builders and its lowering, is a module of [`ops`]. A model is one more operator
//! of the plan ([`inference`]). Rows travel as one ordered stream, which the operators of [`physical`] keep so.

mod artifact;
mod batch;
mod classes;
mod cluster;
mod embeddings;
mod exact;
mod expr;
mod frame;
mod glance;
mod iceberg;
mod inference;
mod input;
mod job;
mod journal_folder;
mod length;
mod look;
mod lower;
mod memory;
mod named;
mod node;
mod ops;
mod options;
mod physical;
mod plan;
mod pledge;
mod report;
mod run;
mod session;
mod shard;
mod sql;
mod stage;
mod stats;
mod step;
#[cfg(test)]
mod tests;
mod trial;
mod user;
mod windows;
mod write;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use self::cluster::{Cluster, Resident, serve};
pub use self::embeddings::{Fit, FitReport, Search};
pub use self::expr::{Expr, Value, col, lit};
pub use self::glance::Glance;
use self::input::Input;
pub use self::job::Batches;
pub(crate) use self::named::Named;
pub use self::ops::{
    Aggregate, GroupBy, Join, JoinKind, Melt, Partitioning, Resample, Rolling, SortKey, Statistic, Window,
};
pub use self::options::{Cancel, Observer, Progress, Resources, RunOptions};
pub use self::sql::Sql;
pub use self::stats::Stats;
use self::step::Step;
pub use self::user::{Fault, Gives, Map, Workers};
use crate::io::{CsvOptions, Format, Source};
use crate::tasks::{Classify, Embed, Generate, Model};

/// Rows that are yet to be computed: a source and the steps to apply to it.
///
/// Building one is free and cannot fail, and it serialises with serde. The methods that run it block, so async
/// code calls them from `spawn_blocking`. Rows stay in input order unless a step sorts them.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[must_use = "a dataset does nothing until it is written, collected or streamed"]
pub struct Dataset {
    source: Input,
    steps: Vec<Step>,
}

impl Dataset {
    fn new(source: Input) -> Self {
        Self { source, steps: Vec::new() }
    }

    /// Reads any source, such as several inputs at once.
    pub fn read(source: Source) -> Self {
        Self::new(Input::Files(source))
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

    /// Labels each row's photo.
    pub fn classify(self, task: Classify) -> Self {
        self.then(Step::Classify(Arc::new(task)))
    }

    /// Embeds each row's photo or text.
    pub fn embed(self, task: Embed) -> Self {
        self.then(Step::Embed(Arc::new(task)))
    }

    /// Has a language model answer a prompt for each row.
    pub fn generate(self, task: Generate) -> Self {
        self.then(Step::Generate(Arc::new(task)))
    }

    /// Runs a model of your own in the engine. The dataset can then no longer be serialised.
    pub fn infer(self, model: impl Model + 'static) -> Self {
        self.infer_shared(Arc::new(model))
    }

    pub(crate) fn infer_shared(self, model: Arc<dyn Model>) -> Self {
        self.then(Step::Infer(model))
    }

    fn then(mut self, step: Step) -> Self {
        self.steps.push(step);
        self
    }
}
