//! `forebay generate`.

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use clap::ArgGroup;
use clap::builder::NonEmptyStringValueParser;
use forebay::{Dataset, Generate, Model, Result};

use super::job::JobFlags;
use super::report::Reporter;
use super::signals::Signals;
use super::table::TableFlags;
use super::values;

/// Have a language model answer a prompt for each row of a table
#[derive(clap::Args)]
#[command(
    group(ArgGroup::new("any_prompt").required(true).args(["prompt", "prompt_file"])),
    after_help = "\
It adds the columns response, finish_reason, prompt_tokens, output_tokens and error.

Examples:
  forebay generate reviews.csv --prompt 'Summarise this review: {text}' -o summaries.csv
  forebay generate payments.csv --prompt-file describe.prompt --examples describe-examples.csv \\
      --max-tokens 48 --where \"state = 'Texas'\" -o described.parquet"
)]
pub(super) struct Arguments {
    /// Tables: files, folders or globs
    #[arg(value_name = "INPUT", required = true)]
    inputs: Vec<String>,
    /// A Hugging Face name, NAME@REVISION, or a folder
    #[arg(short, long, default_value_t = Generate::default().model)]
    model: String,
    /// Names columns as Python's str.format does: {state}, {amount:.2f}, {date:%B %Y}
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    prompt: Option<String>,
    /// Read the prompt from a file
    #[arg(long, value_name = "FILE")]
    prompt_file: Option<PathBuf>,
    /// A table with the prompt's columns and a response column. The model sees its rows first, as a conversation
    #[arg(long, value_name = "TABLE")]
    examples: Option<String>,
    /// The system message
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    system: Option<String>,
    /// Give the model the prompt alone, without its chat template
    #[arg(long, conflicts_with_all = ["examples", "system"])]
    raw: bool,
    /// The most tokens in an answer
    #[arg(long, value_name = "N", default_value_t = Generate::default().max_tokens, value_parser = values::at_least_one)]
    max_tokens: usize,
    /// 0 takes the likeliest token; more draws tokens at random
    #[arg(long, value_name = "T", default_value_t = Generate::default().temperature, value_parser = values::temperature)]
    temperature: f32,
    /// Draw only from the likeliest tokens that hold this much of the probability
    #[arg(long, value_name = "P", default_value_t = Generate::default().top_p, value_parser = values::probability)]
    top_p: f32,
    /// The same seed draws the same answers
    #[arg(long, value_name = "N", default_value_t = Generate::default().seed)]
    seed: u64,
    /// End an answer before this text. May be given several times
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, value_parser = NonEmptyStringValueParser::new())]
    stop: Vec<String>,
    /// The KV cache of each actor, such as 4GB [default: to suit the batch and the device]
    #[arg(long, value_name = "SIZE", value_parser = values::bytes, help_heading = "Running")]
    kv_cache: Option<usize>,
    #[command(flatten)]
    job: JobFlags,
    #[command(flatten)]
    table: TableFlags,
}

impl Arguments {
    pub(super) fn run(self, reporter: &Arc<Reporter>, signals: &Signals) -> Result<ExitCode> {
        let from_file = self.prompt_file.as_deref().map(Generate::read_prompt).transpose()?;
        let task = Generate {
            model: self.model,
            prompt: from_file.or(self.prompt).unwrap_or_default(),
            examples: self.examples,
            system: self.system,
            raw: self.raw,
            max_tokens: self.max_tokens,
            temperature: self.temperature,
            top_p: self.top_p,
            seed: self.seed,
            stop: self.stop,
            kv_cache_bytes: self.kv_cache,
            options: self.job.model_options(),
        };
        let added = task.added_fields();
        self.job.run(Dataset::read(self.table.source(self.inputs)).generate(task), &added, reporter, signals)
    }
}
