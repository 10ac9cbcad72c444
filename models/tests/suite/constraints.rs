//! Answers that are kept to choices or to a JSON schema. The models are random, so they try every way out.

use std::sync::Arc;

use forebay_models::{Answer, BackendKind, BadRow, Constraint, Constraints, Decoding, Generator};
use serde_json::{Value, json};

use crate::fixtures::{BACKENDS, DECODERS, TextCase, checkpoint, on_cpu, path};
use crate::generate::{actor, expected, outcomes};

fn load(name: &str, backend: BackendKind) -> (Generator, Vec<TextCase>) {
    let files = checkpoint(name);
    (Generator::load(&files, &on_cpu(backend)).unwrap(), files.json("expected.json").unwrap())
}

fn keeping_to(constraint: Constraint, temperature: f32, max_tokens: usize) -> Arc<Decoding> {
    Arc::new(Decoding { temperature, constraint: Some(constraint), ..Decoding::greedy(max_tokens) })
}

/// The outcomes of `count` rows with one short prompt, `rows` at a time.
fn draws(generator: &Generator, decoding: &Arc<Decoding>, count: usize, rows: usize) -> Vec<Result<Answer, BadRow>> {
    outcomes(actor(generator, rows), vec![(vec![70, 71, 72], decoding.clone()); count])
}

fn payment() -> Value {
    json!({
        "type": "object",
        "properties": {
            "kind of payment": {"enum": ["Cafe\u{301} \"東京\"", "<|im_end|></s>", "utilities"]},
            "note": {"type": "string", "maxLength": 6},
            "amounts": {"type": "array", "items": {"type": "integer", "minimum": 1, "maximum": 99}, "maxItems": 2},
        },
        "required": ["kind of payment", "note", "amounts"],
    })
}

#[test]
fn json_fits_its_schema_with_every_kind_of_tokenizer() {
    for name in DECODERS {
        let (generator, _) = load(name, BackendKind::Tuned);
        let decoding = keeping_to(generator.constraints().json(&payment()).unwrap(), 3.0, 200);
        let mut kinds = std::collections::HashSet::new();
        for answer in draws(&generator, &decoding, 60, 16) {
            let json: Value = serde_json::from_str(&answer.unwrap().text).unwrap();
            let amounts = json["amounts"].as_array().unwrap();
            assert!(amounts.len() <= 2 && amounts.iter().all(|amount| (1..=99).contains(&amount.as_i64().unwrap())));
            assert!(json["note"].as_str().unwrap().chars().count() <= 6 && json.as_object().unwrap().len() == 3);
            kinds.insert(json["kind of payment"].clone());
        }
        let allowed = payment()["properties"]["kind of payment"]["enum"].take();
        assert_eq!(kinds, allowed.as_array().unwrap().iter().cloned().collect(), "{name}");
    }
}

#[test]
fn a_constrained_answer_depends_on_no_backend_or_neighbour_and_changes_none() {
    let mut results = Vec::new();
    for (backend, rows) in BACKENDS.into_iter().zip([3, 64]) {
        let (generator, cases) = load("qwen2-penalty", backend);
        let json = keeping_to(generator.constraints().json(&payment()).unwrap(), 0.0, 200);
        let choices = keeping_to(generator.constraints().choices(&["a".into(), "b".into()], false).unwrap(), 0.0, 1);
        let settings = [Arc::new(Decoding::greedy(cases[0].max_tokens)), json, choices];
        let mixed = cases.iter().flat_map(|case| settings.clone().map(|decoding| (case.prompt_ids.clone(), decoding)));
        let answers = Vec::from_iter(outcomes(actor(&generator, rows), mixed).into_iter().map(Result::unwrap));
        assert_eq!(Vec::from_iter(answers.iter().step_by(3).cloned()), expected(&cases));
        results.push(Vec::from_iter(answers.into_iter().map(|answer| answer.text)));
    }
    assert_eq!(results[0], results[1]);
}

#[test]
fn forced_tokens_take_no_steps_of_their_own() {
    let (generator, _) = load("llama3", BackendKind::Tuned);
    let flag = json!({"type": "boolean"});
    let names = ["the first of two long names", "the second of two long names"];
    let schema = json!({"properties": {names[0]: flag, names[1]: flag}, "required": names});
    let decoding = keeping_to(generator.constraints().json(&schema).unwrap(), 0.0, 200);
    let mut actor = actor(&generator, 1);
    actor.submit(0, forebay_models::Request { prompt: vec![70], key: 0, decoding });
    let (steps, (_, answer)) = (1..).find_map(|step| Some((step, actor.step().unwrap().pop()?))).unwrap();
    assert!(steps <= 6 && answer.unwrap().output_tokens > 40, "{steps} steps");
}

#[test]
fn choices_and_their_scores_are_those_of_transformers() {
    #[derive(serde::Deserialize)]
    struct Case {
        model: String,
        prompt_ids: Vec<u32>,
        choices: Vec<String>,
        best: (String, f32),
    }
    let cases: Vec<Case> = serde_json::from_slice(&std::fs::read(path("choices.json")).unwrap()).unwrap();
    for cases in cases.chunk_by(|a, b| a.model == b.model) {
        let (generator, _) = load(&cases[0].model, BackendKind::Tuned);
        let decoding = keeping_to(generator.constraints().choices(&cases[0].choices, false).unwrap(), 0.0, 1);
        let rows = cases.iter().map(|case| (case.prompt_ids.clone(), decoding.clone()));
        for (answer, Case { best: (choice, score), .. }) in outcomes(actor(&generator, 4), rows).into_iter().zip(cases)
        {
            let answer = answer.unwrap();
            assert!(answer.text == *choice && (answer.score.unwrap() - score).abs() < 1e-4, "{answer:?}: {score}");
        }
    }
}

#[test]
fn each_choice_is_drawn_as_often_as_its_score_says() {
    let choices = ["Paid", "Paid in Texas", "Paid in Ohio", "東京", "<|im_end|>"].map(String::from);
    for name in ["qwen2", "llama-linear"] {
        let (generator, _) = load(name, BackendKind::Tuned);
        let decoding = keeping_to(generator.constraints().choices(&choices, false).unwrap(), 1.0, 1);
        let answers = Vec::from_iter(draws(&generator, &decoding, 2000, 256).into_iter().map(Result::unwrap));
        let mut drawn = 0;
        for choice in &choices {
            let scores = Vec::from_iter(answers.iter().filter(|a| a.text == *choice).map(|a| a.score.unwrap()));
            // Four standard deviations at most.
            assert!(scores.iter().all(|score| (score - scores.len() as f32 / 2000.0).abs() < 0.045), "{choice}");
            drawn += scores.len();
        }
        assert_eq!(drawn, 2000);
    }
}

#[test]
fn json_that_is_cut_off_is_a_failed_row() {
    let (generator, _) = load("qwen2", BackendKind::Tuned);
    let constraint = generator.constraints().json(&payment()).unwrap();
    let whole = draws(&generator, &keeping_to(constraint.clone(), 0.0, 200), 1, 1).remove(0).unwrap();
    for limit in 1..=whole.output_tokens {
        match draws(&generator, &keeping_to(constraint.clone(), 0.0, limit), 1, 1).remove(0) {
            Ok(answer) => assert_eq!((&answer, limit), (&whole, whole.output_tokens)),
            Err(BadRow(reason)) => assert!(limit < whole.output_tokens && reason.contains("--max-tokens"), "{reason}"),
        }
    }
}

#[test]
fn the_model_ends_a_number_that_stands_alone() {
    let (generator, _) = load("mistral", BackendKind::Tuned);
    let schema = json!({"type": "integer", "minimum": 1, "maximum": 500});
    let decoding = keeping_to(generator.constraints().json(&schema).unwrap(), 50.0, 10);
    let numbers = draws(&generator, &decoding, 200, 64).into_iter().map(|a| a.unwrap().text.parse::<u32>().unwrap());
    let numbers = Vec::from_iter(numbers);
    assert!(numbers.iter().all(|n| (1..=500).contains(n)) && numbers.iter().any(|&n| n < 10), "{numbers:?}");
}

#[test]
fn a_schema_that_cannot_be_kept_is_refused_with_the_cause() {
    for (schema, cause) in [
        (json!({"type": "array", "uniqueItems": true}), "uniqueItems"),
        (json!({"type": "array", "uniqueItems": true, "x-guidance": {"lenient": true}}), "uniqueItems"),
        (json!({"type": "integer", "minimum": 2, "maximum": 1}), "minimum"),
        (json!({"$ref": "other.json"}), "other.json"),
        (json!({"type": "object", "properties": {"again": {"$ref": "#"}}, "required": ["again"]}), "JSON schema"),
        (json!(["type", "object"]), "must be an object"),
    ] {
        let message = Constraints::check_schema(&schema).unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
}
