//! Greedy answers of the text models, against transformers.

use forebay_models::{Answer, BackendKind, Capacity, Decoding, Finish, Generator, GeneratorActor};
use serde_json::json;

use crate::fixtures::{BACKENDS, DECODERS, SMOLLM, TextCase, checkpoint, edited, in_folder, on_cpu, published};

/// An actor for `cases`, which have one `max_tokens`, with at most `rows` running at once.
pub(crate) fn actor(generator: &Generator, cases: &[TextCase], rows: usize) -> Box<dyn GeneratorActor> {
    let greedy = Decoding { max_tokens: cases[0].max_tokens, temperature: 0.0, top_p: 1.0, seed: 0, stop: Vec::new() };
    generator.actor(&greedy, Capacity { rows, cache_bytes: None, actors: 1, memory: 8 << 30 }).unwrap()
}

pub(crate) fn answers(generator: &Generator, cases: &[TextCase], rows: usize) -> Vec<Answer> {
    answers_of(actor(generator, cases, rows), cases)
}

pub(crate) fn answers_of(mut actor: Box<dyn GeneratorActor>, cases: &[TextCase]) -> Vec<Answer> {
    for (id, case) in (0..).zip(cases) {
        actor.submit(id, case.prompt_ids.clone(), id);
    }
    let mut ended = Vec::new();
    while !actor.is_idle() {
        ended.extend(actor.step().unwrap());
    }
    ended.sort_by_key(|(id, _)| *id);
    ended.into_iter().map(|(_, answer)| answer.unwrap()).collect()
}

pub(crate) fn expected(cases: &[TextCase]) -> Vec<Answer> {
    let answer = |case: &TextCase| Answer {
        text: case.response.clone(),
        finish: if case.stopped { Finish::Stop } else { Finish::Length },
        prompt_tokens: case.prompt_ids.len(),
        output_tokens: case.answer_ids.len() - usize::from(case.stopped),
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
    for cases in cases.chunk_by(|a, b| a.max_tokens == b.max_tokens) {
        assert_eq!(answers(&generator, cases, cases.len()), expected(cases));
    }
}
