//! The ops that every architecture is written against.

use candle_core::Tensor;

use crate::{
    Activation, Choice, Chosen, ConvSpec, Error, Heads, ImageSpec, Jpeg, NormKind, Result, Scored, Step, Workload,
};

/// One actor's way to run ops: its threads or stream, and its scratch memory.
///
/// Weights arrive as candle tensors in host memory and are packed once, into forms that every [fork](Self::fork) can
/// use. Activations live in buffers that the caller owns. An op sets the shape of its output and grows it if it must,
/// so a step that has run once allocates nothing.
///
/// Shapes that do not fit together, and inputs with no rows, are a bug in the caller and may panic.
pub trait Backend: Send + Sync + Sized + 'static {
    /// A packed linear layer, with its bias and activation.
    type Linear: Send + Sync;
    /// A packed convolution, with its bias.
    type Conv: Send + Sync;
    /// A normalisation's scale and bias.
    type Norm: Send + Sync;
    /// A table of embeddings, one to a row.
    type Table: Send + Sync;
    /// Activations: rows × columns.
    type Matrix: Default + Send;
    /// Activations: images × height × width × channels.
    type Maps: Default + Send;
    /// Row numbers, where the ops can read them.
    type Indices: Default + Send;
    /// A [`Step`] and its rotary angles, where the ops can read them.
    type Step: Default + Send;
    /// One layer's pages of keys and values.
    type Cache: Send;

    /// A backend for another actor on the same device, which may use `threads` CPU threads.
    fn fork(&self, threads: usize) -> Result<Self>;

    /// Runs the ops of `workload` on small inputs, and fails with the name of one that differs from the reference.
    /// Only a backend that depends on the node's driver and libraries needs to.
    fn check(&mut self, _workload: Workload) -> Result<()> {
        Ok(())
    }

    /// The bytes that are free on a device with memory of its own.
    fn free_bytes(&self) -> Result<Option<usize>> {
        Ok(None)
    }

    /// Frees its scratch memory and the buffers that have been dropped, after [`Error::OutOfMemory`].
    fn release_scratch(&mut self) -> Result<()> {
        Ok(())
    }

    /// Whether [`load_photos`](Self::load_photos) can decode JPEG files.
    fn decodes_jpeg(&self) -> bool {
        false
    }

    /// Packs `weight` (outputs × inputs) and `bias` (outputs).
    fn pack_linear(&self, weight: &Tensor, bias: Option<&Tensor>, activation: Activation) -> Result<Self::Linear>;

    /// Packs `weight` (outputs × inputs × kernel × kernel) and `bias` (outputs).
    fn pack_conv(&self, weight: &Tensor, bias: &Tensor, spec: ConvSpec) -> Result<Self::Conv>;

    /// Packs a normalisation's `weight` and `bias`, each as long as a row.
    fn pack_norm(&self, kind: NormKind, weight: &Tensor, bias: Option<&Tensor>, epsilon: f32) -> Result<Self::Norm>;

    /// Packs `rows` (entries × width).
    fn pack_table(&self, rows: &Tensor) -> Result<Self::Table>;

    /// The bytes that one page of one layer's cache takes.
    fn page_bytes(&self, heads: Heads) -> usize;

    /// A cache of `pages` pages for one layer.
    fn new_cache(&self, heads: Heads, pages: usize) -> Result<Self::Cache>;

    /// Copies row numbers to the device.
    fn load_indices(&mut self, indices: &[u32], out: &mut Self::Indices) -> Result<()>;

    /// Copies `step` to the device. Pair `i` of a head turns by `position * frequencies[i]` radians.
    fn load_step(&mut self, step: &Step, heads: Heads, frequencies: &[f32], out: &mut Self::Step) -> Result<()>;

    /// Copies RGB `images` (height × width × 3 bytes each) to the device and normalises them.
    fn load_images(&mut self, images: &[&[u8]], spec: &ImageSpec, out: &mut Self::Maps) -> Result<()>;

    /// Loads `images` and then `jpegs`, which it decodes. If it cannot, it fails with [`Error::Jpeg`].
    fn load_photos(&mut self, images: &[&[u8]], jpegs: &[&Jpeg], spec: &ImageSpec, out: &mut Self::Maps) -> Result<()> {
        if jpegs.is_empty() { self.load_images(images, spec, out) } else { Err(Error::Jpeg) }
    }

    /// Copies a matrix to the host, row by row.
    fn read(&mut self, x: &Self::Matrix) -> Result<Vec<f32>>;

    /// `out = activation(x · weightᵀ + bias)`.
    fn linear(&mut self, x: &Self::Matrix, layer: &Self::Linear, out: &mut Self::Matrix) -> Result<()>;

    /// `sum += x · weightᵀ + bias`, for a layer with no activation.
    fn linear_add(&mut self, x: &Self::Matrix, layer: &Self::Linear, sum: &mut Self::Matrix) -> Result<()>;

    /// `out = convolution(x) + bias + residual`, then the layer's ReLU.
    fn conv(
        &mut self,
        x: &Self::Maps,
        layer: &Self::Conv,
        residual: Option<&Self::Maps>,
        out: &mut Self::Maps,
    ) -> Result<()>;

    /// The largest value of each 3 × 3 window, with stride 2 and padding 1.
    fn max_pool(&mut self, x: &Self::Maps, out: &mut Self::Maps) -> Result<()>;

    /// Each image's mean pixel, as a row.
    fn mean_pool(&mut self, x: &Self::Maps, out: &mut Self::Matrix) -> Result<()>;

    /// For each image, the rows of `positions`, with the image's pixels added to the last of them. The rows before
    /// those are the class tokens.
    fn patch_tokens(&mut self, patches: &Self::Maps, positions: &Self::Table, out: &mut Self::Matrix) -> Result<()>;

    /// The rows of `table` that `tokens` name.
    fn embed(&mut self, table: &Self::Table, tokens: &Self::Indices, out: &mut Self::Matrix) -> Result<()>;

    /// Adds to `sum` the rows of `table` that `tokens` name.
    fn embed_add(&mut self, table: &Self::Table, tokens: &Self::Indices, sum: &mut Self::Matrix) -> Result<()>;

    /// The mean of each run of rows. A run starts where the one before it ends, and none is empty.
    fn mean_rows(&mut self, x: &Self::Matrix, ends: &Self::Indices, out: &mut Self::Matrix) -> Result<()>;

    /// The rows of `x` that `rows` name.
    fn select_rows(&mut self, x: &Self::Matrix, rows: &Self::Indices, out: &mut Self::Matrix) -> Result<()>;

    /// Normalises each row.
    fn norm(&mut self, x: &Self::Matrix, layer: &Self::Norm, out: &mut Self::Matrix) -> Result<()>;

    /// Attention with no mask, within each of the consecutive sequences whose `lengths` make up `qkv`.
    fn attention(&mut self, qkv: &Self::Matrix, heads: Heads, lengths: &[usize], out: &mut Self::Matrix) -> Result<()>;

    /// Causal attention over a paged cache. It normalises each query and key head by `qk_norm`, turns them by the
    /// step's angles (the two halves of a head form the pairs), stores keys and values, and attends. `qkv` is spoilt.
    fn paged_attention(
        &mut self,
        qkv: &mut Self::Matrix,
        heads: Heads,
        qk_norm: Option<&[Self::Norm; 2]>,
        step: &Self::Step,
        cache: &mut Self::Cache,
        out: &mut Self::Matrix,
    ) -> Result<()>;

    /// For each row, the token that `choice` takes from the logits `x · headᵀ`.
    fn choose(&mut self, x: &Self::Matrix, head: &Self::Linear, choice: &Choice) -> Result<Chosen>;

    /// For each row of `logits`, the `k` likeliest columns with their softmax probabilities, likeliest first.
    fn top_k(&mut self, logits: &Self::Matrix, k: usize) -> Result<Vec<Vec<Scored>>>;
}
