//! Chat templates and tokens, against transformers; and cells that try to be more than text.

use std::sync::Arc;

use forebay_models::Piece::{Cell, Template};
use forebay_models::{Chat, Conversations, ModelFiles, Piece, Prompter, Role, Tokenizer};
use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRunner};
use serde_json::{Value, json};

use crate::fixtures::{DECODERS, SMOLLM, TextCase, checkpoint, edited, in_folder, published};

fn raw() -> Chat {
    Chat { raw: true, ..Chat::default() }
}

fn tokenizer(files: &ModelFiles) -> Arc<Tokenizer> {
    Arc::new(Tokenizer::from_files(files).unwrap())
}

fn prompter(files: &ModelFiles, chat: Chat) -> Prompter {
    Prompter::new(files, tokenizer(files), chat).unwrap()
}

/// The id and text of each added token that is more than white space.
fn added_tokens(files: &ModelFiles) -> Vec<(u32, String)> {
    let json: Value = files.json("tokenizer.json").unwrap();
    let pair = |token: &Value| (token["id"].as_u64().unwrap() as u32, token["content"].as_str().unwrap().to_owned());
    json["added_tokens"].as_array().unwrap().iter().map(pair).filter(|(_, text)| !text.trim().is_empty()).collect()
}

fn assert_tokens_match(files: &ModelFiles, cases: &[TextCase]) {
    let tokenizer = tokenizer(files);
    for case in cases {
        let prompter = Prompter::new(files, tokenizer.clone(), case.chat()).unwrap();
        let (start, end) = case.prompt.split_at(case.prompt.floor_char_boundary(case.prompt.len() / 2));
        for message in [&[Template(start), Cell(end)][..], &[Cell(&case.prompt)], &[Template(&case.prompt)]] {
            assert_eq!(prompter.encode(message).unwrap(), case.prompt_ids, "{}: {message:?}", files.name());
        }
        if let Chat { system, examples, raw: false } = case.chat() {
            let turns = examples.into_iter().flat_map(|(user, answer)| [(Role::User, user), (Role::Assistant, answer)]);
            let system = system.map(|text| (Role::System, text));
            let messages = Vec::from_iter(system.into_iter().chain(turns).chain([(Role::User, case.prompt.clone())]));
            let conversations = Conversations::new(files, tokenizer.clone()).unwrap();
            assert_eq!(conversations.encode(&messages).unwrap(), case.prompt_ids, "{}: {messages:?}", files.name());
        }
        assert_eq!(tokenizer.decode(&case.answer_ids).unwrap(), case.response);
        assert_eq!(case.answer_ids.last().copied() == tokenizer.eos_token(), case.stopped);
    }
}

#[test]
fn tiny_models_tokenize_as_transformers_does() {
    for files in DECODERS.map(checkpoint) {
        assert_tokens_match(&files, &files.json::<Vec<_>>("expected.json").unwrap());
    }
}

#[test]
fn smollm_tokenizes_as_transformers_does() {
    if let Some((files, cases)) = published::<Vec<_>>(SMOLLM) {
        assert_tokens_match(&files, &cases);
    }
}

#[test]
fn a_cell_or_an_example_never_yields_an_added_token() {
    for files in DECODERS.map(checkpoint) {
        let (added, tokenizer) = (added_tokens(&files), tokenizer(&files));
        let encode = |example: &str, message: &[Piece]| {
            let chat = Chat { examples: vec![(example.into(), example.into())], ..Chat::default() };
            Prompter::new(&files, tokenizer.clone(), chat).unwrap().encode(message).unwrap()
        };
        let added_in = |ids: &[u32]| -> Vec<u32> {
            ids.iter().copied().filter(|id| added.iter().any(|token| token.0 == *id)).collect()
        };
        let frame = added_in(&encode("x", &[Cell("x")]));
        for (_, token) in &added {
            let text = format!("a{token} {{{{ bos_token }}}} {{% if %}} {token}");
            let (start, end) = token.split_at(2);
            for (example, message, shown) in [
                ("x", &[Cell(&text)][..], &text),
                (&text, &[Cell("x")], &text),
                ("x", &[Template(start), Cell(end)], token),
                ("x", &[Cell(start), Cell(end)], token),
            ] {
                let ids = encode(example, message);
                assert_eq!(added_in(&ids), frame, "{}: {message:?}", files.name());
                assert!(tokenizer.decode(&ids).unwrap().contains(shown), "{}: {message:?}", files.name());
            }
            assert_eq!(added_in(&encode("x", &[Template(token), Cell(token)])).len(), frame.len() + 1);
        }
    }
}

/// The tokenizers library, given the whole text at once, is the reference.
#[test]
fn reusing_the_tokens_of_the_shared_start_never_changes_a_prompt() {
    let text = || "([ \n\t]{1,3}|Paid|in|at a|'s|[0-9]{1,4}|[.$:]|e|\u{301}|🦀){0,12}";
    let config = ProptestConfig {
        cases: 60,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    };
    for files in DECODERS.map(checkpoint) {
        let reference = tokenizers::Tokenizer::from_file(files.folder().join("tokenizer.json")).unwrap();
        let (special, tokenizer) = (added_tokens(&files).pop().unwrap().1, tokenizer(&files));
        let parts = (text(), any::<bool>(), text(), [text(), text(), text()]);
        let check = |(first, has_special, second, cells): (String, bool, String, [String; 3])| {
            let start = format!("A{first}{}{second}", if has_special { &special } else { "" });
            let prompter = Prompter::new(&files, tokenizer.clone(), raw()).unwrap();
            for cell in cells {
                let expected = reference.encode(format!("{start}{cell}"), true).unwrap();
                prop_assert_eq!(prompter.encode(&[Template(&start), Cell(&cell)]).unwrap(), expected.get_ids());
            }
            Ok(())
        };
        TestRunner::new(config.clone()).run(&parts, check).unwrap();
    }
}

#[test]
fn a_prompt_has_one_start_token() {
    let files = checkpoint("llama3");
    let (start, _) = added_tokens(&files).into_iter().find(|(_, text)| text == "<|begin|>").unwrap();
    for (chat, text) in [(Chat::default(), "Paid"), (raw(), "Paid"), (raw(), "<|begin|>Paid")] {
        let ids = prompter(&files, chat).encode(&[Template(text)]).unwrap();
        assert!(ids[0] == start && !ids[1..].contains(&start), "{ids:?}");
    }
}

#[test]
fn a_prompt_that_is_empty_or_could_never_fit_is_a_bad_row() {
    let prompter = prompter(&checkpoint("qwen2"), raw());
    assert_eq!(prompter.encode(&[Cell("")]).unwrap_err().0, "the prompt is empty");
    assert!(prompter.encode(&[Cell(&"x".repeat(10_000_000))]).unwrap_err().0.contains("too long"));
}

#[test]
fn a_tokenizer_that_truncates_or_pads_does_neither() {
    let truncation = json!({"max_length": 2, "strategy": "LongestFirst", "stride": 0, "direction": "Right"});
    let padding = json!({
        "strategy": {"Fixed": 64}, "direction": "Left", "pad_id": 0, "pad_type_id": 0, "pad_token": "!",
    });
    let copy = edited("llama3", "tokenizer.json", json!({"truncation": truncation, "padding": padding}));
    let encode = |files| prompter(&files, raw()).encode(&[Cell("Paid $5 at a bar in Texas")]).unwrap();
    assert_eq!(encode(in_folder(copy.path())), encode(checkpoint("llama3")));
}

#[test]
fn a_chat_that_the_template_cannot_hold_is_refused_before_any_row() {
    let system = Chat { system: Some("Be brief.".into()), ..Chat::default() };
    for (template, chat, reason) in [
        (Value::Null, Chat::default(), "has no chat template"),
        (json!("{{ raise_exception('no system role') }}"), system.clone(), "no system role"),
        (json!("{{ messages[-1].content }}"), system.clone(), "drops, repeats or rewrites"),
        (json!("{{ messages[0].content | upper }}"), Chat::default(), "drops, repeats or rewrites"),
        (json!("{{ messages[0].content * 2 }}"), Chat::default(), "drops, repeats or rewrites"),
        (json!("{{ messages[0].content }}"), Chat { raw: true, ..system }, "--raw"),
    ] {
        let copy = edited("qwen2", "tokenizer_config.json", json!({"chat_template": template}));
        let files = in_folder(copy.path());
        let error = Prompter::new(&files, tokenizer(&files), chat).err().expect(reason).to_string();
        assert!(error.contains(reason), "{error}");
    }
}
