//! The flags that every model command has, and running the dataset that such a command builds.

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use forebay::{
    BackendKind, Dataset, DeviceChoice, MaxErrors, Model, ModelOptions, Result, RunOptions, Simd, Source, Stats,
};

use super::DONE_WITH_FAILED_ROWS;
use super::report::Reporter;
use super::signals::Signals;
use super::values::{self, PrecisionName};
use super::write::WriteFlags;

const OUTPUT: &str = "Output";
const RUNNING: &str = "Running";

#[derive(clap::Args)]
pub(super) struct JobFlags {
    #[command(flatten)]
    run: RunFlags,
    /// Keep the rows for which this SQL condition holds. One on input columns is applied before the model
    #[arg(long = "where", value_name = "SQL", help_heading = OUTPUT)]
    condition: Option<String>,
    /// Keep only the first N rows
    #[arg(long, value_name = "N", help_heading = OUTPUT)]
    limit: Option<usize>,
    /// Keep only these columns. If none of them is an added column, every added column is kept too
    #[arg(long, value_name = "A,B", value_delimiter = ',', help_heading = OUTPUT)]
    select: Vec<String>,
    /// Put this before the name of each added column
    #[arg(long, value_name = "TEXT", help_heading = OUTPUT)]
    prefix: Option<String>,
}

/// Where the rows go, and what the job may use.
#[derive(clap::Args)]
pub(super) struct RunFlags {
    /// A .parquet, .csv, .jsonl, .arrow or .xlsx file, or a folder of parts if it ends in /, as a path or an s3, gs or
    /// az URL. Without it, a terminal gets a table and a pipe gets CSV
    #[arg(short, long, value_name = "OUT", help_heading = OUTPUT)]
    output: Option<String>,
    #[command(flatten)]
    write: WriteFlags,
    #[command(flatten)]
    pub(super) engine: EngineFlags,
}

/// What a job may replace and use, whatever it writes.
#[derive(clap::Args)]
pub(super) struct EngineFlags {
    /// Replace OUT if it exists
    #[arg(long, help_heading = OUTPUT)]
    overwrite: bool,
    /// Write the run's figures to this file, as JSON
    #[arg(long, value_name = "FILE", help_heading = OUTPUT)]
    stats: Option<PathBuf>,

    #[command(flatten)]
    model: ModelFlags,
    /// The most data in flight, such as 2GB; the model is not counted [default: a quarter of the memory]
    #[arg(long, value_name = "SIZE", value_parser = values::memory, help_heading = RUNNING)]
    memory_limit: Option<usize>,
    /// The folder for temporary files [default: the system's]
    #[arg(long, value_name = "DIR", help_heading = RUNNING)]
    spill_dir: Option<PathBuf>,
    /// Stop when more rows than this have failed [default: stop when 1,000 in a row have]
    #[arg(long, value_name = "N|P%", help_heading = RUNNING)]
    max_errors: Option<MaxErrors>,
    /// Keep finished answers in this folder, for later runs to reuse [default: beside OUT, until the job is done]
    #[arg(long, value_name = "DIR", help_heading = RUNNING)]
    journal: Option<PathBuf>,
}

/// Where and how the model runs.
#[derive(clap::Args)]
pub(super) struct ModelFlags {
    /// auto, cpu, cuda, or a list such as cuda:0,1
    #[arg(long, default_value = "auto", help_heading = RUNNING)]
    device: DeviceChoice,
    /// auto is bf16 where the hardware multiplies it natively, and f32 elsewhere
    #[arg(long, default_value = "auto", help_heading = RUNNING)]
    precision: PrecisionName,
    /// tuned, or reference: the slow, plain code that the tuned kernels are tested against
    #[arg(long, default_value = "tuned", help_heading = RUNNING)]
    backend: BackendKind,
    /// The CPU instructions to use [default: the best that this CPU has]
    #[arg(long, value_name = "NAME", help_heading = RUNNING)]
    simd: Option<Simd>,
    /// Model workers on each device [default: to suit the model and the device]
    #[arg(long, value_name = "N", value_parser = values::at_least_one, help_heading = RUNNING)]
    actors: Option<usize>,
    /// Rows that each actor works on at once [default: to suit the model and the device]
    #[arg(long, value_name = "N", value_parser = values::at_least_one, help_heading = RUNNING)]
    batch_size: Option<usize>,
}

impl ModelFlags {
    pub(super) fn options(&self) -> ModelOptions {
        let Self { backend, simd, actors, batch_size, .. } = *self;
        let (device, precision) = (self.device.clone(), self.precision.into());
        ModelOptions { device, precision, backend, simd, actors, batch_size, ..ModelOptions::default() }
    }
}

impl JobFlags {
    pub(super) fn model_options(&self) -> ModelOptions {
        ModelOptions { prefix: self.prefix.clone().unwrap_or_default(), ..self.run.engine.model_options() }
    }

    /// Runs `task` on the rows of `source`. `step` is the method of a dataset that adds it.
    pub(super) fn run<T: Model>(
        self,
        source: Source,
        step: fn(Dataset, T) -> Dataset,
        task: T,
        reporter: &Arc<Reporter>,
        signals: &Signals,
    ) -> Result<ExitCode> {
        let added = task.added_fields();
        let mut dataset = step(Dataset::read(source), task);
        if let Some(condition) = self.condition {
            dataset = dataset.filter(condition);
        }
        if let Some(rows) = self.limit {
            dataset = dataset.limit(rows);
        }
        if !self.select.is_empty() {
            let names_added = self.select.iter().any(|name| added.find(name).is_some());
            let implied = added.iter().filter(|_| !names_added).map(|field| field.name());
            dataset = dataset.select(self.select.iter().chain(implied));
        }
        self.run.run(&dataset, reporter, signals)
    }
}

impl EngineFlags {
    pub(super) fn model_options(&self) -> ModelOptions {
        ModelOptions { max_errors: self.max_errors, ..self.model.options() }
    }

    pub(super) fn options(&self, reporter: &Arc<Reporter>, signals: &Signals) -> Result<RunOptions> {
        Ok(RunOptions {
            overwrite: self.overwrite,
            memory_limit: self.memory_limit,
            spill_dir: self.spill_dir.clone(),
            journal: self.journal.clone(),
            stats: self.stats.clone(),
            ..super::watched(reporter, signals)?
        })
    }
}

impl RunFlags {
    pub(super) fn run(&self, dataset: &Dataset, reporter: &Arc<Reporter>, signals: &Signals) -> Result<ExitCode> {
        let (target, options) = (self.output.as_deref().unwrap_or("-"), self.engine.options(reporter, signals)?);
        Ok(conclude(&dataset.write_with(target, &self.write.options(), &options)?, target, reporter))
    }
}

/// Sums up a job that has written to `target`, and gives its exit code.
pub(super) fn conclude(stats: &Stats, target: &str, reporter: &Reporter) -> ExitCode {
    reporter.finished(stats, (target != "-").then_some(target));
    if stats.failed_rows > 0 { DONE_WITH_FAILED_ROWS.into() } else { ExitCode::SUCCESS }
}
