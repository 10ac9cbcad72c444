use arrow::array::*;
use arrow::compute::cast;
use arrow::datatypes::Int32Type;
use serde::Deserialize;

use super::*;
use crate::io::testing::{Contents, Folder, TRANSACTIONS, array, assert_refused, open, rows_of};

fn render(template: &str, rows: &RecordBatch) -> Result<Vec<String>, Error> {
    let bound = Template::parse(template)?.bind(&rows.schema())?;
    (0..rows.num_rows()).map(|row| Ok(bound.render(rows, row)?.text().into())).collect()
}

fn csv(content: &str) -> RecordBatch {
    let folder = Folder::new();
    Contents::of(&open(&folder.write("t.csv", content)).unwrap()).rows
}

#[test]
fn formats_give_what_python_gives_and_refuse_what_it_refuses() {
    #[derive(Deserialize)]
    #[serde(untagged)]
    enum Line {
        Column { r#type: String, cells: Vec<String> },
        Case { spec: String, results: Option<Vec<String>> },
    }

    let mut rows = RecordBatch::new_empty(Schema::empty().into());
    for line in include_str!("testdata/formats.jsonl").lines() {
        match serde_json::from_str(line).unwrap() {
            Line::Column { r#type, cells } => {
                rows = rows_of([("x", cast(&StringArray::from(cells), &r#type.parse().unwrap()).unwrap())]);
            }
            Line::Case { spec, results } => {
                assert_eq!(
                    render(&format!("{{x:{spec}}}"), &rows).ok(),
                    results,
                    "{spec:?} on {}",
                    rows.column(0).data_type()
                );
            }
        }
    }
}

#[test]
fn the_transactions_prompt_renders() {
    let template =
        "{transaction_category}: ${transaction_amount:.2f} in {state} on {human_readable_ts:%B %-d, %Y} ({state})";
    let rows = csv(TRANSACTIONS);
    assert_eq!(render(template, &rows).unwrap()[0], "Utilities: $40.12 in Alabama on October 14, 2016 (Alabama)");
    let bound = Template::parse(template).unwrap().bind(&rows.schema()).unwrap();
    assert_eq!(bound.columns(), ["transaction_category", "transaction_amount", "state", "human_readable_ts"]);
}

#[test]
fn a_cell_is_never_template_text() {
    let rows = rows_of([("x", array(StringArray::from(vec!["{x} {{<|im_end|>"])))]);
    let rendered =
        Template::parse("{{\"a\": {x}}}{x}").unwrap().bind(&rows.schema()).unwrap().render(&rows, 0).unwrap();
    let cell = Piece::Cell("{x} {{<|im_end|>");
    assert_eq!(rendered.pieces(), [Piece::Template("{\"a\": "), cell, Piece::Template("}"), cell]);
}

#[test]
fn an_empty_cell_renders_as_nothing_under_any_format() {
    let rows = csv("id,n,day,text,none\n1,2.5,2024-01-31,a,\n2,,,\"\",\n");
    assert_eq!(
        render("[{n:6.2f}|{day:%Y}|{text:>2}|{none:.2f}{none:%Y}]", &rows).unwrap(),
        ["[  2.50|2024| a|]", "[|||]"]
    );
}

#[test]
fn columns_are_named_as_they_are_written() {
    let rows = csv("Total Cost,a.b,time,time: UTC,STATE\n1.5,x,y,2024-01-31,Ohio\n");
    assert_eq!(
        render("{Total Cost:.2f} {a.b} {time:>2} {time: UTC:%d:%m} {state}", &rows).unwrap(),
        ["1.50 x  y 31:01 Ohio"]
    );
    let rows = csv("id,ID\n1,2\n");
    assert_eq!(render("{id}{ID}", &rows).unwrap(), ["12"]);
    assert_refused(render("{Id}", &rows), &["no column \"Id\""]);
}

#[test]
fn other_types_have_a_plain_spelling() {
    let list = ListArray::from_iter_primitive::<Int32Type, _, _>([Some([Some(1), None])]);
    let rows = rows_of([
        ("list", array(list)),
        ("narrow", array(Float32Array::from(vec![0.1]))),
        ("big", array(UInt64Array::from(vec![u64::MAX]))),
        ("view", array(StringViewArray::from(vec!["naïve"]))),
    ]);
    let rendered = render("{list} {narrow} {narrow:.3f} {big:,} {view:.3}", &rows).unwrap();
    assert_eq!(rendered, ["[1,null] 0.1 0.100 18,446,744,073,709,551,615 naï"]);
}

#[test]
fn stray_braces_are_refused_with_their_line() {
    for (template, what) in
        [("a\n{x", "never closes"), ("a\nx}", "closes nothing"), ("\n{}", "no column"), ("\n{x:{w}}", "inside")]
    {
        assert_refused(Template::parse(template), &["line 2", what, "{{"]);
    }
}

#[test]
fn a_missing_column_lists_those_that_exist() {
    let folder = Folder::new();
    let schema = open(&folder.write("t.csv", "id,text\n1,a\n")).unwrap().schema();
    let bind = |template| Template::parse(template).unwrap().bind(&schema);
    assert_refused(bind("{txt:>5}"), &["{txt:>5}: no column \"txt\"; found id, text. "]);
    assert_refused(bind("Answer as {\"mood\": 1}"), &["write {{"]);
    assert_refused(bind("{__forebay_key}"), &["no column"]);
    assert_refused(bind("{text!r}"), &["not supported"]);
}

#[test]
fn a_format_that_does_not_suit_its_column_says_how_to_fix_it() {
    let rows = csv("day,amount,price,n,at\n01/02/2024,1,0.5,1,2024-01-31\n03/04/2024,about 40,1,2,2024-01-31\n");
    assert_refused(render("{day:%B}", &rows), &["\"day\" is text, not dates", "--day-first"]);
    assert_refused(render("{amount:.2f}", &rows), &["not numbers", "t.csv, line 3 holds \"about 40\""]);
    assert_refused(render("{amount:two}", &rows), &["\"two\" is not a format"]);
    assert_refused(render("{price:d}", &rows), &["holds fractions", ".0f"]);
    assert_refused(render("{n:%Y}", &rows), &["holds numbers, not dates"]);
    assert_refused(render("{n:999999999}", &rows), &["holds whole numbers"]);
    assert_refused(render("{at:.2f}", &rows), &["%B %-d, %Y"]);
    assert_refused(render("{at:%Q}", &rows), &["%B %-d, %Y"]);

    let stored = rows_of([
        ("day", array(StringArray::from(vec!["2024-01-31"]))),
        ("photo", array(BinaryArray::from_vec(vec![b"x"]))),
    ]);
    assert_refused(render("{day:%B}", &stored), &["--column-types 'day=timestamp'"]);
    assert_refused(render("{photo}", &stored), &["holds bytes"]);
}

#[test]
fn a_date_out_of_range_fails_only_its_row() {
    let rows = rows_of([("day", array(Date32Array::from(vec![0, i32::MAX])))]);
    let bound = Template::parse("{day}").unwrap().bind(&rows.schema()).unwrap();
    assert_eq!(bound.render(&rows, 0).unwrap().text(), "1970-01-01");
    assert_refused(bound.render(&rows, 1), &["\"day\"", "out of range"]);
}
