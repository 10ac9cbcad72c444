//! `forebay run`.

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use forebay::{Choice, Outcome, Pipeline, Result, RunOptions};

use super::report::Reporter;
use super::signals::Signals;
use super::store::{grid, rows};
use super::{DONE_WITH_FAILED_ROWS, values};

/// Run the steps of a pipeline that are not up to date
#[derive(clap::Args)]
#[command(after_help = "\
Each output becomes a new version in the artifact store. After a failure, the same command resumes.

Examples:
  forebay run pipeline.toml
  forebay run pipeline.toml --param day=2024-03-02 --dry-run
  forebay run pipeline.toml topics --force")]
pub(super) struct Arguments {
    /// A TOML file of steps
    #[arg(value_name = "PIPELINE")]
    file: PathBuf,
    /// Only these steps, and those that they read
    #[arg(value_name = "STEP")]
    steps: Vec<String>,
    /// Give a parameter another value than its default
    #[arg(short, long = "param", value_name = "NAME=VALUE", value_parser = param)]
    params: Vec<(String, String)>,
    /// Run the named steps, or all, even if they are up to date
    #[arg(long)]
    force: bool,
    /// Check the pipeline and say what would run
    #[arg(long)]
    dry_run: bool,
    /// The most data in flight, such as 2GB [default: a quarter of the memory]
    #[arg(long, value_name = "SIZE", value_parser = values::memory)]
    memory_limit: Option<usize>,
    /// The folder for temporary files [default: the system's]
    #[arg(long, value_name = "DIR")]
    spill_dir: Option<PathBuf>,
    /// Keep models' answers in this folder, so that a step whose input has grown computes only the new rows
    #[arg(long, value_name = "DIR")]
    journal: Option<PathBuf>,
    /// Print JSON in place of the summary
    #[arg(long)]
    json: bool,
}

fn param(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.into(), value.into())).ok_or("give NAME=VALUE")
}

impl Arguments {
    pub(super) fn run(self, reporter: &Arc<Reporter>, signals: &Signals) -> Result<ExitCode> {
        let Self { steps, force, dry_run, memory_limit, spill_dir, journal, .. } = self;
        let options = RunOptions { memory_limit, spill_dir, journal, ..super::watched(reporter, signals)? };
        let pipeline = Pipeline::read(&self.file, &self.params, &options.cancel)?;
        let outcomes = pipeline.run(&Choice { steps, force, dry_run }, &options)?;
        reporter.clear();
        super::print::show(self.json, &outcomes, || summary(&outcomes))?;
        let has_failed_rows =
            outcomes.iter().flat_map(|outcome| &outcome.artifacts).any(|it| it.origin.failed_rows > 0);
        Ok(if has_failed_rows { DONE_WITH_FAILED_ROWS.into() } else { ExitCode::SUCCESS })
    }
}

fn summary(outcomes: &[Outcome]) -> String {
    let mut lines = Vec::new();
    for Outcome { step, ran, artifacts, .. } in outcomes {
        if artifacts.is_empty() {
            lines.push(vec![step.clone(), "would run".into()]);
        }
        let state = if *ran { "ran" } else { "up to date" };
        lines.extend(artifacts.iter().map(|it| vec![step.clone(), state.into(), it.address.clone(), rows(it)]));
    }
    grid(lines)
}
