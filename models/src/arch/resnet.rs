//! ResNet, with basic or bottleneck blocks, in transformers' or timm's naming.
//!
//! Depths and widths come from the weights. Batch normalisation is folded into the convolution before it.

use candle_core::DType;
use forebay_kernels::{Activation, Backend, ConvSpec, Workload};
use rayon::prelude::*;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::ImageNetwork;
use crate::weights::Weights;
use crate::{ModelFiles, Result};

/// PyTorch's default, which neither library changes.
const BATCH_NORM_EPSILON: f64 = 1e-5;

/// The timm architectures that are plain ResNets. Its variants share their tensor names but not their arithmetic.
pub(crate) const TIMM_NAMES: [&str; 9] = [
    "resnet18",
    "resnet26",
    "resnet34",
    "resnet50",
    "resnet101",
    "resnet152",
    "resnet200",
    "wide_resnet50_2",
    "wide_resnet101_2",
];

/// Whose names the tensors have.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Naming {
    Transformers,
    Timm,
}

/// A convolution's name, and its batch norm's.
type Names = (String, String);

impl Naming {
    fn pair(prefix: String) -> Names {
        (format!("{prefix}.convolution"), format!("{prefix}.normalization"))
    }

    pub(crate) fn stem(self) -> Names {
        match self {
            Self::Transformers => Self::pair("resnet.embedder.embedder".into()),
            Self::Timm => ("conv1".into(), "bn1".into()),
        }
    }

    /// The convolution `index` of a block, or its shortcut.
    pub(crate) fn conv(self, stage: usize, block: usize, index: Option<usize>) -> Names {
        let (theirs, timm) =
            (format!("resnet.encoder.stages.{stage}.layers.{block}"), format!("layer{}.{block}", stage + 1));
        match (self, index) {
            (Self::Transformers, Some(i)) => Self::pair(format!("{theirs}.layer.{i}")),
            (Self::Transformers, None) => Self::pair(format!("{theirs}.shortcut")),
            (Self::Timm, Some(i)) => (format!("{timm}.conv{}", i + 1), format!("{timm}.bn{}", i + 1)),
            (Self::Timm, None) => (format!("{timm}.downsample.0"), format!("{timm}.downsample.1")),
        }
    }

    fn classifier(self) -> String {
        if self == Self::Timm { "fc" } else { "classifier.1" }.into()
    }
}

/// The settings of either library that the weights do not show.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Config {
    hidden_act: Option<String>,
    downsample_in_first_stage: bool,
    downsample_in_bottleneck: bool,
    global_pool: Option<String>,
    model_args: Map<String, Value>,
}

impl Config {
    fn unsupported(&self) -> Option<String> {
        let other = |name, value: &Option<String>, known| {
            value.as_ref().filter(|&value| value != known).map(|value| format!("{name} \"{value}\""))
        };
        let harmless = ["layers", "channels", "num_classes", "drop_rate", "drop_path_rate"];
        let argument = self.model_args.keys().find(|name| !harmless.contains(&name.as_str()));
        other("hidden_act", &self.hidden_act, "relu")
            .or_else(|| other("global_pool", &self.global_pool, "avg"))
            .or_else(|| argument.map(|name| format!("model_args.{name}")))
    }
}

pub(crate) struct ResNet<B: Backend> {
    stem: B::Conv,
    blocks: Vec<Block<B>>,
    classifier: B::Linear,
}

struct Block<B: Backend> {
    /// Two or three. The last takes the residual.
    convs: Vec<B::Conv>,
    shortcut: Option<B::Conv>,
}

/// A convolution that is known to fit its neighbours, and has yet to be packed.
struct Planned {
    names: Names,
    shape: [usize; 4],
    spec: ConvSpec,
}

impl Planned {
    fn new(weights: &Weights, names: Names, inputs: usize, size: usize, stride: usize, relu: bool) -> Result<Self> {
        let outputs = weights.shape(&format!("{}.weight", names.0))?.first().copied().unwrap_or(0);
        Ok(Self { names, shape: [outputs, inputs, size, size], spec: ConvSpec { stride, padding: size / 2, relu } })
    }

    fn pack<B: Backend>(&self, backend: &B, weights: &Weights) -> Result<B::Conv> {
        let (conv, norm) = &self.names;
        let get =
            |name: String, shape: &[usize]| Ok::<_, crate::Error>(weights.get(&name, shape)?.to_dtype(DType::F32)?);
        let statistic = |name: &str| get(format!("{norm}.{name}"), &self.shape[..1]);
        let scale = (statistic("weight")? / (statistic("running_var")? + BATCH_NORM_EPSILON)?.sqrt()?)?;
        let bias = (statistic("bias")? - (statistic("running_mean")? * &scale)?)?;
        let weight =
            get(format!("{conv}.weight"), &self.shape)?.flatten_from(1)?.broadcast_mul(&scale.unsqueeze(1)?)?;
        Ok(backend.pack_conv(&weight.reshape(&self.shape)?, &bias, self.spec)?)
    }
}

impl<B: Backend> ResNet<B> {
    pub(crate) fn load(backend: &B, files: &ModelFiles, naming: Naming, labels: usize) -> Result<Self> {
        let config: Config = files.json("config.json")?;
        if let Some(setting) = config.unsupported() {
            return Err(files.unsupported(setting));
        }
        let weights = &Weights::open(files)?;
        let has = |stage, block, index| weights.has(&format!("{}.weight", naming.conv(stage, block, index).0));
        let stem = Planned::new(weights, naming.stem(), 3, 7, 2, true)?;
        let (sizes, strided): (&[usize], _) =
            if has(0, 0, Some(2)) { (&[1, 3, 1], usize::from(!config.downsample_in_bottleneck)) } else { (&[3, 3], 0) };

        let (mut planned, mut width) = (Vec::new(), stem.shape[0]);
        for stage in (0..).take_while(|&stage| has(stage, 0, Some(0))) {
            for block in (0..).take_while(|&block| has(stage, block, Some(0))) {
                let stride = if block == 0 && (stage > 0 || config.downsample_in_first_stage) { 2 } else { 1 };
                let (inputs, mut convs) = (width, Vec::new());
                for (i, &size) in sizes.iter().enumerate() {
                    let (names, stride) = (naming.conv(stage, block, Some(i)), if i == strided { stride } else { 1 });
                    convs.push(Planned::new(weights, names, width, size, stride, true)?);
                    width = convs[i].shape[0];
                }
                let shortcut = (stride != 1 || inputs != width).then(|| {
                    let planned = Planned::new(weights, naming.conv(stage, block, None), inputs, 1, stride, false);
                    planned.map(|planned| Planned { shape: [width, inputs, 1, 1], ..planned })
                });
                planned.push((convs, shortcut.transpose()?));
            }
        }
        let pack = |conv: &Planned| conv.pack(backend, weights);
        let blocks = planned.par_iter().map(|(convs, shortcut)| {
            let convs = convs.par_iter().map(pack).collect::<Result<_>>()?;
            Ok(Block { convs, shortcut: shortcut.as_ref().map(pack).transpose()? })
        });
        Ok(Self {
            stem: pack(&stem)?,
            blocks: blocks.collect::<Result<_>>()?,
            classifier: weights.linear(backend, &[(naming.classifier(), labels)], width, Activation::None)?,
        })
    }
}

pub(crate) struct Buffers<B: Backend> {
    /// A block's input and output, then the two that lie between.
    maps: [B::Maps; 4],
    pooled: B::Matrix,
}

impl<B: Backend> Default for Buffers<B> {
    fn default() -> Self {
        Self { maps: Default::default(), pooled: Default::default() }
    }
}

impl<B: Backend> ImageNetwork<B> for ResNet<B> {
    type Buffers = Buffers<B>;

    fn workload(&self) -> Workload {
        Workload::Convolutions
    }

    fn forward(
        &self,
        backend: &mut B,
        images: &B::Maps,
        _: usize,
        buffers: &mut Buffers<B>,
        logits: &mut B::Matrix,
    ) -> Result<()> {
        let [mut x, mut y, mut inner, mut spare] = buffers.maps.each_mut();
        backend.conv(images, &self.stem, None, y)?;
        backend.max_pool(y, x)?;
        for Block { convs, shortcut } in &self.blocks {
            backend.conv(x, &convs[0], None, inner)?;
            for conv in &convs[1..convs.len() - 1] {
                backend.conv(inner, conv, None, spare)?;
                (inner, spare) = (spare, inner);
            }
            if let Some(shortcut) = shortcut {
                backend.conv(x, shortcut, None, y)?;
                (x, y) = (y, x);
            }
            backend.conv(inner, &convs[convs.len() - 1], Some(x), y)?;
            (x, y) = (y, x);
        }
        backend.mean_pool(x, &mut buffers.pooled)?;
        Ok(backend.linear(&buffers.pooled, &self.classifier, logits)?)
    }
}
