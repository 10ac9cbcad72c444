//! `forebay bench`.

use serde_json::Value;

use crate::{Sandbox, photo, tiny_classifier, tiny_llm};

fn report(sandbox: &Sandbox, arguments: &[&str]) -> Value {
    let outcome = sandbox.forebay(&[&["bench"], arguments, &["--json", "--device", "cpu"]].concat());
    assert_eq!(outcome.code, 0, "{outcome:?}");
    serde_json::from_str(&outcome.stdout).unwrap()
}

#[test]
fn synthetic_photos_give_a_rate_for_each_stage_and_name_the_slowest() {
    let sandbox = Sandbox::new();
    let report = report(&sandbox, &["classify", "-m", tiny_classifier(), "--rows", "40"]);
    assert_eq!((&report["job"]["rows"], &report["job"]["reused_rows"]), (&40.into(), &0.into()));
    let mut stages = report["stages"].as_array().unwrap().clone();
    let names = Vec::from_iter(stages.iter().map(|stage| stage["name"].as_str().unwrap()));
    assert_eq!(names, ["read", "prepare", "classify", "collect", "write"]);
    let rate = |stage: &Value| stage["rows_per_second_alone"].as_f64().unwrap();
    stages.sort_by(|a, b| rate(a).total_cmp(&rate(b)));
    assert!(rate(&stages[0]) > 0.0 && stages[0]["name"] == report["limited_by"] && report["gpu_busy"].is_null());
    assert_eq!(sandbox.list(""), [""; 0]);
}

#[test]
fn a_named_architecture_runs_offline_with_prompts_and_answers_of_fixed_length() {
    let report =
        report(&Sandbox::new(), &["generate", "-m", "random:smollm2-135m", "--rows", "1", "--max-tokens", "2"]);
    let number = |name: &str| report[name].as_f64().unwrap();
    assert_eq!(number("mean_prompt_tokens"), 290.0);
    assert!((number("output_tokens_per_second") / number("rows_per_second") - 2.0).abs() < 1e-6);
}

#[test]
fn the_users_own_files_are_measured_and_shown_as_a_table() {
    let sandbox = Sandbox::new();
    sandbox.write("rows.csv", "word\none\ntwo\nthree\n");
    let outcome = sandbox.forebay(&["bench", "generate", "rows.csv", "--prompt", "Say {word}", "-m", tiny_llm()]);
    for text in ["3 rows, 0 failed", "rows/s alone", "whole job", "output tokens/s", "limited by"] {
        assert!(outcome.stdout.contains(text), "{outcome:?}");
    }
    sandbox.forebay(&["bench", "generate", "rows.csv", "-m", tiny_llm()]).exits(2).says("--prompt");
}

#[test]
fn photos_that_all_fail_give_no_figures() {
    let sandbox = Sandbox::new();
    sandbox.write("photos/cut.png", &photo(1)[..40]);
    sandbox
        .forebay(&["bench", "classify", "photos", "-m", tiny_classifier()])
        .exits(1)
        .says("no row could be measured");
}
