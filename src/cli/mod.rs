//! Flags in; progress, a summary and an exit code out. Each command builds a `Dataset` and runs it.
//!
//! It is public for the Python package, which installs the command and shares its progress bar and its spellings.

mod batch;
mod bench;
mod classify;
mod completions;
mod embed;
mod fit;
mod generate;
mod job;
mod page;
mod print;
mod pull;
mod report;
mod run;
mod search;
mod signals;
mod sql;
mod store;
mod table;
mod values;
mod write;

use std::ffi::OsString;
use std::process::ExitCode;
use std::sync::Arc;

use clap::{Parser, Subcommand};
use forebay::{Error, Result, RunOptions};

pub use self::report::Reporter;
use self::signals::Signals;
pub use self::values::{bytes, memory, probability, temperature};

const FAILED: u8 = 1;
const DONE_WITH_FAILED_ROWS: u8 = 3;

/// Batch inference: a label, an embedding or an LLM's text for every photo or row.
#[derive(Parser)]
#[command(
    name = "forebay",
    version,
    max_term_width = 110,
    after_help = "\
Examples:
  forebay classify photos/ -o labels.parquet
  forebay generate reviews.csv --prompt 'Summarise this review: {text}' \\
      -o summaries.csv

Exit codes: 0 done; 3 done, with failed rows; 1 failed; 2 wrong usage; 128 + N after signal N."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Classify(classify::Arguments),
    Embed(embed::Arguments),
    Search(search::Arguments),
    Fit(fit::Arguments),
    Generate(generate::Arguments),
    Sql(sql::Arguments),
    Report(page::Arguments),
    Batch(batch::Arguments),
    Run(run::Arguments),
    Store(store::Arguments),
    Pull(pull::Arguments),
    Bench(bench::Arguments),
    Completions(completions::Arguments),
}

/// The options of a run that shows its progress, and that a signal stops.
fn watched(reporter: &Arc<Reporter>, signals: &Signals) -> Result<RunOptions> {
    Ok(RunOptions { observer: Some(reporter.observer()), cancel: signals.watch()?, ..RunOptions::default() })
}

/// Runs the `forebay` command. The first argument is the program's name.
pub fn run(arguments: impl IntoIterator<Item = OsString>) -> ExitCode {
    let command = Cli::parse_from(arguments).command;
    let reporter = Arc::new(Reporter::default());
    let signals = Signals::default();
    let outcome: Result<ExitCode> = match command {
        Command::Classify(arguments) => arguments.run(&reporter, &signals),
        Command::Embed(arguments) => arguments.run(&reporter, &signals),
        Command::Search(arguments) => arguments.run(&reporter, &signals),
        Command::Fit(arguments) => arguments.run(&reporter, &signals),
        Command::Generate(arguments) => arguments.run(&reporter, &signals),
        Command::Sql(arguments) => arguments.run(&reporter, &signals),
        Command::Report(arguments) => arguments.run(&reporter, &signals),
        Command::Batch(arguments) => arguments.run(&reporter, &signals),
        Command::Run(arguments) => arguments.run(&reporter, &signals),
        Command::Store(arguments) => arguments.run(),
        Command::Pull(arguments) => arguments.run(&reporter),
        Command::Bench(arguments) => arguments.run(&reporter, &signals),
        Command::Completions(arguments) => arguments.run(),
    };
    match outcome {
        Ok(code) => code,
        Err(error) if error.is_closed_pipe() => {
            reporter.clear();
            ExitCode::SUCCESS
        }
        Err(error) => {
            reporter.stopped(&error);
            let by_signal = signals.exit_code().filter(|_| matches!(error, Error::Cancelled));
            by_signal.unwrap_or(FAILED).into()
        }
    }
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn the_flags_are_consistent() {
        Cli::command().debug_assert();
    }
}
