//! Scores of the image models, against transformers and timm.

use forebay_models::{BackendKind, Fidelity, ImageModel, ModelFiles, Pixels, Scored};

use crate::fixtures::{BACKENDS, CLASSIFIERS, checkpoint, on_cpu, photos, published};

/// Sums in another order, and Winograd's transforms, move an f32 score by about 1e-5.
const SAME_PIXELS: f32 = 2e-4;
/// A few of our pixels are a level away from those of the model's own library.
const OWN_PIXELS: f32 = 5e-3;

fn classify(classifier: &ImageModel, images: &[Pixels], batch_size: usize, top_k: usize) -> Vec<Vec<Scored>> {
    let mut actor = classifier.actor(batch_size, 1).unwrap();
    images.chunks(batch_size).flat_map(|batch| actor.classify(&Vec::from_iter(batch), top_k).unwrap()).collect()
}

/// The example photos, as a tiny model's own library prepared them.
pub(crate) fn stored_pixels(files: &ModelFiles) -> Vec<Pixels> {
    let stacked = image::open(files.folder().join("pixels.png")).unwrap().into_rgb8();
    stacked.chunks(stacked.len() / photos().len()).map(|rgb| Pixels { rgb: rgb.into() }).collect()
}

pub(crate) fn assert_scores_match(classifier: &ImageModel, files: &ModelFiles, batch_size: usize, tolerance: f32) {
    let expected: Vec<Vec<f32>> = files.json("expected.json").unwrap();
    assert_eq!(classifier.labels()[..3], ["ant", "bee", "cat"]);
    let found = classify(classifier, &stored_pixels(files), batch_size, classifier.labels().len());
    assert_eq!(found.len(), expected.len());
    for (ours, theirs) in found.iter().zip(&expected) {
        assert!(ours.len() == theirs.len() && ours.is_sorted_by(|a, b| a.score >= b.score));
        let close = ours.iter().all(|label| (label.score - theirs[label.id as usize]).abs() < tolerance);
        assert!(close, "{}: {ours:?}, not {theirs:?}", files.name());
    }
}

#[test]
fn tiny_models_give_their_librarys_scores_in_any_batch() {
    for files in CLASSIFIERS.map(checkpoint) {
        for (backend, batch_size) in BACKENDS.into_iter().flat_map(|backend| [(backend, 1), (backend, 3)]) {
            assert_scores_match(&ImageModel::load(&files, &on_cpu(backend)).unwrap(), &files, batch_size, SAME_PIXELS);
        }
    }
}

fn assert_published_scores_match(name: &str) {
    let Some((files, expected)) = published::<Vec<Vec<(u32, f32)>>>(name) else { return };
    let classifier = ImageModel::load(&files, &on_cpu(BackendKind::Tuned)).unwrap();
    assert_eq!(classifier.labels()[967], "espresso");
    let prepare = |photo: &Vec<u8>| classifier.preprocessor().prepare(photo, Fidelity::Exact).unwrap();
    let found = classify(&classifier, &Vec::from_iter(photos().iter().map(prepare)), 2, 10);
    assert_eq!(found.len(), expected.len());
    for (ours, theirs) in found.iter().zip(&expected) {
        let has =
            |&(id, score): &(u32, f32)| ours.iter().any(|our| our.id == id && (our.score - score).abs() < OWN_PIXELS);
        assert!(ours[0].id == theirs[0].0 && theirs[..3].iter().all(has), "{ours:?}, not {theirs:?}");
    }
}

#[test]
fn resnet_50_gives_transformers_scores() {
    assert_published_scores_match("microsoft/resnet-50");
}

#[test]
fn resnet_18_gives_timms_scores() {
    assert_published_scores_match("timm/resnet18.a1_in1k");
}

#[test]
fn vit_gives_transformers_scores() {
    assert_published_scores_match("google/vit-base-patch16-224");
}
