//! What every command shares: exit codes, statistics and pipes.

use std::io::{BufRead, BufReader};

use serde_json::Value;

use crate::{Outcome, Sandbox, column, photo, tiny_classifier, tiny_llm};

#[test]
fn wrong_usage_is_exit_code_2_and_names_the_flag() {
    for (line, flag) in [
        ("classify photos --batch-size 0", "--batch-size"),
        ("classify photos --memory-limit 500", "--memory-limit"),
        ("classify photos --max-errors 120%", "--max-errors"),
        ("classify photos --device tpu", "--device"),
        ("classify photos --delimiter ;", "--image-column"),
        ("generate rows.csv", "--prompt"),
        ("generate rows.csv --prompt a --prompt-file b", "--prompt-file"),
        ("generate rows.csv --prompt a --top-p 1.5", "--top-p"),
        ("generate rows.csv --prompt a --raw --system b", "--raw"),
    ] {
        Sandbox::new().forebay(&Vec::from_iter(line.split(' '))).exits(2).says(flag);
    }
}

#[test]
fn a_job_that_cannot_start_is_exit_code_1_and_leaves_nothing() {
    let sandbox = Sandbox::new();
    sandbox.write("a.jpg", photo(0));
    for (flags, cause) in [
        (&["-m", "no/model"][..], "no/model"),
        (&["-m", tiny_llm()], "not supported"),
        (&["-m", tiny_classifier(), "--device", "cuda:99"], "cuda"),
        (&["-m", tiny_classifier(), "--stats", "absent/stats.json"], "absent/stats.json"),
        (&["-m", tiny_classifier(), "--stats", "./a.jpg"], "--stats"),
        (&["-m", tiny_classifier(), "--stats", "./out.csv"], "--stats"),
        (&["-m", tiny_classifier(), "--prefix", "__forebay_"], "--prefix"),
        (&["-m", tiny_classifier(), "--where", "count(*) > 1"], "one row at a time"),
        (&["-m", tiny_classifier(), "--journal", "a.jpg/journal"], "--journal"),
        (&["-m", tiny_classifier(), "--spill-dir", "a.jpg/spill"], "--spill-dir"),
    ] {
        sandbox.forebay(&[&["classify", "a.jpg", "-o", "out.csv"], flags].concat()).exits(1).says(cause);
        assert_eq!(sandbox.list(""), ["a.jpg"]);
    }
}

#[test]
fn statistics_replace_older_statistics_but_not_another_file() {
    let sandbox = Sandbox::new();
    sandbox.write("a.jpg", photo(0));
    sandbox.write("notes.txt", "{my} notes");
    let run = |stats| sandbox.forebay(&["classify", "a.jpg", "-m", tiny_classifier(), "--stats", stats]);
    run("stats.json").exits(0);
    run("stats.json").exits(0);
    run("notes.txt").exits(1).says("--overwrite");
    assert_eq!(sandbox.read("notes.txt"), "{my} notes");
    sandbox.write("config.json", "{\n  \"model_type\": \"vit\"\n}");
    run("config.json").exits(1).says("--overwrite");
}

#[test]
fn statistics_never_land_on_the_output_by_another_name() {
    let sandbox = Sandbox::new();
    sandbox.write("d/a.jpg", photo(0));
    for (output, stats) in [("o.csv", "d/../o.csv"), ("parts/", "parts/_forebay.json")] {
        sandbox
            .forebay(&["classify", "d", "-m", tiny_classifier(), "-o", output, "--stats", stats])
            .exits(1)
            .says("--stats");
    }
}

#[test]
fn an_output_that_a_rerun_would_read_as_input_is_refused() {
    let sandbox = Sandbox::new();
    sandbox.write("in/a.csv", "id\n1\n");
    let job = ["generate", "in", "--prompt", "{id}", "-m", tiny_llm(), "-o", "in/out.csv"];
    sandbox.forebay(&job).exits(1).says("lies in the input");
}

#[test]
fn dates_and_numbers_that_stayed_text_are_never_compared_as_letters() {
    let sandbox = Sandbox::new();
    sandbox.write("t.csv", "name,day,amount\nAnn,01/02/2024,7\nBo,03/04/2024,9\nCy,05/06/2024,n.a.\n");
    let job = ["generate", "t.csv", "--prompt", "{name}", "-m", tiny_llm(), "--max-tokens", "1", "--where"];
    let run = |flags: &[&str]| sandbox.forebay(&[&job, flags].concat());
    run(&["day > '2024-03-01'"]).exits(1).says("--day-first");
    run(&["amount > 8"]).exits(1).says("n.a.");
    for flags in [&["day > '2024-03-01'", "--day-first"][..], &["name >= 'B'"]] {
        assert_eq!(column(&run(flags).exits(0).stdout, "name"), ["Bo", "Cy"]);
    }
}

#[test]
fn the_statistics_say_what_ran_and_where_the_time_went() {
    let sandbox = Sandbox::new();
    sandbox.write("a.jpg", photo(0));
    let flags = ["--device", "cpu", "--precision", "f32", "--actors", "3", "--stats", "stats.json"];
    sandbox.forebay(&[&["classify", "a.jpg", "-m", tiny_classifier()], &flags[..]].concat()).exits(0).says("Slowest");
    let stats: Value = serde_json::from_str(&sandbox.read("stats.json")).unwrap();
    assert_eq!(["rows", "failed_rows", "reused_rows"].map(|name| sandbox.stat(name)), [1, 0, 0]);
    assert_eq!([&stats["device"], &stats["precision"]], ["cpu", "f32"]);
    assert!(["seconds", "load_seconds", "peak_memory_bytes"].iter().all(|name| stats[name].as_f64() > Some(0.0)));

    let stages = stats["stages"].as_array().unwrap();
    assert_eq!(
        Vec::from_iter(stages.iter().map(|stage| &stage["name"])),
        ["read", "prepare", "classify", "collect", "write"]
    );
    assert_eq!(stages[2]["threads"], 3);
    assert!(stages.iter().all(|stage| stage["busy_seconds"].as_f64() > Some(0.0)));
}

#[test]
fn a_reader_that_leaves_ends_the_job_quietly() {
    let sandbox = Sandbox::new();
    sandbox.write("a.jpg", photo(0));
    sandbox.write("rows.csv", format!("photo,note\n{}", format!("a.jpg,{}\n", "x".repeat(5000)).repeat(2000)));
    let job = ["classify", "rows.csv", "--image-column", "photo", "-m", tiny_classifier()];
    let mut child = sandbox.command(&job).spawn().unwrap();
    assert!(BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap().starts_with("photo,note,"));
    let outcome = Outcome::from(child.wait_with_output().unwrap()).exits(0);
    assert!(!outcome.stderr.contains("error") && !outcome.stderr.contains("Finished"), "{}", outcome.stderr);
}
