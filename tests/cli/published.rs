//! The two example jobs, on published models. The first run downloads them into the user's cache.

use std::fs;

use crate::{Outcome, Sandbox, column, in_repository};

/// The output of a job at f32.
fn run(job: &[&str]) -> String {
    let sandbox = Sandbox::new();
    let mut command = sandbox.command_with_hub(&[job, &["--precision", "f32", "-o", "out.csv"]].concat());
    Outcome::from(command.output().unwrap()).exits(0);
    sandbox.read("out.csv")
}

#[test]
fn resnet_50_labels_the_example_photos_as_transformers_does() {
    let output = run(&["classify", &in_repository("examples/photos")]);
    let expected = [
        ("Egyptian cat", 0.7214),
        ("espresso", 0.9999),
        ("space shuttle", 0.2493),
        ("tripod", 0.9904),
        ("missile", 0.5452),
    ];
    assert_eq!(column(&output, "label"), expected.map(|(label, _)| label));
    for (score, (label, expected)) in column(&output, "score").iter().zip(expected) {
        assert!((score.parse::<f32>().unwrap() - expected).abs() < 0.03, "{label}: {score}");
    }
}

#[test]
fn smollm2_describes_the_example_transactions_as_transformers_does() {
    let [table, prompt, examples, expected] =
        ["transactions.csv", "describe.prompt", "describe-examples.csv", "expected-descriptions.csv"]
            .map(|name| in_repository(&format!("examples/transactions/{name}")));
    let job = ["generate", &table, "--prompt-file", &prompt, "--examples", &examples, "--max-tokens", "48"];
    let output = run(&[&job[..], &["-m", "HuggingFaceTB/SmolLM2-135M-Instruct", "--limit", "12"]].concat());
    assert_eq!(column(&output, "response"), column(&fs::read_to_string(expected).unwrap(), "response")[..12]);
}
