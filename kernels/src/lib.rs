//! The operations that forebay's models are written against, and their implementations.
//!
//! [`Backend`] is a short list of coarse ops. [`Reference`] spells each one out in candle's own ops, on a CPU or a
//! GPU, and every other backend is tested against it. [`Cpu`] runs them with packed weights and the widest SIMD that
//! the machine has. [`cuda::Cuda`] runs them on an NVIDIA GPU.

mod backend;
mod choice;
mod cpu;
pub mod cuda;
mod error;
mod gpus;
mod reference;
mod spec;
mod step;

pub use backend::Backend;
pub use choice::{Choice, Chosen, Masks, Penalty, Pick, Scored};
pub use cpu::{Cpu, Simd};
pub use error::{Error, Result};
pub use gpus::{gpu_count, gpu_has_bf16, gpu_uuid};
pub use reference::Reference;
pub use spec::{Activation, ConvSpec, Heads, ImageSpec, Jpeg, NormKind, Precision, Resampling, Workload};
pub use step::{PAGE_TOKENS, Span, Step};
