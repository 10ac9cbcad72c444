use rand::prelude::*;

use super::Flat;
use crate::io::testing::{Contents, Folder, assert_refused, open, open_with};
use crate::io::{ColumnType, CsvOptions, Result};

fn read(content: &str) -> Result<Contents> {
    let folder = Folder::new();
    Ok(Contents::of(&open(&folder.write("t.jsonl", content))?))
}

fn column(values: &[&str]) -> String {
    let content: String = values.iter().map(|value| format!("{{\"x\": {value}}}\n")).collect();
    read(&content).unwrap().lines()[0]["x ".len()..].into()
}

#[test]
fn the_columns_are_the_keys_of_all_rows() {
    let content = "\u{feff}{\"a\": 1, \"b\": \"\\u00e9\"}\r\n\r\n  \n{\"c\": true, \"\\u0061\": 2}\n{}";
    assert_eq!(read(content).unwrap().lines(), ["a Int64: 1|2|∅", "b Utf8: é|∅|∅", "c Boolean: ∅|true|∅"]);
}

#[test]
fn the_last_row_counts_as_much_as_the_first() {
    let contents = read(&("{\"a\": 1, \"b\": null}\n".repeat(100_000) + "{\"a\": 0.5, \"b\": [1]}\n")).unwrap();
    assert_eq!(contents.cells("a")[99_999..], ["1.0", "0.5"]);
    assert_eq!(contents.cells("b")[99_999..], ["∅", "[1]"]);
}

#[test]
fn no_number_is_rounded() {
    assert_eq!(column(&["9007199254740993"]), "Int64: 9007199254740993");
    assert_eq!(column(&["1", "12345678901234567890"]), "Utf8: 1|12345678901234567890");
    assert_eq!(column(&["-123456789012345678901234"]), "Utf8: -123456789012345678901234");
    assert_eq!(column(&["9007199254740993", "0.5"]), "Utf8: 9007199254740993|0.5");
    assert_eq!(column(&["1e30"]), "Float64: 1e30");
}

#[test]
fn strings_stay_text_unless_all_are_dates() {
    assert_eq!(column(&["\"12\"", "\"true\"", "\"\""]), "Utf8: 12|true|");
    assert_eq!(column(&["1.50", "\"x\"", "true"]), "Utf8: 1.50|x|true");
    assert_eq!(column(&["\"2024-01-31 10:00:00\"", "null"]), "Timestamp(µs): 2024-01-31T10:00:00|∅");
    assert_eq!(column(&["\"2024-01-31\"", "\"soon\""]), "Utf8: 2024-01-31|soon");
}

#[test]
fn the_nan_that_python_writes_is_null() {
    assert_eq!(column(&["NaN", "1.5", "NaN"]), "Float64: ∅|1.5|∅");
    assert_eq!(column(&[r#""a \" NaN \\""#, "NaN", r#""NaN""#]), r#"Utf8: a " NaN \|∅|NaN"#);
}

#[test]
fn nested_values_keep_their_shape() {
    let nested = column(&[r#"{"tags": [], "more": {}}"#, r#"{"tags": [{"n": 1}, {"n": 2.5}]}"#]);
    assert!(nested.ends_with(": {tags: [], more: ∅}|{tags: [{n: 1.0}, {n: 2.5}], more: ∅}"), "{nested}");
}

#[test]
fn given_types_apply() {
    let folder = Folder::new();
    let path = folder.write("t.jsonl", r#"{"a": 8.50, "b": "2024-01-31", "c": "12"}"#);
    let types = [("a", ColumnType::Text), ("b", ColumnType::Text), ("c", ColumnType::Int)];
    let options =
        CsvOptions { column_types: types.map(|(name, kind)| (name.into(), kind)).into(), ..CsvOptions::default() };
    assert_eq!(
        Contents::of(&open_with(&[&path], options).unwrap()).lines(),
        ["a Utf8: 8.50", "b Utf8: 2024-01-31", "c Int64: 12"]
    );
}

#[test]
fn what_is_not_an_object_a_line_is_named() {
    assert_refused(read("{\"a\": 1}\n{\"a\": 2,}\n"), &["t.jsonl, line 2", "trailing comma"]);
    assert_refused(read("[\n{\"a\": 1}\n]\n"), &["line 1", "a JSON array"]);
    assert_refused(read("{\n  \"a\": 1\n}\n"), &["line 1", "one whole object on each line"]);
    assert_refused(read("{\"a\": 1} {\"a\": 2}\n"), &["line 1", "trailing characters"]);
    assert_refused(read(&format!("{{\"a\": {}", "[".repeat(100_000))), &["line 1", "recursion limit"]);
    assert_refused(read("{\"a\": Infinity}"), &["line 1", "JSON has no Infinity"]);
    assert_refused(read("{\"a\": -Infinity}"), &["line 1", "JSON has no Infinity"]);
    assert_refused(read(""), &["empty"]);
}

#[test]
fn values_that_cannot_share_a_column_are_named() {
    for earlier in [1, 100_000] {
        let content = "{\"a\": 1}\n".repeat(earlier) + "{\"a\": [1]}\n";
        assert_refused(read(&content), &[&format!("line {}", earlier + 1), "key \"a\"", "a list"]);
    }
}

#[test]
fn flat_lines_give_the_columns_and_the_errors_of_any_others() {
    let kinds: [&[&str]; 7] = [
        &["1", "-20", "0", "9007199254740993", "-0"],
        &["1.5", "-0.25", "3", "1e30", "0.1234567890123456789", "12345678901234567890"],
        &["true", "false"],
        &[r#""""#, r#""a, b}""#, r#""é \"\\""#, r#""\u00e9\ud83d\ude00\n""#, r#""null""#, r#""a long cell of text""#],
        &[r#""2024-01-31""#, r#""""#, r#""31 Jan 2024""#, r#""2024\/01\/31""#],
        &[r#""2024-01-31T10:00:00""#, r#""2024-01-31 10:00:00.25""#],
        &["007", "1.", "-", "tru", "nan", "1 2", r#""\x""#, "\"\t\"", "\"", "[1]", "", r#"1"x""#],
    ];
    let (mut random, mut flat) = (StdRng::seed_from_u64(9), 0);
    for _ in 0..400 {
        let (gap, ending) = (*["", " "].choose(&mut random).unwrap(), *["\n", "\r\n\r\n"].choose(&mut random).unwrap());
        let columns = ["a", "b c", "a key that is longer than a word"].map(|key| (key, random.random_range(0..6)));
        let mut member = |(key, kind): (&str, usize)| {
            let values = match random.random_range(0..50) {
                0 => kinds.choose(&mut random).unwrap(),
                1..8 => &["null"][..],
                _ => kinds[kind],
            };
            format!("\"{key}\":{gap}{}", values.choose(&mut random).unwrap())
        };
        let text = String::from_iter(
            (0..5).map(|_| format!("{{{}}}{ending}", columns.map(&mut member).join(&format!(",{gap}")))),
        );
        flat += usize::from(Flat::split(&text).is_some());
        // A tab at the end of a line changes nothing, but that the line is not flat.
        let [quick, general] = [text.clone(), text.replace(ending, &format!("\t{ending}"))].map(|text| {
            let why = |error: crate::io::Error| error.to_string().split_once("t.jsonl").unwrap().1.to_owned();
            read(&text).map(|contents| contents.lines()).map_err(why)
        });
        assert_eq!(quick, general, "{text}");
    }
    assert!(flat > 300, "{flat}");
}
