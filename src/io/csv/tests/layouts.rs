//! Encodings, delimiters, titles and headers.

use std::io::Write;

use flate2::write::GzEncoder;

use super::*;
use crate::io::ColumnType;
use crate::io::testing::{TRANSACTIONS, assert_refused, open};

fn each_line(change: impl Fn(&str) -> String) -> String {
    TRANSACTIONS.lines().map(|line| change(line) + "\n").collect()
}

fn utf16(text: &str) -> Vec<u8> {
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn the_clean_sample_has_its_types_and_values() {
    let first_row = TRANSACTIONS.lines().take(2).collect::<Vec<_>>().join("\n");
    let expected = [
        "human_readable_ts Timestamp(µs): 2016-10-14T04:33:42",
        "id Int64: 445000000",
        "state Utf8: Alabama",
        "transaction_amount Float64: 40.118346",
        "transaction_category Utf8: Utilities",
        "unix_timestamp Int64: 1476419622",
    ];
    assert_eq!(lines(first_row), expected);
}

#[test]
fn each_way_of_saving_the_sample_gives_the_clean_result() {
    let semicolons = TRANSACTIONS.replace(',', ";");
    let (header, body) = TRANSACTIONS.split_once('\n').unwrap();
    let respell_date = |line: &str, spell: fn(&str, &str, &str) -> String| match line == header {
        true => line.into(),
        false => spell(&line[..4], &line[5..7], &line[8..10]) + &line[10..],
    };
    let variants: [(&str, Vec<u8>); 22] = [
        ("byte order mark", format!("\u{feff}{TRANSACTIONS}").into()),
        ("UTF-16", utf16(&format!("\u{feff}{}", TRANSACTIONS.replace(',', "\t")))),
        ("CRLF", TRANSACTIONS.replace('\n', "\r\n").into()),
        ("CR", TRANSACTIONS.replace('\n', "\r").into()),
        ("CR doubled on Windows", TRANSACTIONS.replace('\n', "\r\r\n").into()),
        ("no last line break", TRANSACTIONS.trim_end().into()),
        ("semicolons", semicolons.clone().into()),
        ("bars", TRANSACTIONS.replace(',', "|").into()),
        ("decimal commas", semicolons.replace('.', ",").into()),
        ("decimal commas and tabs", TRANSACTIONS.replace(',', "\t").replace('.', ",").into()),
        ("sep line", format!("sep=;\r\n{semicolons}").into()),
        ("all quoted", each_line(|line| format!("\"{}\"", line.replace(',', "\",\""))).into()),
        ("spaces", TRANSACTIONS.replace(',', " , ").into()),
        ("blank rows", format!("\n{header}\n\n   \n{body},,,,,\n,,,,,\n\n").into()),
        ("delimiter ends each line", each_line(|line| format!("{line},")).into()),
        ("delimiter ends each row", format!("{header}\n{}", body.replace('\n', ",\n")).into()),
        ("title", format!("Card payments\n{TRANSACTIONS}").into()),
        ("padded title", format!("Card payments, 2024;;;;;\n;;;;;\n{}", semicolons.replace('.', ",")).into()),
        ("comments", format!("# Exported: 2024-01-31\n# Source: bank\n{TRANSACTIONS}").into()),
        ("two header rows", format!("Details,,,Values,,\n{TRANSACTIONS}").into()),
        ("day first", each_line(|line| respell_date(line, |y, m, d| format!("{d}.{m}.{y}"))).into()),
        ("month first", each_line(|line| respell_date(line, |y, m, d| format!("{m}/{d}/{y}"))).into()),
    ];
    let clean = lines(TRANSACTIONS);
    for (name, content) in variants {
        assert_eq!(read(content).unwrap_or_else(|error| panic!("{name}: {error}")).lines(), clean, "{name}");
    }
}

#[test]
fn gzip_is_unpacked_to_its_last_member() {
    let folder = Folder::new();
    let (start, end) = TRANSACTIONS.split_at(200);
    let packed = [gzip(start), gzip(end)].concat();
    assert_eq!(Contents::of(&open(&folder.write("t.CSV.gz", &packed)).unwrap()).lines(), lines(TRANSACTIONS));
    assert_refused(open(&folder.write("cut.csv.gz", &packed[..packed.len() - 20])), &["cannot read", "cut.csv.gz"]);
}

#[test]
fn other_encodings_need_their_name() {
    let latin = b"name,n\nZoe,1\nZo\xeb,2\n";
    assert_refused(read(latin), &["t.csv, line 3", "--encoding"]);
    let late = [&b"name\n"[..], &b"plain\n".repeat(100_000), b"Zo\xeb\n"].concat();
    assert_refused(read(late), &["line 100002", "--encoding"]);
    assert_refused(read(utf16("name,n\nZoe,1\n")), &["line 1", "--encoding"]);

    let encoding = |name: &str| CsvOptions { encoding: Some(name.into()), ..CsvOptions::default() };
    assert_eq!(lines_with(latin, encoding("latin-1")), ["name Utf8: Zoe|Zoë", "n Int64: 1|2"]);
    assert_eq!(lines_with(utf16("name\nZoë\n"), encoding("utf-16le")), ["name Utf8: Zoë"]);
    assert_refused(read_with(latin, encoding("utf-8")), &["line 3", "not UTF-8"]);
    assert_refused(read_with(latin, encoding("shift_jis")), &["line 3", "not Shift_JIS"]);
    assert_refused(read_with(latin, encoding("klingon")), &["--encoding \"klingon\""]);
}

#[test]
fn a_title_that_is_passed_over_is_reported() {
    let folder = Folder::new();
    let scan = open(&folder.write("t.csv", "Pets\n\nname,kind\nRex,dog\nTom,cat\n")).unwrap();
    assert_eq!(Contents::of(&scan).lines(), ["name Utf8: Rex|Tom", "kind Utf8: dog|cat"]);
    assert!(matches!(scan.notes(), [note] if note.contains("t.csv: the table starts at line 3")), "{:?}", scan.notes());
}

#[test]
fn a_first_line_is_not_taken_for_a_title_without_evidence() {
    assert_refused(read("review\nGood, but slow\nBad, and slow\n"), &["line 2", "quotes", "--skip-rows"]);
    let titled = "Pets\nname;kind\nRex;dog\nTom;cat\n";
    assert_refused(read(titled), &["line 2", "--skip-rows"]);
    let skip = CsvOptions { skip_rows: 1, ..CsvOptions::default() };
    assert_eq!(lines_with(titled, skip), ["name Utf8: Rex|Tom", "kind Utf8: dog|cat"]);
}

#[test]
fn other_delimiters_in_the_cells_do_not_mislead() {
    assert_eq!(lines("id,tags\n1,a;b;c\n2,d;e;f\n"), ["id Int64: 1|2", "tags Utf8: a;b;c|d;e;f"]);
    assert_eq!(lines("price, EUR;who\n1,5;Ann\n2,25;Bo\n"), ["price, EUR Float64: 1.5|2.25", "who Utf8: Ann|Bo"]);
    assert_eq!(lines("id,text\n1,\"a;b\nc;d\ne;f\"\n"), ["id Int64: 1", "text Utf8: a;b\nc;d\ne;f"]);
    assert_eq!(lines("prompt\nWait; then go\nStop\n"), ["prompt Utf8: Wait; then go|Stop"]);
    let spaces = CsvOptions { delimiter: Some(' '), ..CsvOptions::default() };
    assert_eq!(lines_with("a b\n1,5 \"x y\"\n", spaces), ["a Float64: 1.5", "b Utf8: x y"]);
}

#[test]
fn a_first_row_of_data_is_never_lost_to_the_header() {
    let content = "Rex,3\nTom,5\n";
    assert_refused(read(content), &["line 1", "--no-header", "--names"]);
    assert_refused(read("Ann,1990,2020\nBo,1985,2019\n"), &["line 1", "--no-header"]);
    assert_refused(read("0,Rex\n1,Tom\n"), &["line 1", "--no-header"]);
    let header = |header| CsvOptions { header: Some(header), ..CsvOptions::default() };
    assert_eq!(lines_with(content, header(false)), ["column_1 Utf8: Rex|Tom", "column_2 Int64: 3|5"]);
    assert_eq!(lines_with(content, header(true)), ["Rex Utf8: Tom", "3 Int64: 5"]);
}

#[test]
fn years_and_positions_can_name_columns() {
    assert_eq!(lines("land,2023,2024\nPeru,1,2\n"), ["land Utf8: Peru", "2023 Int64: 1", "2024 Int64: 2"]);
    assert_eq!(lines("land,2024\nPeru,1.5\n"), ["land Utf8: Peru", "2024 Float64: 1.5"]);
    assert_eq!(lines(",0,1\n0,a,b\n"), ["column_1 Int64: 0", "0 Utf8: a", "1 Utf8: b"]);
}

#[test]
fn given_names_replace_a_header_or_stand_for_one() {
    let names = || CsvOptions { names: vec!["pet".into(), "age".into()], ..CsvOptions::default() };
    for content in ["Rex,3\nTom,5\n", "pet,age\nRex,3\nTom,5\n"] {
        assert_eq!(lines_with(content, names()), ["pet Utf8: Rex|Tom", "age Int64: 3|5"], "{content}");
    }
    let renamed = "name,years\nRex,3\nTom,5\n";
    assert_eq!(
        lines_with(renamed, CsvOptions { header: Some(true), ..names() }),
        ["pet Utf8: Rex|Tom", "age Int64: 3|5"]
    );
    assert_refused(read_with("Ann,unknown\nRex,3\nTom,5\n", names()), &["line 1", "--header", "--no-header"]);
    assert_eq!(lines_with("Ann,\nRex,Rome\nTom,Oslo\n", names())[0], "pet Utf8: Ann|Rex|Tom");
    assert_refused(read_with("a,b,c\n", names()), &["3 cells", "--names gives 2"]);
}

#[test]
fn stray_quotes_never_merge_the_rows_of_a_tsv() {
    assert_refused(read("id\ttext\n1\t\"Quoted start\n2\tb\n3\tnail 5\"\n4\td\n"), &["line 2", "joins lines"]);
    assert_eq!(lines("id\ttext\n1\t\"two\nlines\"\n2\tb\n")[0], "id Int64: 1|2");
}

#[test]
fn names_are_kept_as_written_and_made_unique() {
    let header = "Total Cost,a.b,time: UTC,x,x,\n1,2,3,4,5,6\n";
    let expected = [
        "Total Cost Int64: 1",
        "a.b Int64: 2",
        "time: UTC Int64: 3",
        "x Int64: 4",
        "x_5 Int64: 5",
        "column_6 Int64: 6",
    ];
    assert_eq!(lines(header), expected);
    assert_eq!(lines(",word\n0,cat\n"), ["column_1 Int64: 0", "word Utf8: cat"]);
    assert_eq!(lines(",,word\na,b,cat\n"), ["column_1 Utf8: a", "column_2 Utf8: b", "word Utf8: cat"]);
    assert_refused(read("__forebay_key\n1\n"), &["reserved"]);
}

#[test]
fn a_row_of_totals_is_refused_until_it_is_called_data() {
    let content = "firm,sales\nShell,3\nEni,4\nTotal,7\n\n";
    assert_refused(read(content), &["line 4", "totals", "firm=text"]);
    let as_text = CsvOptions { column_types: vec![("firm".into(), ColumnType::Text)], ..CsvOptions::default() };
    assert_eq!(lines_with(content, as_text), ["firm Utf8: Shell|Eni|Total", "sales Int64: 3|4|7"]);
    assert_eq!(lines("firm,sales\nShell,3\nTotal,7\nEni,4\n")[0], "firm Utf8: Shell|Total|Eni");
}

#[test]
fn a_row_of_units_is_refused_until_it_is_called_data() {
    let content = "pet,weight\n,kg\nRex,30\nTom,4\nBo,9\n";
    assert_refused(read(content), &["line 2", "units", "--header"]);
    let header = CsvOptions { header: Some(true), ..CsvOptions::default() };
    assert_eq!(lines_with(content, header)[1], "weight Utf8: kg|30|4|9");
    assert_eq!(lines(content.replace(",kg", "Max,heavy"))[1], "weight Utf8: heavy|30|4|9");
}

#[test]
fn an_empty_file_is_an_error_and_a_bare_header_is_not() {
    assert_refused(read(""), &["t.csv", "empty"]);
    assert_refused(read("\n , \n"), &["t.csv", "empty"]);
    assert_eq!(lines("a,b\n"), ["a Utf8: ", "b Utf8: "]);
}

#[test]
fn options_that_make_no_sense_are_refused() {
    let default = CsvOptions::default;
    assert_refused(read_with("a\n", CsvOptions { delimiter: Some('§'), ..default() }), &["--delimiter"]);
    assert_refused(read_with("a\n", CsvOptions { decimal: Some(';'), ..default() }), &["--decimal"]);
    assert_refused(read_with("a\n", CsvOptions { date_format: Some("%Q".into()), ..default() }), &["--date-format"]);
    assert_refused(read_with("a\n", CsvOptions { skip_rows: usize::MAX, ..default() }), &["empty"]);
}
