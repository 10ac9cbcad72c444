//! `forebay embed`.

use std::process::ExitCode;
use std::sync::Arc;

use clap::ArgGroup;
use forebay::{Dataset, Embed, Result};

use super::job::JobFlags;
use super::report::Reporter;
use super::signals::Signals;
use super::table::TableFlags;

/// Turn photos or texts into vectors, for search and fit
#[derive(clap::Args)]
#[command(
    group(ArgGroup::new("any_column").args(["image_column", "text_column"])),
    mut_group("table_flags", |group| group.requires("any_column")),
    after_help = "\
It adds the columns embedding, of unit length, and error. Parquet and Arrow files record the model.

Examples:
  forebay embed photos/ -o photos.parquet
  forebay embed photos/ -m facebook/dinov2-small -o photos.parquet
  forebay embed reviews.csv --text-column text -o reviews.parquet"
)]
pub(super) struct Arguments {
    /// Photos: files, folders or globs. With --image-column or --text-column, tables
    #[arg(value_name = "INPUT", required = true)]
    inputs: Vec<String>,
    #[arg(short, long, help = format!(
        "A Hugging Face name, NAME@REVISION, or a folder [default: {}; for text, {}]", Embed::IMAGE_MODEL, Embed::TEXT_MODEL
    ))]
    model: Option<String>,
    /// Read INPUT as a table in which this column holds each photo's path or bytes
    #[arg(long, value_name = "COLUMN")]
    image_column: Option<String>,
    /// Read INPUT as a table, and embed the text in this column
    #[arg(long, value_name = "COLUMN")]
    text_column: Option<String>,
    #[command(flatten)]
    job: JobFlags,
    #[command(flatten)]
    table: TableFlags,
}

impl Arguments {
    pub(super) fn run(self, reporter: &Arc<Reporter>, signals: &Signals) -> Result<ExitCode> {
        let Self { inputs, model, image_column, text_column, job, table } = self;
        let source = table.photos_unless(image_column.is_some() || text_column.is_some(), inputs);
        let task = Embed { model, image_column, text_column, options: job.model_options() };
        job.run(source, Dataset::embed, task, reporter, signals)
    }
}
