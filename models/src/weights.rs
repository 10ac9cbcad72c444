//! A checkpoint's tensors by name, checked against the shapes that an architecture expects, and packed as layers.

use std::path::PathBuf;

use candle_core::safetensors::MmapedSafetensors;
use candle_core::{DType, Device, Tensor};
use forebay_kernels::{Activation, Backend, NormKind};

use crate::random::RandomWeights;
use crate::{Error, ModelFiles, Result};

/// The safetensors files of one model, mapped while it loads.
pub(crate) struct Weights {
    tensors: Tensors,
    folder: PathBuf,
}

enum Tensors {
    Stored(MmapedSafetensors),
    Random(RandomWeights),
}

impl Weights {
    pub(crate) fn open(files: &ModelFiles) -> Result<Self> {
        if files.has_random_weights() {
            return Ok(Self {
                tensors: Tensors::Random(RandomWeights::new(files)?),
                folder: files.folder().to_owned(),
            });
        }
        let paths = files.weight_files()?;
        #[allow(unsafe_code, reason = "mapping weights")]
        // SAFETY: a model's files are not rewritten while it loads; the hub cache only ever renames them into place.
        let tensors = unsafe { MmapedSafetensors::multi(&paths) }.map_err(|error| {
            Error::invalid(files.folder(), format!("the weights cannot be read ({}). Fetch them again.", cause(&error)))
        })?;
        Ok(Self { tensors: Tensors::Stored(tensors), folder: files.folder().to_owned() })
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        match &self.tensors {
            Tensors::Stored(tensors) => tensors.get(name).is_ok(),
            Tensors::Random(random) => random.has(name),
        }
    }

    pub(crate) fn shape(&self, name: &str) -> Result<Vec<usize>> {
        let shape = match &self.tensors {
            Tensors::Stored(tensors) => tensors.get(name).ok().map(|view| view.shape().to_vec()),
            Tensors::Random(random) => random.outputs(name).map(|outputs| vec![outputs]),
        };
        shape.ok_or_else(|| self.invalid(format!("the weights have no tensor {name}")))
    }

    pub(crate) fn get(&self, name: &str, shape: &[usize]) -> Result<Tensor> {
        let tensors = match &self.tensors {
            Tensors::Stored(tensors) => tensors,
            Tensors::Random(random) => return random.get(name, shape),
        };
        let found = self.shape(name)?;
        if found != shape {
            return Err(
                self.invalid(format!("tensor {name} has the shape {found:?}, but config.json implies {shape:?}"))
            );
        }
        let tensor = tensors.load(name, &Device::Cpu)?;
        match tensor.dtype() {
            DType::F32 | DType::BF16 => Ok(tensor),
            DType::F16 | DType::F64 => Ok(tensor.to_dtype(DType::F32)?),
            other => Err(self.invalid(format!("tensor {name} is {other:?}, and quantised weights are not supported"))),
        }
    }

    /// One linear layer that gives, side by side, the outputs of the layers `parts`: each a name and a width.
    pub(crate) fn linear<B: Backend>(
        &self,
        backend: &B,
        parts: &[(String, usize)],
        inputs: usize,
        activation: Activation,
    ) -> Result<B::Linear> {
        let joined = |kind: &str, inputs: &[usize]| {
            let part =
                |(name, width): &(String, usize)| self.get(&format!("{name}.{kind}"), &[&[*width], inputs].concat());
            Ok::<_, Error>(Tensor::cat(&parts.iter().map(part).collect::<Result<Vec<_>>>()?, 0)?)
        };
        let has_bias = parts.iter().any(|(name, _)| self.has(&format!("{name}.bias")));
        let bias = has_bias.then(|| joined("bias", &[])).transpose()?;
        Ok(backend.pack_linear(&joined("weight", &[inputs])?, bias.as_ref(), activation)?)
    }

    pub(crate) fn norm<B: Backend>(
        &self,
        backend: &B,
        name: &str,
        kind: NormKind,
        width: usize,
        epsilon: f32,
    ) -> Result<B::Norm> {
        // The first BERT checkpoints have TensorFlow's names.
        let is_old = !self.has(&format!("{name}.weight")) && self.has(&format!("{name}.gamma"));
        let [weight, bias] =
            if is_old { ["gamma", "beta"] } else { ["weight", "bias"] }.map(|part| format!("{name}.{part}"));
        let bias = (kind == NormKind::Layer).then(|| self.get(&bias, &[width])).transpose()?;
        Ok(backend.pack_norm(kind, &self.get(&weight, &[width])?, bias.as_ref(), epsilon)?)
    }

    pub(crate) fn invalid(&self, reason: String) -> Error {
        Error::invalid(&self.folder, reason)
    }
}

/// A candle error's own words, without the backtrace that it may carry.
fn cause(error: &candle_core::Error) -> String {
    error.to_string().lines().next().unwrap_or_default().to_owned()
}
