//! A batch inference engine: a label or an LLM's text for every photo or row.
//!
//! A [`Dataset`] is a source and a list of steps. Running it streams the rows through a pool of model actors, on
//! the CPU or on GPUs, and gives one result for each row, in input order and in flat memory.
//!
//! ```no_run
//! use forebay::{Classify, Dataset, RunOptions};
//!
//! let stats = Dataset::read_images("photos/")
//!     .classify(Classify { top_k: 5, ..Classify::default() })
//!     .filter("score < 0.5")
//!     .write("unsure.parquet", &RunOptions::default())?;
//! println!("{} photos, of which {} failed", stats.rows, stats.failed_rows);
//! # Ok::<(), forebay::Error>(())
//! ```
//!
//! A bad row gets nulls and a reason in its `error` column, and the job goes on. Finished work is journalled, so a
//! job that was killed does only what is left when it is run again. To run a model of your own in the same way,
//! implement [`Model`] with the parts in [`engine`].

// The command line uses only the public API, under the name that any other program would.
extern crate self as forebay;

mod bench;
#[doc(hidden)]
pub mod cli;
mod dataset;
pub mod engine;
mod error;
pub mod io;
mod pipeline;
mod prompt;
mod report;
mod system;
mod tasks;

pub use arrow;
pub use bench::{Bench, BenchReport, BenchTask, StageRate};
pub use dataset::{
    Aggregate, Batches, Cancel, Dataset, Expr, Fit, FitReport, GroupBy, Join, JoinKind, Melt, Observer, Partitioning,
    Progress, Resample, Resources, Rolling, RunOptions, Search, SortKey, Sql, Statistic, Stats, Value, Window, col,
    lit,
};
pub use dataset::{Cluster, Fault, Gives, Glance, Map, Resident, Workers, serve};
pub use engine::{MaxErrors, StageStats};
pub use error::{Error, Result};
pub use forebay_models::{BackendKind, DeviceChoice, Download, Precision, Simd};
pub use io::{
    Ancestor, Artifact, ColumnType, Compression, CsvOptions, Format, IcebergField, IcebergTable, IcebergWrite, Origin,
    Shard, Source, Store, WriteOptions,
};
pub use pipeline::{Choice, Outcome, Pipeline, Python};
pub use prompt::Error as PromptError;
pub use report::{ClassScores, Report, ReportOptions};
pub use tasks::{Batch, Classify, Embed, Generate, Loaded, Loading, Model, ModelOptions, pull};

/// The manual's Rust, which `cargo test` compiles.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../docs/embeddings.md")]
    struct Embeddings;
    #[doc = include_str!("../docs/rust.md")]
    struct Rust;
    #[doc = include_str!("../docs/structured.md")]
    struct Structured;
    #[doc = include_str!("../docs/tables.md")]
    struct Tables;
}
