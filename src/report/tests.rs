use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, StringArray};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::names::{plain, synonyms};
use super::*;

/// Rows of a class, a label and a score.
fn labelled(rows: &[(&str, &str, f64)]) -> RecordBatch {
    RecordBatch::try_from_iter([
        ("class", Arc::new(StringArray::from_iter_values(rows.iter().map(|row| row.0))) as ArrayRef),
        ("label", Arc::new(StringArray::from_iter_values(rows.iter().map(|row| row.1)))),
        ("score", Arc::new(Float64Array::from_iter_values(rows.iter().map(|row| row.2)))),
    ])
    .unwrap()
}

fn report(rows: &RecordBatch, batch_rows: usize) -> Report {
    let mut tally = Tally::new(&rows.schema(), &ReportOptions::default()).unwrap();
    for start in (0..rows.num_rows()).step_by(batch_rows) {
        tally.add(&rows.slice(start, batch_rows.min(rows.num_rows() - start))).unwrap();
    }
    tally.finish(&Cancel::default()).unwrap()
}

fn accuracy(pairs: &[(&str, &str)]) -> Option<f64> {
    report(&labelled(&Vec::from_iter(pairs.iter().map(|&(class, label)| (class, label, 0.5)))), 100).accuracy
}

#[test]
fn names_match_without_case_or_gaps_and_by_any_synonym() {
    for (class, label) in [
        ("german_short_haired_pointer", "German short-haired pointer"),
        ("shihtzu", "Shih-Tzu"),
        ("Pug_Dog", "pug, pug-dog"),
        ("salt, coarse", "Salt, coarse"),
        ("class-1", "CLASS_1"),
        ("-7.0", "-7"),
    ] {
        assert!(synonyms(label).contains(&plain(class)), "{class}");
    }
    for (class, label) in [("1", "-1"), ("A", "A-"), ("12", "1-2"), ("1", "1,000"), ("dog", "pug, pug-dog")] {
        assert!(!synonyms(label).contains(&plain(class)), "{class}");
    }
}

#[test]
fn there_is_an_accuracy_only_where_labels_and_classes_correspond() {
    assert_eq!(accuracy(&[("cat", "tabby, tabby cat"), ("dog", "pug"), ("pizza", "pizza, pizza pie")]), None);
    assert_eq!(accuracy(&[("pug", "pug"), ("beagle", "beagle"), ("chow", "lion"), ("Pug", "pug")]), Some(0.75));
    assert_eq!(accuracy(&[("cat", "cat"), ("dog", "cat"), ("eel", "cat"), ("fox", "cat")]), Some(0.25));
    assert_eq!(accuracy(&[("", "cat")]), None);
    assert_eq!(accuracy(&[]), None);
}

#[test]
fn a_label_that_is_a_class_has_no_synonyms() {
    assert_eq!(accuracy(&[("Paris", "Paris, Texas"), ("Paris, Texas", "Paris, Texas")]), Some(0.5));
}

#[test]
fn a_class_for_every_row_gives_a_small_page_with_no_accuracy() {
    let names = Vec::from_iter((0..60_000).map(|row| format!("item {row}")));
    let report = report(&labelled(&Vec::from_iter(names.iter().map(|name| (&**name, "item 0", 0.5)))), 8192);
    assert_eq!((report.rows, report.accuracy), (60_000, None));
    assert!(report.html.contains("too many classes") && report.html.len() < 50_000);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn the_page_is_the_same_however_the_rows_are_batched(
        rows in prop::collection::vec((0..4_usize, 0..5_usize, 0..6_u8), 0..120),
        batch_rows in 1..40_usize,
    ) {
        let names = ["ant", "bee", "cat", "dog", "eel"];
        let row = |(class, label, score): (usize, usize, u8)| (names[class], names[label], f64::from(score) / 5.0);
        let rows = labelled(&Vec::from_iter(rows.into_iter().map(row)));
        prop_assert_eq!(report(&rows, batch_rows).html, report(&rows, 1000).html);
    }
}
