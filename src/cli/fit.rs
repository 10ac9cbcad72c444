//! `forebay fit`.

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use forebay::{Fit, FitReport, Result, RunOptions};

use super::report::Reporter;
use super::search::EmbeddingFlags;
use super::signals::Signals;

/// Train a classifier of your own on the embeddings of labelled photos
#[derive(clap::Args)]
#[command(after_help = "\
It fits a linear head, prints its accuracy on held-out rows, then trains on every row and saves the result.

Example:
  forebay embed train/ -o train.parquet
  forebay fit train.parquet -o breeds
  forebay classify test/ -m breeds -o labels.parquet")]
pub(super) struct Arguments {
    #[command(flatten)]
    embeddings: EmbeddingFlags,
    /// The folder to save the model in, which classify -m takes
    #[arg(short, long, value_name = "MODEL_DIR")]
    output: String,
    /// Replace a fitted model in MODEL_DIR
    #[arg(long)]
    overwrite: bool,
    /// The column of classes
    #[arg(long, value_name = "COLUMN", default_value_t = Fit::default().class_column)]
    class_column: String,
    /// The share of each class to measure accuracy on
    #[arg(long, value_name = "SHARE", default_value_t = Fit::default().holdout)]
    holdout: f64,
    /// More gives a simpler head, and less confident scores
    #[arg(long, value_name = "X", default_value_t = Fit::default().regularization)]
    regularization: f64,
    /// The folder for a temporary copy of the embeddings [default: the system's]
    #[arg(long, value_name = "DIR")]
    spill_dir: Option<PathBuf>,
    /// Print JSON in place of the summary
    #[arg(long)]
    json: bool,
}

impl Arguments {
    pub(super) fn run(self, reporter: &Arc<Reporter>, signals: &Signals) -> Result<ExitCode> {
        let Self { embeddings, class_column, holdout, regularization, .. } = self;
        let dataset = embeddings.dataset();
        let fit = Fit {
            class_column,
            embedding_column: embeddings.embedding_column,
            model: embeddings.model,
            holdout,
            regularization,
        };
        let options =
            RunOptions { overwrite: self.overwrite, spill_dir: self.spill_dir, ..super::watched(reporter, signals)? };
        let report = dataset.fit(&fit, &self.output, &options)?;
        reporter.clear();
        super::print::show(self.json, &report, || summary(&report, &self.output))?;
        Ok(ExitCode::SUCCESS)
    }
}

fn summary(report: &FitReport, folder: &str) -> String {
    let mut lines =
        vec![format!("Fitted {} classes to {} rows, and saved {folder}.", report.classes.len(), report.rows)];
    if report.skipped_rows > 0 {
        lines.push(format!("Rows left out for having no embedding or no class: {}.", report.skipped_rows));
    }
    lines.push(match report.accuracy {
        Some(accuracy) => format!("Held-out accuracy: {:.2}% of {}.", 100.0 * accuracy, report.held_out_rows),
        None => "Accuracy was not measured: no class has enough rows for --holdout to take one.".into(),
    });
    lines.join("\n")
}
