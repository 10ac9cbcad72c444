use std::fs::{self, File, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};

use arrow::array::*;
use arrow::datatypes::{DataType, Field, Float32Type};
use parquet::file::reader::{FileReader, SerializedFileReader};
use rand::prelude::*;

use super::*;
use crate::io::testing::{Contents, Folder, array, assert_refused, open, rows_of};

const TARGETS: [&str; 7] = ["out.csv", "out.csv.gz", "out.jsonl", "out.parquet", "out.arrow", "out.xlsx", "out/"];

fn numbers(values: std::ops::Range<i64>) -> RecordBatch {
    rows_of([("n", array(Int64Array::from_iter_values(values)))])
}

fn prepare(folder: &Folder, target: &str, overwrite: bool) -> Result<Output> {
    Output::prepare(&folder.path(target), &Default::default(), overwrite, &|_| false)
}

/// A writer that has been given `values`. In a folder, each is a part of its own.
fn written(folder: &Folder, target: &str, overwrite: bool, values: std::ops::Range<i64>) -> Writer {
    let mut writer = prepare(folder, target, overwrite).unwrap().writer(numbers(0..0).schema()).unwrap();
    if let Sink::Parts(parts) = &mut writer.sink {
        parts.part_bytes = 0;
    }
    values.for_each(|value| writer.write(&numbers(value..value + 1)).unwrap());
    writer
}

fn read(folder: &Folder, target: &str) -> String {
    Contents::of(&open(&folder.path(target)).unwrap()).cells("n").join(" ")
}

/// Makes `copy` what `original` would be if its writer were killed now: the same files, and no locks.
fn copy_tree(original: &Path, copy: &Path) {
    fs::create_dir_all(copy).unwrap();
    for entry in fs::read_dir(original).unwrap().map(Result::unwrap) {
        match entry.path().is_dir() {
            true => copy_tree(&entry.path(), &copy.join(entry.file_name())),
            false => drop(fs::copy(entry.path(), copy.join(entry.file_name())).unwrap()),
        }
    }
}

fn with_nested_columns() -> RecordBatch {
    let label = Arc::new(Field::new("label", DataType::Utf8, true));
    let score = Arc::new(Field::new("score", DataType::Float32, true));
    let choices = StructArray::from(vec![
        (label, array(StringArray::from(vec!["pug, \"black\"", "chow"]))),
        (score, array(Float32Array::from(vec![0.75, 0.1]))),
    ]);
    let item = Arc::new(Field::new_list_field(choices.data_type().clone(), true));
    let offsets = arrow::buffer::OffsetBuffer::from_lengths([2, 0]);
    let top_k = ListArray::new(item, offsets, array(choices), Some(vec![true, false].into()));
    let embedding =
        FixedSizeListArray::from_iter_primitive::<Float32Type, _, _>([Some([Some(0.5), Some(-1.0)]), None], 2);
    let time = TimestampMillisecondArray::from(vec![Some(1_706_695_200_250), None]);
    let id = Int64Array::from(vec![1, 2]);
    rows_of([("id", array(id)), ("at", array(time)), ("top_k", array(top_k)), ("embedding", array(embedding))])
}

#[test]
fn nested_columns_are_written_in_every_format() {
    let (folder, rows) = (Folder::new(), with_nested_columns());
    for target in ["out.parquet", "out.arrow", "out/"] {
        assert_eq!(Contents::of(&open(&folder.save(target, &rows)).unwrap()).rows, rows, "{target}");
    }
    let text = |target| fs::read_to_string(folder.save(target, &rows)).unwrap();
    let csv = r#"id,at,top_k,embedding
1,2024-01-31 10:00:00.250,"[{""label"":""pug, \""black\"""",""score"":0.75},{""label"":""chow"",""score"":0.1}]","[0.5,-1.0]"
2,,,
"#;
    assert_eq!(text("out.csv"), csv);
    let jsonl = r#"{"id":1,"at":"2024-01-31T10:00:00.250","top_k":[{"label":"pug, \"black\"","score":0.75},{"label":"chow","score":0.1}],"embedding":[0.5,-1.0]}
{"id":2,"at":null,"top_k":null,"embedding":null}
"#;
    assert_eq!(text("out.jsonl"), jsonl);
}

#[test]
fn csv_and_json_lines_read_back_exactly() {
    let mut random = StdRng::seed_from_u64(6);
    let pieces = ["a", " ", ",", ";", "\t", "\"", "\n", "\r", "=1+1", "NA", "007", "é", "\\", "#", "\0"];
    let folder = Folder::new();
    for _ in 0..50 {
        let mut text = || {
            let cell: String = (0..random.random_range(0..4)).map(|_| *pieces.choose(&mut random).unwrap()).collect();
            random.random_bool(0.9).then_some(cell)
        };
        let texts: StringArray = (0..40).map(|_| text()).chain([Some("word".into())]).collect();
        let mut float =
            || Some(f64::from_bits(random.random::<u64>() >> random.random_range(0..3))).filter(|x| x.is_finite());
        let floats: Float64Array = (0..38).map(|_| float()).chain([2.0, 1e15, 9.5e15].map(Some)).collect();
        let wholes =
            Int64Array::from_iter_values((0..41).map(|_| random.random::<i64>() >> random.random_range(0..64)));
        let times = TimestampMicrosecondArray::from_iter_values((0..41).map(|_| random.random::<i64>() >> 10));
        let rows = rows_of([
            ("text", array(texts)),
            ("float", array(floats)),
            ("whole", array(wholes)),
            ("time", array(times)),
        ]);
        for target in ["out.csv", "out.jsonl"] {
            assert_eq!(
                Contents::of(&open(&folder.save(target, &rows)).unwrap()).rows.columns(),
                rows.columns(),
                "{target}"
            );
        }
    }
}

#[test]
fn a_row_of_nulls_is_still_a_row_of_nulls_in_csv() {
    let numbers = array(Int64Array::from(vec![None, Some(1), None]));
    let texts = |last| array(StringArray::from(vec![None, Some("a"), last]));
    for rows in [
        rows_of([("n", numbers.clone())]),
        rows_of([("t", texts(None))]),
        rows_of([("t", texts(Some(""))), ("n", numbers)]),
    ] {
        let folder = Folder::new();
        assert_eq!(Contents::of(&open(&folder.save("out.csv", &rows)).unwrap()).rows.columns(), rows.columns());
    }
}

#[test]
fn large_and_small_batches_of_text_keep_their_order_and_make_one_gzip_stream() {
    let cuts = [0, 3, 300_000, 300_002, 320_000, 320_000, 320_001];
    for (target, header, before, after) in
        [("a.csv", "n\n", "", ""), ("a.csv.gz", "n\n", "", ""), ("a.jsonl", "", "{\"n\":", "}")]
    {
        let folder = Folder::new();
        let mut writer = written(&folder, target, false, 0..0);
        cuts.windows(2).for_each(|pair| writer.write(&numbers(pair[0]..pair[1])).unwrap());
        writer.commit().unwrap();
        let file = File::open(folder.path(target)).unwrap();
        let text = if target.ends_with("gz") {
            io::read_to_string(flate2::read::GzDecoder::new(file))
        } else {
            io::read_to_string(file)
        };
        let expected = String::from_iter((0..320_001).map(|n| format!("{before}{n}{after}\n")));
        assert!(text.unwrap() == format!("{header}{expected}"), "{target}");
    }
}

#[test]
fn an_output_with_no_rows_keeps_its_columns() {
    let folder = Folder::new();
    for target in ["out.csv", "out.parquet", "out.arrow", "out/"] {
        written(&folder, target, false, 0..0).commit().unwrap();
        assert_eq!(read(&folder, target), "");
    }
}

#[test]
fn notes_on_the_input_do_not_reach_the_output() {
    let folder = Folder::new();
    let rows = Contents::of(&open(&folder.write("in.csv", "x\nword\n")).unwrap()).rows;
    assert!(TextReason::of(rows.schema().field(0)).is_some());
    let saved =
        arrow::ipc::reader::FileReader::try_new(File::open(folder.save("out.arrow", &rows)).unwrap(), None).unwrap();
    assert!(saved.schema().field(0).metadata().is_empty());
}

#[test]
fn row_groups_are_bounded_in_bytes() {
    let (folder, mut random) = (Folder::new(), StdRng::seed_from_u64(7));
    let mut wide = || {
        let cells = (0..100).map(|_| (0..1250).flat_map(|_| random.random::<u64>().to_le_bytes()).collect::<Vec<_>>());
        rows_of([("blob", array(BinaryArray::from_iter_values(cells)))])
    };
    let mut writer = prepare(&folder, "out.parquet", false).unwrap().writer(wide().schema()).unwrap();
    (0..40).for_each(|_| writer.write(&wide()).unwrap());
    writer.commit().unwrap();
    let file = SerializedFileReader::new(File::open(folder.path("out.parquet")).unwrap()).unwrap();
    let sizes: Vec<_> = file.metadata().row_groups().iter().map(|group| group.compressed_size() >> 20).collect();
    assert!(sizes.len() >= 3 && sizes.iter().all(|&mebibytes| mebibytes <= 17), "{sizes:?}");
}

#[test]
fn nothing_shows_before_the_commit_and_nothing_stays_without_one() {
    for target in TARGETS {
        let folder = Folder::new();
        let writer = written(&folder, target, false, 0..3);
        assert!(open(&folder.path(target)).is_err(), "{target}");
        drop(writer);
        assert_eq!(folder.names(""), [""; 0], "{target}");
    }
}

#[test]
fn an_output_is_replaced_only_with_overwrite_and_only_at_the_commit() {
    for target in TARGETS {
        let folder = Folder::new();
        written(&folder, target, false, 0..3).commit().unwrap();
        assert_refused(prepare(&folder, target, false), &["already exists", "--overwrite"]);
        drop(written(&folder, target, true, 5..6));
        let writer = written(&folder, target, true, 7..9);
        assert_eq!(read(&folder, target), "0 1 2");
        writer.commit().unwrap();
        assert_eq!(read(&folder, target), "7 8");
        assert_eq!(folder.names("").len(), 1);
    }
}

#[test]
fn an_input_is_never_replaced() {
    let folder = Folder::new();
    let scan = open(&folder.write("data/in.csv", "n\n1\n")).unwrap();
    symlink("data/in.csv", folder.path("link.csv")).unwrap();
    for target in ["data/in.csv", "data/../data/in.csv", "link.csv", "data/"] {
        assert_refused(
            Output::prepare(&folder.path(target), &Default::default(), true, &|path| scan.reads(path)),
            &["an input of this job"],
        );
    }
    assert_eq!(folder.names("data"), ["in.csv"]);
}

#[test]
fn a_target_that_cannot_be_written_fails_at_once() {
    let folder = Folder::new();
    folder.write("taken/file", "x");
    assert_refused(prepare(&folder, "out.xls", false), &["writing .xls files is not supported", ".parquet"]);
    assert_refused(prepare(&folder, "out", false), &["does not tell a format"]);
    assert_refused(prepare(&folder, "absent/out.csv", false), &["there is no folder"]);
    assert_refused(prepare(&folder, "taken", true), &["it is a folder"]);
    assert_refused(prepare(&folder, "taken/", false), &["already exists"]);
    assert_refused(prepare(&folder, "taken/file/", true), &["it is a file"]);
    assert_refused(prepare(&folder, &("x".repeat(300) + ".csv"), false), &["too long"]);
    assert_refused(Output::prepare("ftp://host/out/", &Default::default(), false, &|_| false), &["not supported"]);
    assert_eq!(folder.names(""), ["taken"]);
}

#[test]
fn a_replaced_file_keeps_its_permissions_and_its_links() {
    let folder = Folder::new();
    let private = folder.write("private.csv", "old");
    fs::set_permissions(&private, Permissions::from_mode(0o600)).unwrap();
    symlink("private.csv", folder.path("link.csv")).unwrap();
    written(&folder, "link.csv", true, 0..1).commit().unwrap();
    assert_eq!(read(&folder, "private.csv"), "0");
    let mode = |path: &str| fs::metadata(path).unwrap().permissions().mode();
    assert_eq!(mode(&private) & 0o777, 0o600);
    assert_eq!(mode(&folder.save("new.csv", &numbers(0..1))), mode(&folder.write("ordinary", "")));
}

#[test]
fn fewer_parts_replace_more_and_other_files_stay() {
    let folder = Folder::new();
    written(&folder, "out/", false, 0..5).commit().unwrap();
    assert_eq!(folder.names("out").len(), 6);
    folder.write("out/notes.txt", "mine");
    folder.save("out/part-000007.parquet", &numbers(99..100));
    written(&folder, "out/", true, 7..9).commit().unwrap();

    let (ours, others): (Vec<_>, Vec<_>) = folder.names("out").into_iter().partition(|name| name.contains("forebay"));
    assert_eq!((ours.len(), others), (3, vec!["notes.txt".into(), "part-000007.parquet".to_owned()]));
    assert_eq!((read(&folder, "out"), read(&folder, "")), ("7 8".into(), "7 8".into()));
}

#[test]
fn a_folder_is_read_only_as_its_manifest_lists_it() {
    let folder = Folder::new();
    written(&folder, "out/", false, 0..2).commit().unwrap();
    folder.save("out/part-000000-forebay-killedrun.parquet", &numbers(99..100));
    assert_eq!((read(&folder, "out"), read(&folder, "out/*.parquet")), ("0 1".into(), "0 1".into()));

    let part = format!("out/{}", folder.names("out").pop().unwrap());
    folder.write(&part, "cut");
    assert_refused(open(&folder.path("out")), &[&part, "3 bytes"]);
    fs::remove_file(folder.path(&part)).unwrap();
    assert_refused(open(&folder.path("out/*.parquet")), &[&part, "lists this part"]);
    folder.write("out/_forebay.json", r#"{"version": 3}"#);
    assert_refused(open(&folder.path("out")), &["version 3"]);
    fs::remove_file(folder.path("out/_forebay.json")).unwrap();
    assert_refused(open(&folder.path("out")), &["no _forebay.json"]);
}

#[test]
fn of_two_jobs_on_one_output_the_first_wins_or_with_overwrite_the_last() {
    for target in TARGETS {
        for overwrite in [false, true] {
            let folder = Folder::new();
            let (first, second) =
                (written(&folder, target, overwrite, 0..3), written(&folder, target, overwrite, 5..7));
            first.commit().unwrap();
            assert_eq!(read(&folder, target), "0 1 2");
            match overwrite {
                true => second.commit().unwrap(),
                false => assert_refused(second.commit(), &["another job"]),
            }
            assert_eq!(read(&folder, target), if overwrite { "5 6" } else { "0 1 2" });
            assert_eq!(folder.names("").len(), 1);
        }
    }
}

#[test]
fn jobs_that_race_leave_the_whole_output_of_one() {
    for target in ["out.csv", "out/"] {
        let folder = Folder::new();
        for _ in 0..10 {
            std::thread::scope(|scope| {
                for job in 1..5 {
                    let folder = &folder;
                    scope.spawn(move || written(folder, target, true, job * 10..job * 10 + 3).commit().unwrap());
                }
            });
            let rows = read(&folder, target);
            assert!((1..5).any(|job| rows == format!("{job}0 {job}1 {job}2")), "{rows}");
        }
        assert_eq!(folder.names(if target == "out/" { "out" } else { "" }).len(), if target == "out/" { 4 } else { 1 });
    }
}

#[test]
fn a_rerun_clears_what_a_killed_job_left() {
    for target in TARGETS {
        let (live, folder) = (Folder::new(), Folder::new());
        let _writer = written(&live, target, false, 0..3);
        copy_tree(Path::new(&live.path("")), Path::new(&folder.path("")));
        if target == "out/" {
            // Killed in the commit, with one part already revealed.
            let hidden = folder.names("out").pop().unwrap();
            let revealed = hidden.trim_start_matches('.').trim_end_matches(".tmp");
            fs::rename(folder.path(&format!("out/{hidden}")), folder.path(&format!("out/{revealed}"))).unwrap();
        }
        written(&folder, target, false, 5..6).commit().unwrap();
        assert_eq!(read(&folder, target), "5");
        assert_eq!(folder.names("").len(), 1);
        assert!(target != "out/" || folder.names("out").len() == 2);
    }
}

#[test]
fn the_commit_clears_after_a_job_that_died_meanwhile() {
    for target in TARGETS {
        let (live, folder) = (Folder::new(), Folder::new());
        let (_dying, rerun) = (written(&live, target, false, 0..3), written(&folder, target, false, 5..6));
        copy_tree(Path::new(&live.path("")), Path::new(&folder.path("")));
        rerun.commit().unwrap();
        assert_eq!(folder.names("").len(), 1);
        assert!(target != "out/" || folder.names("out").len() == 2);
    }
}

#[test]
fn a_job_that_was_taken_for_dead_cannot_commit() {
    let folder = Folder::new();
    let slow = written(&folder, "out/", true, 0..3);
    fs::remove_file(folder.path(&format!("out/{}", folder.names("out")[0]))).unwrap();
    written(&folder, "out/", true, 5..6).commit().unwrap();
    assert_refused(slow.commit(), &["cannot write"]);
    assert_eq!(read(&folder, "out"), "5");
}

#[test]
fn numbered_files_that_were_half_replaced_are_refused_until_the_job_is_run_again() {
    let (folder, pattern) = (Folder::new(), "out/n-*.csv");
    written(&folder, pattern, false, 0..3).commit().unwrap();
    assert_eq!(folder.names("out")[1..], ["n-000000.csv", "n-000001.csv", "n-000002.csv"]);
    // A folder in the way of its second file stops the commit after the first.
    let writer = written(&folder, pattern, true, 5..7);
    fs::remove_file(folder.path("out/n-000001.csv")).unwrap();
    fs::create_dir(folder.path("out/n-000001.csv")).unwrap();
    assert_refused(writer.commit(), &["cannot write"]);
    fs::remove_dir(folder.path("out/n-000001.csv")).unwrap();
    for input in ["out", pattern] {
        assert_refused(open(&folder.path(input)), &["Run that job again"]);
    }
    written(&folder, pattern, false, 5..7).commit().unwrap();
    assert_eq!((read(&folder, pattern), folder.names("out").len()), ("5 6".into(), 3));
}

#[test]
fn options_that_do_not_suit_the_output_are_refused() {
    let folder = Folder::new();
    for (target, how, reason) in [
        ("out.csv", r#"{"compression": "zstd"}"#, "are for Parquet"),
        ("out.parquet", r#"{"row_group_size": 0}"#, "at least 1"),
        ("out.parquet.gz", "{}", "only CSV and JSON Lines"),
        ("out.csv", r#"{"format": "parquet"}"#, "its name says CSV"),
        ("out/", r#"{"format": "xlsx"}"#, "a workbook is one file"),
        ("out/*.csv", r#"{"partition_by": ["n"]}"#, "writes a folder"),
        ("out/*-*.csv", "{}", "only one *"),
        ("out/*.csv", r#"{"file_names": ["a", "a"]}"#, "a name of its own"),
        ("out/*.csv", r#"{"file_names": ["../a"]}"#, "with no /"),
    ] {
        let how = serde_json::from_str(how).unwrap();
        assert_refused(Output::prepare(&folder.path(target), &how, false, &|_| false), &[reason]);
    }
    assert_eq!(folder.names(""), [""; 0]);
}

#[test]
fn a_full_disk_is_reported_as_one_in_every_format() {
    struct Disk(usize);
    impl Write for Disk {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.0 = self.0.checked_sub(bytes.len()).ok_or(io::ErrorKind::StorageFull)?;
            Ok(bytes.len())
        }
        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    for format in [Format::Csv, Format::JsonLines, Format::Parquet, Format::Arrow, Format::Xlsx] {
        for rows in [numbers(0..100), numbers(0..50_000)] {
            let written = encoder(format.into(), Disk(100), &rows.schema()).and_then(|mut encoder| {
                encoder.write(&rows)?;
                encoder.finish()
            });
            assert_eq!(written.unwrap_err().kind(), io::ErrorKind::StorageFull, "{format}");
        }
    }
}

#[test]
fn a_terminal_gets_every_cell_and_no_control_codes() {
    let text = StringArray::from(vec![Some("\x1b[2Jone two three four"), None]);
    let rows = rows_of([("n", array(Int64Array::from(vec![7, 100]))), ("text", array(text))]);
    let mut screen = Vec::new();
    let mut table = TableEncoder::new(&mut screen, &rows.schema(), Some(26));
    table.write(&rows).and_then(|()| table.finish()).unwrap();
    let expected = r"┌─────┬──────────────────┐
│   n ┆ text             │
╞═════╪══════════════════╡
│   7 ┆ \u{1b}[2Jone two │
│     ┆ three four       │
│ 100 ┆                  │
└─────┴──────────────────┘
";
    assert_eq!(String::from_utf8(screen).unwrap(), expected);
}

#[test]
fn rows_too_wide_for_the_terminal_are_listed_one_by_one() {
    let ids = || array(Int64Array::from(vec![445_000_000, 445_000_001]));
    let rows = rows_of([("id", ids()), ("parent", ids()), ("text", array(StringArray::from(vec!["one", "two"])))]);
    let mut screen = Vec::new();
    let mut table = TableEncoder::new(&mut screen, &rows.schema(), Some(26));
    table.write(&rows).and_then(|()| table.finish()).unwrap();
    let expected = " id      445000000\n parent  445000000\n text    one\n\n id      445000001\n parent  445000001\n text    two\n\n";
    assert_eq!(String::from_utf8(screen).unwrap(), expected);
}

#[test]
fn a_date_with_no_spelling_is_an_error_and_never_a_cell() {
    let endless = || Date32Array::from(vec![i32::MAX]);
    let nested = StructArray::try_from(vec![("d", array(endless()))]).unwrap();
    for rows in [rows_of([("d", array(endless()))]), rows_of([("s", array(nested))])] {
        for target in ["out.csv", "out.jsonl"] {
            let folder = Folder::new();
            let mut writer = prepare(&folder, target, false).unwrap().writer(rows.schema()).unwrap();
            assert_refused(writer.write(&rows), &["no form as text", "Parquet"]);
        }
    }
}
