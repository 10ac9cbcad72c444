//! Greedy answers of the text models, against transformers.

use std::sync::Arc;

use forebay_models::{Answer, BackendKind, BadRow, Capacity, Decoding, Finish, Generator, GeneratorActor, Request};
use serde_json::json;

use crate::fixtures::{BACKENDS, DECODERS, SMOLLM, TextCase, checkpoint, edited, in_folder, on_cpu, published};

/// An actor with at most `rows` running at once.
pub(crate) fn actor(generator: &Generator, rows: usize) -> Box<dyn GeneratorActor> {
    generator.actor(Capacity { rows, cache_bytes: None, actors: 1, memory: 8 << 30 }).unwrap()
}

pub(crate) fn answers(generator: &Generator, cases: &[TextCase], rows: usize) -> Vec<Answer> {
    answers_of(actor(generator, rows), cases)
}

pub(crate) fn answers_of(actor: Box<dyn GeneratorActor>, cases: &[TextCase]) -> Vec<Answer> {
    let rows = cases.iter().map(|case| (case.prompt_ids.clone(), Arc::new(Decoding::greedy(case.max_tokens))));
    outcomes(actor, rows).into_iter().map(Result::unwrap).collect()
}

/// What becomes of each prompt with its settings. A row's key is its place.
pub(crate) fn outcomes(
    mut actor: Box<dyn GeneratorActor>,
    rows: impl IntoIterator<Item = (Vec<u32>, Arc<Decoding>)>,
) -> Vec<Result<Answer, BadRow>> {
    for (id, (prompt, decoding)) in (0..).zip(rows) {
        actor.submit(id, Request { prompt, key: id, decoding });
    }
    let mut ended = Vec::new();
    while !actor.is_idle() {
        ended.extend(actor.step().unwrap());
    }
    ended.sort_by_key(|(id, _)| *id);
    ended.into_iter().map(|(_, answer)| answer).collect()
}

pub(crate) fn expected(cases: &[TextCase]) -> Vec<Answer> {
    let answer = |case: &TextCase| Answer {
        text: case.response.clone(),
        finish: if case.stopped { Finish::Stop } else { Finish::Length },
        prompt_tokens: case.prompt_ids.len(),
        output_tokens: case.answer_ids.len() - usize::from(case.stopped),
        score: None,
    };
    cases.iter().map(answer).collect()
}

#[test]
fn tiny_models_give_transformers_answers_alone_and_together() {
    for files in DECODERS.map(checkpoint) {
        let cases: Vec<TextCase> = files.json("expected.json").unwrap();
        for backend in BACKENDS {
            let generator = Generator::load(&files, &on_cpu(backend)).unwrap();
            for rows in [1, 3, cases.len()] {
                assert_eq!(answers(&generator, &cases, rows), expected(&cases), "{} on {backend}", files.name());
            }
        }
    }
}

/// Shows that the test above can fail: the checkpoints are sensitive to the settings that they cover.
#[test]
fn the_tiny_models_answers_depend_on_their_settings() {
    for (name, file, changes) in [
        ("llama3", "config.json", json!({"rope_scaling": null})),
        ("llama-linear", "config.json", json!({"rope_parameters": {"rope_type": "default", "rope_theta": 10000.0}})),
        ("qwen2", "config.json", json!({"rope_theta": 10000.0})),
        ("qwen2-penalty", "generation_config.json", json!({"repetition_penalty": 1.0})),
    ] {
        let copy = edited(name, file, changes);
        let files = in_folder(copy.path());
        let cases: Vec<TextCase> = files.json("expected.json").unwrap();
        let generator = Generator::load(&files, &on_cpu(BackendKind::Tuned)).unwrap();
        assert_ne!(answers(&generator, &cases, cases.len()), expected(&cases), "{name}");
    }
}

#[test]
fn smollm_gives_transformers_answers() {
    let Some((files, cases)) = published::<Vec<TextCase>>(SMOLLM) else { return };
    let generator = Generator::load(&files, &on_cpu(BackendKind::Tuned)).unwrap();
    assert_eq!(answers(&generator, &cases, cases.len()), expected(&cases));
}
