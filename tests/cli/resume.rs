//! The journal: what a rerun reuses, after a kill, a signal or a change.

use std::fs::{self, File};
use std::process::{Child, Command};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use rustix::process::{Pid, Signal, kill_process};

use crate::{Outcome, Sandbox, column, in_repository, photo, tiny_classifier, tiny_llm};

const JOURNAL: &str = ".out.csv.journal";

/// A table of distinct prompts, and the command that answers them into `out.csv`.
fn text_job<'a>(sandbox: &Sandbox, rows: usize, flags: &[&'a str]) -> Vec<&'a str> {
    sandbox.write("rows.csv", format!("id\n{}", String::from_iter((0..rows).map(|id| format!("{id}\n")))));
    let job = ["generate", "rows.csv", "--prompt", "Count from {id}", "-o", "out.csv", "--stats", "stats.json"];
    [&job, &["-m", tiny_llm(), "--precision", "f32", "--max-tokens", "12"][..], flags].concat()
}

/// Starts a job, and returns once it has journalled something.
fn start_and_await_work(sandbox: &Sandbox, job: &[&str]) -> Child {
    let segments = sandbox.list(JOURNAL).len();
    let mut child = sandbox.command(job).spawn().unwrap();
    while sandbox.list(JOURNAL).len() == segments {
        assert!(child.try_wait().unwrap().is_none(), "the job ended before it journalled a row");
        thread::sleep(Duration::from_millis(2));
    }
    child
}

fn survives_twenty_kills(flags: &[&str]) {
    const ROWS: usize = 4000;
    let sandbox = Sandbox::new();
    // With one row at a time, not even the rounding depends on where a run begins.
    let job = text_job(&sandbox, ROWS, &[flags, &["--batch-size", "1", "--overwrite"]].concat());
    let started = Instant::now();
    sandbox.forebay(&job).exits(0);
    let (whole_run, expected) = (started.elapsed(), sandbox.read("out.csv"));
    assert!(column(&expected, "id").into_iter().eq((0..ROWS).map(|id| id.to_string())));
    fs::remove_file(sandbox.path("out.csv")).unwrap();

    let mut random = StdRng::seed_from_u64(20);
    let (mut kills, mut reused) = (0, 0);
    while kills < 20 {
        let mut child = sandbox.command(&job).spawn().unwrap();
        thread::sleep(whole_run.mul_f64(random.random_range(0.0..0.3)));
        child.kill().unwrap();
        match child.wait().unwrap().code() {
            None => kills += 1,
            Some(0) => reused += sandbox.stat("reused_rows"),
            Some(code) => panic!("exit code {code}"),
        }
        // If there is an output, it is whole. The job then starts over, so that kills land all through it.
        if sandbox.path("out.csv").exists() {
            assert!(sandbox.read("out.csv") == expected);
            fs::remove_file(sandbox.path("out.csv")).unwrap();
        }
    }
    sandbox.forebay(&job).exits(0);
    assert!(sandbox.read("out.csv") == expected);
    assert!(reused + sandbox.stat("reused_rows") > 0);
    assert_eq!(sandbox.list(""), ["out.csv", "rows.csv", "stats.json"]);
}

#[test]
fn a_job_killed_at_twenty_random_moments_ends_as_if_it_never_was() {
    survives_twenty_kills(&[]);
}

#[test]
fn a_sampling_job_killed_at_twenty_random_moments_ends_as_if_it_never_was() {
    survives_twenty_kills(&["--temperature", "1", "--seed", "7"]);
}

#[test]
fn a_signal_stops_the_job_with_its_exit_code_and_keeps_its_work() {
    for (signal, code) in [(Signal::INT, 130), (Signal::TERM, 143)] {
        let sandbox = Sandbox::new();
        let job = text_job(&sandbox, 200_000, &[]);
        let child = start_and_await_work(&sandbox, &job);
        kill_process(Pid::from_child(&child), signal).unwrap();
        Outcome::from(child.wait_with_output().unwrap()).exits(code).says("the same command resumes");
        assert_eq!(sandbox.list(""), [JOURNAL, "rows.csv"]);

        sandbox.forebay(&[&job[..], &["--limit", "200"]].concat()).exits(0).says("from the journal");
    }
}

#[test]
fn a_disk_that_fills_under_the_journal_stops_the_job_and_keeps_what_fitted() {
    let sandbox = Sandbox::new();
    sandbox.write("out.csv", "old");
    // No answer meets the condition, so the journal is the one file that grows.
    let job = text_job(&sandbox, 20_000, &["--overwrite", "--where", "output_tokens < 0"]);
    let mut limited = Command::new("sh");
    limited.args(["-c", "trap '' XFSZ; ulimit -f 64; exec \"$@\"", "sh", env!("CARGO_BIN_EXE_forebay")]).args(&job);
    let outcome = Outcome::from(limited.current_dir(sandbox.path("")).output().unwrap());
    outcome.exits(1).says(".out.csv.journal: cannot use the journal");
    assert_eq!(sandbox.read("out.csv"), "old");

    sandbox.forebay(&text_job(&sandbox, 100, &["--overwrite"])).exits(0).says("from the journal");
}

#[test]
fn a_job_resumes_after_its_folder_has_moved_and_with_other_actors() {
    let (sandbox, elsewhere) = (Sandbox::new(), Sandbox::new());
    let job = text_job(&sandbox, 50, &["--temperature", "1", "--journal", "kept"]);
    sandbox.forebay(&job).exits(0);
    for name in ["rows.csv", "kept"] {
        fs::rename(sandbox.path(name), elsewhere.path(name)).unwrap();
    }
    elsewhere.forebay(&[&job[..], &["--actors", "3", "--batch-size", "2"]].concat()).exits(0);
    assert_eq!((elsewhere.stat("reused_rows"), elsewhere.read("out.csv")), (50, sandbox.read("out.csv")));
}

#[test]
fn nothing_is_reused_once_a_setting_that_changes_answers_has_changed() {
    let sandbox = Sandbox::new();
    sandbox.write("rows.csv", "id\n1\n2\n");
    sandbox.write("a.csv", "id,response\n7,eight\n");
    sandbox.write("b.csv", "id,response\n7,nine\n");
    let other_model = in_repository("models/tests/checkpoints/qwen3");
    let reused = |changes: &[(&str, &str)]| {
        let mut job = vec!["generate", "rows.csv", "--journal", "kept", "--stats", "stats.json"];
        let usual = [("-m", tiny_llm()), ("--prompt", "{id}"), ("--max-tokens", "3"), ("--precision", "f32")];
        let kept = usual.iter().filter(|(flag, _)| changes.iter().all(|(changed, _)| changed != flag));
        job.extend(kept.chain(changes).flat_map(|&(flag, value)| [flag, value]));
        sandbox.forebay(&job).exits(0);
        sandbox.stat("reused_rows")
    };
    for changes in [
        &[][..],
        &[("-m", &*other_model)],
        &[("--prompt", "{id}?")],
        &[("--max-tokens", "4")],
        &[("--backend", "reference")],
        &[("--system", "Be brief.")],
        &[("--stop", "x")],
        &[("--examples", "a.csv")],
        &[("--examples", "b.csv")],
        &[("--temperature", "1")],
        &[("--temperature", "0.5")],
        &[("--temperature", "1"), ("--seed", "1")],
        &[("--temperature", "1"), ("--top-p", "0.5")],
    ] {
        assert_eq!([reused(changes), reused(changes)], [0, 2], "{changes:?}");
    }
    sandbox.write("rows.csv", "id\n0\n1\n2\n");
    assert_eq!(reused(&[]), 2);
}

fn photo_job(sandbox: &Sandbox, flags: &[&str]) -> Outcome {
    sandbox.forebay(&[&["classify", "photos", "-m", tiny_classifier(), "--stats", "stats.json"], flags].concat())
}

fn add_photos(sandbox: &Sandbox, seeds: impl Iterator<Item = u32>) {
    seeds.for_each(|seed| sandbox.write(&format!("photos/{seed:03}.jpg"), photo(seed)));
}

#[test]
fn a_kept_journal_computes_only_new_and_changed_photos() {
    let sandbox = Sandbox::new();
    let computed = || {
        photo_job(&sandbox, &["--journal", "runs/kept"]).exits(0);
        sandbox.stat("rows") - sandbox.stat("reused_rows")
    };
    add_photos(&sandbox, (0..200).step_by(2));
    assert_eq!(computed(), 100);
    add_photos(&sandbox, (1..200).step_by(2));
    assert_eq!([computed(), computed()], [100, 0]);

    let file = File::options().write(true).open(sandbox.path("photos/007.jpg")).unwrap();
    file.set_modified(SystemTime::UNIX_EPOCH).unwrap();
    assert_eq!(computed(), 1);
    // With its size and time as they were, a finished photo is not even read.
    fs::write(sandbox.path("photos/007.jpg"), vec![0; photo(7).len()]).unwrap();
    file.set_modified(SystemTime::UNIX_EPOCH).unwrap();
    assert_eq!(computed(), 0);
}

#[test]
fn failed_rows_keep_the_journal_until_a_rerun_has_retried_them() {
    for (flags, journals) in [(&["-o", "out.csv", "--overwrite"][..], JOURNAL), (&[], ".cache/forebay/journals")] {
        let sandbox = Sandbox::new();
        add_photos(&sandbox, 0..5);
        sandbox.write("photos/002.jpg", "");
        photo_job(&sandbox, flags).exits(3);
        assert_eq!(sandbox.list(journals).len(), 1);
        photo_job(&sandbox, flags).exits(3);
        assert_eq!([sandbox.stat("reused_rows"), sandbox.stat("failed_rows")], [4, 1]);

        add_photos(&sandbox, 2..3);
        photo_job(&sandbox, flags).exits(0);
        assert_eq!(sandbox.stat("reused_rows"), 4);
        assert!(sandbox.list(journals).is_empty() && !sandbox.path(JOURNAL).exists());
    }
}

#[test]
fn a_trial_of_a_few_rows_spares_the_journal_of_the_whole_job() {
    let sandbox = Sandbox::new();
    add_photos(&sandbox, 0..5);
    sandbox.write("photos/004.jpg", "");
    let run = |flags: &[&str]| photo_job(&sandbox, &[&["-o", "out.csv", "--overwrite"], flags].concat());
    run(&["--limit", "2"]).exits(0);
    assert!(!sandbox.path(JOURNAL).exists());
    run(&[]).exits(3);
    run(&["--limit", "2"]).exits(0);
    run(&[]).exits(3);
    assert_eq!(sandbox.stat("reused_rows"), 4);
}

#[test]
fn a_job_with_no_output_file_runs_without_a_cache_folder() {
    let sandbox = Sandbox::new();
    add_photos(&sandbox, 0..2);
    sandbox.write(".cache", "a file is in the way");
    assert_eq!(column(&photo_job(&sandbox, &["--spill-dir", "spill"]).exits(0).stdout, "path").len(), 2);
}

#[test]
fn a_journal_in_the_cache_is_removed_a_month_after_its_last_answer() {
    const JOURNALS: &str = ".cache/forebay/journals";
    let sandbox = Sandbox::new();
    add_photos(&sandbox, 0..2);
    let cut_off = |flags: &[&str]| {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let job = [&["classify", "photos", "-m", tiny_classifier()], flags].concat();
        Outcome::from(sandbox.command(&job).stdout(writer).output().unwrap()).exits(0);
        sandbox.list(JOURNALS)
    };
    let age = |journal: &str, days: u64| {
        let folder = format!("{JOURNALS}/{journal}");
        for name in sandbox.list(&folder).into_iter().chain([String::new()]) {
            let then = SystemTime::now() - Duration::from_secs(days * 24 * 3600);
            File::open(sandbox.path(&folder).join(name)).unwrap().set_modified(then).unwrap();
        }
    };
    let first = cut_off(&[]).remove(0);
    age(&first, 29);
    assert_eq!(cut_off(&["--top-k", "2"]).len(), 2);
    age(&first, 31);
    assert!(cut_off(&[]).contains(&first), "its own job resumes from it");
    age(&first, 31);
    let left = cut_off(&["--top-k", "2"]);
    assert!(left.len() == 1 && left[0] != first, "{left:?}");
}
