//! What a whole job leaves at its output.

use std::process::Command;

use crate::{Outcome, Sandbox, column, photo, tiny_classifier};

/// A table of photos, each with 100 kB of text that does not compress.
fn sandbox_with_table(rows: u64) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("a.jpg", photo(1));
    let note =
        |row: u64| (0..6250).map(move |n| format!("{:016x}", (row * 6250 + n).wrapping_mul(0x9e37_79b9_7f4a_7c15)));
    let lines = (0..rows).map(|row| format!("a.jpg,n{}\n", note(row).collect::<String>()));
    sandbox.write("in.csv", "photo,note\n".to_owned() + &lines.collect::<String>());
    sandbox
}

fn classify<'a>(input: &'a str, flags: &[&'a str]) -> Vec<&'a str> {
    [&["classify", input, "--image-column", "photo", "-m", tiny_classifier()], flags].concat()
}

/// The labels that a finished output holds, read by another job.
fn labels_in(sandbox: &Sandbox, output: &str) -> Vec<String> {
    column(&sandbox.forebay(&classify(output, &["--prefix", "again_", "--select", "label"])).exits(0).stdout, "label")
}

#[test]
fn every_format_holds_the_rows_that_a_pipe_gets() {
    let sandbox = sandbox_with_table(2);
    let piped = sandbox.forebay(&classify("in.csv", &["--top-k", "2"])).exits(0).stdout;
    for output in ["out.csv", "out.jsonl", "out.parquet", "out.arrow", "out/"] {
        sandbox.forebay(&classify("in.csv", &["--top-k", "2", "-o", output])).exits(0);
        let again = sandbox.forebay(&classify(output, &["--prefix", "again_"])).exits(0).stdout;
        for name in ["note", "label", "score", "top_k"] {
            assert_eq!(column(&again, name), column(&piped, name), "{name} in {output}");
        }
    }
    assert_eq!(sandbox.read("out.csv"), piped);
}

#[test]
fn a_write_that_fails_leaves_the_old_output() {
    for output in ["out.csv", "out.parquet", "out/"] {
        let sandbox = sandbox_with_table(8);
        sandbox.forebay(&classify("in.csv", &["-o", output, "--limit", "1"])).exits(0);
        let parts = sandbox.list("out");

        // A limit on the size of files stands in for a full disk.
        let job = sandbox.command(&classify("in.csv", &["-o", output, "--overwrite"]));
        let mut limited = Command::new("sh");
        limited
            .args(["-c", r#"trap '' XFSZ; ulimit -f 200; exec "$@""#, "sh"])
            .arg(job.get_program())
            .args(job.get_args());
        limited.envs(job.get_envs().filter_map(|(name, value)| Some((name, value?)))).current_dir(sandbox.path(""));
        Outcome::from(limited.output().unwrap()).exits(1).says(&format!("cannot write {output}: File too large"));

        assert_eq!(labels_in(&sandbox, output).len(), 1);
        assert_eq!(sandbox.list("out"), parts);
        assert!(!sandbox.list("").iter().any(|name| name.contains("staged")), "{:?}", sandbox.list(""));
    }
}

#[test]
fn two_jobs_on_one_output_leave_all_the_rows_of_one() {
    for output in ["out.parquet", "out/"] {
        let sandbox = sandbox_with_table(5);
        let start =
            |limit| sandbox.command(&classify("in.csv", &["-o", output, "--overwrite", "--limit", limit])).spawn();
        for job in [start("3"), start("5")] {
            Outcome::from(job.unwrap().wait_with_output().unwrap()).exits(0);
        }
        assert!(matches!(labels_in(&sandbox, output).len(), 3 | 5));
    }
}

#[test]
fn an_output_is_replaced_only_when_asked_and_an_input_never() {
    let sandbox = sandbox_with_table(1);
    sandbox.write("out.csv", "mine");
    sandbox.forebay(&classify("in.csv", &["-o", "out.csv"])).exits(1).says("--overwrite");
    sandbox.forebay(&classify("in.csv", &["-o", "./in.csv", "--overwrite"])).exits(1).says("an input of this job");
    sandbox.forebay(&classify("in.csv", &["-o", "out.xls"])).exits(1).says(".xls files is not supported");
    assert_eq!(sandbox.read("out.csv"), "mine");
    sandbox.forebay(&classify("in.csv", &["-o", "out.csv", "--overwrite"])).exits(0);
    assert_eq!(labels_in(&sandbox, "out.csv").len(), 1);
}

#[test]
fn a_name_may_be_as_long_as_the_file_system_allows() {
    let sandbox = sandbox_with_table(1);
    let output = "n".repeat(251) + ".csv";
    sandbox.forebay(&classify("in.csv", &["-o", &output])).exits(0);
    assert_eq!(sandbox.list(""), ["a.jpg", "in.csv", &output]);
}

#[test]
fn an_earlier_output_that_the_glob_matches_is_named_as_the_cause() {
    for (input, output) in [("*.csv", "out.csv"), ("*", "out/"), ("**/*.csv", "out/*.csv")] {
        let sandbox = sandbox_with_table(1);
        let job = classify(input, &["-o", output, "--overwrite"]);
        sandbox.forebay(&job).exits(0);
        sandbox.forebay(&job).exits(1).says(&format!("{output}: it is an input of this job, since {input} matches it"));
    }
}

#[test]
fn flags_choose_the_format_and_the_partitions() {
    let sandbox = Sandbox::new();
    sandbox.write("a.jpg", photo(1));
    sandbox.write("in.csv", "photo,year\na.jpg,1971\na.jpg,1970\n");
    sandbox.forebay(&classify("in.csv", &["-o", "out/", "--partition-by", "year", "--output-format", "csv"])).exits(0);
    assert_eq!(sandbox.list("out"), ["_forebay.json", "year=1970", "year=1971"]);
    let part = sandbox.read(&format!("out/year=1970/{}", sandbox.list("out/year=1970")[0]));
    assert!(part.starts_with("photo,label,"), "{part}");
    let piped = sandbox.forebay(&classify("out", &["--prefix", "new_", "--output-format", "jsonl"])).exits(0).stdout;
    let years = piped.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap()["year"].clone());
    assert_eq!(Vec::from_iter(years), [1970, 1971]);
    sandbox.forebay(&classify("in.csv", &["-o", "x/", "--partition-by", "yaer"])).exits(1).says("--partition-by: no");
    sandbox.forebay(&classify("in.csv", &["--journal", "ftp://127.0.0.1/kept"])).exits(1).says("not a URL");
    sandbox.forebay(&classify("in.csv", &["-o", "x.parquet", "--compression", "zip"])).exits(2).says("zstd");
}
