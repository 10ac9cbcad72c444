//! Which type a column gets, and which values.

use super::*;
use crate::io::testing::{assert_refused, open};
use crate::io::{ColumnType, TextReason};

fn file(cells: &[&str], delimiter: char) -> String {
    cells.iter().fold(format!("x{delimiter}other\n"), |file, cell| file + &format!("\"{cell}\"{delimiter}w\n"))
}

#[track_caller]
fn column_with(cells: &[&str], options: CsvOptions) -> String {
    lines_with(file(cells, ','), options)[0]["x ".len()..].into()
}

#[track_caller]
fn column(cells: &[&str]) -> String {
    column_with(cells, CsvOptions::default())
}

fn reason(content: &str) -> String {
    match TextReason::of(read(content).unwrap().rows.schema().field(0)) {
        Some(TextReason::Misfit(why) | TextReason::Unsettled(why)) => why,
        other => panic!("{other:?}"),
    }
}

fn typed(kind: ColumnType) -> CsvOptions {
    CsvOptions { column_types: vec![("x".into(), kind)], ..CsvOptions::default() }
}

#[test]
fn codes_and_long_ids_keep_every_digit() {
    assert_eq!(column(&["7", "007"]), "Utf8: 7|007");
    assert_eq!(column(&["1", "12345678901234567890"]), "Utf8: 1|12345678901234567890");
    assert_eq!(column(&["+15550100", "+15550101"]), "Utf8: +15550100|+15550101");
    assert_eq!(column(&["9007199254740993", "-1"]), "Int64: 9007199254740993|-1");
    assert_eq!(column(&["9007199254740993", "0.5"]), "Utf8: 9007199254740993|0.5");
}

#[test]
fn na_is_null_among_values_and_text_among_text() {
    assert_eq!(column(&["NA", "1", "", "n/a", "NaN"]), "Int64: ∅|1|∅|∅|∅");
    assert_eq!(column(&["1.5", "NaN", "#N/A", "-inf"]), "Float64: 1.5|∅|∅|-inf");
    assert_eq!(column(&["TRUE", "null", "false"]), "Boolean: true|∅|false");
    assert_eq!(column(&["2024-01-31", "NaT"]), "Date32: 2024-01-31|∅");
    assert_eq!(column(&["NA", "ZA", "None"]), "Utf8: NA|ZA|None");
    assert_eq!(column(&["NA", "NA"]), "Utf8: NA|NA");
    assert_eq!(column(&["Infinity"]), "Utf8: Infinity");
}

#[test]
fn given_null_values_are_null_everywhere() {
    let nulls = || CsvOptions { null_values: vec!["-999".into(), "?".into()], ..CsvOptions::default() };
    assert_eq!(column_with(&["1", "-999", "?", "NA"], nulls()), "Int64: 1|∅|∅|∅");
    assert_eq!(column_with(&["cat", "?", "NA"], nulls()), "Utf8: cat|∅|NA");
}

#[test]
fn the_last_row_counts_as_much_as_the_first() {
    let content = format!("empty,whole,code,day\n{}late,0.5,x9,13/02/2024\n", ",1,9,01/02/2024\n".repeat(100_000));
    let contents = read(&content).unwrap();
    let ends = |column| {
        let cells = contents.cells(column);
        [cells[0].clone(), cells[100_000].clone()]
    };
    assert_eq!(ends("empty"), ["∅", "late"]);
    assert_eq!(ends("whole"), ["1.0", "0.5"]);
    assert_eq!(ends("code"), ["9", "x9"]);
    assert_eq!(ends("day"), ["2024-02-01", "2024-02-13"]);
}

#[test]
fn a_text_column_remembers_the_cell_that_made_it_one() {
    let content = format!("x\n{}about 40\n1\n", "1\n".repeat(200_000));
    assert!(reason(&content).ends_with("t.csv, line 200002 holds \"about 40\""), "{}", reason(&content));
}

#[test]
fn one_date_settles_the_order_for_its_column() {
    assert_eq!(column(&["01/02/2024", "13/02/2024"]), "Date32: 2024-02-01|2024-02-13");
    assert_eq!(column(&["01/02/2024", "2/13/2024"]), "Date32: 2024-01-02|2024-02-13");
    assert_eq!(column(&["13/02/2024", "02/13/2024"]), "Utf8: 13/02/2024|02/13/2024");
}

#[test]
fn dates_in_no_settled_order_stay_text_until_an_option_settles_it() {
    let cells = ["01/02/2024", "03/04/2024"];
    assert_eq!(column(&cells), "Utf8: 01/02/2024|03/04/2024");
    assert!(reason(&file(&cells, ',')).contains("--day-first"));
    assert_refused(read_with(file(&cells, ','), typed(ColumnType::Date)), &["line 2", "--day-first"]);
    let order = |day_first| CsvOptions { day_first: Some(day_first), ..CsvOptions::default() };
    assert_eq!(column_with(&cells, order(true)), "Date32: 2024-02-01|2024-04-03");
    assert_eq!(column_with(&cells, order(false)), "Date32: 2024-01-02|2024-03-04");
}

#[test]
fn times_keep_their_offset_and_precision() {
    assert_eq!(column(&["2024-01-31", "2024-01-31 10:00"]), "Timestamp(µs): 2024-01-31T00:00:00|2024-01-31T10:00:00");
    assert_eq!(column(&["2024-01-31T23:30:00-05:00"]), "Timestamp(µs, \"-05:00\"): 2024-01-31T23:30:00-05:00");
    assert_eq!(
        column(&["2024-01-31T10:00:00+01:00", "2024-07-31T10:00:00+02:00"]),
        "Timestamp(µs, \"UTC\"): 2024-01-31T09:00:00Z|2024-07-31T08:00:00Z"
    );
    assert_eq!(column(&["2024-01-31 10:00:00.123456789"]), "Timestamp(ns): 2024-01-31T10:00:00.123456789");
    assert_eq!(column(&["9999-12-31 23:59:59"]), "Timestamp(µs): 9999-12-31T23:59:59");
    assert!(column(&["9999-12-31 23:59:59.9999999"]).starts_with("Utf8"));
    assert!(column(&["2024-01-31 10:00Z", "2024-01-31 10:00"]).starts_with("Utf8"));
}

#[test]
fn a_date_format_reads_other_spellings() {
    let format = |format: &str| CsvOptions { date_format: Some(format.into()), ..CsvOptions::default() };
    assert_eq!(column_with(&["20240131"], format("%Y%m%d")), "Date32: 2024-01-31");
    assert_eq!(column_with(&["20240131", "20249999"], format("%Y%m%d")), "Int64: 20240131|20249999");
    assert_eq!(
        column_with(&["1/2/24 3:04:05.5"], format("%m/%d/%y %H:%M:%S.%f")),
        "Timestamp(µs): 2024-01-02T03:04:05.500"
    );
    assert_eq!(column_with(&["Mar 2024"], format("%b %Y")), "Date32: 2024-03-01");
}

#[test]
fn the_decimal_mark_comes_from_the_column_or_else_the_file() {
    assert_eq!(lines("x;y\n1.234,5;1.234\n2,5;12\n"), ["x Float64: 1234.5|2.5", "y Int64: 1234|12"]);
    assert_eq!(lines("x;y\n2,5;1,234\n"), ["x Float64: 2.5", "y Float64: 1.234"]);
    assert_eq!(lines("x;y\n2,5;48.1372\n"), ["x Float64: 2.5", "y Float64: 48.1372"]);
    assert_eq!(lines("x,y\n2.5,\"1,234\"\n"), ["x Float64: 2.5", "y Int64: 1234"]);
    assert_eq!(column(&["1,234.5", "12"]), "Float64: 1234.5|12.0");
    assert_eq!(column(&["1.234", "12"]), "Float64: 1.234|12.0");
}

#[test]
fn a_number_that_reads_two_ways_stays_text_until_an_option_settles_it() {
    for (cell, delimiter) in [("1,234", ','), ("1,234", ';'), ("1.234", ';'), ("1,2", ','), ("192.168.100.200", ',')] {
        let content = file(&[cell], delimiter);
        assert_eq!(lines(&content)[0], format!("x Utf8: {cell}"));
        assert!(reason(&content).contains("--decimal"), "{cell}");
    }
    let decimal = |mark| CsvOptions { decimal: Some(mark), ..CsvOptions::default() };
    assert_eq!(column_with(&["1,234"], decimal('.')), "Int64: 1234");
    assert_eq!(column_with(&["1,234"], decimal(',')), "Float64: 1.234");
}

#[test]
fn each_file_has_its_own_delimiter_and_decimal_mark() {
    let folder = Folder::new();
    folder.write("a.csv", "x,y\n1.5,a\n1.234,b\n");
    folder.write("b.csv", "x;y\n2,5;c\n1.234;d\n");
    assert_eq!(Contents::of(&open(&folder.path("")).unwrap()).cells("x"), ["1.5", "1.234", "2.5", "1234.0"]);
}

#[test]
fn a_given_type_is_used_or_the_misfit_is_named() {
    assert_eq!(column_with(&["8.50", "NA"], typed(ColumnType::Text)), "Utf8: 8.50|NA");
    assert_eq!(column_with(&["007", "NA"], typed(ColumnType::Int)), "Int64: 7|∅");
    assert_eq!(column_with(&["1", ""], typed(ColumnType::Float)), "Float64: 1.0|∅");
    assert_eq!(column_with(&[""], typed(ColumnType::Bool)), "Boolean: ∅");
    assert_eq!(column_with(&["2024-01-31"], typed(ColumnType::Timestamp)), "Timestamp(µs): 2024-01-31T00:00:00");
    assert_refused(
        read_with(file(&["1", "1.5"], ','), typed(ColumnType::Int)),
        &["\"x\"", "as int", "line 3 holds \"1.5\""],
    );
    assert_refused(read_with("a,b\n1,2\n", typed(ColumnType::Int)), &["no column \"x\"; found a, b"]);
}
