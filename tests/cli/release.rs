//! What the first release left on disk still opens. `release/README.md` says how the files were made.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::time::{Duration, UNIX_EPOCH};

use xxhash_rust::xxh3::xxh3_128;

use crate::{Sandbox, column, in_repository, tiny_classifier, tiny_llm};

const PHOTOS: [&str; 2] = ["cat/chelsea.jpg", "rocket/launch.jpg"];

fn sandbox_as_the_release_left_it() -> Sandbox {
    let sandbox = Sandbox::new();
    for folder in ["journal", "parts"] {
        for entry in fs::read_dir(in_repository(&format!("tests/cli/release/{folder}"))).unwrap().map(Result::unwrap) {
            sandbox.write(&format!("{folder}/{}", entry.file_name().display()), fs::read(entry.path()).unwrap());
        }
    }
    for name in PHOTOS {
        let copy = format!("photos/{name}");
        sandbox.write(&copy, fs::read(in_repository(&format!("examples/{copy}"))).unwrap());
        File::open(sandbox.path(&copy)).unwrap().set_modified(UNIX_EPOCH + Duration::from_secs(1_000_000_000)).unwrap();
    }
    sandbox.write("rows.csv", "id\n1\n2\n3\n");
    sandbox
}

#[test]
fn its_journal_is_resumed_from() {
    let sandbox = sandbox_as_the_release_left_it();
    let generate = ["generate", "rows.csv", "-m", tiny_llm(), "--prompt", "Count from {id}", "--max-tokens", "6"];
    for (job, rows) in [
        (vec!["classify", "photos", "-m", tiny_classifier(), "--top-k", "2"], 2),
        (generate.to_vec(), 3),
        ([&generate[..], &["--temperature", "1", "--seed", "7"]].concat(), 3),
    ] {
        let run = |flags: &[&str]| sandbox.forebay(&[&job, flags, &["--precision", "f32"]].concat()).exits(0).stdout;
        let resumed = run(&["--journal", "journal", "--stats", "stats.json"]);
        assert_eq!(sandbox.stat("reused_rows"), rows, "{job:?}");
        let answer = if job[0] == "classify" { "label" } else { "response" };
        assert_eq!(column(&resumed, answer), column(&run(&[]), answer));
    }
}

#[test]
fn its_journal_of_a_piped_job_is_found_in_the_cache() {
    let options = "options: ModelOptions { device: Auto, precision: Some(F32), backend: Tuned, simd: None, actors: None, \
        batch_size: None, prefix: \"\", max_errors: None }";
    let csv = "CsvOptions { delimiter: None, decimal: None, encoding: None, header: None, names: [], skip_rows: 0, \
        column_types: [], date_format: None, day_first: None, null_values: [] }";
    // Each command, and the text whose hash the release named its journal after.
    let classify = (
        ["classify", "photos", "-m", "resnet", "--top-k", "2", "--where", "score > 0", "--limit", "9"],
        format!(
            "Images {{ inputs: [\"photos\"] }}, steps: [Classify(Classify {{ model: \"resnet\", image_column: \"path\", \
             top_k: 2, {options} }}), Filter(\"score > 0\"), Limit(9)]"
        ),
    );
    let generate = (
        ["generate", "rows.csv", "-m", "llm", "--prompt", "Count from {id}", "--max-tokens", "6", "--select", "id"],
        format!(
            "Table {{ inputs: [\"rows.csv\"], format: None, csv: {csv} }}, steps: [Generate(Generate {{ model: \"llm\", \
             prompt: \"Count from {{id}}\", examples: None, system: None, raw: false, max_tokens: 6, temperature: 0.0, \
             top_p: 1.0, seed: 0, stop: [], kv_cache_bytes: None, {options} }}), Select([\"id\", \"response\", \
             \"finish_reason\", \"prompt_tokens\", \"output_tokens\", \"error\"])]"
        ),
    );
    for (job, text) in [classify, generate] {
        let sandbox = sandbox_as_the_release_left_it();
        symlink(tiny_classifier(), sandbox.path("resnet")).unwrap();
        symlink(tiny_llm(), sandbox.path("llm")).unwrap();
        let text = format!("{:?} Dataset {{ source: {text} }}", sandbox.path("").canonicalize().ok());
        let journals = sandbox.path(".cache/forebay/journals");
        fs::create_dir_all(&journals).unwrap();
        fs::rename(sandbox.path("journal"), journals.join(format!("{:032x}", xxh3_128(text.as_bytes())))).unwrap();
        sandbox.forebay(&[&job[..], &["--precision", "f32", "--stats", "stats.json"]].concat()).exits(0);
        assert_eq!(sandbox.stat("reused_rows"), sandbox.stat("rows"), "{job:?}");
    }
}

#[test]
fn its_folder_of_parts_is_read_and_replaced() {
    let sandbox = sandbox_as_the_release_left_it();
    let read = ["classify", "parts", "--image-column", "path", "-m", tiny_classifier(), "--prefix", "new_"];
    let rows = sandbox.forebay(&[&read[..], &["--precision", "f32"]].concat()).exits(0).stdout;
    assert_eq!(column(&rows, "path"), PHOTOS.map(|name| format!("photos/{name}")));
    assert_eq!(column(&rows, "label"), column(&rows, "new_label"));

    let before = sandbox.list("parts");
    sandbox.forebay(&["classify", "photos", "-m", tiny_classifier(), "-o", "parts/", "--overwrite"]).exits(0);
    let after = sandbox.list("parts");
    assert!(after.len() == 2 && after[1] != before[1], "{after:?}");
}
