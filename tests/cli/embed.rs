//! `forebay embed`, `search`, `fit` and `classify --labels`, with tiny models.

use std::fs;

use serde_json::Value;

use crate::{Outcome, Sandbox, column, in_repository, photo};

fn model(name: &str) -> String {
    in_repository(&format!("models/tests/checkpoints/{name}"))
}

/// What transformers made of the example photos.
fn expected(name: &str) -> Value {
    serde_json::from_slice(&fs::read(model(name) + "/expected.json").unwrap()).unwrap()
}

fn run(sandbox: &Sandbox, arguments: &[&str]) -> Outcome {
    sandbox.forebay(&[arguments, &["--precision", "f32"]].concat())
}

fn numbers(list: &Value) -> Vec<f64> {
    list.as_array().unwrap().iter().map(|number| number.as_f64().unwrap()).collect()
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    assert_eq!(a.len(), b.len());
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

fn embeddings(csv: &str) -> Vec<Vec<f64>> {
    column(csv, "embedding").iter().map(|cell| serde_json::from_str(cell).unwrap_or_default()).collect()
}

/// Two classes of ten photos, embedded in `e.parquet` by a copy of a model in `encoder`.
fn embedded(name: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    for file in fs::read_dir(model(name)).unwrap().map(Result::unwrap) {
        sandbox.write(&format!("encoder/{}", file.file_name().display()), fs::read(file.path()).unwrap());
    }
    (0..20).for_each(|seed| {
        sandbox.write(&format!("photos/{}/{seed:02}.jpg", ["b", "a"][seed as usize % 2]), photo(seed))
    });
    run(&sandbox, &["embed", "photos", "-m", "encoder", "-o", "e.parquet"]).exits(0);
    sandbox
}

#[test]
fn photos_get_transformers_embeddings_and_a_bad_one_gets_null() {
    let sandbox = Sandbox::new();
    sandbox.write("z.jpg", "not a photo");
    let outcome =
        run(&sandbox, &["embed", &in_repository("examples/photos"), "z.jpg", "-m", &model("siglip")]).exits(3);
    assert_eq!(outcome.stdout.lines().next(), Some("path,class,embedding,error"));
    let (found, expected) = (embeddings(&outcome.stdout), expected("siglip"));
    assert!(found.len() == 6 && found[5].is_empty() && column(&outcome.stdout, "error")[5].contains("z.jpg"));
    assert!((0..5).all(|row| (dot(&found[row], &numbers(&expected["photos"][row])) - 1.0).abs() < 1e-3));
}

#[test]
fn texts_get_sentence_transformers_embeddings_and_those_that_were_cut_are_counted() {
    let (sandbox, expected) = (Sandbox::new(), expected("bert"));
    let cases = expected["texts"].as_array().unwrap();
    let texts = cases.iter().map(|case| case[0].clone()).chain([Value::Null]);
    sandbox.write("t.jsonl", String::from_iter(texts.map(|text| format!("{{\"text\": {text}}}\n"))));
    let job =
        ["embed", "t.jsonl", "--text-column", "text", "-m", &model("bert"), "--journal", "j", "--stats", "stats.json"];
    let outcome = run(&sandbox, &job).exits(3).says("the row has no text").says("to the model's length limit");
    let found = embeddings(&outcome.stdout);
    assert!(cases.iter().zip(&found).all(|(case, found)| (dot(found, &numbers(&case[1])) - 1.0).abs() < 1e-4));
    assert_eq!(run(&sandbox, &[&job[..], &["--overwrite"]].concat()).exits(3).stdout, outcome.stdout);
    assert_eq!(sandbox.stat("reused_rows"), cases.len() as u64);
}

#[test]
fn zero_shot_labels_are_transformers() {
    let (sandbox, expected) = (Sandbox::new(), expected("clip"));
    let job = ["classify", &in_repository("examples/photos"), "-m", &model("clip")];
    let csv = run(&sandbox, &[&job[..], &["--labels", "cat, cup_of_coffee,person,rocket"]].concat()).exits(0).stdout;
    for (row, (label, score)) in column(&csv, "label").iter().zip(column(&csv, "score")).enumerate() {
        let scores = numbers(&expected["scores"][row]);
        let best = (0..4).max_by(|&a, &b| scores[a].total_cmp(&scores[b])).unwrap();
        assert_eq!(label, ["cat", "cup_of_coffee", "person", "rocket"][best]);
        assert!((score.parse::<f64>().unwrap() - scores[best]).abs() < 0.01);
    }
}

#[test]
fn labels_with_no_list_are_all_the_folder_names_whichever_rows_are_kept() {
    let sandbox = Sandbox::new();
    let job = ["classify", &in_repository("examples/photos"), "-m", &model("clip"), "--top-k", "9"];
    let job = [&job[..], &["--where", "class = 'person'", "--limit", "1", "--labels"]].concat();
    let listed = run(&sandbox, &[&job[..], &["cat,coffee,person,rocket"]].concat()).exits(0);
    assert_eq!(run(&sandbox, &job).exits(0).stdout, listed.stdout);
}

#[test]
fn other_labels_or_another_template_do_not_reuse_a_journals_answers() {
    let sandbox = Sandbox::new();
    let job = ["classify", &in_repository("examples/photos"), "-m", &model("clip"), "--journal", "j", "--overwrite"];
    let reused = |flags: &[&str]| {
        run(&sandbox, &[&job[..], &["--stats", "stats.json", "--labels"], flags].concat()).exits(0);
        sandbox.stat("reused_rows")
    };
    assert_eq!([reused(&["cat,rocket"]), reused(&["cat,rocket"]), reused(&["rocket,cat"])], [0, 5, 0]);
    assert_eq!(reused(&["cat,rocket", "--label-template", "a {}"]), 0);
}

#[test]
fn bad_labels_are_refused_before_any_work() {
    let (sandbox, clip) = (Sandbox::new(), model("clip"));
    sandbox.write("only/0.jpg", photo(0));
    for (flags, words) in [
        (&["--labels", "cat,,dog"][..], "empty label"),
        (&["--labels", "cat,cat"], "\"cat\" twice"),
        (&["--labels", "cat,dog", "--label-template", "a photo"], "needs {}"),
        (&["--labels"], "the only one is \"only\""),
        (&["-m", &clip], "take --labels"),
        (&["--labels", "cat,dog", "-m", &model("vit")], "only SigLIP and CLIP"),
    ] {
        run(&sandbox, &[&["classify", "only"], flags].concat()).exits(1).says(words);
    }
}

#[test]
fn search_ranks_rows_by_their_cosine_with_a_photo_or_a_text() {
    let sandbox = embedded("siglip");
    let all = run(&sandbox, &["embed", "photos", "-m", "encoder"]).exits(0).stdout;
    let (paths, vectors, expected) = (column(&all, "path"), embeddings(&all), expected("siglip"));
    let by_text = (["--text", expected["texts"][0][0].as_str().unwrap()], numbers(&expected["texts"][0][1]));
    for (flags, query) in [(["--image", &paths[13]], vectors[13].clone()), by_text] {
        let mut ranked = Vec::from_iter((10..20).map(|row| (dot(&vectors[row], &query), paths[row].clone())));
        ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
        let job = ["search", "e.parquet", "--top-k", "3", "--where", "class = 'b'"];
        let csv = run(&sandbox, &[&job[..], &flags].concat()).exits(0).stdout;
        assert_eq!(csv.lines().next(), Some("path,class,error,score"));
        assert_eq!(column(&csv, "path"), Vec::from_iter(ranked[..3].iter().map(|(_, path)| path.clone())));
        assert!((column(&csv, "score")[2].parse::<f64>().unwrap() - ranked[2].0).abs() < 1e-4);
    }
}

#[test]
fn the_query_is_embedded_only_by_the_model_that_made_the_file() {
    let sandbox = embedded("siglip");
    let search = |flags: &[&str]| run(&sandbox, &[&["search", "--text", "a cat"], flags].concat());
    let first = search(&["e.parquet"]).exits(0).stdout;
    search(&["e.parquet", "-m", &model("bert")]).exits(1).says("another model");
    search(&["e.parquet", "-o", "e.parquet", "--overwrite"]).exits(1).says("input");

    run(&sandbox, &["embed", "photos", "-m", &model("dinov2"), "-o", "other.parquet"]).exits(0);
    search(&["e.parquet", "other.parquet"]).exits(1).says("the same model in every input");
    search(&["other.parquet"]).exits(1).says("embedding text with Dinov2Model");
    for output in ["e.arrow", "parts/", "e.jsonl"] {
        run(&sandbox, &["embed", "photos", "-m", "encoder", "-o", output]).exits(0);
    }
    assert!(["e.arrow", "parts"].iter().all(|input| search(&[input]).exits(0).stdout == first));
    search(&["e.jsonl"]).exits(1).says("Name it with --model");
    search(&["e.jsonl", "-m", &model("clip")]).exits(1).says("32 numbers");

    fs::rename(sandbox.path("encoder"), sandbox.path("moved")).unwrap();
    search(&["e.parquet"]).exits(1).says("If it has moved");
    assert_eq!(search(&["e.parquet", "-m", "moved"]).exits(0).stdout, first);
    fs::rename(sandbox.path("moved"), sandbox.path("encoder")).unwrap();
    sandbox.write("encoder/config.json", sandbox.read("encoder/config.json") + " ");
    search(&["e.parquet"]).exits(1).says("have changed");
}

#[test]
fn a_fitted_model_labels_the_photos_that_it_was_trained_on() {
    let sandbox = embedded("dinov2");
    let job = ["fit", "e.parquet", "-o", "models/mine", "--regularization", "0.001"];
    let summary = sandbox.forebay(&job).exits(0).stdout;
    assert!(summary.contains("2 classes to 20 rows") && summary.contains("% of 4."), "{summary}");
    let csv = run(&sandbox, &["classify", "photos", "-m", "models/mine"]).exits(0).stdout;
    assert_eq!(column(&csv, "label"), column(&csv, "class"));
    assert_eq!(column(&csv, "label_id")[0], "0");

    sandbox.forebay(&job).exits(1).says("--overwrite");
    sandbox.forebay(&[&job[..], &["--overwrite"]].concat()).exits(0);
    assert_eq!(sandbox.list("models/mine"), ["config.json"]);
    sandbox
        .write("newer/config.json", sandbox.read("models/mine/config.json").replace("\"version\":1", "\"version\":2"));
    run(&sandbox, &["classify", "photos", "-m", "newer"]).exits(1).says("version is 2");
    sandbox.write("encoder/config.json", sandbox.read("encoder/config.json") + " ");
    run(&sandbox, &["classify", "photos", "-m", "models/mine"]).exits(1).says("have changed");
}

#[test]
fn fit_refuses_what_it_cannot_learn_from_and_never_replaces_another_model() {
    let sandbox = embedded("dinov2");
    for (flags, words) in [
        (&["-o", "out", "--where", "class = 'a'"][..], "at least two classes"),
        (&["-o", "out", "--class-column", "breed"], "no column \"breed\""),
        (&["-o", "out", "--embedding-column", "path"], "not lists of numbers"),
        (&["-o", "out", "--holdout", "20"], "--holdout"),
        (&["-o", "e.parquet"], "cannot write"),
        (&["-o", "encoder", "--overwrite"], "fit did not write"),
    ] {
        sandbox.forebay(&[&["fit", "e.parquet"], flags].concat()).exits(1).says(words);
    }
    assert_eq!(sandbox.list("."), ["e.parquet", "encoder", "photos"]);
}

#[test]
fn bench_measures_embedding_with_random_weights() {
    for flags in
        [&["-m", &format!("random:{}", model("siglip"))][..], &["-m", "random:minilm-l6", "--text-column", "text"]]
    {
        let outcome = Sandbox::new().forebay(&[&["bench", "embed", "--rows", "6", "--json"], flags].concat()).exits(0);
        let report: Value = serde_json::from_str(&outcome.stdout).unwrap();
        assert!(report["job"]["rows"] == 6 && report["stages"][2]["name"] == "embed", "{report}");
    }
}
