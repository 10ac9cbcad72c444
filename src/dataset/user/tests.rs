use std::num::NonZeroUsize;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Barrier};
use std::time::Duration;

use arrow::array::{ArrayRef, AsArray, BooleanArray, Float64Array, Int64Array, NullArray, RecordBatch, StringArray};
use arrow::compute::concat_batches;
use arrow::datatypes::{DataType, Field, Float64Type, Int64Type, Schema};

use super::*;
use crate::io::testing::Folder;
use crate::{CsvOptions, RunOptions};

/// `n` counts from zero across the files, and `group` is `n % 7`, or null for 6.
fn numbers(folder: &Folder, files: &[i64]) -> Dataset {
    let mut next = 0..;
    for (file, &rows) in files.iter().enumerate() {
        let line = |n: i64| format!("{n},{}\n", if n % 7 == 6 { String::new() } else { (n % 7).to_string() });
        let lines: String = next.by_ref().take(rows as usize).map(line).collect();
        folder.write(&format!("in/{file}.csv"), format!("n,group\n{lines}"));
    }
    Dataset::read_csv(folder.path("in"), CsvOptions::default())
}

fn table(dataset: &Dataset) -> Result<RecordBatch> {
    let batches = dataset.stream(&RunOptions::default())?;
    Ok(concat_batches(&batches.schema(), &batches.collect::<Result<Vec<_>>>()?)?)
}

fn values(batch: &RecordBatch, name: &str) -> Vec<i64> {
    batch[name].as_primitive::<Int64Type>().values().to_vec()
}

fn one(name: &str, column: impl arrow::array::Array + 'static) -> Result<RecordBatch, Fault> {
    Ok(RecordBatch::try_from_iter([(name, Arc::new(column) as ArrayRef)])?)
}

fn rows(count: usize) -> NonZeroUsize {
    NonZeroUsize::new(count).unwrap()
}

#[test]
fn answers_stay_in_order_and_each_row_is_computed_once() {
    let (folder, seen) = (Folder::new(), Arc::new(AtomicUsize::new(0)));
    let square = Map::new({
        let seen = Arc::clone(&seen);
        move |batch| {
            assert_eq!(batch.num_columns(), 2, "hidden columns are not shown");
            std::thread::sleep(Duration::from_micros(values(&batch, "n")[0] as u64 % 3 * 300));
            seen.fetch_add(batch.num_rows(), SeqCst);
            one("square", Int64Array::from_iter_values(values(&batch, "n").iter().map(|n| n * n)))
        }
    });
    let result = table(&numbers(&folder, &[3000, 2000]).map_batches(square).filter("square > 3")).unwrap();
    assert_eq!(values(&result, "square"), Vec::from_iter((2..5000).map(|n| n * n)));
    assert_eq!(seen.load(SeqCst), 5000);
}

#[test]
fn a_declared_schema_spares_the_call() {
    let folder = Folder::new();
    let schema = Arc::new(Schema::new(vec![Field::new("x", DataType::Float64, true)]));
    let failing = Map::new(|_| Err("called".into())).schema(Arc::clone(&schema));
    assert_eq!(numbers(&folder, &[5]).map_batches(failing).schema().unwrap().fields(), schema.fields());
}

#[test]
fn columns_are_added_and_masks_choose_rows() {
    let folder = Folder::new();
    let negate = Map::new(|batch| one("minus", Int64Array::from_iter_values(values(&batch, "n").iter().map(|n| -n))));
    let even =
        Map::new(|batch| one("keep", BooleanArray::from_iter(values(&batch, "n").iter().map(|n| Some(n % 2 == 0)))));
    let dataset = numbers(&folder, &[7])
        .map_batches(negate.giving(Gives::Column("minus".into())))
        .map_batches(even.giving(Gives::Mask));
    let result = table(&dataset).unwrap();
    assert_eq!((values(&result, "n"), values(&result, "minus")), (vec![0, 2, 4, 6], vec![0, -2, -4, -6]));
}

#[test]
fn partitions_and_groups_arrive_whole() {
    let folder = Folder::new();
    let sum = || Map::new(|batch| one("sum", Int64Array::from(vec![values(&batch, "n").iter().sum::<i64>()])));
    let input = numbers(&folder, &[20_000, 1, 9999]);
    let by_file = table(&input.clone().map_batches(Map::new(Ok)).map_partitions(sum())).unwrap();
    assert_eq!(values(&by_file, "sum"), [(0..20_000).sum::<i64>(), 20_000, (20_001..30_000).sum()]);
    let by_group = table(&input.map_groups(["group"], sum())).unwrap();
    assert_eq!(values(&by_group, "sum"), Vec::from_iter((0..7).map(|group| (group..30_000).step_by(7).sum::<i64>())));
}

#[test]
fn the_first_answers_widen_the_types_and_later_ones_must_fit() {
    let folder = Folder::new();
    let halves_from = |first: i64| {
        Map::new(move |batch| match values(&batch, "n")[0] {
            0 => one("x", NullArray::new(batch.num_rows())),
            n if n < first => one("x", Int64Array::from_value(1, batch.num_rows())),
            _ => one("x", Float64Array::from_value(0.5, batch.num_rows())),
        })
    };
    let input = numbers(&folder, &[3000]);
    let widened = table(&input.clone().map_batches(halves_from(200).batch_size(rows(100)))).unwrap();
    let seen = Vec::from_iter(widened["x"].as_primitive::<Float64Type>().iter().step_by(100).take(3));
    assert_eq!(seen, [None, Some(1.0), Some(0.5)]);

    let error = table(&input.clone().map_batches(halves_from(2000).batch_size(rows(100)))).unwrap_err().to_string();
    assert!(error.contains("\"x\" holds Int64, but it then gave Float64"), "{error}");

    let text_later = Map::new(|batch| match values(&batch, "n")[0] {
        ..2000 => one("x", Int64Array::from(vec![1])),
        _ => one("x", StringArray::from(vec!["1"])),
    });
    assert!(table(&input.map_batches(text_later.batch_size(rows(100)))).is_err());
}

#[test]
fn a_failure_or_a_panic_stops_the_job_with_its_name() {
    let folder = Folder::new();
    let input = numbers(&folder, &[5000]);
    let late = Map::new(|batch| if values(&batch, "n").contains(&4000) { Err("no luck".into()) } else { Ok(batch) });
    assert_eq!(table(&input.clone().map_batches(late.named("late"))).unwrap_err().to_string(), "late: no luck");
    assert_eq!(table(&input.map_batches(Map::new(|_| panic!()))).unwrap_err().to_string(), "map: it panicked");
}

#[test]
fn no_rows_give_the_columns_of_a_call_on_none() {
    let folder = Folder::new();
    let copy = Map::new(|batch| one("copy", Int64Array::from(values(&batch, "n"))));
    let result = table(&numbers(&folder, &[5]).filter("n < 0").map_batches(copy).select(["copy"])).unwrap();
    assert_eq!(result.num_rows(), 0);
}

#[test]
fn workers_run_at_once_stay_near_the_consumer_and_are_closed() {
    struct Three {
        meeting: Barrier,
        calls: AtomicUsize,
        closed: AtomicUsize,
    }
    impl Workers for Three {
        fn concurrency(&self) -> usize {
            3
        }
        fn call(&self, batch: RecordBatch) -> Result<RecordBatch, Fault> {
            if self.calls.fetch_add(1, SeqCst) < 3 {
                self.meeting.wait();
            }
            Ok(batch)
        }
        fn close(&self) {
            self.closed.fetch_add(1, SeqCst);
        }
    }
    let folder = Folder::new();
    let three = Arc::new(Three { meeting: Barrier::new(3), calls: 0.into(), closed: 0.into() });
    let workers = Arc::clone(&three);
    let map = Map::with_workers(move |_| Ok(workers.clone())).batch_size(rows(100));
    assert_eq!(values(&table(&numbers(&folder, &[100_000]).map_batches(map).limit(2)).unwrap(), "n"), [0, 1]);
    assert!(three.calls.load(SeqCst) < 40);
    assert_eq!(three.closed.load(SeqCst), 1);
}
