//! Quotes, ragged rows, limits, and splitting into chunks.

use rand::prelude::*;

use super::*;
use crate::io::testing::{assert_refused, open};
use crate::io::{MAX_COLUMNS, MAX_ROW_BYTES};

#[test]
fn quoted_cells_are_exact() {
    let content = "a,b\n\" x, \"\"y\"\"\r\nz \",\"\"\n5\" nail,\n \"é\"\"\" ,\"Yes\" she said\n";
    let expected = ["a Utf8:  x, \"y\"\r\nz |5\" nail|é\"", "b Utf8: |∅|\"Yes\" she said"];
    assert_eq!(lines(content), expected);
}

#[test]
fn rows_and_keys_are_the_same_however_the_file_is_split() {
    let mut random = StdRng::seed_from_u64(4);
    let pieces = ["\n", "\r\n", "\"", ",", "7,x\n", "word", "é", " "];
    let texts: Vec<String> = (0..20_000)
        .map(|_| (0..random.random_range(1..12)).map(|_| *pieces.choose(&mut random).unwrap()).collect())
        .collect();
    let rows = texts.iter().enumerate().map(|(id, text)| format!("{id},\"{}\"\r\n", text.replace('"', "\"\"")));
    let folder = Folder::new();
    let scan = open(&folder.write("t.csv", "id,text\r\n".to_owned() + &rows.collect::<String>())).unwrap();

    let whole = Contents::of(&scan);
    assert_eq!(whole.cells("text"), texts);
    assert_eq!(whole.keys.iter().collect::<std::collections::HashSet<_>>().len(), texts.len());
    for batch_bytes in [100, 4097, 65_536] {
        let split = Contents::in_batches_of(&scan, batch_bytes);
        assert!(split.rows == whole.rows && split.keys == whole.keys, "{batch_bytes}");
    }
}

#[test]
fn batches_keep_to_their_size() {
    let folder = Folder::new();
    let scan =
        open(&folder.write("t.csv", "id,text\n".to_owned() + &"12345,some words of text\n".repeat(20_000))).unwrap();
    assert!(scan.batches(32 << 10).all(|batch| batch.unwrap().get_array_memory_size() <= 32 << 10));
}

#[test]
fn too_many_cells_name_the_file_and_line() {
    assert_refused(read("a,b\n1,\"two\nlines\"\n\n2,Smith, John\n"), &["t.csv, line 5", "3 cells", "2 columns"]);
    // The stray comma pushed an empty last cell over the edge.
    assert_refused(read("id,name,note\n1,Ann,x\n2,Smith, John,\n"), &["line 3", "4 cells"]);
    for line_break in ["\n", "\r\n", "\r"] {
        let long = format!("a,b\n{}1,2,3\n", "1,2\n".repeat(200_000)).replace('\n', line_break);
        assert_refused(read(long), &["line 200002"]);
    }
}

#[test]
fn a_row_may_leave_out_its_last_cells() {
    assert_eq!(lines("a,b,c\n1,2\n3,4,5\n"), ["a Int64: 1|3", "b Int64: 2|4", "c Int64: ∅|5"]);
}

#[test]
fn a_footnote_or_a_cut_off_end_is_not_a_row() {
    assert_refused(read("a,b,c\n1,2,3\n(1 row)\n"), &["line 3", "1 cell,", "note"]);
    assert_refused(read("a,b,c\n1,2,3\n4,5"), &["line 3", "cut short"]);
}

#[test]
fn a_stray_quote_does_not_swallow_rows() {
    assert_refused(read("a,b\n1,\"open\n2,x\n"), &["line 2", "never closes"]);
    assert_refused(read("a,b\n1,\"open\n2,x\n3,\"quoted\"\n"), &["line 2", "middle of a cell"]);
    assert_refused(read("\"a,b\n1,2\n"), &["line 1", "never closes"]);
}

#[test]
fn a_long_cell_is_read_and_one_past_the_limit_is_refused() {
    let long = "x".repeat(3 << 20);
    assert_eq!(read(format!("a,b\n1,{long}\n2,y\n")).unwrap().cells("b"), [&long, "y"]);
    let endless = format!("a,b\n{}2,\"{}", "1,x\n".repeat(10_000), "x\n".repeat(MAX_ROW_BYTES / 2 + (1 << 20)));
    assert_refused(read(endless), &["line 10002", "64 MiB"]);
}

#[test]
fn columns_past_the_limit_are_refused() {
    assert_refused(read("a,".repeat(MAX_COLUMNS) + "a\n"), &["line 1", "limit of 20000"]);
}

#[test]
fn a_file_that_changes_after_the_survey_is_an_error() {
    let folder = Folder::new();
    let scan = open(&folder.write("t.csv", "a\n1\n2\n")).unwrap();
    folder.write("t.csv", "a\n1\ntwo\n");
    assert_refused(scan.batches(1 << 20).next().unwrap(), &["line 3", "changed"]);
}

#[test]
fn whatever_passes_the_survey_can_be_read() {
    let mut random = StdRng::seed_from_u64(5);
    let pieces = [
        ",",
        ",",
        ";",
        "\t",
        "\n",
        "\n",
        "\r",
        "\"",
        " ",
        "a",
        "b",
        "é",
        "1",
        "0",
        ".",
        "-",
        "NA",
        "true",
        "inf",
        "e",
        "234",
        "2024-01-31",
        "13/02/2024",
        " 10:00",
        "Z",
        "# ",
    ];
    let folder = Folder::new();
    let mut accepted = 0;
    for _ in 0..3000 {
        let body: String = (0..random.random_range(0..14)).map(|_| *pieces.choose(&mut random).unwrap()).collect();
        let header = ["", "a\n", "a,b\n", "a;b\n"].choose(&mut random).unwrap();
        if let Ok(scan) = open(&folder.write("t.csv", format!("{header}{body}\n"))) {
            assert_eq!(Contents::in_batches_of(&scan, 2).lines(), Contents::of(&scan).lines(), "{header}{body:?}");
            accepted += 1;
        }
    }
    assert!(accepted > 1000, "{accepted}");
}
