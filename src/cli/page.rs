//! `forebay report`.

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use forebay::{Dataset, Report, ReportOptions, Result, RunOptions};

use super::report::Reporter;
use super::signals::Signals;
use super::table::TableFlags;

/// Sum up labels or generated text on one HTML page
#[derive(clap::Args)]
#[command(after_help = "\
Labels get accuracy, precision, recall, F1, a confusion matrix and thumbnails of the mistakes. Text gets samples, \
lengths and finish reasons. Run it from the folder that the job ran in, so that relative paths lead to the photos.

Example:
  forebay classify photos/ --labels -o labels.parquet --stats stats.json
  forebay report labels.parquet --stats stats.json -o report.html")]
pub(super) struct Arguments {
    /// What classify, generate or embed wrote: files, folders or globs
    #[arg(value_name = "RESULTS", required = true)]
    inputs: Vec<String>,
    /// The page to write
    #[arg(short, long, value_name = "FILE", default_value = "report.html")]
    output: String,
    /// Replace FILE if it exists
    #[arg(long)]
    overwrite: bool,
    /// The file that the job's --stats wrote, for a chart of where its time went
    #[arg(long, value_name = "FILE")]
    stats: Option<PathBuf>,
    /// The page's heading
    #[arg(long, value_name = "TEXT")]
    title: Option<String>,
    /// The column of right answers [default: class, if there is one]
    #[arg(long, value_name = "COLUMN")]
    class_column: Option<String>,
    /// The column of each photo's path, URL or bytes [default: path, if there is one]
    #[arg(long, value_name = "COLUMN")]
    image_column: Option<String>,
    /// The job's --prefix
    #[arg(long, value_name = "TEXT")]
    prefix: Option<String>,
    /// Report only on the rows for which this SQL condition holds
    #[arg(long = "where", value_name = "SQL")]
    condition: Option<String>,
    /// Print the figures as JSON in place of the summary
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    table: TableFlags,
}

impl Arguments {
    pub(super) fn run(self, reporter: &Arc<Reporter>, signals: &Signals) -> Result<ExitCode> {
        let Self { title, stats, class_column, image_column, .. } = self;
        let what = ReportOptions { title, stats, class_column, image_column, prefix: self.prefix.unwrap_or_default() };
        let mut dataset = Dataset::read(self.table.source(self.inputs));
        if let Some(condition) = self.condition {
            dataset = dataset.filter(condition);
        }
        let options = RunOptions { overwrite: self.overwrite, ..super::watched(reporter, signals)? };
        let report = dataset.write_report(&self.output, &what, &options)?;
        reporter.clear();
        super::print::show(self.json, &report, || summary(&report, &self.output))?;
        Ok(ExitCode::SUCCESS)
    }
}

fn summary(Report { rows, failed_rows, accuracy, .. }: &Report, page: &str) -> String {
    let accuracy = accuracy.map(|accuracy| format!(" Accuracy: {:.2}%.", 100.0 * accuracy)).unwrap_or_default();
    format!("Wrote {page}. Rows: {rows}, of which {failed_rows} failed.{accuracy}")
}
