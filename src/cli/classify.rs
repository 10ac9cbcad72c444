//! `forebay classify`.

use std::process::ExitCode;
use std::sync::Arc;

use forebay::{Classify, Dataset, Embed, Result};

use super::job::JobFlags;
use super::report::Reporter;
use super::signals::Signals;
use super::table::TableFlags;
use super::values;

/// Label photos with an image classifier, or with labels of your own
#[derive(clap::Args)]
#[command(
    mut_group("table_flags", |group| group.requires("image_column")),
    after_help = "\
It adds the columns label, label_id, score, top_k (if K is above 1) and error.

Examples:
  forebay classify photos/ -o labels.parquet
  forebay classify 'photos/**/*.jpg' --top-k 5 --where 'score < 0.5'
  forebay classify photos/ --labels beagle,pug,boxer
  forebay classify products.csv --image-column photo -o labelled.csv"
)]
pub(super) struct Arguments {
    /// Photos: files, folders or globs. With --image-column, tables
    #[arg(value_name = "INPUT", required = true)]
    inputs: Vec<String>,
    #[arg(short, long, help = format!(
        "A Hugging Face name, NAME@REVISION, or a folder, such as one that fit saved [default: {}; with --labels, {}]",
        Classify::default().model,
        Embed::IMAGE_MODEL
    ))]
    model: Option<String>,
    /// Choose among these labels, with no training. With no list, among the names of the photos' folders
    #[arg(long, value_name = "A,B", num_args = 0..=1, value_delimiter = ',')]
    labels: Option<Vec<String>>,
    /// The text that stands for each label [default: 'This is a photo of {}.']
    #[arg(long, value_name = "TEXT", requires = "labels")]
    label_template: Option<String>,
    /// Read INPUT as a table in which this column holds each photo's path or bytes
    #[arg(long, value_name = "COLUMN")]
    image_column: Option<String>,
    /// List this many of the likeliest labels
    #[arg(long, value_name = "K", default_value_t = Classify::default().top_k, value_parser = values::at_least_one)]
    top_k: usize,
    #[command(flatten)]
    job: JobFlags,
    #[command(flatten)]
    table: TableFlags,
}

impl Arguments {
    pub(super) fn run(self, reporter: &Arc<Reporter>, signals: &Signals) -> Result<ExitCode> {
        let source = self.table.photos_unless(self.image_column.is_some(), self.inputs);
        let usual = self
            .labels
            .map_or_else(Classify::default, |labels| Classify::zero_shot(labels.iter().map(|label| label.trim())));
        let task = Classify {
            model: self.model.unwrap_or(usual.model),
            image_column: self.image_column.unwrap_or(usual.image_column),
            top_k: self.top_k,
            labels: usual.labels,
            label_template: self.label_template,
            options: self.job.model_options(),
        };
        self.job.run(source, Dataset::classify, task, reporter, signals)
    }
}
