use std::fs;

use arrow::array::{Float64Array, Int64Array, RecordBatch, StringArray, TimestampSecondArray};
use arrow::compute::concat_batches;
use rand::prelude::*;

use crate::io::WriteOptions;
use crate::io::testing::{Contents, Folder, array, assert_refused, open, rows_of};
use crate::{Dataset, RunOptions};

/// Columns that drift upwards, so that most conditions rule some row groups out.
fn drifting_rows(seed: u64) -> RecordBatch {
    let mut random = StdRng::seed_from_u64(seed);
    let mut drift =
        || Vec::from_iter((0..60).map(|row| random.random_bool(0.8).then(|| row + random.random_range(-9..9))));
    let float = |n: i64| if n % 7 == 0 { f64::NAN } else { n as f64 };
    rows_of([
        ("id", array(Int64Array::from_iter_values(0..60))),
        ("n", array(Int64Array::from(drift()))),
        ("x", array(Float64Array::from_iter(drift().into_iter().map(|n| n.map(float))))),
        (
            "s",
            array(StringArray::from_iter(
                drift().into_iter().map(|n| Some(format!("{}{}", ["a", "é"][(n? > 30) as usize], n?))),
            )),
        ),
        ("t", array(TimestampSecondArray::from_iter(drift().into_iter().map(|n| Some(n? * 36_000))))),
    ])
}

fn save(rows: &RecordBatch, target: &str, partition_by: &[&str]) -> Dataset {
    let partition_by = partition_by.iter().map(|&name| name.into()).collect();
    let how = WriteOptions { row_group_size: Some(4), partition_by, ..WriteOptions::default() };
    Dataset::from_batches(rows.schema(), vec![rows.clone()]).write_with(target, &how, &RunOptions::default()).unwrap();
    Dataset::read_parquet(target)
}

fn ids(rows: Dataset, condition: &str) -> crate::Result<RecordBatch> {
    let mut batches =
        rows.filter(condition).select(["id"]).sort([crate::SortKey::ascending("id")]).stream(&RunOptions::default())?;
    Ok(concat_batches(&batches.schema(), &batches.by_ref().collect::<crate::Result<Vec<_>>>()?)?)
}

#[test]
fn a_condition_keeps_the_rows_that_it_keeps_in_memory() {
    let conditions = [
        "n = 20 OR n > 55",
        "n IS NULL AND id > 10",
        "n IS NOT NULL AND n <> 3",
        "n NOT IN (1, 2, 3) AND NOT (n >= 30)",
        "n IS DISTINCT FROM 7",
        "-n > -10",
        "n > 30.5",
        "CAST(n AS VARCHAR) < '2'",
        "CAST(n AS BOOLEAN) = false",
        "x > 100",
        "x <> 5",
        "s >= 'é'",
        "s LIKE 'a1%'",
        "s NOT LIKE 'a%'",
        "t < '1970-01-05'",
        "CAST(t AS DATE) = '1970-01-09'",
        "CAST(t AS TIME) = '10:00:00'",
    ];
    for seed in 0..3 {
        let (folder, rows) = (Folder::new(), drifting_rows(seed));
        let stored = [
            save(&rows, &folder.path("t.parquet"), &[]),
            save(&rows, &folder.path("t/"), &[["n", "s", "t"][seed as usize]]),
        ];
        for condition in conditions {
            let expected = ids(Dataset::from_batches(rows.schema(), vec![rows.clone()]), condition).unwrap();
            for stored in &stored {
                assert_eq!(
                    ids(stored.clone(), condition).unwrap().columns(),
                    expected.columns(),
                    "{seed}: {condition}"
                );
            }
        }
    }
}

#[test]
fn row_groups_that_are_ruled_out_are_not_decoded() {
    let folder = Folder::new();
    let path = folder.path("t.parquet");
    let rows = save(&drifting_rows(0), &path, &[]);
    let mut bytes = fs::read(&path).unwrap();
    bytes[4..40].fill(0xff);
    fs::write(&path, bytes).unwrap();
    assert_eq!(ids(rows.clone(), "id >= 4").unwrap().num_rows(), 56);
    assert_refused(ids(rows, "id >= 3"), &["not a readable Parquet file"]);
}

#[test]
fn a_row_has_the_same_key_however_its_file_is_grouped() {
    let (grouped, whole, rows) = (Folder::new(), Folder::new(), drifting_rows(0));
    let _ = save(&rows, &grouped.path("t.parquet"), &[]);
    let keys = |path: &str| Contents::of(&open(path).unwrap()).keys;
    assert_eq!(keys(&grouped.path("t.parquet")), keys(&whole.save("t.parquet", &rows)));
}
