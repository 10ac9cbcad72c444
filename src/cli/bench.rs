//! `forebay bench`.

use std::process::ExitCode;
use std::sync::Arc;

use forebay::{Bench, BenchReport, BenchTask, Classify, Embed, Generate, Result};

use super::DONE_WITH_FAILED_ROWS;
use super::generate::PromptFlags;
use super::job::ModelFlags;
use super::report::Reporter;
use super::signals::Signals;
use super::values;

/// Measure a task on this machine: the whole job, each stage alone, and which stage limits it
#[derive(clap::Args)]
#[command(after_help = "\
With no INPUT, the rows are synthetic. A model named random:NAME has random weights and needs no network. NAME is \
resnet-50, vit-b16, siglip-b16, clip-b32, dinov2-s14, minilm-l6, bert-base, smollm2-135m, smollm2-1.7b, qwen3-8b, \
or a folder that holds a model's config.json.

Examples:
  forebay bench classify photos/
  forebay bench generate -m random:qwen3-8b --json")]
pub(super) struct Arguments {
    #[command(subcommand)]
    task: Task,
}

#[derive(clap::Subcommand)]
enum Task {
    /// Measure labelling photos
    #[command(after_help = "\
Examples:
  forebay bench classify photos/
  forebay bench classify -m random:vit-b16")]
    Classify {
        /// Photos: files, folders or globs [default: synthetic JPEG files of ImageNet's size]
        #[arg(value_name = "INPUT")]
        inputs: Vec<String>,
        /// A Hugging Face name, a folder, or random:NAME (resnet-50, vit-b16 or a folder) for random weights
        #[arg(short, long, default_value_t = Classify::default().model)]
        model: String,
        #[command(flatten)]
        flags: Flags,
    },
    /// Measure embedding photos or texts
    #[command(after_help = "\
Examples:
  forebay bench embed photos/
  forebay bench embed --text-column text -m random:minilm-l6")]
    Embed {
        /// Photos or, with --text-column, tables [default: synthetic JPEG files, or texts of 4 to 250 tokens]
        #[arg(value_name = "INPUT")]
        inputs: Vec<String>,
        /// A Hugging Face name, a folder, or random:NAME (siglip-b16, clip-b32, dinov2-s14, minilm-l6, bert-base or a
        /// folder) for random weights [default: as for forebay embed]
        #[arg(short, long)]
        model: Option<String>,
        /// Embed the texts in this column
        #[arg(long, value_name = "COLUMN")]
        text_column: Option<String>,
        #[command(flatten)]
        flags: Flags,
    },
    /// Measure answering prompts
    #[command(after_help = "\
Examples:
  forebay bench generate -m random:qwen3-8b --json
  forebay bench generate payments.csv --prompt-file describe.prompt \\
      --max-tokens 48")]
    #[command(group(clap::ArgGroup::new("about_inputs").args(["prompt", "prompt_file", "examples", "system"]).multiple(true).requires("inputs")))]
    #[command(mut_arg("max_tokens", |flag| {
        flag.default_value("26").help("The most tokens in an answer. With random weights, every answer has this many")
    }))]
    Generate {
        /// Tables: files, folders or globs [default: synthetic prompts of 290 tokens, which share 257]
        #[arg(value_name = "INPUT", requires = "any_prompt")]
        inputs: Vec<String>,
        /// A Hugging Face name, a folder, or random:NAME (smollm2-135m, smollm2-1.7b, qwen3-8b or a folder) for
        /// random weights
        #[arg(short, long, default_value_t = Generate::default().model)]
        model: String,
        #[command(flatten)]
        prompt: Box<PromptFlags>,
        #[command(flatten)]
        flags: Flags,
    },
}

#[derive(clap::Args)]
struct Flags {
    /// The most rows to run [default: 256 on a CPU, 65,536 for each GPU]
    #[arg(long, value_name = "N", value_parser = values::at_least_one)]
    rows: Option<usize>,
    /// Print JSON in place of the table
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    model: ModelFlags,
}

impl Arguments {
    pub(super) fn run(self, reporter: &Arc<Reporter>, signals: &Signals) -> Result<ExitCode> {
        let (task, inputs, flags) = match self.task {
            Task::Classify { inputs, model, flags } => {
                let task = Classify { model, options: flags.model.options(), ..Classify::default() };
                (BenchTask::Classify(task), inputs, flags)
            }
            Task::Embed { inputs, model, text_column, flags } => {
                let task = Embed { model, text_column, options: flags.model.options(), ..Embed::default() };
                (BenchTask::Embed(task), inputs, flags)
            }
            Task::Generate { inputs, model, prompt, flags } => {
                (BenchTask::Generate(prompt.task(model, flags.model.options())?), inputs, flags)
            }
        };
        let report = Bench { task, inputs, rows: flags.rows }.run(&super::watched(reporter, signals)?)?;
        reporter.clear();
        super::print::show(flags.json, &report, || table(&report))?;
        Ok(if report.job.failed_rows > 0 { DONE_WITH_FAILED_ROWS.into() } else { ExitCode::SUCCESS })
    }
}

fn table(report: &BenchReport) -> String {
    let job = &report.job;
    let [device, precision] = [&job.device, &job.precision].map(|text| text.as_deref().unwrap_or_default());
    let row = |[name, threads, rate, busy]: [&str; 4]| format!("{name:<12}{threads:>8}{rate:>15}{busy:>14}");
    let mut lines = vec![
        format!("{} on {device} at {precision}: {} rows, {} failed\n", report.model, job.rows, job.failed_rows),
        row(["stage", "threads", "rows/s alone", "busy in job"]),
    ];
    lines.extend(report.stages.iter().map(|stage| {
        let (rate, busy) = (format!("{:.1}", stage.rows_per_second_alone), format!("{:.0}%", 100.0 * stage.busy));
        row([&stage.name, &stage.threads.to_string(), &rate, &busy])
    }));
    lines.push(format!("\nwhole job   {:.1} rows/s, in {:.2} s", report.rows_per_second, job.seconds));
    if let Some((output, prompt)) = report.output_tokens_per_second.zip(report.mean_prompt_tokens) {
        lines.push(format!("tokens      {output:.0} output tokens/s, with {prompt:.0} in a prompt"));
    }
    lines.extend(report.gpu_busy.map(|busy| format!("GPU busy    {:.0}%", 100.0 * busy)));
    lines.push(format!("limited by  {}", report.limited_by));
    lines.join("\n")
}
