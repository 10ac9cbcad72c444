//! `forebay batch`.

use std::process::ExitCode;
use std::sync::Arc;

use forebay::{Batch, Result, Shard};

use super::generate::CacheFlag;
use super::job::{EngineFlags, conclude};
use super::report::Reporter;
use super::signals::Signals;
use super::values;

/// Answer a file of chat completions and embeddings in OpenAI's batch format
#[derive(clap::Args)]
#[command(after_help = "\
Each request gets one line of OpenAI's result format, in the same order. One that uses an unsupported parameter \
fails by name, and the job goes on.

Examples:
  forebay batch requests.jsonl -o results.jsonl
  forebay batch requests.jsonl -m HuggingFaceTB/SmolLM2-135M-Instruct \\
      --max-tokens 200 -o results.jsonl")]
pub(super) struct Arguments {
    /// JSON Lines with a request on each line: files, folders, globs or URLs. Or a table in the store
    #[arg(value_name = "REQUESTS", required = true)]
    inputs: Vec<String>,
    /// Answers every chat completion or, in a file with none, every embedding [default: the model that they name]
    #[arg(short, long)]
    model: Option<String>,
    /// Answers every embedding [default: the model that they name]
    #[arg(long, value_name = "MODEL")]
    embedding_model: Option<String>,
    /// The most tokens in the answer to a request that sets no limit
    #[arg(long, value_name = "N", default_value_t = Batch::default().max_tokens, value_parser = values::at_least_one)]
    max_tokens: usize,
    /// With its custom_id, this decides the random numbers of a request that has no seed
    #[arg(long, value_name = "N", default_value_t = Batch::default().seed)]
    seed: u64,
    /// The encoding of a file that is not UTF-8, such as windows-1252
    #[arg(long, value_name = "NAME")]
    encoding: Option<String>,
    /// A .jsonl file, as a path or URL, a folder of parts, or a table in the store [default: standard output]
    #[arg(short, long, value_name = "OUT", help_heading = "Output")]
    output: Option<String>,
    /// Do only shard I of N, counted from zero, into a folder that all N write: one task of a Slurm array
    #[arg(long, value_name = "I/N", requires = "output", help_heading = "Output")]
    shard: Option<Shard>,
    #[command(flatten)]
    engine: EngineFlags,
    #[command(flatten)]
    cache: CacheFlag,
}

impl Arguments {
    pub(super) fn run(self, reporter: &Arc<Reporter>, signals: &Signals) -> Result<ExitCode> {
        let Self { inputs, model, embedding_model, max_tokens, seed, encoding, output, shard, engine, cache } = self;
        let (kv_cache_bytes, options) = (cache.kv_cache, engine.model_options());
        let batch = Batch { model, embedding_model, max_tokens, seed, encoding, shard, kv_cache_bytes, options };
        let target = output.as_deref().unwrap_or("-");
        Ok(conclude(&batch.run(&inputs, target, &engine.options(reporter, signals)?)?, target, reporter))
    }
}
