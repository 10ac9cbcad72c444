//! Models with random weights.

use forebay_models::{
    BackendKind, Capacity, Chat, Decoding, Generator, ImageModel, ModelFiles, Piece, Pixels, Prompter, Request,
};

use crate::fixtures::{DECODERS, on_cpu, path};

fn random(name: &str) -> forebay_models::Result<ModelFiles> {
    ModelFiles::locate(&format!("random:{name}"), &|_| ())
}

fn shaped_like(checkpoint: &str) -> ModelFiles {
    random(path("checkpoints").join(checkpoint).to_str().unwrap()).unwrap()
}

#[test]
fn image_models_run_and_tell_photos_apart() {
    let folders = ["resnet-basic", "resnet-bottleneck", "vit"].map(shaped_like);
    for files in folders.into_iter().chain([random("resnet-50").unwrap()]) {
        let classifier = ImageModel::load(&files, &on_cpu(BackendKind::Tuned)).unwrap();
        let (height, width) = classifier.preprocessor().size();
        let images = [0, 255].map(|level| Pixels { rgb: vec![level; height * width * 3] });
        let labels = classifier.actor(2, 1).unwrap().classify(&images.each_ref(), 2).unwrap();
        assert!(labels[0] != labels[1] && labels[0][1].score > 0.0, "{}: {labels:?}", files.name());
    }
}

#[test]
fn a_decoders_answers_all_run_to_the_limit() {
    for files in DECODERS.map(shaped_like) {
        let generator = Generator::load(&files, &on_cpu(BackendKind::Tuned)).unwrap();
        let decoding = std::sync::Arc::new(Decoding { temperature: 5.0, ..Decoding::greedy(26) });
        let mut actor = generator.actor(Capacity { rows: 64, cache_bytes: None, actors: 1, memory: 8 << 30 }).unwrap();
        (0..64).for_each(|id| actor.submit(id, Request { prompt: vec![5, 6, 7], key: id, decoding: decoding.clone() }));
        let ended = (0..26).flat_map(|_| actor.step().unwrap());
        assert_eq!(Vec::from_iter(ended.map(|(_, answer)| answer.unwrap().output_tokens)), [26; 64]);
    }
}

#[test]
fn the_built_in_tokenizer_keeps_any_text_and_gives_a_letter_word_one_token() {
    let files = random("smollm2-135m").unwrap();
    let tokenizer = std::sync::Arc::new(forebay_models::Tokenizer::from_files(&files).unwrap());
    let prompter = Prompter::new(&files, tokenizer.clone(), Chat { system: None, examples: Vec::new(), raw: true });
    let encode = |text| prompter.as_ref().unwrap().encode(&[Piece::Cell(text)]).unwrap();
    assert_eq!(encode(" a q z").len(), 3);
    assert_eq!(tokenizer.decode(&encode("Zoë paid $5")).unwrap(), "Zoë paid $5");
}

#[test]
fn an_unknown_architecture_is_refused_with_the_known_ones() {
    let message = random("resnet50").unwrap_err().to_string();
    assert!(message.contains("resnet50") && message.contains("resnet-50, vit-b16"), "{message}");
}
