//! The architectures, each written once against [`Backend`]. Fields are named after the checkpoints' own.

pub(crate) mod decoder;
mod decoder_config;
mod encoder;
pub(crate) mod encoder_config;
pub(crate) mod resnet;
pub(crate) mod text_encoder;
mod transformer;
pub(crate) mod vit;

use forebay_kernels::{Backend, Workload};

use crate::Result;

/// A network from normalised pixels to one row for each image: its logits, or its embedding.
pub(crate) trait ImageNetwork<B: Backend>: Send + Sync + 'static {
    /// One actor's activations.
    type Buffers: Default + Send;

    fn workload(&self) -> Workload;

    fn forward(
        &self,
        backend: &mut B,
        images: &B::Maps,
        count: usize,
        buffers: &mut Self::Buffers,
        out: &mut B::Matrix,
    ) -> Result<()>;
}

/// What a config.json calls its architecture, for messages.
pub(crate) fn name(config: &serde_json::Value) -> &str {
    let names = [&config["architectures"][0], &config["architecture"], &config["model_type"]];
    names.into_iter().find_map(|name| name.as_str()).unwrap_or("an unnamed architecture")
}
