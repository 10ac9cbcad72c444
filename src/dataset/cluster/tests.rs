use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;

use super::*;
use crate::io::testing::Folder;
use crate::{
    Aggregate, CsvOptions, Dataset, Generate, MaxErrors, ModelOptions, Precision, RunOptions, Statistic, Stats,
};

/// Two workers in this process, which take the calls in turn.
#[derive(Default)]
struct Pair {
    calls: Arc<AtomicUsize>,
    /// A text of the assignment, and what the second worker has in its place.
    differs: Option<(String, String)>,
}

impl Cluster for Pair {
    fn start(&self, assignment: &str) -> Result<Arc<dyn Workers>, Fault> {
        let second = self.differs.as_ref().map_or(assignment.into(), |(usual, own)| assignment.replace(usual, own));
        Ok(Arc::new(InTurn([serve(assignment, 1)?, serve(&second, 1)?], Arc::clone(&self.calls))))
    }
}

struct InTurn([Arc<dyn Workers>; 2], Arc<AtomicUsize>);

impl Workers for InTurn {
    fn concurrency(&self) -> usize {
        4
    }

    fn call(&self, batch: RecordBatch) -> Result<RecordBatch, Fault> {
        self.0[self.1.fetch_add(1, SeqCst) % 2].call(batch)
    }

    fn close(&self) {
        self.0.iter().for_each(|worker| worker.close());
    }
}

fn run(dataset: &Dataset, options: &RunOptions) -> Result<(RecordBatch, Stats)> {
    let mut batches = dataset.stream(options)?;
    let rows = concat_batches(&batches.schema(), &batches.by_ref().collect::<Result<Vec<_>>>()?)?;
    Ok((rows, batches.stats().unwrap().clone()))
}

fn on_pair(folder: &Folder) -> (RunOptions, Arc<AtomicUsize>) {
    let pair = Pair::default();
    let (calls, journal) = (Arc::clone(&pair.calls), Some(folder.path("journal").into()));
    (RunOptions { cluster: Some(Arc::new(pair)), journal, ..RunOptions::default() }, calls)
}

/// The prompt of row 30 is too long for the model.
fn prompts(folder: &Folder, max_errors: Option<MaxErrors>) -> Dataset {
    let line = |n: usize| format!("{n},{}\n", "so ".repeat(if n == 29 { 3000 } else { 1 }));
    folder.write("rows.csv", format!("n,text\n{}", String::from_iter((0..60).map(line))));
    Dataset::read_csv(folder.path("rows.csv"), CsvOptions::default()).generate(Generate {
        model: concat!(env!("CARGO_MANIFEST_DIR"), "/models/tests/checkpoints/qwen2").into(),
        prompt: "{text}".into(),
        max_tokens: 4,
        temperature: 1.0,
        options: ModelOptions {
            precision: Some(Precision::F32),
            batch_size: Some(1),
            max_errors,
            ..Default::default()
        },
        ..Generate::default()
    })
}

#[test]
fn workers_draw_the_samples_of_one_machine_and_keep_the_journal() {
    let folder = Folder::new();
    let (dataset, (options, _)) = (prompts(&folder, None).filter("n >= 10"), on_pair(&folder));
    let alone = RunOptions { journal: Some(folder.path("alone").into()), ..RunOptions::default() };
    let (expected, expected_stats) = run(&dataset, &alone).unwrap();
    let figures = |stats: Stats| (stats.rows, stats.failed_rows, stats.cut_off_rows, stats.first_failure, stats.device);
    for reused in [0, 49] {
        let (rows, stats) = run(&dataset, &options).unwrap();
        assert_eq!((rows, stats.reused_rows), (expected.clone(), reused));
        assert_eq!(figures(stats), figures(expected_stats.clone()));
    }
}

#[test]
fn the_driver_judges_the_failed_rows_of_all_workers() {
    let folder = Folder::new();
    let error = run(&prompts(&folder, Some(MaxErrors::Rows(0))), &on_pair(&folder).0).unwrap_err().to_string();
    assert!(error.starts_with("1 of the first 30 rows failed"), "{error}");
}

#[test]
fn workers_whose_models_differ_stop_the_job() {
    let folder = Folder::new();
    let pair = Pair { differs: Some(("checkpoints/qwen2".into(), "checkpoints/qwen3".into())), ..Pair::default() };
    let options = RunOptions { cluster: Some(Arc::new(pair)), ..on_pair(&folder).0 };
    let error = run(&prompts(&folder, None), &options).unwrap_err().to_string();
    assert!(error.starts_with("the workers have different versions of the model"), "{error}");
}

#[test]
fn files_are_aggregated_on_the_workers_unless_their_order_matters() {
    let folder = Folder::new();
    for (file, rows) in [0..700, 700..700, 700..1000].into_iter().enumerate() {
        let lines = String::from_iter(rows.map(|n| format!("{},{n}\n", n % 7)));
        folder.write(&format!("in/{file}.csv"), format!("key,n\n{lines}"));
    }
    let input = Dataset::read_csv(folder.path("in"), CsvOptions::default());
    let totals = || [Statistic::Count, Statistic::Sum, Statistic::Min, Statistic::Mean].map(Aggregate::all);
    for (dataset, expected_calls) in [
        (input.clone().filter("n > 5").group_by(["key"]).aggregate(totals()).limit(5), 3),
        (input.clone().filter("n < 0").aggregate(totals()), 3),
        (input.clone().limit(800).group_by(["key"]).aggregate(totals()), 0),
        (input.clone().group_by(["key"]).aggregate([Aggregate::all(Statistic::Last)]), 0),
    ] {
        let (options, calls) = on_pair(&folder);
        assert_eq!(run(&dataset, &options).unwrap().0, run(&dataset, &RunOptions::default()).unwrap().0);
        assert_eq!(calls.load(SeqCst), expected_calls);
        assert_eq!(dataset.explain(&options).unwrap().contains("[workers]"), expected_calls > 0);
    }
}
