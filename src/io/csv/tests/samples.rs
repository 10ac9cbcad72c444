//! A sample must give what a survey of everything gives, or fail.

use arrow::compute::concat_batches;

use crate::io::testing::Folder;
use crate::io::{CsvOptions, Depth, Result, Source};

/// A table that is longer than a sample, with `first` in its column `x`.
fn long_table(first: &str, delimiter: char) -> String {
    let row = format!("{first}{delimiter}{}\n", "z".repeat(2000));
    format!("x{delimiter}words\n{}", row.repeat(200))
}

/// Whether the sample of these files held. If so, it must have given the rows of the survey.
#[track_caller]
fn holds(files: &[String]) -> bool {
    let folder = Folder::new();
    let inputs = files.iter().enumerate().map(|(index, text)| folder.write(&format!("{index}.csv"), text)).collect();
    let source = Source::Table { inputs, format: None, csv: CsvOptions::default() };
    let read = |depth| -> Result<_> {
        let scan = source.look(depth)?;
        let batches = scan.batches(1 << 20).collect::<Result<Vec<_>>>()?;
        let types = Vec::from_iter(scan.schema().fields().iter().map(|it| (it.name().clone(), it.data_type().clone())));
        let columns = concat_batches(&scan.schema(), &batches).unwrap().columns().to_vec();
        Ok((scan.is_sample(), (types, columns, scan.notes().to_vec())))
    };
    let Ok((is_sample, sampled)) = read(Depth::Sample) else { return false };
    let end = |text: &String| text[text.len().saturating_sub(30)..].to_owned();
    assert!(sampled == read(Depth::Whole).unwrap().1, "{:?}", Vec::from_iter(files.iter().map(end)));
    is_sample
}

#[test]
fn no_late_cell_makes_a_sample_differ_from_a_survey() {
    let first =
        ["", "NA", "7", "1.5", "1.234", "true", "2024-01-31", "2024-01-31 10:00:00", "01/02/2024", "13/02/2024"];
    let late = [
        "",
        "NA",
        "8",
        "2.25",
        "1.234",
        "\"1,5\"",
        "\"1,234\"",
        "007",
        "9007199254740993",
        "inf",
        "false",
        "word",
        "2024-02-01",
        "2024-02-01T10:00:00Z",
        "2024-02-01 10:00:00.123456789",
        "02/13/2024",
    ];
    for (first, late) in first.into_iter().flat_map(|first| late.map(|late| (first, late))) {
        let same_file = holds(&[long_table(first, ',') + &format!("{late},z\n")]);
        assert!(same_file || !late.is_empty(), "{first}");
        holds(&[long_table(first, ','), format!("x;words;\n{late};z;\n")]);
    }
}

#[test]
fn a_sample_holds_for_cells_like_its_own() {
    for (first, late) in [("7", "-8"), ("1.5", "2"), ("1.5", "1e-7"), ("7", "NA"), ("word", "007"), ("true", "FALSE")] {
        assert!(holds(&[long_table(first, '\t') + &format!("{late}\tz\n")]), "{first} {late}");
    }
}

#[test]
fn a_sample_fails_for_a_later_file_that_a_survey_would_remark_on() {
    let with = |text: &str| holds(&[long_table("1.5", ','), text.into()]);
    assert!(with("words,x\nz,2.5\n") && with("x\n2.5\n") && with("x,words\n"));
    for text in
        ["x,words,more\n1,z,2\n", "", "Sales\n\nx,words\n1,z\n2,z\n", "words,x\nz,1\nTotal,1\n", "X,words\n1,z\n"]
    {
        assert!(!with(text), "{text:?}");
    }
}
