//! Shards: together they are the whole job, and a folder that is anything less is never read.

use crate::{Outcome, Sandbox, column, photo, tiny_classifier, tiny_llm};

const ROWS: usize = 41;

fn with_rows() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("rows.csv", format!("id,kind\n{}", String::from_iter((0..ROWS).map(|id| format!("{id},sheep\n")))));
    sandbox
}

/// Every prompt is the same, so that only its key tells a row's sample from another's.
fn job<'a>(flags: &[&'a str]) -> Vec<&'a str> {
    let model =
        ["-m", tiny_llm(), "--precision", "f32", "--batch-size", "1", "--max-tokens", "4", "--temperature", "1"];
    [&["generate", "rows.csv", "--prompt", "Count {kind}"], &model[..], flags].concat()
}

fn shard(sandbox: &Sandbox, shard: &str, flags: &[&str]) -> Outcome {
    sandbox.forebay(&job(&[&["-o", "out/", "--shard", shard], flags].concat()))
}

fn read(sandbox: &Sandbox) -> Outcome {
    sandbox.forebay(&["sql", "SELECT * FROM 'out/'"])
}

#[test]
fn shards_of_one_file_that_run_at_once_give_the_rows_of_the_whole_job() {
    for flags in [&[][..], &["--limit", "10"], &["--where", "id % 3 = 0"], &["--limit", "2"]] {
        let sandbox = with_rows();
        let start =
            |shard| sandbox.command(&job(&[&["-o", "out/", "--shard", shard], flags].concat())).spawn().unwrap();
        for child in ["2/3", "0/3", "1/3"].map(start) {
            Outcome::from(child.wait_with_output().unwrap()).exits(0);
        }
        assert_eq!(read(&sandbox).exits(0).stdout, sandbox.forebay(&job(flags)).exits(0).stdout, "{flags:?}");
        assert_eq!(sandbox.list("out").len(), 6, "a manifest and a part for each: {:?}", sandbox.list("out"));
    }
}

#[test]
fn shards_of_photos_are_even_runs_and_a_finished_one_does_nothing() {
    let sandbox = Sandbox::new();
    (0..7).for_each(|seed| sandbox.write(&format!("photos/{seed}.jpg"), photo(seed)));
    let classify = |shard: &str| {
        let job = ["classify", "photos", "-m", tiny_classifier(), "-o", "out/", "--stats", "stats.json"];
        sandbox.forebay(&[&job[..], &["--shard", shard]].concat())
    };
    for (shard, rows) in [("0/2", 3), ("1/2", 4)] {
        classify(shard).exits(0);
        assert_eq!(sandbox.stat("rows"), rows);
    }
    assert!(column(&read(&sandbox).stdout, "path").into_iter().eq((0..7).map(|seed| format!("photos/{seed}.jpg"))));
    let files = sandbox.list("out");
    classify("1/2").exits(0).says("shard 1/2 is finished already");
    assert_eq!(sandbox.list("out"), files);

    sandbox.write("photos/7.jpg", photo(7));
    classify("1/2").exits(1).says("an input that has changed");
}

#[test]
fn shards_of_a_model_whose_folder_has_changed_are_refused() {
    let sandbox = Sandbox::new();
    (0..2).for_each(|seed| sandbox.write(&format!("photos/{seed}.jpg"), photo(seed)));
    for file in ["config.json", "preprocessor_config.json", "model.safetensors"] {
        sandbox.write(&format!("model/{file}"), std::fs::read(format!("{}/{file}", tiny_classifier())).unwrap());
    }
    let classify =
        |shard: &str| sandbox.forebay(&["classify", "photos", "-m", "model", "-o", "out/", "--shard", shard]);
    classify("0/2").exits(0);
    sandbox.write("model/config.json", format!("{} ", sandbox.read("model/config.json")));
    classify("0/2").exits(1).says("different settings");
    classify("1/2").exits(1).says("different settings");
}

#[test]
fn shards_of_a_hub_model_whose_commit_has_moved_are_refused() {
    let sandbox = Sandbox::new();
    (0..2).for_each(|seed| sandbox.write(&format!("photos/{seed}.jpg"), photo(seed)));
    let classify = |commit: &str| {
        let (cached, commit) = ("hub/models--someone--tiny", commit.repeat(40));
        for file in ["config.json", "preprocessor_config.json", "model.safetensors"] {
            let bytes = std::fs::read(format!("{}/{file}", tiny_classifier())).unwrap();
            sandbox.write(&format!("{cached}/snapshots/{commit}/{file}"), bytes);
        }
        sandbox.write(&format!("{cached}/refs/main"), commit);
        let mut job = sandbox.command(&["classify", "photos", "-m", "someone/tiny", "-o", "out/", "--shard", "0/2"]);
        Outcome::from(job.envs([("HF_HUB_CACHE", "hub"), ("HF_HUB_OFFLINE", "1")]).output().unwrap())
    };
    classify("a").exits(0);
    classify("a").exits(0).says("finished already");
    classify("b").exits(1).says("different settings, models");
}

#[test]
fn a_folder_with_shards_missing_or_of_another_job_is_refused_by_name() {
    let sandbox = with_rows();
    shard(&sandbox, "1/5", &[]).exits(0);
    read(&sandbox).exits(1).says("shards 0,2-4 of 5 are missing");
    sandbox.forebay(&["sql", "SELECT * FROM 'out/*.parquet'"]).exits(1).says("are missing");

    shard(&sandbox, "0/5", &["--seed", "9"]).exits(1).says("different settings");
    shard(&sandbox, "0/4", &[]).exits(1).says("split in different ways");
    shard(&sandbox, "0/5", &["--actors", "2"]).exits(0);
    sandbox.write("rows.csv", "id,kind\n7,sheep\n");
    shard(&sandbox, "2/5", &[]).exits(1).says("different inputs");
    shard(&sandbox, "2/5", &["--overwrite"]).exits(0);
    read(&sandbox).exits(1).says("different inputs").says("0-1 of 5 from rows.csv; 2 of 5 from rows.csv");
}

#[test]
fn an_output_that_replaces_one_of_another_layout_leaves_nothing_of_it() {
    let sandbox = with_rows();
    let whole = |flags: &[&str]| sandbox.forebay(&job(&[&["-o", "out/"], flags].concat()));
    whole(&[]).exits(0);
    let expected = read(&sandbox).stdout;
    sandbox.write("out/.mine", "kept");
    shard(&sandbox, "0/3", &[]).exits(1).says("already exists");
    for shards in [&["0/3", "1/3", "2/3"][..], &["1/2", "0/2"]] {
        shards.iter().for_each(|name| drop(shard(&sandbox, name, &["--overwrite"]).exits(0)));
        assert_eq!((read(&sandbox).stdout, sandbox.list("out").len()), (expected.clone(), 1 + 2 * shards.len()));
    }
    whole(&[]).exits(1).says("already exists");
    whole(&["--overwrite"]).exits(0);
    assert_eq!((read(&sandbox).stdout, sandbox.list("out").len()), (expected, 3));
}

#[test]
fn what_cannot_be_sharded_is_refused_before_any_work() {
    let sandbox = with_rows();
    shard(&sandbox, "3/3", &[]).exits(2).says("the last of 3 is 2/3");
    shard(&sandbox, "/3", &[]).exits(2).says("as in 0/8");
    sandbox.forebay(&job(&["--shard", "0/3", "-o", "out.csv"])).exits(1).says("writes into a folder");
    shard(&sandbox, "0/3", &["--where", "response != ''", "--limit", "3"])
        .exits(1)
        .says("its limit needs all the rows");
    assert_eq!(sandbox.list(""), ["rows.csv"]);
}
