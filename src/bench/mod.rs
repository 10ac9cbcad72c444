//! Measuring a task on this machine: the whole job, from files to Parquet, and then each of its stages alone.
//!
//! Both are the real job. In the second, the actors wait until every row has been prepared, so neither stage takes
//! cores from the other and neither is ever short of rows.

mod gpu_load;
mod synthetic;

use std::io;
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock};

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::Int64Type;
use forebay_models::Device;
use serde::Serialize;

use self::gpu_load::GpuLoad;
use crate::engine::lock;
use crate::{Classify, CsvOptions, Dataset, Embed, Error, Generate, Progress, Result, RunOptions, Source, Stats};

/// The most photos, and prompts, that are measured stage by stage, since all of them are in memory at once.
const MOST_PHOTOS_IN_TURN: usize = 16_384;
const MOST_PROMPTS_IN_TURN: usize = 131_072;

/// What to measure.
#[derive(Clone, Debug)]
pub enum BenchTask {
    /// Labelling photos. Synthetic ones are JPEG files of ImageNet's size.
    Classify(Classify),
    /// Embedding photos or, with a `text_column`, texts. Synthetic ones have from 4 to 250 tokens, and 66 on average.
    Embed(Embed),
    /// Answering prompts. Synthetic rows bring their own prompt: 257 shared tokens, and 33 of each row's own.
    Generate(Generate),
}

/// A measurement that is yet to be made.
#[derive(Clone, Debug)]
pub struct Bench {
    /// The task and its model. A model named `random:NAME` or `random:FOLDER` has random weights.
    pub task: BenchTask,
    /// Photos or tables. With none, the input is synthetic.
    pub inputs: Vec<String>,
    /// The most rows to run. By default, a few seconds' worth.
    pub rows: Option<usize>,
}

/// What a [`Bench`] found.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct BenchReport {
    /// The model, as it was named.
    pub model: String,
    /// The figures of the whole job.
    pub job: Stats,
    /// Its rate, from a loaded model to a committed output.
    pub rows_per_second: f64,
    /// Of a text job, the mean length of a prompt.
    pub mean_prompt_tokens: Option<f64>,
    /// Of a text job.
    pub output_tokens_per_second: Option<f64>,
    /// The share of the job's time in which its GPUs ran a kernel, from 0 to 1.
    pub gpu_busy: Option<f64>,
    /// The stages, in the order that rows pass them.
    pub stages: Vec<StageRate>,
    /// The stage that is slowest alone.
    pub limited_by: String,
}

/// One stage of a [`BenchReport`].
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct StageRate {
    /// Its name.
    pub name: String,
    /// Its threads.
    pub threads: usize,
    /// Its rate when it has the machine to itself.
    pub rows_per_second_alone: f64,
    /// The share of the whole job's time that its threads worked for, from 0 to 1.
    pub busy: f64,
}

impl Bench {
    /// Runs it in a temporary folder. Of `options`, those about memory, progress and stopping apply.
    pub fn run(&self, options: &RunOptions) -> Result<BenchReport> {
        let (model, settings, most_in_turn) = match &self.task {
            BenchTask::Classify(task) => (task.model.as_str(), &task.options, MOST_PHOTOS_IN_TURN),
            BenchTask::Embed(task) if task.text_column.is_none() => (task.model(), &task.options, MOST_PHOTOS_IN_TURN),
            BenchTask::Embed(task) => (task.model(), &task.options, MOST_PROMPTS_IN_TURN),
            BenchTask::Generate(task) => (task.model.as_str(), &task.options, MOST_PROMPTS_IN_TURN),
        };
        let devices = settings.device.resolve()?;
        let rows = self.rows.unwrap_or(if devices == [Device::Cpu] { 256 } else { 65_536 * devices.len() });
        let parent = options.temporary_folder();
        let unwritable = |error: io::Error| Error::Invalid(format!("{}: {error}", parent.display()));
        let folder = tempfile::tempdir_in(&parent).map_err(unwritable)?;
        let dataset = self.dataset(folder.path(), rows).map_err(unwritable)?;
        let [whole, in_turn] = ["whole.parquet", "in-turn.parquet"].map(|name| text(&folder.path().join(name)));

        // A journal would let the second run skip its work.
        let options = RunOptions { journal: None, stats: None, ..options.clone() };
        let (job, gpu_busy) =
            watching_gpus(devices, &options, |options| dataset.clone().limit(rows).write(&whole, options))?;
        if job.rows == job.failed_rows {
            let reason = job.first_failure.as_deref().unwrap_or("the input is empty");
            return Err(Error::Invalid(format!("no row could be measured: {reason}")));
        }
        let options = RunOptions { stages_in_turn: true, ..options };
        let alone = dataset.limit(rows.min(most_in_turn)).write(&in_turn, &options)?;

        let stages = Vec::from_iter(job.stages.iter().zip(&alone.stages).map(|(together, apart)| StageRate {
            name: together.name.clone(),
            threads: together.threads,
            rows_per_second_alone: (alone.rows * apart.threads as u64) as f64 / apart.busy_seconds,
            busy: (together.busy_seconds / together.threads as f64 / job.seconds).min(1.0),
        }));
        let slowest = stages.iter().min_by(|a, b| a.rows_per_second_alone.total_cmp(&b.rows_per_second_alone));
        let tokens = |column| matches!(self.task, BenchTask::Generate(_)).then(|| sum(&whole, column)).transpose();
        Ok(BenchReport {
            model: model.into(),
            rows_per_second: job.rows as f64 / job.seconds,
            mean_prompt_tokens: tokens("prompt_tokens")?.map(|tokens| tokens / (job.rows - job.failed_rows) as f64),
            output_tokens_per_second: tokens("output_tokens")?.map(|tokens| tokens / job.seconds),
            gpu_busy,
            limited_by: slowest.map(|stage| stage.name.clone()).unwrap_or_default(),
            stages,
            job,
        })
    }

    fn dataset(&self, folder: &Path, rows: usize) -> io::Result<Dataset> {
        let (synthetic, mut inputs) = (self.inputs.is_empty(), self.inputs.clone());
        let photos = |mut inputs: Vec<String>| {
            if synthetic {
                synthetic::photos(&folder.join("photos"), rows)?;
                inputs.push(text(&folder.join("photos")));
            }
            io::Result::Ok(Dataset::read(Source::Images { inputs }))
        };
        let table = |inputs| Dataset::read(Source::Table { inputs, format: None, csv: CsvOptions::default() });
        Ok(match self.task.clone() {
            BenchTask::Classify(task) => photos(inputs)?.classify(task),
            BenchTask::Embed(task) if task.text_column.is_none() => photos(inputs)?.embed(task),
            BenchTask::Embed(mut task) => {
                if synthetic {
                    synthetic::texts(&folder.join("rows.csv"), rows)?;
                    inputs.push(text(&folder.join("rows.csv")));
                    task.text_column = Some("text".into());
                }
                table(inputs).embed(task)
            }
            BenchTask::Generate(mut task) => {
                if synthetic {
                    (task.prompt, task.raw) = (synthetic::prompts(&folder.join("rows.csv"), rows)?, true);
                    inputs.push(text(&folder.join("rows.csv")));
                }
                table(inputs).generate(task)
            }
        })
    }
}

fn text(path: &Path) -> String {
    path.to_string_lossy().into()
}

/// Runs a job, and samples its GPUs from the moment that its model is loaded until its last row.
fn watching_gpus(
    devices: Vec<Device>,
    options: &RunOptions,
    job: impl FnOnce(&RunOptions) -> Result<Stats>,
) -> Result<(Stats, Option<f64>)> {
    let (load, busy) = (OnceLock::new(), Arc::new(OnceLock::new()));
    let (audience, result) = (options.clone(), Arc::clone(&busy));
    let observer = move |progress: Progress<'_>| {
        match progress {
            Progress::Running { .. } => _ = load.get_or_init(|| Mutex::new(GpuLoad::start(&devices))),
            Progress::Finishing => _ = result.set(load.get().and_then(|load| lock(load).take()?.finish())),
            _ => {}
        }
        audience.tell(progress);
    };
    let stats = job(&RunOptions { observer: Some(Arc::new(observer)), ..options.clone() })?;
    Ok((stats, busy.get().copied().flatten()))
}

fn sum(output: &str, column: &str) -> Result<f64> {
    let of = |batch: RecordBatch| batch.column(0).as_primitive::<Int64Type>().iter().flatten().sum::<i64>() as f64;
    Dataset::read_parquet(output).select([column]).stream(&RunOptions::default())?.map(|batch| batch.map(of)).sum()
}
