//! The Rust side of `benches/run`: each feature as a user of the crate would write it.
//!
//! `features FEATURE CALLS SECONDS` runs in the folder of the feature's inputs. It calls the job until it has made
//! CALLS calls or spent SECONDS, and leaves the answer and `timing.json` in `out`.

use std::error::Error;
use std::fs::{self, File};
use std::time::Instant;

use forebay::Statistic::{First, Last, Max, Mean, Sum};
use forebay::arrow::array::RecordBatch;
use forebay::arrow::ipc::writer::FileWriter;
use forebay::{
    Aggregate, Batch, Choice, Classify, CsvOptions, Dataset, DeviceChoice, Embed, Expr, Fit, Format, Generate,
    IcebergTable, IcebergWrite, Join, JoinKind, Melt, ModelOptions, Pipeline, Precision, ReportOptions, Resample,
    Rolling, RunOptions, Search, SortKey, Source, Stats, Window, col, lit,
};
use serde_json::json;

/// The allocator of the program and of the Python package.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

const PARQUET: &str = "out/answer.parquet";
const ICEBERG_TABLE: &str = "post.parcels";
const DINOV2: &str = "facebook/dinov2-small";

/// What a call leaves: rows in memory, or a file and the seconds that went to loading a model.
#[derive(Default)]
struct Done {
    rows: Vec<RecordBatch>,
    load_seconds: f64,
}

impl From<Stats> for Done {
    fn from(stats: Stats) -> Self {
        Self { rows: Vec::new(), load_seconds: stats.load_seconds }
    }
}

fn main() -> Result {
    let [_, feature, calls, seconds] = &Vec::from_iter(std::env::args())[..] else {
        return Err("usage: features FEATURE CALLS SECONDS".into());
    };
    let (began, mut fastest, mut done) = (Instant::now(), f64::INFINITY, Done::default());
    for _ in 0..calls.parse::<usize>()? {
        done.rows.clear();
        fs::remove_dir_all("out")?;
        fs::create_dir("out")?;
        let start = Instant::now();
        done = call(feature)?;
        fastest = fastest.min(start.elapsed().as_secs_f64() - done.load_seconds);
        if began.elapsed().as_secs_f64() >= seconds.parse::<f64>()? {
            break;
        }
    }
    fs::write("out/timing.json", json!({ "call": fastest }).to_string())?;
    if let Some(first) = done.rows.first() {
        let mut file = FileWriter::try_new_buffered(File::create("out/answer.arrow")?, &first.schema())?;
        done.rows.iter().try_for_each(|batch| file.write(batch))?;
        file.finish()?;
    }
    Ok(())
}

fn call(feature: &str) -> Result<Done> {
    let options = RunOptions::default();
    if let Some(dataset) = table(feature) {
        return Ok(Done { rows: dataset.collect(&options)?, load_seconds: 0.0 });
    }
    if let Some(dataset) = inference(feature)? {
        return Ok(dataset.write(PARQUET, &options)?.into());
    }
    let vectors = Dataset::read_parquet("vectors.parquet");
    let warehouse = IcebergTable::new(ICEBERG_TABLE, "out/warehouse");
    let stats = match feature {
        "batch" => {
            let batch = Batch { options: on_cpu(), ..Batch::default() };
            batch.run(&["generate/requests.jsonl".into()], "out/results.jsonl", &options)?
        }
        "search" => {
            let text = Some("a parcel that came late".into());
            let model = Some("sentence-transformers/all-MiniLM-L6-v2".into());
            let search = Search { text, model, options: on_cpu(), ..Search::default() };
            vectors.search(&search, &options)?.write(PARQUET, &options)?
        }
        "fit" => {
            vectors.fit(&Fit { model: Some(DINOV2.into()), ..Fit::default() }, "out/model", &options)?;
            return Ok(Done::default());
        }
        "report" => {
            let labels = Dataset::read_parquet("labels.parquet");
            let report = labels.write_report("out/report.html", &ReportOptions::default(), &options)?;
            println!("{}", json!({ "accuracy": report.accuracy }));
            return Ok(Done::default());
        }
        "pipeline" => {
            let params = [("file".into(), "traffic.csv".into())];
            let pipeline = Pipeline::read("traffic/pipeline.toml".as_ref(), &params, &options.cancel)?;
            pipeline.run(&Choice::default(), &options)?;
            return Ok(Done::default());
        }
        "write-csv" | "write-jsonl" | "write-parquet" | "write-arrow" | "write-xlsx" => {
            parcels().write(&feature.replace("write-", "out/answer."), &options)?
        }
        "write-iceberg" => parcels().write_iceberg(&warehouse, &IcebergWrite::default(), &options)?,
        "write-iceberg-partitioned" => {
            let by_depot = IcebergWrite { partition_spec: vec!["depot".into()], ..IcebergWrite::default() };
            parcels().write_iceberg(&warehouse, &by_depot, &options)?
        }
        "sql-csv" => {
            let query = "SELECT depot, month(scanned) AS month, count(*), avg(price) FROM 'parcels/*.csv'
                WHERE NOT fragile GROUP BY ALL";
            Dataset::sql(query).write(PARQUET, &options)?
        }
        "sort-limited" => {
            let limited = RunOptions { memory_limit: Some(250_000_000), ..options };
            parcels().sort([SortKey::ascending("parcel")]).write(PARQUET, &limited)?
        }
        "start-up" => Dataset::sql("SELECT 6 * 7").write(PARQUET, &options)?,
        _ => return Err(format!("there is no feature {feature}").into()),
    };
    Ok(stats.into())
}

fn parcels() -> Dataset {
    Dataset::read_parquet("parcels.parquet")
}

/// The features whose result is a table in memory.
fn table(feature: &str) -> Option<Dataset> {
    let read = |file: &str, format| {
        Dataset::read(Source::Table { inputs: vec![file.into()], format: Some(format), csv: CsvOptions::default() })
    };
    let (rows, of) = (Aggregate::rows, |statistic, column: &str| Aggregate::of(statistic, column));
    Some(match feature {
        "read-csv" => Dataset::read_csv("parcels.csv", CsvOptions::default()),
        "read-jsonl" => Dataset::read_json("parcels.jsonl"),
        "read-parquet" => parcels(),
        "read-arrow" => read("parcels.arrow", Format::Arrow),
        "read-xlsx" => read("parcels.xlsx", Format::Xlsx),
        "read-iceberg" => Dataset::read_iceberg(IcebergTable::new(ICEBERG_TABLE, "warehouse")),
        "read-iceberg-partitioned" => Dataset::read_iceberg(IcebergTable::new(ICEBERG_TABLE, "warehouse-partitioned")),
        "filter" => parcels()
            .filter("km > 40 AND NOT fragile AND contains(street, 'Lane')")
            .with_column("due", col("price") * lit(1.2) + col("km") / lit(50.0))
            .with_column("hour", Expr::call("hour", [col("scanned")]))
            .with_column("depot", Expr::call("upper", [col("depot")]))
            .select(["parcel", "due", "hour", "depot"]),
        "group-few" => parcels().group_by(["depot"]).aggregate([rows(), of(Mean, "price"), of(Max, "grams")]),
        "group-many" => parcels().group_by(["customer"]).aggregate([rows(), of(Sum, "km"), of(Mean, "price")]),
        "group-ends" => parcels().group_by(["customer"]).aggregate([of(First, "depot"), of(Last, "grams")]),
        "join" => parcels().join(Dataset::read_parquet("products.parquet"), Join::new(JoinKind::Left, ["product"])),
        "sort-number" => parcels().sort([SortKey::ascending("parcel")]),
        "sort-text" => parcels().sort(["street", "parcel"].map(SortKey::ascending)),
        "distinct" => parcels().distinct(["customer", "depot"]),
        "melt" => {
            let value_vars = vec!["grams".into(), "km".into()];
            parcels().melt(Melt { id_vars: vec!["parcel".into()], value_vars, ..Melt::default() })
        }
        "resample" => {
            let hours = Resample { every: "1h".into(), on: Some("scanned".into()) };
            parcels().resample(hours, [rows(), of(Mean, "price")])
        }
        "rolling" => {
            let window =
                Rolling { window: Window::Time("10min".into()), on: Some("scanned".into()), min_periods: None };
            parcels().select(["scanned", "grams"]).rolling(window, [of(Mean, "grams")])
        }
        "describe" => parcels().select(["grams", "km", "price"]).describe(),
        _ => return None,
    })
}

fn on_cpu() -> ModelOptions {
    ModelOptions { device: DeviceChoice::Cpu, precision: Some(Precision::F32), ..ModelOptions::default() }
}

/// The features that add a model's columns.
fn inference(feature: &str) -> Result<Option<Dataset>> {
    let (photos, notes) = (Dataset::read_images("photos"), format!("{feature}/notes.csv"));
    let notes = Dataset::read_csv(notes, CsvOptions::default());
    let classify = Classify { options: on_cpu(), ..Classify::default() };
    let embed = Embed { options: on_cpu(), ..Embed::default() };
    let generate = Generate {
        model: "HuggingFaceTB/SmolLM2-135M-Instruct".into(),
        examples: Some(format!("{feature}/examples.csv")),
        max_tokens: 64,
        options: on_cpu(),
        ..Generate::new("{note}")
    };
    Ok(Some(match feature {
        "classify" => photos.classify(classify),
        "bucket" => Dataset::read_images("s3://private/photos/").classify(classify),
        "zero-shot" => {
            let labels = ["cat", "cup of coffee", "astronaut", "photographer", "rocket"];
            photos.classify(Classify { options: on_cpu(), ..Classify::zero_shot(labels) })
        }
        "embed-photos" => photos.embed(Embed { model: Some(DINOV2.into()), ..embed }),
        "embed-text" => Dataset::read_json("texts.jsonl").embed(Embed { text_column: Some("text".into()), ..embed }),
        "generate" => notes.generate(generate),
        "choices" => {
            notes.generate(Generate { choices: ["late", "broken", "lost"].map(String::from).into(), ..generate })
        }
        "json-schema" => {
            let json_schema = Some(Generate::read_json_schema("json-schema/schema.json".as_ref())?);
            notes.generate(Generate { json_schema, ..generate })
        }
        _ => return Ok(None),
    }))
}
