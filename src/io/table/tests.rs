use std::fs::{self, File};

use arrow::array::*;
use arrow::datatypes::{Float64Type, Int32Type, Int64Type};
use arrow::ipc::writer::StreamWriter;
use datafusion::prelude::{SessionConfig, SessionContext};

use crate::io::testing::{Contents, Folder, array, assert_refused, open, open_with, rows_of};
use crate::io::{ColumnType, CsvOptions, Error, Format, Source};

fn lines(input: &str) -> Vec<String> {
    Contents::of(&open(input).unwrap()).lines()
}

#[test]
fn csv_files_are_matched_by_name_and_a_bare_header_changes_nothing() {
    let folder = Folder::new();
    folder.write("1.csv", "id,day,name\n1,01/02/2024,Ann\n");
    folder.write("2.csv", "name,id,day\n");
    folder.write("3.csv", "");
    folder.write("more/4.tsv", "day\tid\textra\n13/02/2024\t2\t0.5\n");
    folder.write("README.txt", "not a table");
    let expected = ["id Int64: 1|2", "day Date32: 2024-02-01|2024-02-13", "name Utf8: Ann|∅", "extra Float64: ∅|0.5"];
    let scan = open(&folder.path("")).unwrap();
    assert_eq!(Contents::of(&scan).lines(), expected);
    assert_eq!((scan.skipped_files(), scan.notes()), (1, &[format!("{} is empty", folder.path("3.csv"))][..]));
}

#[test]
fn stored_files_are_matched_by_name_and_widened() {
    for format in ["parquet", "arrow"] {
        let folder = Folder::new();
        let kinds: DictionaryArray<Int32Type> = ["cat"].into_iter().collect();
        folder.save(&format!("0.{format}"), &rows_of([("id", array(StringArray::new_null(0)))]));
        folder
            .save(&format!("1.{format}"), &rows_of([("id", array(Int32Array::from(vec![1]))), ("kind", array(kinds))]));
        let second = [
            ("kind", array(StringArray::from(vec!["dog"]))),
            ("size", array(Float32Array::from(vec![0.5]))),
            ("id", array(Int64Array::from(vec![1 << 40]))),
        ];
        folder.save(&format!("2.{format}"), &rows_of(second));
        assert_eq!(lines(&folder.path("")), ["id Int64: 1|1099511627776", "kind Utf8: cat|dog", "size Float32: ∅|0.5"]);
    }
}

#[test]
fn stored_types_that_disagree_are_never_forced_together() {
    let folder = Folder::new();
    let whole = folder.save("whole.parquet", &rows_of([("x", array(Int64Array::from(vec![(1 << 53) + 1])))]));
    let text = folder.save("text.parquet", &rows_of([("x", array(StringArray::from(vec!["a"])))]));
    let float = folder.save("float.parquet", &rows_of([("x", array(Float64Array::from(vec![0.5])))]));
    assert_refused(
        open_with(&[&whole, &text], CsvOptions::default()),
        &["text.parquet", "\"x\" is Utf8", "whole.parquet"],
    );
    let scan = open_with(&[&whole, &float], CsvOptions::default()).unwrap();
    assert_refused(scan.batches(1 << 20).next().unwrap(), &["whole.parquet", "rounded"]);

    let wholes = ListArray::from_iter_primitive::<Int64Type, _, _>([Some([Some((1 << 53) + 1)])]);
    let floats = ListArray::from_iter_primitive::<Float64Type, _, _>([Some([Some(0.5)])]);
    let [wholes, floats] = [("wholes.parquet", wholes), ("floats.parquet", floats)]
        .map(|(name, list)| folder.save(name, &rows_of([("x", array(list))])));
    assert_refused(
        open_with(&[&wholes, &floats], CsvOptions::default()).unwrap().batches(1 << 20).next().unwrap(),
        &["rounded"],
    );
}

#[test]
fn a_stored_column_can_be_given_a_type() {
    let folder = Folder::new();
    let columns = [("day", array(StringArray::from(vec!["2024-01-31"]))), ("n", array(Int64Array::from(vec![5])))];
    let path = folder.save("t.parquet", &rows_of(columns));
    let as_date =
        |name: &str| CsvOptions { column_types: vec![(name.into(), ColumnType::Date)], ..CsvOptions::default() };
    assert_eq!(Contents::of(&open_with(&[&path], as_date("day")).unwrap()).lines()[0], "day Date32: 2024-01-31");
    assert_refused(open_with(&[&path], as_date("n")), &["\"n\" is Int64", "as date"]);
}

#[test]
fn files_of_different_tables_are_refused() {
    let folder = Folder::new();
    let first = folder.write("a.csv", "id,state\n1,Ohio\n");
    let with = |name, content| open_with(&[&first, &folder.write(name, content)], CsvOptions::default());
    assert_refused(with("b.csv", "id,State\n2,Utah\n"), &["b.csv", "\"State\" is spelled \"state\"", "a.csv"]);
    assert_refused(with("c.csv", "pet,kind\nRex,dog\n"), &["c.csv", "no name in common", "a.csv"]);
    assert_refused(with("d.jsonl", "{\"id\": 2}\n"), &["d.jsonl: this is JSON Lines", "a.csv is CSV"]);
}

#[test]
fn the_format_comes_from_the_name_or_the_user() {
    let folder = Folder::new();
    folder.write("a.txt", "x\n1\n");
    folder.write("b.csv", "x\n2\n");
    folder.write("part-0.json", "{\"x\": 3}\n");
    let unnamed = folder.write("export", "x\n4\n");
    assert_eq!([lines(&folder.path("*.txt")), lines(&folder.path("*"))], [["x Int64: 1"], ["x Int64: 2"]]);
    assert_refused(open(&unnamed), &["--format"]);
    assert_refused(open(&folder.write("book.xls", "PK")), &[".xls files are not supported"]);
    assert_refused(open(&folder.write("book.xlsx", "PK")), &["not a readable Excel workbook"]);

    let given = |input, format| Source::Table { inputs: vec![input], format: Some(format), csv: CsvOptions::default() };
    assert_eq!(Contents::of(&given(unnamed, Format::Csv).open().unwrap()).lines(), ["x Int64: 4"]);
    assert_eq!(Contents::of(&given(folder.path(""), Format::JsonLines).open().unwrap()).lines(), ["x Int64: 3"]);
}

#[test]
fn a_damaged_file_is_named_before_any_row_is_read() {
    let folder = Folder::new();
    for name in ["t.parquet", "t.arrow"] {
        let path = folder.save(name, &rows_of([("x", array(Int64Array::from_iter_values(0..1000)))]));
        let whole = fs::read(&path).unwrap();
        for damaged in [&whole[..whole.len() / 2], b"", b"x,y\n1,2\n"] {
            assert_refused(open(&folder.write(name, damaged)), &[name, "not a"]);
        }
    }
}

#[test]
fn an_arrow_stream_is_read_like_a_file() {
    let folder = Folder::new();
    let rows = rows_of([("x", array(Int64Array::from(vec![1, 2])))]);
    let mut stream = StreamWriter::try_new(File::create(folder.path("t.arrow")).unwrap(), &rows.schema()).unwrap();
    stream.write(&rows).and_then(|()| stream.finish()).unwrap();
    assert_eq!(lines(&folder.path("t.arrow")), ["x Int64: 1|2"]);
}

#[test]
fn wide_stored_rows_come_in_small_batches() {
    let folder = Folder::new();
    // Parquet stores the repeated text once, so its size on disk says little.
    let text = StringArray::from_iter_values(std::iter::repeat_n("x".repeat(10_000), 500));
    let rows = rows_of([("id", array(Int64Array::from_iter_values(0..500))), ("text", array(text))]);
    for name in ["t.parquet", "t.arrow"] {
        let scan = open(&folder.save(name, &rows)).unwrap();
        assert!(scan.batches(100_000).all(|batch| batch.unwrap().get_array_memory_size() < 200_000), "{name}");
        assert_eq!(Contents::in_batches_of(&scan, 100_000).rows, rows, "{name}");
    }
}

#[tokio::test]
async fn sql_gets_the_columns_and_rows_that_it_asks_for() {
    let folder = Folder::new();
    let ids = Int64Array::from_iter_values(0..5000);
    let names = StringArray::from_iter_values((0..5000).map(|id| format!("n{id}")));
    let rows = rows_of([("Row.Id", array(ids)), ("time: UTC", array(names))]);
    for name in ["t.csv", "t.jsonl", "t.parquet", "t.arrow"] {
        let context = SessionContext::new_with_config(SessionConfig::new().with_target_partitions(1));
        context.register_table("t", open(&folder.save(name, &rows)).unwrap().table(4096)).unwrap();
        for (query, expected) in [
            (r#"select "time: UTC" as x from t limit 2 offset 3000"#, ["n3000", "n3001"].as_slice()),
            (r#"select "time: UTC" as x from t where "Row.Id" = 4999"#, &["n4999"]),
            ("select count(*) as x from t", &["5000"]),
        ] {
            let batches = context.sql(query).await.unwrap().collect().await.unwrap();
            let rows = arrow::compute::concat_batches(&batches[0].schema(), &batches).unwrap();
            assert_eq!(Contents { rows, keys: Vec::new() }.cells("x"), expected, "{name}: {query}");
        }
    }
}

#[tokio::test]
async fn a_failed_read_reaches_datafusion_as_our_error() {
    let folder = Folder::new();
    let path = folder.write("t.csv", "x\n1\n");
    let table = open(&path).unwrap().table(4096);
    fs::remove_file(&path).unwrap();
    let error = SessionContext::new().read_table(table).unwrap().collect().await.unwrap_err();
    let datafusion::error::DataFusionError::External(cause) = error.find_root() else { panic!("{error}") };
    assert!(matches!(cause.downcast_ref(), Some(Error::Read { .. })), "{cause}");
}

#[test]
fn a_query_opens_no_parquet_file_in_a_folder_that_it_rules_out() {
    let folder = Folder::new();
    for day in 1..=5 {
        let n = ("n", array(Int64Array::from(vec![10 * day])));
        folder.write(&format!("day={day}/.keep"), "");
        let rows = if day == 3 { rows_of([n.clone(), ("rare", n.1)]) } else { rows_of([n]) };
        folder.save(&format!("day={day}/a.parquet"), &rows);
    }
    let ask = |columns: &str, day: u32| {
        let query = format!("SELECT {columns} FROM '{}' WHERE day = {day}", folder.path(""));
        let rows = crate::Dataset::sql(crate::Sql::new(query)).collect(&Default::default())?;
        let rows = rows.into_iter().find(|rows| rows.num_rows() > 0).unwrap();
        Ok::<_, crate::Error>(Contents { rows, keys: Vec::new() }.lines())
    };
    assert_eq!(ask("*", 3).unwrap(), ["n Int64: 30", "rare Int64: 30", "day Int64: 3"]);
    assert_eq!(ask("n, rare", 2).unwrap(), ["n Int64: 20", "rare Int64: ∅"]);
    folder.write("day=4/a.parquet", "damaged");
    assert_eq!(ask("n", 2).unwrap(), ["n Int64: 20"]);
    assert_refused(ask("n", 4), &["day=4"]);
}
