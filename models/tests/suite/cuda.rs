//! Whole models on the CUDA backend, which runs here on the host shim.

use std::fs;

use forebay_kernels::cuda::Limits;
use forebay_models::{
    BackendKind, Device, Fidelity, Generator, ImageModel, ModelFiles, Offload, Photo, Precision, Runtime, Scored,
};
use forebay_shim::{SMALL, Shim};

use crate::classify::{assert_scores_match, stored_pixels};
use crate::fixtures::{CLASSIFIERS, DECODERS, TextCase, checkpoint, entries, on_cpu, path, photos};
use crate::generate::{actor, answers, answers_of, expected};

pub(crate) fn on_gpu(precision: Precision) -> Runtime {
    Runtime { device: Device::Cuda(0), precision, ..on_cpu(BackendKind::Tuned) }
}

fn classifier(gpu: &Shim, files: &ModelFiles, precision: Precision) -> ImageModel {
    ImageModel::load_on(gpu.backend(precision, SMALL), files, &on_gpu(precision)).unwrap()
}

fn generator(gpu: &Shim, files: &ModelFiles, limits: Limits) -> Generator {
    Generator::load_on(gpu.backend(Precision::F32, limits), files, &on_gpu(Precision::F32)).unwrap()
}

#[test]
fn image_models_give_their_librarys_scores() {
    let Some(gpu) = Shim::new() else { return };
    for files in CLASSIFIERS.map(checkpoint) {
        // bfloat16 rounds every layer's output to 8 bits, and these small models' scores are sensitive.
        for (precision, tolerance) in [(Precision::F32, 2e-4), (Precision::Bf16, 0.04)] {
            assert_scores_match(&classifier(&gpu, &files, precision), &files, 3, tolerance);
        }
    }
    assert_eq!(gpu.state().used, 0);
}

#[test]
fn decoders_give_transformers_answers_from_replayed_graphs() {
    for (files, limits) in DECODERS.map(checkpoint).iter().zip([SMALL, Limits::default()].into_iter().cycle()) {
        let Some(gpu) = Shim::new() else { return };
        let cases: Vec<TextCase> = files.json("expected.json").unwrap();
        assert_eq!(answers(&generator(&gpu, files, limits), &cases, cases.len()), expected(&cases), "{}", files.name());
        // The start-up check replays 12.
        assert!(gpu.state().replays > 12 + cases[0].max_tokens / 2, "{:?}", gpu.state().replays);
    }
}

#[test]
fn default_sizes_follow_the_free_memory() {
    let Some(gpu) = Shim::new() else { return };
    let sizes = |capacity| {
        gpu.state().capacity = capacity;
        let photos = classifier(&gpu, &checkpoint("vit"), Precision::Bf16).default_batch_size();
        (photos, generator(&gpu, &checkpoint("qwen3"), SMALL).default_batch_size())
    };
    let (small, medium, large) = (sizes(2 << 20), sizes(128 << 20), sizes(80 << 30));
    assert_eq!((small, large), ((1, 64), (256, 4096)));
    assert!(small.0 < medium.0 && medium.0 < large.0 && small.1 < medium.1 && medium.1 < large.1, "{medium:?}");
}

#[test]
fn a_batch_of_photos_that_does_not_fit_is_halved() {
    let Some(gpu) = Shim::new() else { return };
    let files = checkpoint("resnet-basic");
    let (images, classifier) = (stored_pixels(&files), classifier(&gpu, &files, Precision::F32));
    let (batch, mut actor) = (Vec::from_iter(images.iter().cycle().take(15)), classifier.actor(4, 1).unwrap());
    let alone = Vec::from_iter(batch.iter().flat_map(|image| actor.classify(&[image], 2).unwrap()));
    let used = gpu.state().used;
    gpu.state().capacity = used + used / 4;
    assert_eq!(actor.classify(&batch, 2).unwrap(), alone);
    assert!(gpu.state().refusals > 0);

    gpu.state().capacity = 0;
    assert!(classifier.actor(4, 1).map(drop).unwrap_err().to_string().starts_with("the GPU is out of memory"));
}

#[test]
fn a_step_or_a_cache_that_does_not_fit_is_halved() {
    let Some(gpu) = Shim::new() else { return };
    let files = checkpoint("llama3");
    let (generator, cases) = (generator(&gpu, &files, SMALL), files.json::<Vec<TextCase>>("expected.json").unwrap());
    let weights = gpu.state().used;
    // Another program has taken memory since the model was loaded, and later takes more.
    gpu.state().capacity = weights + (1 << 20);
    let actor = actor(&generator, 64);
    let used = gpu.state().used;
    assert!(std::mem::take(&mut gpu.state().refusals) > 0);
    gpu.state().capacity = used + (96 << 10);
    assert_eq!(answers_of(actor, &cases), expected(&cases));
    assert!(gpu.state().refusals > 0);
}

/// Each label's score, in the order of their ids.
fn by_id(mut labels: Vec<Scored>) -> Vec<f32> {
    labels.sort_by_key(|label| label.id);
    labels.iter().map(|label| label.score).collect()
}

fn prepare(classifier: &ImageModel, offload: &Offload, file: &[u8]) -> Photo {
    let on_cpu = || Photo::Pixels(classifier.preprocessor().prepare(file, Fidelity::Exact).unwrap());
    offload.take(classifier.preprocessor(), file).unwrap_or_else(on_cpu)
}

#[test]
fn photos_get_the_same_labels_from_either_decoder() {
    let mut files = photos();
    let saved = entries(&path("images")).into_iter().filter(|entry| entry.is_file());
    files.extend(saved.map(|file| fs::read(file).unwrap()));
    for model in ["resnet-basic", "timm-basic", "vit"] {
        let Some(gpu) = Shim::new() else { return };
        let classifier = classifier(&gpu, &checkpoint(model), Precision::F32);
        let mut actor = classifier.actor(1, 1).unwrap();
        let [on_gpu, on_cpu] = [100, 0].map(|places| {
            let offload = Offload::new(places);
            let photos = Vec::from_iter(files.iter().map(|file| prepare(&classifier, &offload, file)));
            let labels = actor.classify_photos(&photos, usize::MAX).unwrap();
            Vec::from_iter(labels.into_iter().flat_map(|labels| by_id(labels.unwrap())))
        });
        assert!(gpu.state().decoded >= 12, "{}", gpu.state().decoded);
        // The CPU rounds to bytes twice as it resizes, and the kernel never does.
        let largest = on_gpu.iter().zip(&on_cpu).fold(0.0, |largest, (a, b)| (a - b).abs().max(largest));
        assert!(on_gpu.len() == on_cpu.len() && largest < 0.03, "{model}: {largest}");
    }
}

#[test]
fn only_whole_baseline_jpegs_are_offloaded_and_only_while_there_are_places() {
    let preprocessor = forebay_models::Preprocessor::from_files(&checkpoint("vit")).unwrap();
    let (offload, read) = (Offload::new(2), |name: &str| fs::read(path("images").join(name)).unwrap());
    for name in ["progressive.jpg", "cmyk.jpg", "grey.jpg", "rgb-coded.jpg", "really-a-png.jpg"] {
        assert!(offload.take(&preprocessor, &read(name)).is_none(), "{name}");
    }
    let file = read("orientation-1.jpg");
    assert!((0..file.len()).all(|len| offload.take(&preprocessor, &file[..len]).is_none()));
    let mut waiting = Vec::from_iter(std::iter::from_fn(|| offload.take(&preprocessor, &file)).take(5));
    assert_eq!(waiting.len(), 2);
    waiting.pop();
    assert!(offload.take(&preprocessor, &file).is_some());
}

#[test]
fn a_batch_that_the_gpu_cannot_decode_is_decoded_photo_by_photo() {
    let Some(gpu) = Shim::new() else { return };
    let classifier = classifier(&gpu, &checkpoint("vit"), Precision::Bf16);
    let (mut actor, offload) = (classifier.actor(4, 1).unwrap(), Offload::new(8));
    let good = fs::read(path("images/orientation-6.jpg")).unwrap();
    // Its markers are whole, but its frame names a quantisation table that it lacks.
    let mut damaged = good.clone();
    damaged[good.windows(2).position(|marker| marker == b"\xFF\xC0").unwrap() + 12] = 3;
    let photos = [&good, &damaged, &good].map(|file| offload.take(classifier.preprocessor(), file).unwrap());

    let pixels = classifier.preprocessor().prepare(&good, Fidelity::Fast).unwrap();
    let expected = Ok(actor.classify(&[&pixels], 2).unwrap().remove(0));
    for _ in 0..4 {
        assert!(offload.take(classifier.preprocessor(), &good).is_some());
        let rows = actor.classify_photos(&photos, 2).unwrap();
        assert!(rows[0] == expected && rows[2] == expected && rows[1].clone().unwrap_err().0.contains("damaged"));
    }
    assert!(offload.take(classifier.preprocessor(), &good).is_none(), "a decoder that keeps failing is given up");
}

#[test]
fn an_actor_does_not_start_on_a_gpu_that_resizes_wrongly() {
    let Some(gpu) = Shim::new() else { return };
    gpu.state().broken_kernel = Some("resize");
    let message = classifier(&gpu, &checkpoint("vit"), Precision::Bf16).actor(4, 1).map(drop).unwrap_err().to_string();
    assert!(message.contains("JPEG decoding gave") && message.contains("--backend reference"), "{message}");
}
