//! Where and how a model runs: the device, the precision and the backend.

use std::fmt;
use std::str::FromStr;

use forebay_kernels::{Precision, Simd};
use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// One place to run a model.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Device {
    /// The cores that the process may use.
    Cpu,
    /// An NVIDIA GPU, by its number.
    Cuda(usize),
}

impl Device {
    /// The name that NVIDIA's tools know a GPU by.
    pub fn uuid(&self) -> Option<String> {
        if let Self::Cuda(number) = self { forebay_kernels::gpu_uuid(*number) } else { None }
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cpu => f.write_str("cpu"),
            Self::Cuda(number) => write!(f, "cuda:{number}"),
        }
    }
}

/// The devices that a user asks for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DeviceChoice {
    /// Every GPU that this build can use, or the CPU if there is none.
    #[default]
    Auto,
    /// The CPU.
    Cpu,
    /// These GPUs, or every GPU if the list is empty.
    Cuda(Vec<usize>),
}

impl FromStr for DeviceChoice {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let listed = |list: &str| list.split(',').map(|number| number.trim().parse().ok()).collect();
        match text {
            "auto" => Some(Self::Auto),
            "cpu" => Some(Self::Cpu),
            "cuda" => Some(Self::Cuda(Vec::new())),
            _ => text.strip_prefix("cuda:").and_then(listed).map(Self::Cuda),
        }
        .ok_or_else(|| "expected auto, cpu, cuda, or GPUs by number, as in cuda:0,1".into())
    }
}

impl DeviceChoice {
    /// The devices themselves. A GPU that is present but cannot be used is an error, never a run on the CPU.
    pub fn resolve(&self) -> Result<Vec<Device>> {
        if *self == Self::Cpu {
            return Ok(vec![Device::Cpu]);
        }
        self.among(forebay_kernels::gpu_count()?)
    }

    fn among(&self, gpus: usize) -> Result<Vec<Device>> {
        let mut numbers = match self {
            Self::Cuda(_) if gpus == 0 && cfg!(feature = "cuda") => {
                let advice = "Check nvidia-smi and CUDA_VISIBLE_DEVICES, or use --device cpu.";
                return Err(Error::Settings(format!("no NVIDIA GPU was found. {advice}")));
            }
            Self::Cuda(_) if gpus == 0 => {
                let advice = "Build it with --features cuda (see docs/gpu.md), or use --device cpu.";
                return Err(Error::Settings(format!("this build of forebay runs only on the CPU. {advice}")));
            }
            Self::Cuda(numbers) if !numbers.is_empty() => numbers.clone(),
            Self::Cuda(_) | Self::Auto if gpus > 0 => (0..gpus).collect(),
            _ => return Ok(vec![Device::Cpu]),
        };
        numbers.sort_unstable();
        numbers.dedup();
        if let Some(number) = numbers.iter().find(|&&number| number >= gpus) {
            return Err(Error::Settings(format!("there is no cuda:{number}; the last GPU is cuda:{}.", gpus - 1)));
        }
        Ok(numbers.into_iter().map(Device::Cuda).collect())
    }
}

/// Which implementation of the ops to use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum BackendKind {
    /// The fastest for the device.
    #[default]
    Tuned,
    /// candle's own ops: slow, and plainly right.
    Reference,
}

impl fmt::Display for BackendKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(if *self == Self::Tuned { "tuned" } else { "reference" })
    }
}

impl FromStr for BackendKind {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let kind = [Self::Tuned, Self::Reference].into_iter().find(|kind| kind.to_string() == text);
        kind.ok_or_else(|| "expected tuned or reference".into())
    }
}

/// Everything about how one device runs a model.
#[derive(Clone, Copy, Debug)]
pub struct Runtime {
    /// The device.
    pub device: Device,
    /// The number type of its products.
    pub precision: Precision,
    /// The implementation of its ops.
    pub backend: BackendKind,
    /// The CPU cores that its actors share.
    pub cores: usize,
    /// The instructions that the tuned CPU backend uses.
    pub simd: Simd,
}

impl Runtime {
    /// Settles what was left open. The default precision is bf16 where the hardware multiplies it, and f32 elsewhere.
    pub fn new(
        device: Device,
        precision: Option<Precision>,
        backend: BackendKind,
        cores: usize,
        simd: Option<Simd>,
    ) -> Result<Self> {
        let simd = simd.unwrap_or_else(Simd::best);
        let has_bf16 = match device {
            Device::Cpu => backend == BackendKind::Tuned && simd.has_bf16(),
            Device::Cuda(number) => forebay_kernels::gpu_has_bf16(number)?,
        };
        let precision = precision.unwrap_or(if has_bf16 { Precision::Bf16 } else { Precision::F32 });
        Ok(Self { device, precision, backend, cores: cores.max(1), simd })
    }

    /// The CPU threads of each of `actors` actors.
    pub(crate) fn threads(&self, actors: usize) -> usize {
        (self.cores / actors.max(1)).max(1)
    }
}

/// Evaluates `$body` with `$backend` bound to a new backend for `$runtime`.
macro_rules! with_backend {
    ($runtime:expr, $backend:ident => $body:expr) => {
        match ($runtime.device, $runtime.backend) {
            ($crate::Device::Cpu, $crate::BackendKind::Tuned) => {
                let $backend = forebay_kernels::Cpu::new($runtime.simd, $runtime.precision)?;
                $body
            }
            #[cfg(feature = "cuda")]
            ($crate::Device::Cuda(number), $crate::BackendKind::Tuned) => {
                let $backend = forebay_kernels::cuda::Cuda::new(number, $runtime.precision, Default::default())?;
                $body
            }
            (device, _) => {
                let device = match device {
                    $crate::Device::Cpu => candle_core::Device::Cpu,
                    $crate::Device::Cuda(number) => candle_core::Device::new_cuda(number)?,
                };
                let $backend = forebay_kernels::Reference::new(device, $runtime.precision)?;
                $body
            }
        }
    };
}

pub(crate) use with_backend;

#[cfg(test)]
mod tests {
    use super::*;

    fn devices(choice: &str, gpus: usize) -> Result<Vec<Device>> {
        choice.parse::<DeviceChoice>().unwrap().among(gpus)
    }

    #[test]
    fn auto_takes_every_gpu_or_else_the_cpu() {
        assert_eq!(devices("auto", 2).unwrap(), [Device::Cuda(0), Device::Cuda(1)]);
        assert_eq!(devices("auto", 0).unwrap(), [Device::Cpu]);
    }

    #[test]
    fn listed_gpus_are_used_once_each() {
        assert_eq!(devices("cuda:2,0,2", 4).unwrap(), [Device::Cuda(0), Device::Cuda(2)]);
    }

    #[test]
    fn a_missing_gpu_is_an_error_that_says_what_to_do() {
        assert!(devices("cuda", 0).unwrap_err().to_string().contains("--device cpu"));
        assert!(devices("cuda:2", 2).unwrap_err().to_string().contains("the last GPU is cuda:1"));
        assert!("cuda:".parse::<DeviceChoice>().is_err());
    }
}
