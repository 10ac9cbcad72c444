//! `forebay generate`.

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use clap::ArgGroup;
use clap::builder::NonEmptyStringValueParser;
use forebay::{Dataset, Generate, ModelOptions, Result};

use super::job::JobFlags;
use super::report::Reporter;
use super::signals::Signals;
use super::table::TableFlags;
use super::values;

/// Have a language model answer a prompt for each row of a table
#[derive(clap::Args)]
#[command(after_help = "\
It adds the columns response, finish_reason, prompt_tokens, output_tokens and error. After response, \
--choices adds score, and --json-schema a column for each top-level field.

Examples:
  forebay generate reviews.csv --prompt 'Summarise this review: {text}' \\
      -o summaries.csv
  forebay generate reviews.csv --choices positive,negative \\
      --prompt 'Is this review positive or negative? {text}'
  forebay generate orders.csv --json-schema order.json \\
      --prompt 'Give the item and price as JSON: {note}'
  forebay generate payments.csv --prompt-file describe.prompt \\
      --examples describe-examples.csv --max-tokens 48 \\
      --where \"state = 'Texas'\" -o described.parquet")]
pub(super) struct Arguments {
    /// Tables: files, folders or globs
    #[arg(value_name = "INPUT", required = true, requires = "any_prompt")]
    inputs: Vec<String>,
    /// A Hugging Face name, NAME@REVISION, or a folder
    #[arg(short, long, default_value_t = Generate::default().model)]
    model: String,
    #[command(flatten)]
    prompt: PromptFlags,
    #[command(flatten)]
    job: JobFlags,
    #[command(flatten)]
    table: TableFlags,
}

/// What the model is asked, and how it answers. A command's inputs require the group `any_prompt`.
#[derive(clap::Args)]
#[command(group(ArgGroup::new("any_prompt").args(["prompt", "prompt_file"])))]
pub(super) struct PromptFlags {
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
    /// Each answer is exactly one of these, with a score
    #[arg(long, value_name = "A,B,C", value_delimiter = ',', allow_hyphen_values = true, conflicts_with_all = ["json_schema", "stop"])]
    choices: Vec<String>,
    /// Each answer is JSON that fits the schema in this file, and its top-level fields become columns
    #[arg(long, value_name = "FILE", conflicts_with = "stop")]
    json_schema: Option<PathBuf>,
    #[command(flatten)]
    cache: CacheFlag,
}

#[derive(clap::Args)]
pub(super) struct CacheFlag {
    /// The KV cache of each actor, such as 4GB [default: to suit the batch and the device]
    #[arg(long, value_name = "SIZE", value_parser = values::bytes, help_heading = "Running")]
    pub(super) kv_cache: Option<usize>,
}

impl PromptFlags {
    pub(super) fn task(self, model: String, options: ModelOptions) -> Result<Generate> {
        let from_file = self.prompt_file.as_deref().map(Generate::read_prompt).transpose()?;
        Ok(Generate {
            model,
            prompt: from_file.or(self.prompt).unwrap_or_default(),
            examples: self.examples,
            system: self.system,
            raw: self.raw,
            max_tokens: self.max_tokens,
            temperature: self.temperature,
            top_p: self.top_p,
            seed: self.seed,
            stop: self.stop,
            choices: self.choices.iter().map(|choice| choice.trim().into()).collect(),
            json_schema: self.json_schema.as_deref().map(Generate::read_json_schema).transpose()?,
            kv_cache_bytes: self.cache.kv_cache,
            options,
        })
    }
}

impl Arguments {
    pub(super) fn run(self, reporter: &Arc<Reporter>, signals: &Signals) -> Result<ExitCode> {
        let task = self.prompt.task(self.model, self.job.model_options())?;
        self.job.run(self.table.source(self.inputs), Dataset::generate, task, reporter, signals)
    }
}
