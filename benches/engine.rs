//! The engine alone, around models that cost next to nothing: its speed with the journal on, the time to resume,
//! and how peak memory grows when the input grows tenfold.
//!
//! `cargo bench --bench engine [-- CASE...]` runs `rows`, `photos` and `large-photos`, or the cases named. The case
//! `resnet-50` is `photos` with the real model, and takes minutes. Each job runs in a process of its own, so that
//! its peak memory is its own, and reads and writes real files.

use std::error::Error;
use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::time::Instant;
use std::{env, iter};

use forebay::arrow::array::{ArrayRef, AsArray, Int64Array};
use forebay::arrow::datatypes::{DataType, Field, Int64Type, Schema};
use forebay::engine::{Actor, Batcher, Pool, Row, RowError, Scratch, Task};
use forebay::{Classify, CsvOptions, Dataset, Loaded, Loading, Model, ModelOptions, RunOptions};
use image::imageops::FilterType;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

const REPOSITORY: &str = env!("CARGO_MANIFEST_DIR");
const DOUBLE: &str = "double";

fn main() -> Result {
    let arguments: Vec<String> = env::args().skip(1).filter(|argument| argument != "--bench").collect();
    let cases = match Vec::from_iter(arguments.iter().map(String::as_str))[..] {
        ["--job", model] => return job(model),
        [] => vec!["rows", "photos", "large-photos"],
        ref named => named.to_vec(),
    };
    let tiny = format!("{REPOSITORY}/models/tests/checkpoints/resnet-basic");
    println!("| Case | Rows | Whole process | Rows per second | Peak memory | Growth |");
    println!("| --- | ---: | ---: | ---: | ---: | ---: |");
    for case in cases {
        match case {
            "rows" => rows()?,
            "photos" => photos(case, &tiny, 2000, (500, 375))?,
            "large-photos" => photos(case, &tiny, 40, (4000, 3000))?,
            "resnet-50" => photos(case, "microsoft/resnet-50", 2000, (500, 375))?,
            _ => return Err(format!("there is no case {case}").into()),
        }
    }
    Ok(())
}

fn rows() -> Result {
    let (mut computing, mut resuming) = (Series::new("rows"), Series::new("rows, resumed"));
    for rows in [1_000_000, 10_000_000] {
        let folder = tempfile::tempdir()?;
        let mut table = BufWriter::new(File::create(folder.path().join("rows.csv"))?);
        writeln!(table, "id,amount,note")?;
        for id in 0..rows {
            writeln!(table, "{id},{}.{:02},payment number {id}", id * 7919 % 1000, id % 100)?;
        }
        table.flush()?;
        for (series, reused) in [(&mut computing, 0), (&mut resuming, rows)] {
            series.measure(folder.path(), DOUBLE, rows, reused)?;
            check_doubles(&folder.path().join("out.parquet"), rows)?;
        }
    }
    Ok(())
}

fn check_doubles(output: &Path, rows: u64) -> Result {
    let mut next = 0;
    for batch in ParquetRecordBatchReaderBuilder::try_new(File::open(output)?)?.build()? {
        for answer in batch?[DOUBLE].as_primitive::<Int64Type>() {
            assert_eq!(answer, Some(2 * next));
            next += 1;
        }
    }
    assert_eq!(next as u64, rows);
    Ok(())
}

/// `count` photos and then ten times as many, all links to one JPEG of this size.
fn photos(case: &str, model: &str, count: u64, (width, height): (u32, u32)) -> Result {
    let picture = image::open(format!("{REPOSITORY}/examples/photos/cat/chelsea.jpg"))?;
    let picture = picture.resize_exact(width, height, FilterType::Triangle);
    let mut series = Series::new(case);
    for count in [count, 10 * count] {
        let folder = tempfile::tempdir()?;
        let original = folder.path().join("original.jpg");
        picture.save(&original)?;
        for number in 0..count {
            let class = folder.path().join(format!("photos/class-{}", number % 10));
            fs::create_dir_all(&class)?;
            fs::hard_link(&original, class.join(format!("photo-{number}.jpg")))?;
        }
        series.measure(folder.path(), model, count, 0)?;
    }
    Ok(())
}

/// Jobs that differ only in the length of their input.
struct Series<'a> {
    name: &'a str,
    first_peak: Option<f64>,
}

impl<'a> Series<'a> {
    fn new(name: &'a str) -> Self {
        Self { name, first_peak: None }
    }

    fn measure(&mut self, folder: &Path, model: &str, rows: u64, reused: u64) -> Result {
        let started = Instant::now();
        let status = Command::new(env::current_exe()?).args(["--job", model]).current_dir(folder).status()?;
        let seconds = started.elapsed().as_secs_f64();
        assert!(status.success());
        let stats: serde_json::Value = serde_json::from_slice(&fs::read(folder.join("stats.json"))?)?;
        assert_eq!([&stats["written_rows"], &stats["reused_rows"], &stats["failed_rows"]], [rows, reused, 0]);

        let peak = stats["peak_memory_bytes"].as_f64().ok_or("this system does not tell peak memory")? / 1e6;
        let growth = self.first_peak.map_or(String::new(), |first| format!("{:+.1}%", (peak / first - 1.0) * 100.0));
        self.first_peak.get_or_insert(peak);
        println!(
            "| {} | {rows} | {seconds:.2} s | {:.0} | {peak:.1} MB | {growth} |",
            self.name,
            rows as f64 / seconds
        );
        Ok(())
    }
}

/// One job in the present folder, with default settings. Its journal is kept, so a second job resumes it.
fn job(model: &str) -> Result {
    let dataset = match model {
        DOUBLE => Dataset::read_csv("rows.csv", CsvOptions::default()).infer(Double::default()),
        _ => Dataset::read_images("photos").classify(Classify { model: model.into(), ..Classify::default() }),
    };
    let (journal, stats) = (Some("journal".into()), Some("stats.json".into()));
    dataset.write("out.parquet", &RunOptions { overwrite: true, journal, stats, ..RunOptions::default() })?;
    Ok(())
}

/// A model that doubles the column `id`.
#[derive(Debug, Default)]
struct Double(ModelOptions);

impl Model for Double {
    fn name(&self) -> &str {
        DOUBLE
    }

    fn options(&self) -> &ModelOptions {
        &self.0
    }

    fn answer_fields(&self) -> Vec<Field> {
        vec![Field::new(DOUBLE, DataType::Int64, true)]
    }

    fn reads(&self, _: &Schema) -> forebay::Result<Vec<String>> {
        Ok(vec!["id".into()])
    }

    fn load(&self, loading: Loading<'_>) -> forebay::Result<Loaded> {
        let actor = || -> Box<dyn Actor<i64, i64>> {
            Box::new(Batcher::new(256, |ids: &[i64]| Ok(ids.iter().map(|id| Ok(2 * id)).collect())))
        };
        let pool = Pool::new(Doubling, iter::repeat_with(actor).take(loading.cores).collect(), DOUBLE.into());
        Ok(Loaded { pool, device: "cpu".into(), precision: "exact".into() })
    }
}

struct Doubling;

fn id(row: Row<'_>) -> i64 {
    row.batch.column(0).as_primitive::<Int64Type>().value(row.index)
}

impl Task for Doubling {
    type Input = i64;
    type Answer = i64;

    fn identify(&self, row: Row<'_>, identity: &mut Vec<u8>) -> forebay::Result<(), RowError> {
        identity.extend(id(row).to_le_bytes());
        Ok(())
    }

    fn prepare(&self, row: Row<'_>, _: &Scratch) -> forebay::Result<i64, RowError> {
        Ok(id(row))
    }

    fn input_bytes(&self, _: &i64) -> usize {
        0
    }

    fn answer_bytes(&self) -> usize {
        0
    }

    fn columns(&self, answers: &[Option<i64>]) -> forebay::Result<Vec<ArrayRef>> {
        Ok(vec![Arc::new(Int64Array::from_iter(answers))])
    }
}
