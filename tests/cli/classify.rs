//! `forebay classify`, with a tiny model.

use std::fs::File;
use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryArray, DictionaryArray, RecordBatch, StringArray, StructArray};
use arrow::datatypes::Int32Type;
use parquet::arrow::ArrowWriter;
use serde_json::Value;

use crate::{Outcome, Sandbox, column, photo, tiny_classifier};

const PATHS: [&str; 3] = ["photos/cat/0.jpg", "photos/cat/1.jpg", "photos/dog/2.jpg"];

fn with_photos() -> Sandbox {
    let sandbox = Sandbox::new();
    PATHS.iter().zip(0..).for_each(|(path, seed)| sandbox.write(path, photo(seed)));
    sandbox
}

fn classify(sandbox: &Sandbox, arguments: &[&str]) -> Outcome {
    sandbox.forebay(&[&["classify", "-m", tiny_classifier(), "--precision", "f32"], arguments].concat())
}

#[track_caller]
fn assert_same_scores(csv: &str, expected: &str) {
    let [scores, expected] = [csv, expected].map(|csv| column(csv, "score"));
    assert_eq!(scores.len(), expected.len());
    for (score, expected) in scores.iter().zip(expected) {
        assert!((score.parse::<f32>().unwrap() - expected.parse::<f32>().unwrap()).abs() < 1e-4, "{score} {expected}");
    }
}

#[test]
fn a_folder_gives_a_row_for_each_photo_in_order() {
    let sandbox = with_photos();
    sandbox.write("photos/notes.txt", "not a photo");
    let outcome = classify(&sandbox, &["photos"]).exits(0).says("Finished 3 rows").says("Skipped 1 file");
    assert_eq!(outcome.stdout.lines().next(), Some("path,class,label,label_id,score,error"));
    assert_eq!(column(&outcome.stdout, "path"), PATHS);
    assert_eq!(column(&outcome.stdout, "class"), ["cat", "cat", "dog"]);
    assert_eq!(column(&outcome.stdout, "error"), [""; 3]);
}

#[test]
fn a_photo_gets_its_own_answer_however_the_job_is_run() {
    let sandbox = with_photos();
    let alone = PATHS.map(|path| column(&classify(&sandbox, &[path]).exits(0).stdout, "score").concat());
    assert!(alone[0] != alone[1] && alone[1] != alone[2]);
    for flags in [["--batch-size", "2"], ["--actors", "5"], ["--memory-limit", "1MB"], ["--backend", "reference"]] {
        let outcome = classify(&sandbox, &[&["photos"], &flags[..]].concat()).exits(0);
        assert_same_scores(&outcome.stdout, &format!("score\n{}", alone.join("\n")));
    }
}

#[test]
fn a_truncated_photo_is_one_failed_row_and_exit_code_3() {
    let sandbox = with_photos();
    sandbox.write(PATHS[1], &photo(1)[..photo(1).len() - 300]);
    classify(&sandbox, &["photos", "-o", "out.csv", "--stats", "stats.json"]).exits(3).says("1 row failed");
    let output = sandbox.read("out.csv");
    assert_eq!(column(&output, "error"), ["", "photos/cat/1.jpg: the image is truncated", ""]);
    assert_eq!(Vec::from_iter(column(&output, "label").iter().map(String::is_empty)), [false, true, false]);
    assert_eq!([sandbox.stat("rows"), sandbox.stat("failed_rows")], [3, 1]);
}

#[test]
fn top_k_lists_the_likeliest_labels_first() {
    let sandbox = with_photos();
    sandbox.write(PATHS[0], "");
    classify(&sandbox, &["photos", "--top-k", "99", "-o", "out.jsonl"]).exits(3);
    let rows: Vec<Value> = sandbox.read("out.jsonl").lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(rows[0]["top_k"].is_null());
    for row in &rows[1..] {
        let guesses = row["top_k"].as_array().unwrap();
        let scores = Vec::from_iter(guesses.iter().map(|guess| guess["score"].as_f64().unwrap()));
        assert!(scores.len() == 10 && scores.is_sorted_by(|a, b| a >= b), "{scores:?}");
        assert!((scores.iter().sum::<f64>() - 1.0).abs() < 1e-4);
        assert!(["label", "label_id", "score"].iter().all(|name| guesses[0][name] == row[name]));
    }
}

#[test]
fn a_column_of_paths_or_bytes_gives_the_answers_of_the_folder() {
    let sandbox = with_photos();
    let expected = classify(&sandbox, &["photos"]).exits(0).stdout;

    let files = [0, 1, 2].map(photo);
    let paths: ArrayRef = Arc::new(StringArray::from(PATHS.to_vec()));
    let bytes: ArrayRef = Arc::new(BinaryArray::from_iter_values(&files));
    let categories: ArrayRef = Arc::new(DictionaryArray::<Int32Type>::from_iter(PATHS));
    let some_bytes: ArrayRef = Arc::new(BinaryArray::from_iter([Some(&files[0]), None, Some(&files[2])]));
    let some_paths: ArrayRef = Arc::new(StringArray::from(vec!["gone.jpg", PATHS[1], "gone.jpg"]));
    let either: ArrayRef = Arc::new(StructArray::try_from(vec![("bytes", some_bytes), ("path", some_paths)]).unwrap());
    let columns = [("paths", paths), ("bytes", bytes), ("categories", categories), ("either", either)];
    let table = RecordBatch::try_from_iter(columns.clone()).unwrap();
    let mut writer =
        ArrowWriter::try_new(File::create(sandbox.path("t.parquet")).unwrap(), table.schema(), None).unwrap();
    writer.write(&table).unwrap();
    writer.close().unwrap();

    for (name, _) in columns {
        let outcome = classify(&sandbox, &["t.parquet", "--image-column", name, "--select", "score"]).exits(0);
        assert_same_scores(&outcome.stdout, &expected);
    }
}

#[test]
fn an_empty_cell_and_a_missing_file_are_failed_rows() {
    let sandbox = with_photos();
    sandbox.write("t.csv", format!("id,photo\n1,\n2,gone.jpg\n3,{}\n", PATHS[0]));
    let errors = column(&classify(&sandbox, &["t.csv", "--image-column", "photo"]).exits(3).stdout, "error");
    assert!(errors[0] == "the row has no photo" && errors[1].starts_with("gone.jpg: ") && errors[2].is_empty());
    classify(&sandbox, &["t.csv", "--image-column", "foto"]).exits(1).says("no column \"foto\"; found id, photo.");
}

#[test]
fn where_and_limit_spare_the_model_and_select_shapes_the_output() {
    let sandbox = with_photos();
    let flags = ["photos", "--where", "class = 'cat'", "--limit", "1", "--select", "path", "--stats", "stats.json"];
    let output = classify(&sandbox, &flags).exits(0).stdout;
    assert_eq!(output.lines().next(), Some("path,label,label_id,score,error"));
    assert_eq!((column(&output, "path"), sandbox.stat("rows")), (vec![PATHS[0].to_owned()], 1));

    let output = classify(&sandbox, &["photos", "--where", "score > 1", "--select", "score,class"]).exits(0).stdout;
    assert_eq!(output, "score,class\n");
}

#[test]
fn a_clash_of_column_names_asks_for_a_prefix() {
    let sandbox = with_photos();
    classify(&sandbox, &["photos", "-o", "first.csv"]).exits(0);
    classify(&sandbox, &["first.csv", "--image-column", "path"]).exits(1).says("\"label\"").says("--prefix");
    let output = classify(&sandbox, &["first.csv", "--image-column", "path", "--prefix", "New "]).exits(0).stdout;
    assert_eq!(column(&output, "New label"), column(&output, "label"));
}

#[test]
fn too_many_failed_rows_stop_the_job_and_commit_nothing() {
    let sandbox = with_photos();
    sandbox.write(PATHS[2], "");
    for (limit, code) in [("0", 1), ("33%", 1), ("1", 3), ("34%", 3)] {
        classify(&sandbox, &["photos", "--max-errors", limit, "-o", "out.csv", "--overwrite"])
            .exits(code)
            .says("empty");
        assert_eq!(sandbox.path("out.csv").exists(), code == 3);
    }

    sandbox.write("t.csv", format!("id,photo\n{}", "1,gone.jpg\n".repeat(5000)));
    classify(&sandbox, &["t.csv", "--image-column", "photo"]).exits(1).says("1000 rows in a row").says("gone.jpg");
}
