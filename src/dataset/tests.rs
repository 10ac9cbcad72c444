use std::cmp::Reverse;
use std::fs;
use std::path::Path;
use std::sync::atomic::Ordering::SeqCst;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{DataType, Field, Int64Type, Schema};
use proptest::prelude::*;

use super::*;
use crate::engine::testing::{Fault, Script, seeded, without_hanging};
use crate::io::testing::Folder;
use crate::{Error, Loaded, Loading, ModelOptions, Result};

#[derive(Debug)]
struct Scripted {
    script: Script,
    column: String,
    options: ModelOptions,
}

/// A model that reads `column`, and adds `answer` and `error` after `prefix`.
fn scripted(script: &Script, column: &str, prefix: &str) -> Scripted {
    let options = ModelOptions { prefix: prefix.into(), ..ModelOptions::default() };
    Scripted { script: script.clone(), column: column.into(), options }
}

impl Model for Scripted {
    fn name(&self) -> &str {
        "script"
    }

    fn options(&self) -> &ModelOptions {
        &self.options
    }

    fn answer_fields(&self) -> Vec<Field> {
        vec![Field::new("answer", DataType::Int64, true)]
    }

    fn reads(&self, _: &Schema) -> Result<Vec<String>> {
        Ok(vec![self.column.clone()])
    }

    fn load(&self, _: Loading<'_>) -> Result<Loaded> {
        Ok(Loaded { pool: self.script.pool(), device: "none".into(), precision: "exact".into() })
    }
}

/// `id` counts from zero, `Group` is `id` modulo 7, and `text` has `padding` bytes.
fn table(folder: &Folder, rows: i64, padding: usize) -> Dataset {
    let lines = (0..rows).map(|id| format!("{id},{},{}\n", id % 7, "x".repeat(padding)));
    let text: String = ["id,Group,text\n".to_owned()].into_iter().chain(lines).collect();
    Dataset::read_csv(folder.write("rows.csv", text), CsvOptions::default())
}

/// Keeps the journal out of the user's cache.
fn options(folder: &Folder) -> RunOptions {
    RunOptions { journal: Some(folder.path("journal").into()), ..RunOptions::default() }
}

fn numbers(batches: &[RecordBatch], column: &str) -> Vec<Option<i64>> {
    batches.iter().flat_map(|batch| batch[column].as_primitive::<Int64Type>()).collect()
}

fn ids(batches: &[RecordBatch]) -> Vec<i64> {
    numbers(batches, "id").into_iter().flatten().collect()
}

/// The ids that come out, and how many rows reached the model.
fn with_model(steps: impl FnOnce(Dataset) -> Dataset) -> (Vec<i64>, usize) {
    let (folder, script) = (Folder::new(), Script::plain());
    let dataset = steps(table(&folder, 100, 1).infer(scripted(&script, "id", "")));
    (ids(&dataset.collect(&options(&folder)).unwrap()), script.probe.prepared.load(SeqCst))
}

#[test]
fn filters_and_limits_on_input_columns_apply_before_the_model() {
    assert_eq!(with_model(|rows| rows.limit(3)), (vec![0, 1, 2], 3));
    assert_eq!(with_model(|rows| rows.limit(0)), (vec![], 0));
    assert_eq!(with_model(|rows| rows.filter("Group = 2 AND id > 80")), (vec![86, 93], 2));
    assert_eq!(with_model(|rows| rows.filter("Group = 2").limit(2).select(["id"])), (vec![2, 9], 2));
    assert_eq!(with_model(|rows| rows.limit(10).filter("Group = 2")), (vec![2, 9], 10));
    assert_eq!(with_model(|rows| rows.sort([SortKey::descending("answer")]).filter("id < 3")), (vec![2, 1, 0], 3));
}

#[test]
fn a_filter_on_an_answer_applies_after_the_model() {
    assert_eq!(with_model(|rows| rows.filter("answer > 290 AND id >= 50")), (vec![97, 98, 99], 50));
    assert_eq!(with_model(|rows| rows.filter("answer > 30").limit(2)).0, [10, 11]);
}

#[test]
fn each_side_of_a_join_or_union_runs_its_own_model_on_only_the_rows_that_are_needed() {
    let (folder, left, right) = (Folder::new(), Script::plain(), Script::plain());
    let rows = table(&folder, 100, 1);
    let answers = |script, prefix| rows.clone().select(["id"]).infer(scripted(script, "id", prefix));
    let joined = answers(&left, "a_").join(answers(&right, "b_"), Join::new(JoinKind::Inner, ["id"])).filter("id < 3");
    let batches = joined.collect(&options(&folder)).unwrap();
    assert_eq!([numbers(&batches, "a_answer"), numbers(&batches, "b_answer")], [[Some(1), Some(4), Some(7)]; 2]);
    assert!([&left, &right].iter().all(|script| script.probe.prepared.load(SeqCst) <= 3));

    let both = answers(&left, "").filter("id = 50").union(answers(&right, "").limit(1));
    assert_eq!(numbers(&both.collect(&options(&folder)).unwrap(), "answer"), [Some(151), Some(1)]);
}

#[test]
fn counting_rows_whose_number_is_known_runs_no_model() {
    let (folder, script) = (Folder::new(), Script::plain());
    let answers = table(&folder, 100, 1).infer(scripted(&script, "id", ""));
    assert_eq!(answers.clone().limit(150).count(&options(&folder)).unwrap(), 100);
    assert_eq!(script.probe.prepared.load(SeqCst), 0);
    assert_eq!(answers.filter("answer > 290").limit(50).count(&options(&folder)).unwrap(), 3);
}

#[test]
fn a_sort_larger_than_the_memory_limit_spills_and_is_stable() {
    let folder = Folder::new();
    let spill_dir = Some(folder.path("spill").into());
    let options = RunOptions { memory_limit: Some(4 << 20), spill_dir, ..options(&folder) };
    let mut batches = table(&folder, 40_000, 500).sort([SortKey::ascending("Group")]).stream(&options).unwrap();
    let first = batches.next().unwrap();
    // The runs stay on disk until they have been merged.
    let own_folder = fs::read_dir(folder.path("spill")).unwrap().next().unwrap().unwrap().path();
    assert!(fs::read_dir(own_folder).unwrap().count() > 1);

    let mut expected = Vec::from_iter(0..40_000);
    expected.sort_by_key(|id| id % 7);
    assert_eq!(ids(&[first].into_iter().chain(batches).collect::<Result<Vec<_>>>().unwrap()), expected);
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn any_list_of_steps_gives_what_doing_them_one_by_one_gives(steps in prop::collection::vec((0..7_u8, 2..40_i64), 0..7)) {
        let folder = Folder::new();
        let (mut dataset, mut expected) = (table(&folder, 60, 1), Vec::from_iter(0..60_i64));
        let mut columns = vec!["id".to_owned(), "Group".to_owned()];
        for (index, (step, number)) in steps.into_iter().enumerate() {
            // The newest answer if there is one, and what it holds for an id.
            let (newest, value): (_, fn(i64) -> i64) = match &columns[2..] {
                [.., answer] => (answer.clone(), |id| 3 * id + 1),
                [] => ("id".into(), |id| id),
            };
            dataset = match step {
                0 => {
                    expected.retain(|&id| value(id) % number != 0);
                    dataset.filter(format!("{newest} % {number} <> 0"))
                }
                1 => {
                    expected.truncate(number as usize);
                    dataset.limit(number as usize)
                }
                2 => {
                    expected.sort_by_key(|&id| Reverse(id));
                    dataset.sort([SortKey::descending(newest)])
                }
                3 => {
                    expected.sort_by_key(|id| id % 7);
                    dataset.sort([SortKey::ascending("Group")])
                }
                4 => {
                    columns.truncate(2);
                    dataset.select(&columns)
                }
                _ => {
                    columns.push(format!("m{index}_answer"));
                    dataset.infer(scripted(&Script::plain(), "id", &format!("m{index}_")))
                }
            };
        }
        prop_assert_eq!(ids(&dataset.collect(&options(&folder)).unwrap()), expected);
    }
}

proptest! {
    #![proptest_config(seeded(48))]

    #[test]
    fn two_models_and_a_sort_give_the_plain_result_or_the_fault(
        (first, second) in (Script::any(), Script::any()),
        rows in 1..300_i64,
        memory_bits in 10..26_u32,
        sorts in any::<bool>(),
        fault in prop::option::weighted(0.3, (prop::sample::select(&Fault::ALL[..]), any::<prop::sample::Index>())),
    ) {
        let mut expected: Vec<_> = (0..rows).map(|id| (id, second.expected(first.expected(Some(id))))).collect();
        let (mut first, mut second) = (first, second);
        if let Some((fault, at)) = fault {
            let id = at.index(rows as usize) as i64;
            match first.expected(Some(id)) {
                Some(answer) => second.fault = Some((fault, answer)),
                None => first.fault = Some((fault, id)),
            }
        }

        let folder = Folder::new();
        let mut dataset = table(&folder, rows, 100).infer(scripted(&first, "id", "a_")).infer(scripted(&second, "a_answer", "b_"));
        if sorts {
            dataset = dataset.sort([SortKey::descending("Group")]);
            expected.sort_by_key(|(id, _)| Reverse(id % 7));
        }
        // A sort needs room for a few batches, where a model needs room for one row.
        let memory_limit = Some(1 << if sorts { memory_bits.max(17) } else { memory_bits });
        let options = RunOptions { memory_limit, ..options(&folder) };
        match (without_hanging(move || dataset.collect(&options)), fault) {
            (Ok(batches), None) => {
                prop_assert_eq!(Vec::from_iter(ids(&batches).into_iter().zip(numbers(&batches, "b_answer"))), expected);
            }
            (Err(error), Some((fault, _))) => prop_assert!(error.to_string().contains(&format!("{fault:?}")), "{error}"),
            (result, fault) => prop_assert!(false, "{:?} with the fault {fault:?}", result.err()),
        }
    }
}

#[test]
fn a_bad_job_is_refused_by_name_before_any_work() {
    let (folder, script) = (Folder::new(), Script::plain());
    let rows = || table(&folder, 5, 1).infer(scripted(&script, "id", ""));
    for (dataset, message) in [
        (rows().filter("group = 1"), "no column \"group\"; found id, Group, text, answer, error."),
        (rows().filter("id = = 1"), "cannot filter by `id = = 1`"),
        (rows().filter("id = 1 2"), "cannot filter by `id = 1 2`"),
        (rows().filter("id"), "cannot filter by `id`"),
        (rows().select(["id", "nope"]), "no column \"nope\""),
        (rows().select(["id", "id"]), "selected twice"),
        (rows().sort([SortKey::ascending("nope")]), "no column \"nope\""),
        (rows().infer(scripted(&script, "id", "")), "already has a column \"answer\""),
        (rows().classify(Classify::default()), "no column \"path\""),
        (rows().classify(Classify { image_column: "id".into(), ..Classify::default() }), "not paths or bytes"),
        (rows().generate(Generate::new("{nope}")), "no column \"nope\""),
        (rows().generate(Generate { top_p: 0.0, ..Generate::new("{id}") }), "--top-p"),
    ] {
        let error = dataset.collect(&options(&folder)).unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
    assert_eq!(script.probe.prepared.load(SeqCst), 0);
}

#[test]
fn a_dataset_survives_json_and_knows_its_columns_without_a_model() {
    let task = Generate { model: "nobody/nothing".into(), temperature: 0.7, ..Generate::new("{text}") };
    let folder = Folder::new();
    let dataset = table(&folder, 5, 1).filter("id > 1").generate(task).select(["response", "id"]).limit(2);
    let copy: Dataset = serde_json::from_str(&serde_json::to_string(&dataset).unwrap()).unwrap();
    assert_eq!(format!("{copy:?}"), format!("{dataset:?}"));
    assert_eq!(Vec::from_iter(copy.schema().unwrap().fields().iter().map(|field| field.name())), ["response", "id"]);
}

/// A journal in the cache is named after this text. A new field must leave itself out of it while it is unset.
#[test]
fn released_jobs_keep_their_journal_names() {
    let dataset = Dataset::read_images("a").filter("b").limit(1).sort([SortKey::ascending("c")]).select(["d"]);
    let released = r#"Dataset { source: Images { inputs: ["a"] }, steps: [Filter("b"), Limit(1), Sort([SortKey { column: "c", descending: false, nulls_first: false }]), Select(["d"])] }"#;
    assert_eq!(format!("{dataset:?}"), released);
}

#[test]
fn a_fault_leaves_the_old_output_and_the_journal() {
    let folder = Folder::new();
    let (output, journal) = (folder.write("out.csv", "old"), folder.path(".out.csv.journal"));
    let options = RunOptions { overwrite: true, ..RunOptions::default() };
    let write = |script| table(&folder, 5000, 1).infer(scripted(&script, "id", "")).write(&output, &options);

    write(Script { fault: Some((Fault::Storage, 4000)), ..Script::plain() }).unwrap_err();
    assert_eq!(fs::read_to_string(&output).unwrap(), "old");

    let stats = write(Script::plain()).unwrap();
    assert!(stats.reused_rows > 1000 && stats.rows == 5000, "{stats:?}");
    assert!(!Path::new(&journal).exists());
}

#[test]
fn a_cancelled_stream_ends_with_an_error_and_keeps_its_work() {
    let folder = Folder::new();
    let dataset = table(&folder, 50_000, 1).infer(scripted(&Script::plain(), "id", ""));
    let cancellable = options(&folder);
    let mut batches = dataset.stream(&cancellable).unwrap();
    let finished = batches.next().unwrap().unwrap().num_rows() as u64;
    cancellable.cancel.cancel();
    assert!(matches!(batches.next(), Some(Err(Error::Cancelled))));
    assert!(batches.next().is_none());

    let mut again = dataset.stream(&options(&folder)).unwrap();
    assert_eq!(again.by_ref().map(|batch| batch.unwrap().num_rows()).sum::<usize>(), 50_000);
    assert!(again.stats().unwrap().reused_rows >= finished);
}
