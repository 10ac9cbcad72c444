//! `forebay search`.

use std::process::ExitCode;
use std::sync::Arc;

use clap::ArgGroup;
use forebay::{Dataset, ModelOptions, Result, RunOptions, Search, Source};

use super::job::ModelFlags;
use super::report::Reporter;
use super::signals::Signals;
use super::values;

/// Find the rows of an embeddings file that are nearest to a photo or a sentence
#[derive(clap::Args)]
#[command(
    group(ArgGroup::new("query").required(true).args(["image", "text"])),
    mut_arg("actors", |flag| flag.hide(true)),
    mut_arg("batch_size", |flag| flag.hide(true)),
    after_help = "\
The search is exact. It gives the nearest rows first, without their embeddings, and adds their cosine as score.

Examples:
  forebay search photos.parquet --text 'a dog in the snow'
  forebay search photos.parquet --image rex.jpg --top-k 5 \\
      --where \"class <> 'beagle'\""
)]
pub(super) struct Arguments {
    #[command(flatten)]
    embeddings: EmbeddingFlags,
    /// The photo to look for
    #[arg(long, value_name = "FILE")]
    image: Option<String>,
    /// The text to look for
    #[arg(long, allow_hyphen_values = true)]
    text: Option<String>,
    /// How many rows to give
    #[arg(long, value_name = "K", default_value_t = Search::default().top_k, value_parser = values::at_least_one)]
    top_k: usize,
    /// A file for the rows. Without it, a terminal gets a table and a pipe gets CSV
    #[arg(short, long, value_name = "OUT")]
    output: Option<String>,
    /// Replace OUT if it exists
    #[arg(long)]
    overwrite: bool,
    /// Keep only these columns, and the score
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    select: Vec<String>,
    /// Put this before the name of the score column
    #[arg(long, value_name = "TEXT")]
    prefix: Option<String>,
    #[command(flatten)]
    running: ModelFlags,
}

/// The embeddings that a command reads.
#[derive(clap::Args)]
pub(super) struct EmbeddingFlags {
    /// What forebay embed wrote: files, folders or globs
    #[arg(value_name = "EMBEDDINGS", required = true)]
    inputs: Vec<String>,
    /// Use only the rows for which this SQL condition holds
    #[arg(long = "where", value_name = "SQL")]
    condition: Option<String>,
    /// The column of embeddings [default: embedding, or the only one that records a model]
    #[arg(long, value_name = "COLUMN")]
    pub(super) embedding_column: Option<String>,
    /// The model that made the embeddings [default: the one that they record]
    #[arg(short, long)]
    pub(super) model: Option<String>,
}

impl EmbeddingFlags {
    pub(super) fn dataset(&self) -> Dataset {
        let all = Dataset::read(Source::Table { inputs: self.inputs.clone(), format: None, csv: Default::default() });
        self.condition.iter().fold(all, |rows, condition| rows.filter(condition.as_str()))
    }
}

impl Arguments {
    pub(super) fn run(self, reporter: &Arc<Reporter>, signals: &Signals) -> Result<ExitCode> {
        let (dataset, prefix) = (self.embeddings.dataset(), self.prefix.unwrap_or_default());
        let score = format!("{prefix}score");
        let search = Search {
            image: self.image,
            text: self.text,
            top_k: self.top_k,
            embedding_column: self.embeddings.embedding_column,
            model: self.embeddings.model,
            options: ModelOptions { prefix, ..self.running.options() },
        };
        let options = RunOptions { overwrite: self.overwrite, ..super::watched(reporter, signals)? };
        let mut nearest = dataset.search(&search, &options)?;
        if !self.select.is_empty() {
            nearest = nearest.select(self.select.iter().chain((!self.select.contains(&score)).then_some(&score)));
        }
        match &self.output {
            Some(target) => nearest.write(target, &options)?,
            None => nearest.print(&options)?,
        };
        reporter.clear();
        Ok(ExitCode::SUCCESS)
    }
}
