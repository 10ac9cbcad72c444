//! Labelling photos: a loaded image model, and the actors that share it.

use std::collections::HashMap;
use std::sync::Arc;

use forebay_kernels::{Backend, ImageSpec, Scored};
use serde::Deserialize;
use serde_json::Value;

use crate::arch::resnet::{Naming, ResNet, TIMM_NAMES};
use crate::arch::vit::Vit;
use crate::arch::{self, ImageNetwork};
use crate::runtime::with_backend;
use crate::{Device, Error, ModelFiles, Pixels, Preprocessor, Result, Runtime};

/// The names of the ILSVRC 2012 classes, from ImageNet and WordNet. timm's checkpoints leave them out.
const IMAGENET_LABELS: &str = include_str!("imagenet-labels.txt");

/// An image model on one device.
pub struct Classifier {
    labels: Vec<String>,
    preprocessor: Preprocessor,
    runtime: Runtime,
    spawn: Spawn,
}

/// Makes an actor with a number of CPU threads.
type Spawn = Box<dyn Fn(usize) -> Result<Box<dyn ClassifierActor>> + Send + Sync>;

/// One worker of a [`Classifier`], with buffers of its own.
pub trait ClassifierActor: Send {
    /// The `top_k` likeliest labels of each image, likeliest first.
    fn classify(&mut self, images: &[&Pixels], top_k: usize) -> Result<Vec<Vec<Scored>>>;
}

impl Classifier {
    /// Loads the model in `files` onto the runtime's device.
    pub fn load(files: &ModelFiles, runtime: &Runtime) -> Result<Self> {
        let config: Value = files.json("config.json")?;
        let resnet = match arch::name(&config) {
            "ResNetForImageClassification" | "resnet" => Some(Naming::Transformers),
            "ViTForImageClassification" | "vit" => None,
            _ if config["architecture"].as_str().is_some_and(|name| TIMM_NAMES.contains(&name)) => Some(Naming::Timm),
            name => return Err(files.unsupported(format!("labelling photos with {name} (only ResNet and ViT)"))),
        };
        if config["problem_type"].as_str().is_some_and(|kind| kind != "single_label_classification") {
            return Err(files.unsupported(format!("problem_type {}", config["problem_type"])));
        }
        let labels = files.json::<Labels>("config.json")?.names();
        let preprocessor = Preprocessor::from_files(files)?;
        let ((height, width), (scale, shift)) = (preprocessor.size(), preprocessor.normalization());
        let image = ImageSpec { height, width, scale, shift };
        let spawn = with_backend!(runtime, backend => match resnet {
            Some(naming) => spawner(ResNet::load(&backend, files, naming, labels.len())?, backend, image),
            None => spawner(Vit::load(&backend, files, &image, labels.len())?, backend, image),
        });
        Ok(Self { labels, preprocessor, runtime: *runtime, spawn })
    }

    /// The name of each label, by its id.
    pub fn labels(&self) -> &[String] {
        &self.labels
    }

    /// What turns a photo's file into this model's input.
    pub fn preprocessor(&self) -> &Preprocessor {
        &self.preprocessor
    }

    /// On a CPU each core is an actor, so activations stay in its cache and cores never wait for each other.
    pub fn default_actors(&self) -> usize {
        if self.runtime.device == Device::Cpu { self.runtime.cores } else { 2 }
    }

    /// The images that an actor should be given at once.
    pub fn default_batch_size(&self) -> usize {
        if self.runtime.device == Device::Cpu { 1 } else { 64 }
    }

    /// One of the device's `actors` actors.
    pub fn actor(&self, _batch_size: usize, actors: usize) -> Result<Box<dyn ClassifierActor>> {
        (self.spawn)(self.runtime.threads(actors))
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

fn spawner<B: Backend, N: ImageNetwork<B>>(network: N, backend: B, image: ImageSpec) -> Spawn {
    let network = Arc::new(network);
    Box::new(move |threads| {
        let (buffers, input, logits) = Default::default();
        Ok(Box::new(Actor { network: network.clone(), backend: backend.fork(threads)?, image, buffers, input, logits }))
    })
}

struct Actor<B: Backend, N: ImageNetwork<B>> {
    network: Arc<N>,
    backend: B,
    image: ImageSpec,
    buffers: N::Buffers,
    input: B::Maps,
    logits: B::Matrix,
}

impl<B: Backend, N: ImageNetwork<B>> ClassifierActor for Actor<B, N> {
    fn classify(&mut self, images: &[&Pixels], top_k: usize) -> Result<Vec<Vec<Scored>>> {
        if images.is_empty() {
            return Ok(Vec::new());
        }
        let images = Vec::from_iter(images.iter().map(|pixels| pixels.rgb.as_slice()));
        self.backend.load_images(&images, &self.image, &mut self.input)?;
        self.network.forward(&mut self.backend, &self.input, images.len(), &mut self.buffers, &mut self.logits)?;
        self.backend.top_k(&self.logits, top_k).map_err(Error::from)
    }
}
