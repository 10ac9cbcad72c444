//! Embeddings and zero-shot scores, against transformers and sentence-transformers.

use std::fs;

use forebay_models::{
    BackendKind, Error, Fidelity, Head, ImageModel, ModelFiles, Photo, Pixels, Precision, Runtime, TextEmbedder,
};
use forebay_shim::{SMALL, Shim};
use proptest::prelude::*;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::classify::stored_pixels;
use crate::cuda::on_gpu;
use crate::fixtures::{BACKENDS, checkpoint, edited, in_folder, on_cpu, path, photos, published};

const FOR_PHOTOS: [&str; 4] = ["siglip", "clip", "dinov2", "dinov2-swiglu"];
const FOR_TEXTS: [&str; 5] = ["siglip", "clip", "bert", "xlm-roberta", "distilbert"];

/// Distances between unit vectors. Sums in another order move one by about 1e-6, and GELU's other form by 1e-4.
const SAME_INPUT: f32 = 2e-5;
/// A cosine of 0.999.
const NEAR: f32 = 0.0447;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Expected {
    photos: Vec<Vec<f32>>,
    texts: Vec<(String, Vec<f32>)>,
    labels: Vec<String>,
    scores: Vec<Vec<f32>>,
}

fn tiny(name: &str) -> (ModelFiles, Expected) {
    let files = checkpoint(name);
    let expected = files.json("expected.json").unwrap();
    (files, expected)
}

fn tuned() -> Runtime {
    on_cpu(BackendKind::Tuned)
}

#[track_caller]
fn assert_near(name: &str, found: &[Vec<f32>], expected: &[Vec<f32>], tolerance: f32) {
    assert!(found.len() == expected.len() && !found.is_empty());
    for (row, (ours, theirs)) in found.iter().zip(expected).enumerate() {
        let distance = ours.iter().zip(theirs).map(|(a, b)| (a - b).powi(2)).sum::<f32>().sqrt();
        assert!(ours.len() == theirs.len() && distance < tolerance, "{name}, row {row}: off by {distance}");
    }
}

fn embed_photos(model: &ImageModel, images: Vec<Pixels>, batch_size: usize) -> Vec<Vec<f32>> {
    let (photos, mut actor) =
        (Vec::from_iter(images.into_iter().map(Photo::Pixels)), model.actor(batch_size, 1).unwrap());
    photos.chunks(batch_size).flat_map(|batch| actor.embed_photos(batch).unwrap()).map(Result::unwrap).collect()
}

fn own_pixels(model: &ImageModel) -> Vec<Pixels> {
    photos().iter().map(|photo| model.preprocessor().prepare(photo, Fidelity::Exact).unwrap()).collect()
}

fn ids(embedder: &TextEmbedder, expected: &Expected) -> Vec<Vec<u32>> {
    expected.texts.iter().map(|(text, _)| embedder.tokenizer().encode(text).unwrap().ids).collect()
}

#[track_caller]
fn assert_texts_match(name: &str, embedder: &TextEmbedder, expected: &Expected, batch_size: usize, tolerance: f32) {
    let (ids, mut actor) = (ids(embedder, expected), embedder.actor(1).unwrap());
    let texts = Vec::from_iter(ids.iter().map(Vec::as_slice));
    let found = Vec::from_iter(texts.chunks(batch_size).flat_map(|batch| actor.embed(batch).unwrap()));
    assert_near(name, &found, &Vec::from_iter(expected.texts.iter().map(|(_, row)| row.clone())), tolerance);
}

fn zero_shot(files: &ModelFiles, labels: &[String]) -> Result<ImageModel, Error> {
    let texts = Vec::from_iter(labels.iter().map(|label| format!("This is a photo of {label}.")));
    ImageModel::load_encoder(files, Some(Head::zero_shot(files, &tuned(), labels.into(), &texts)?), &tuned())
}

/// `tolerance` is a share of each score, since SigLIP's span many powers of ten.
fn assert_scores_match(model: &ImageModel, images: &[Pixels], expected: &Expected, tolerance: f32) {
    let found = model.actor(8, 1).unwrap().classify(&Vec::from_iter(images), 9).unwrap();
    assert_eq!(found.len(), expected.scores.len());
    for (ours, theirs) in found.iter().zip(&expected.scores) {
        let close = ours.iter().all(|label| (label.score / theirs[label.id as usize]).ln().abs() < tolerance);
        assert!(
            close && ours.len() == theirs.len() && ours.is_sorted_by(|a, b| a.score >= b.score),
            "{ours:?}, not {theirs:?}"
        );
    }
}

#[test]
fn tiny_models_give_transformers_embeddings_of_photos_in_any_batch() {
    for (files, expected) in FOR_PHOTOS.map(tiny) {
        for (backend, batch_size) in BACKENDS.into_iter().flat_map(|backend| [(backend, 1), (backend, 3)]) {
            let model = ImageModel::load_encoder(&files, None, &on_cpu(backend)).unwrap();
            assert_near(
                files.name(),
                &embed_photos(&model, stored_pixels(&files), batch_size),
                &expected.photos,
                SAME_INPUT,
            );
            assert_near(files.name(), &embed_photos(&model, own_pixels(&model), 5), &expected.photos, NEAR);
        }
    }
}

#[test]
fn tiny_models_give_their_librarys_embeddings_of_texts_in_any_batch() {
    for (files, expected) in FOR_TEXTS.map(tiny) {
        for (backend, batch_size) in BACKENDS.into_iter().flat_map(|backend| [(backend, 1), (backend, 4)]) {
            let embedder = TextEmbedder::load(&files, &on_cpu(backend)).unwrap();
            assert_texts_match(files.name(), &embedder, &expected, batch_size, SAME_INPUT);
        }
    }
}

#[test]
fn tiny_models_give_transformers_zero_shot_scores() {
    for (files, expected) in ["siglip", "clip"].map(tiny) {
        assert_scores_match(&zero_shot(&files, &expected.labels).unwrap(), &stored_pixels(&files), &expected, 1e-4);
    }
}

#[test]
fn the_cuda_backend_gives_the_same_embeddings_on_the_host_shim() {
    let Some(gpu) = Shim::new() else { return };
    // bfloat16 rounds every layer's output to 8 bits.
    for (precision, tolerance) in [(Precision::F32, SAME_INPUT), (Precision::Bf16, NEAR)] {
        let (backend, runtime) = (|| gpu.backend(precision, SMALL), on_gpu(precision));
        for (files, expected) in FOR_PHOTOS.map(tiny) {
            let model = ImageModel::load_encoder_on(backend(), &files, None, &runtime).unwrap();
            assert_near(files.name(), &embed_photos(&model, stored_pixels(&files), 3), &expected.photos, tolerance);
        }
        for (files, expected) in FOR_TEXTS.map(tiny) {
            let embedder = TextEmbedder::load_on(backend(), &files, &runtime).unwrap();
            assert_texts_match(files.name(), &embedder, &expected, 5, tolerance);
        }
    }
    assert_eq!(gpu.state().used, 0);
}

#[test]
fn a_pass_of_texts_that_does_not_fit_is_halved() {
    let Some(gpu) = Shim::new() else { return };
    let (files, expected) = tiny("bert");
    let embedder = TextEmbedder::load_on(gpu.backend(Precision::F32, SMALL), &files, &on_gpu(Precision::F32)).unwrap();
    let (ids, mut actor) = (ids(&embedder, &expected), embedder.actor(1).unwrap());
    let texts = Vec::from_iter(ids.iter().map(Vec::as_slice).cycle().take(30));
    let alone = Vec::from_iter(texts.iter().flat_map(|text| actor.embed(&[text]).unwrap()));
    let used = gpu.state().used;
    gpu.state().capacity = used + used / 4;
    assert_near("bert", &actor.embed(&texts).unwrap(), &alone, SAME_INPUT);
    assert!(gpu.state().refusals > 0);
}

#[test]
fn siglip_gives_transformers_embeddings_and_scores() {
    let Some((files, expected)) = published::<Expected>("google/siglip-base-patch16-224") else { return };
    let model = zero_shot(&files, &expected.labels).unwrap();
    assert_near("photos", &embed_photos(&model, own_pixels(&model), 2), &expected.photos, NEAR);
    // Logits are cosines times 117, so a level's difference in a few pixels shows.
    assert_scores_match(&model, &own_pixels(&model), &expected, 0.2);
    assert_texts_match("texts", &TextEmbedder::load(&files, &tuned()).unwrap(), &expected, 6, 1e-4);
}

#[test]
fn dinov2_gives_transformers_embeddings() {
    let Some((files, expected)) = published::<Expected>("facebook/dinov2-small") else { return };
    let model = ImageModel::load_encoder(&files, None, &tuned()).unwrap();
    assert_near("photos", &embed_photos(&model, own_pixels(&model), 2), &expected.photos, NEAR);
}

#[test]
fn minilm_gives_sentence_transformers_embeddings_and_reads_256_tokens() {
    let Some((files, expected)) = published::<Expected>("sentence-transformers/all-MiniLM-L6-v2") else { return };
    let embedder = TextEmbedder::load(&files, &tuned()).unwrap();
    assert_texts_match("texts", &embedder, &expected, 6, SAME_INPUT);
    let [fits, too_long] = [254, 255].map(|words| embedder.tokenizer().encode(&"dog ".repeat(words)).unwrap());
    assert!(fits.ids.len() == 256 && fits.ids == too_long.ids && !fits.is_cut && too_long.is_cut);
}

#[test]
fn a_text_that_spells_a_special_token_is_plain_text() {
    for (name, spelling) in [("bert", "[SEP]"), ("xlm-roberta", "</s>"), ("clip", "<|end|>")] {
        let embedder = TextEmbedder::load(&checkpoint(name), &tuned()).unwrap();
        let ids = embedder.tokenizer().encode(&format!("a {spelling} cat")).unwrap().ids;
        let (end, before) = ids.split_last().unwrap();
        assert!(!before.contains(end) && ids.len() > 5, "{name}: {ids:?}");
    }
}

#[test]
fn a_long_text_gives_the_first_tokens_of_the_whole() {
    let embedder = TextEmbedder::load(&checkpoint("bert"), &tuned()).unwrap();
    let whole = tokenizers::Tokenizer::from_file(path("checkpoints/bert/tokenizer.json")).unwrap();
    let config =
        ProptestConfig { cases: 64, rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() };
    proptest!(config, |(text in "(cat|rocket|é|猫| {1,900}|a{90,400}|,){0,120}")| {
        let own = whole.encode_fast(text.as_str(), false).unwrap();
        let found = embedder.tokenizer().encode(&text).unwrap().ids;
        prop_assert_eq!(&found[1..found.len() - 1], &own.get_ids()[..own.len().min(34)]);
    });
}

#[test]
fn a_long_word_is_split_into_pieces_as_a_whole() {
    let copy = edited("xlm-roberta", "config_sentence_transformers.json", json!({"default_prompt_name": null}));
    let mut file: Value = in_folder(copy.path()).json("tokenizer.json").unwrap();
    // A word of an odd length starts with its one short piece.
    *file["model"]["vocab"].as_array_mut().unwrap().last_mut().unwrap() = json!(["aa", -0.5]);
    fs::write(copy.path().join("tokenizer.json"), file.to_string()).unwrap();
    let whole = tokenizers::Tokenizer::from_file(copy.path().join("tokenizer.json")).unwrap();
    let embedder = TextEmbedder::load(&in_folder(copy.path()), &tuned()).unwrap();
    let starts = [3000, 3001].map(|letters| {
        let text = "a".repeat(letters);
        let found = embedder.tokenizer().encode(&text).unwrap().ids;
        assert_eq!(found[1..35], whole.encode_fast(text, false).unwrap().get_ids()[..34]);
        found
    });
    assert_ne!(starts[0], starts[1]);
}

#[test]
fn what_would_change_an_embedding_and_is_not_implemented_is_refused_by_name() {
    for (file, changes, named) in [
        ("config.json", json!({"model_type": "mpnet", "architectures": ["MPNetModel"]}), "MPNetModel"),
        ("config.json", json!({"position_embedding_type": "relative_key"}), "relative_key"),
        ("1_Pooling/config.json", json!({"pooling_mode": "max"}), "max"),
        ("1_Pooling/config.json", json!({"pooling_mode": ["cls", "mean"]}), "cls with mean"),
    ] {
        let error = TextEmbedder::load(&in_folder(edited("bert", file, changes).path()), &tuned()).err().unwrap();
        assert!(matches!(&error, Error::Unsupported { what, .. } if what.contains(named)), "{named}: {error}");
    }
    let copy = edited("bert", "config.json", json!({}));
    let dense = json!([{"path": "2_Dense", "type": "sentence_transformers.models.Dense"}]);
    fs::write(copy.path().join("modules.json"), dense.to_string()).unwrap();
    assert!(TextEmbedder::load(&in_folder(copy.path()), &tuned()).err().unwrap().to_string().contains("Dense"));
    assert!(
        TextEmbedder::load(&checkpoint("dinov2"), &tuned()).err().unwrap().to_string().contains("text with Dinov2")
    );
}

#[test]
fn labels_that_the_model_cannot_tell_apart_or_read_whole_are_refused() {
    let refusal =
        |labels: [&str; 2]| zero_shot(&checkpoint("clip"), &labels.map(String::from)).err().unwrap().to_string();
    assert!(refusal(["Cat", "cat"]).contains("the same text"));
    assert!(refusal(["cat", &"rocket ".repeat(40)]).contains("too long"));
}

#[test]
fn encoders_with_random_weights_tell_inputs_apart() {
    let random = |name: &str| ModelFiles::locate(&format!("random:{name}"), &|_| ()).unwrap();
    let like = |name: &str| random(path("checkpoints").join(name).to_str().unwrap());
    for files in FOR_PHOTOS.map(like).into_iter().chain([random("dinov2-s14")]) {
        let model = ImageModel::load_encoder(&files, None, &tuned()).unwrap();
        let found = embed_photos(&model, own_pixels(&model)[..2].into(), 2);
        assert_ne!(found[0], found[1]);
    }
    for files in FOR_TEXTS.map(like).into_iter().chain([random("minilm-l6")]) {
        let embedder = TextEmbedder::load(&files, &tuned()).unwrap();
        let [a, b] = ["a cat", "the rocket"].map(|text| embedder.tokenizer().encode(text).unwrap().ids);
        let found = embedder.actor(1).unwrap().embed(&[&a, &b]).unwrap();
        assert_ne!(found[0], found[1]);
    }
}
