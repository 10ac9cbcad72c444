//! What the first release left on disk still opens. `release/README.md` says how the files were made.

use std::fs::{self, File};
use std::time::{Duration, UNIX_EPOCH};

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
