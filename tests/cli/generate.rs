//! `forebay generate`, with a tiny model.

use crate::{Outcome, Sandbox, column, tiny_llm};

fn with_rows() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("rows.csv", "id,text\n1,a red fox\n2,rain\n3,a red fox\n4,the long way home\n");
    sandbox
}

fn generate(sandbox: &Sandbox, arguments: &[&str]) -> Outcome {
    let job = ["generate", "rows.csv", "-m", tiny_llm(), "--precision", "f32", "--max-tokens", "8"];
    sandbox.forebay(&[&job, arguments].concat())
}

fn responses(sandbox: &Sandbox, arguments: &[&str]) -> Vec<String> {
    column(&generate(sandbox, &[&["--prompt", "Say {text}"], arguments].concat()).exits(0).stdout, "response")
}

#[test]
fn each_row_gets_an_answer_and_cut_off_answers_are_counted() {
    let outcome = generate(&with_rows(), &["--prompt", "Say {text}"]).exits(0);
    let header = "id,text,response,finish_reason,prompt_tokens,output_tokens,error";
    assert_eq!(outcome.stdout.lines().next(), Some(header));
    assert_eq!(column(&outcome.stdout, "id"), ["1", "2", "3", "4"]);
    let cut_off = column(&outcome.stdout, "finish_reason").iter().filter(|reason| *reason == "length").count();
    outcome.says(&format!("{cut_off} answers cut off at --max-tokens"));
}

#[test]
fn a_greedy_answer_follows_from_its_prompt_however_the_job_is_run() {
    let sandbox = with_rows();
    let expected = responses(&sandbox, &[]);
    assert!(expected[0] == expected[2] && expected[0] != expected[1], "{expected:?}");
    for flags in [["--batch-size", "1"], ["--actors", "3"], ["--backend", "reference"], ["--kv-cache", "1MB"]] {
        assert_eq!(responses(&sandbox, &flags), expected, "{flags:?}");
    }
}

#[test]
fn a_sampled_answer_follows_from_the_seed_and_the_row() {
    let sandbox = with_rows();
    let sample = |flags: &[&str]| responses(&sandbox, &[&["--temperature", "2"], flags].concat());
    let expected = sample(&[]);
    assert_ne!(expected[0], expected[2]);
    assert_eq!(sample(&["--batch-size", "1", "--actors", "2"]), expected);
    assert_eq!(sample(&["--where", "id > 2"]), expected[2..]);
    assert_ne!(sample(&["--seed", "1"]), expected);
}

#[test]
fn an_over_long_prompt_is_one_failed_row_and_exit_code_3() {
    let sandbox = Sandbox::new();
    sandbox.write("rows.csv", format!("id,text\n1,short\n2,{}\n3,brief\n", "so long ".repeat(1500)));
    let output =
        generate(&sandbox, &["--prompt", "{text}"]).exits(3).says("1 row failed, starting with row 2: ").stdout;
    let errors = column(&output, "error");
    assert!(errors[0].is_empty() && errors[1].contains("prompt") && errors[2].is_empty(), "{errors:?}");
    assert_eq!(Vec::from_iter(column(&output, "finish_reason").iter().map(String::is_empty)), [false, true, false]);
}

#[test]
fn a_prompt_file_gives_the_same_answers_however_it_was_saved() {
    let sandbox = with_rows();
    let expected = generate(&sandbox, &["--prompt", "Café:\n{text}"]).exits(0).stdout;
    let utf16 = "\u{feff}Café:\r\n{text}\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    for saved in ["Café:\n{text}\n".into(), "\u{feff}Café:\r\n{text}\r\n".into(), utf16] {
        sandbox.write("p.txt", Vec::<u8>::clone(&saved));
        assert_eq!(generate(&sandbox, &["--prompt-file", "p.txt"]).exits(0).stdout, expected);
    }
    sandbox.write("p.txt", b"Caf\xe9:\n{text}\n");
    generate(&sandbox, &["--prompt-file", "p.txt"]).exits(1).says("p.txt: the prompt is not UTF-8");
}

#[test]
fn examples_come_before_each_row_as_they_are_written() {
    let sandbox = with_rows();
    let prompt_tokens = |examples: &str| {
        sandbox.write("examples.csv", examples);
        let output = generate(&sandbox, &["--prompt", "{text}", "--examples", "examples.csv"]).exits(0).stdout;
        column(&output, "prompt_tokens")[0].parse::<u32>().unwrap()
    };
    assert!(prompt_tokens("text,response\n") < prompt_tokens("text,response\nprice,8.5\n"));
    assert!(prompt_tokens("text,response\nprice,8.5\n") < prompt_tokens("text,response\nprice,8.500000\n"));
}

#[test]
fn a_mistake_in_the_prompt_or_the_examples_is_found_before_the_model_is_sought() {
    let sandbox = with_rows();
    sandbox.write("no-response.csv", "text,answer\nsun,7\n");
    sandbox.write("no-text.csv", "number,response\n7,sun\n");
    let run = |flags: &[&str]| sandbox.forebay(&[&["generate", "rows.csv", "-m", "no/model"], flags].concat()).exits(1);
    run(&["--prompt", "{txt}"]).says("no column \"txt\"; found id, text");
    run(&["--prompt", "{text}", "--examples", "no-response.csv"]).says("no-response.csv").says("\"response\"");
    run(&["--prompt", "{text}", "--examples", "no-text.csv"]).says("no-text.csv").says("no column \"text\"");
    run(&["--prompt", "{text}"]).says("no/model");
}

#[test]
fn the_examples_are_an_input_and_are_never_replaced() {
    let sandbox = with_rows();
    sandbox.write("examples.csv", "text,response\nsun,warm\n");
    let flags = ["--prompt", "{text}", "--examples", "examples.csv", "-o", "examples.csv", "--overwrite"];
    generate(&sandbox, &flags).exits(1).says("input");
    assert_eq!(sandbox.read("examples.csv"), "text,response\nsun,warm\n");
}
