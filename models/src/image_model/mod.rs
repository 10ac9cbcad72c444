//! Labelling and embedding photos: a loaded image model, and the actors that share it.

mod actor;

use std::collections::HashMap;
use std::sync::Arc;

use forebay_kernels::{Backend, Precision};
use serde::Deserialize;
use serde_json::Value;

pub use self::actor::ImageActor;
use self::actor::{Actor, Output};
use crate::arch::resnet::{Naming, ResNet, TIMM_NAMES};
use crate::arch::vit::Vit;
use crate::arch::{self, ImageNetwork};
use crate::runtime::with_backend;
use crate::{Device, Error, Head, ModelFiles, Preprocessor, Result, Runtime};

/// The names of the ILSVRC 2012 classes, from ImageNet and WordNet. timm's checkpoints leave them out.
const IMAGENET_LABELS: &str = include_str!("imagenet-labels.txt");

/// Past this, a larger batch buys a GPU no speed.
const MAX_GPU_BATCH: usize = 256;
/// The activations that a network keeps for each pixel of its input. ResNet-50, which keeps most, has about 105.
const VALUES_PER_PIXEL: usize = 128;

/// An image model on one device.
pub struct ImageModel {
    labels: Vec<String>,
    output: Output,
    preprocessor: Preprocessor,
    runtime: Runtime,
    /// Of a device with memory of its own, once the weights are there.
    free_bytes: Option<usize>,
    decodes_jpeg: bool,
    spawn: Spawn,
}

/// Makes an actor with a batch size and a number of CPU threads.
type Spawn = Box<dyn Fn(&ImageModel, usize, usize) -> Result<Box<dyn ImageActor>> + Send + Sync>;

impl ImageModel {
    /// Loads the classifier in `files` onto the runtime's device.
    pub fn load(files: &ModelFiles, runtime: &Runtime) -> Result<Self> {
        with_backend!(runtime, backend => Self::load_on(backend, files, runtime))
    }

    /// The same, with `backend` in place of the runtime's own.
    pub fn load_on(backend: impl Backend, files: &ModelFiles, runtime: &Runtime) -> Result<Self> {
        let config: Value = files.json("config.json")?;
        let resnet = match arch::name(&config) {
            "ResNetForImageClassification" | "resnet" => Some(Naming::Transformers),
            "ViTForImageClassification" | "vit" => None,
            _ if config["architecture"].as_str().is_some_and(|name| TIMM_NAMES.contains(&name)) => Some(Naming::Timm),
            name => {
                let known = "ResNet and ViT have labels of their own; SigLIP and CLIP take --labels";
                return Err(files.unsupported(format!("labelling photos with {name} ({known})")));
            }
        };
        if config["problem_type"].as_str().is_some_and(|kind| kind != "single_label_classification") {
            return Err(files.unsupported(format!("problem_type {}", config["problem_type"])));
        }
        let labels = files.json::<Labels>("config.json")?.names();
        let (preprocessor, count) = (Preprocessor::from_files(files)?, labels.len());
        let model = (labels, Output::Logits, preprocessor.clone());
        match resnet {
            Some(naming) => Self::new(ResNet::load(&backend, files, naming, count)?, backend, model, runtime),
            None => Self::new(Vit::load(&backend, files, &preprocessor.spec(), Some(count))?, backend, model, runtime),
        }
    }

    /// Loads the model in `files`, or its image tower, to embed photos. With a `head`, it can label them too.
    pub fn load_encoder(files: &ModelFiles, head: Option<Head>, runtime: &Runtime) -> Result<Self> {
        with_backend!(runtime, backend => Self::load_encoder_on(backend, files, head, runtime))
    }

    /// The same, with `backend` in place of the runtime's own.
    pub fn load_encoder_on(
        backend: impl Backend,
        files: &ModelFiles,
        head: Option<Head>,
        runtime: &Runtime,
    ) -> Result<Self> {
        let width = crate::image_width(files)?;
        if let Some(taken) = head.as_ref().map(Head::width).filter(|&taken| taken != width) {
            let reason = format!("its embeddings are {width} wide, but the head takes {taken}");
            return Err(Error::invalid(files.folder(), reason));
        }
        let labels = head.as_ref().map_or_else(Vec::new, |head| head.labels().into());
        let preprocessor = Preprocessor::from_files(files)?;
        let network = Vit::load(&backend, files, &preprocessor.spec(), None)?;
        Self::new(network, backend, (labels, Output::Embedding(head), preprocessor), runtime)
    }

    fn new<B: Backend>(
        network: impl ImageNetwork<B>,
        backend: B,
        (labels, output, preprocessor): (Vec<String>, Output, Preprocessor),
        runtime: &Runtime,
    ) -> Result<Self> {
        // At f32 the answer is to be the model's own, and a GPU's decoder rounds otherwise than Pillow's.
        let decodes_jpeg = runtime.precision != Precision::F32 && backend.decodes_jpeg();
        let (free_bytes, spawn) = spawner(network, backend)?;
        Ok(Self { labels, output, preprocessor, runtime: *runtime, free_bytes, decodes_jpeg, spawn })
    }

    /// The name of each label, by its id.
    pub fn labels(&self) -> &[String] {
        &self.labels
    }

    /// What turns a photo's file into this model's input.
    pub fn preprocessor(&self) -> &Preprocessor {
        &self.preprocessor
    }

    /// Whether its actors can be given the JPEG files of an [`Offload`](crate::Offload).
    pub fn decodes_jpeg(&self) -> bool {
        self.decodes_jpeg
    }

    /// On a CPU each core is an actor, so activations stay in its cache and cores never wait for each other. On a
    /// GPU, one actor's network runs while another's photos are decoded and a third's are copied.
    pub fn default_actors(&self) -> usize {
        if self.runtime.device == Device::Cpu { self.runtime.cores } else { 3 }
    }

    /// The images that an actor should be given at once. A GPU's actors are sized to fill half its free memory.
    pub fn default_batch_size(&self) -> usize {
        let Some(free) = self.free_bytes else { return if self.runtime.device == Device::Cpu { 1 } else { 64 } };
        let ((height, width), value) =
            (self.preprocessor.size(), if self.runtime.precision == Precision::F32 { 4 } else { 2 });
        let fits = free / 2 / self.default_actors() / (height * width * VALUES_PER_PIXEL * value);
        1 << fits.clamp(1, MAX_GPU_BATCH).ilog2()
    }

    /// One of the device's `actors` actors.
    pub fn actor(&self, batch_size: usize, actors: usize) -> Result<Box<dyn ImageActor>> {
        (self.spawn)(self, batch_size, self.runtime.threads(actors))
    }
}

/// Where transformers and timm each list labels.
#[derive(Deserialize)]
struct Labels {
    id2label: Option<HashMap<usize, String>>,
    label_names: Option<Vec<String>>,
    num_classes: Option<usize>,
}

impl Labels {
    fn names(self) -> Vec<String> {
        let numbered = |id: usize| format!("LABEL_{id}");
        match self {
            Self { id2label: Some(mut names), .. } => {
                (0..names.len()).map(|id| names.remove(&id).unwrap_or_else(|| numbered(id))).collect()
            }
            Self { label_names: Some(names), .. } => names,
            Self { num_classes: Some(1000), .. } => IMAGENET_LABELS.lines().map(String::from).collect(),
            // transformers saves no labels for a model with its default two.
            Self { num_classes, .. } => (0..num_classes.unwrap_or(2)).map(numbered).collect(),
        }
    }
}

/// The device's free memory, and what makes actors on it.
fn spawner<B: Backend, N: ImageNetwork<B>>(network: N, backend: B) -> Result<(Option<usize>, Spawn)> {
    let (network, free_bytes) = (Arc::new(network), backend.free_bytes()?);
    let spawn = move |model: &ImageModel, batch_size: usize, threads| {
        let mut actor =
            Actor::new(network.clone(), backend.fork(threads)?, model.preprocessor.clone(), model.output.clone())?;
        if model.decodes_jpeg {
            actor.check_decoder()?;
        }
        if free_bytes.is_some() {
            actor.warm_up(batch_size.min(MAX_GPU_BATCH))?;
        }
        Ok(Box::new(actor) as Box<dyn ImageActor>)
    };
    Ok((free_bytes, Box::new(spawn)))
}
