//! The tuned CUDA backend.
//!
//! Each op turns into [commands](device::Command): cuBLASLt and cuDNN for the tensor cores, and the kernels in the
//! `.cu` file beside it for what lies between. They wait in a queue until a result is read, so that a whole forward
//! pass can be replayed as one graph. Only `nvidia/` needs the `cuda` feature; the tests run all the rest on a
//! [`Device`](device::Device) that compiles the kernels for the host.
//!
//! Weights, activations and the cache all have the job's precision. Sums, scores and a decoder's logits are floats.

#![allow(unsafe_code, reason = "a device's addresses and NVIDIA's C interfaces; each block says why it is sound")]

mod attention;
mod buffer;
mod cache;
mod check;
mod choose;
mod conv;
pub mod device;
mod linear;
mod maps;
mod norm;
#[cfg(feature = "cuda")]
mod nvidia;
mod photos;
mod queue;
mod step;
mod table;
mod tiles;

use std::sync::{Mutex, MutexGuard, PoisonError};

use candle_core::Tensor;
use half::bf16;

use self::attention::Sequences;
use self::buffer::{Buffer, Count, Maps, Matrix, Scratch};
use self::cache::Cache;
use self::conv::Conv;
use self::device::{Device, Element};
use self::linear::Linear;
use self::norm::Norm;
use self::queue::{HostWeights, Queue};
use self::step::Plan;
use self::table::Indices;
use crate::{
    Activation, Backend, Choice, Chosen, ConvSpec, Error, Heads, ImageSpec, Jpeg, NormKind, Precision, Result, Scored,
    Step, Workload,
};

/// The sizes at which ops change their method. Tests lower them, to reach every path with small shapes.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// Logits are computed in pieces of about this many bytes.
    pub scratch_bytes: usize,
    /// The rows that a warp attends for have about this many pages of their own at most.
    pub tile_pages: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { scratch_bytes: 1 << 30, tile_pages: 64 }
    }
}

/// One actor's stream on a GPU.
pub struct Cuda {
    /// Locked only to pack weights, which many threads do at once.
    queue: Mutex<Queue>,
    element: Element,
    scratch: Scratch,
    sequences: Sequences,
}

impl Cuda {
    /// The backend on the NVIDIA GPU `number`.
    #[cfg(feature = "cuda")]
    pub fn new(number: usize, precision: Precision, limits: Limits) -> Result<Self> {
        Self::on(Box::new(nvidia::Gpu::open(number)?), precision, limits)
    }

    /// The backend on any device.
    pub fn on(device: Box<dyn Device>, precision: Precision, limits: Limits) -> Result<Self> {
        let element = match precision {
            Precision::F32 => Element::F32,
            Precision::Bf16 => Element::Bf16,
            Precision::Int8 => {
                return Err(Error::Unsupported("int8 runs only on the CPU. Use --precision bf16.".into()));
            }
        };
        Ok(Self::with_queue(Queue::new(device, element, limits)))
    }

    fn with_queue(queue: Queue) -> Self {
        let (scratch, sequences) = Default::default();
        Self { element: queue.element, queue: Mutex::new(queue), scratch, sequences }
    }

    fn lock(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn parts(&mut self) -> (&mut Queue, &mut Scratch) {
        (self.queue.get_mut().unwrap_or_else(PoisonError::into_inner), &mut self.scratch)
    }

    fn queue(&mut self) -> &mut Queue {
        self.parts().0
    }

    fn place(&self, tensor: &Tensor) -> Result<Buffer> {
        let weights = HostWeights::new(tensor, self.element)?;
        self.lock().place(&weights)
    }

    fn place_bias(&self, bias: Option<&Tensor>, width: usize) -> Result<Option<Buffer>> {
        assert!(bias.is_none_or(|bias| bias.elem_count() == width), "a bias has one value for each output");
        bias.map(|bias| self.place(bias)).transpose()
    }
}

impl Backend for Cuda {
    type Linear = Linear;
    type Conv = Conv;
    type Norm = Norm;
    type Table = Matrix;
    type Matrix = Matrix;
    type Maps = Maps;
    type Indices = Indices;
    type Step = Plan;
    type Cache = Cache;

    fn fork(&self, _threads: usize) -> Result<Self> {
        let queue = self.lock();
        Ok(Self::with_queue(Queue::new(queue.device.fork()?, queue.element, queue.limits)))
    }

    fn check(&mut self, workload: Workload) -> Result<()> {
        check::against_reference(self, workload)
    }

    fn free_bytes(&self) -> Result<Option<usize>> {
        self.lock().device.free_bytes().map(Some)
    }

    fn release_scratch(&mut self) -> Result<()> {
        self.scratch = Scratch::default();
        self.queue().wait()
    }

    fn decodes_jpeg(&self) -> bool {
        self.lock().device.decodes_jpeg()
    }

    fn pack_linear(&self, weight: &Tensor, bias: Option<&Tensor>, activation: Activation) -> Result<Linear> {
        let (outputs, inputs) = weight.dims2()?;
        Ok(Linear { weight: self.place(weight)?, bias: self.place_bias(bias, outputs)?, inputs, outputs, activation })
    }

    fn pack_conv(&self, weight: &Tensor, bias: &Tensor, spec: ConvSpec) -> Result<Conv> {
        let (_, channels, size, _) = weight.dims4()?;
        let windows = self.pack_linear(&conv::window_rows(weight, spec)?, Some(bias), Activation::None)?;
        Ok(Conv { windows, size, channels, spec })
    }

    fn pack_norm(&self, kind: NormKind, weight: &Tensor, bias: Option<&Tensor>, epsilon: f32) -> Result<Norm> {
        let width = weight.elem_count();
        Ok(Norm { kind, weight: self.place(weight)?, bias: self.place_bias(bias, width)?, width, epsilon })
    }

    fn pack_table(&self, rows: &Tensor) -> Result<Matrix> {
        let (real, width) = rows.dims2()?;
        Ok(Matrix { data: self.place(rows)?, rows: Count { real, padded: real }, width })
    }

    fn page_bytes(&self, heads: Heads) -> usize {
        cache::page_bytes(heads, self.element)
    }

    fn new_cache(&self, heads: Heads, pages: usize) -> Result<Cache> {
        Cache::new(&mut self.lock(), heads, pages)
    }

    fn load_indices(&mut self, indices: &[u32], out: &mut Indices) -> Result<()> {
        out.load(self.queue(), indices)
    }

    fn load_step(&mut self, step: &Step, heads: Heads, frequencies: &[f32], out: &mut Plan) -> Result<()> {
        out.load(self.queue(), step, heads, frequencies)
    }

    fn load_images(&mut self, images: &[&[u8]], spec: &ImageSpec, out: &mut Maps) -> Result<()> {
        let (queue, scratch) = self.parts();
        maps::load(queue, scratch, (images, images.len()), spec, out)
    }

    fn load_photos(&mut self, images: &[&[u8]], jpegs: &[&Jpeg], spec: &ImageSpec, out: &mut Maps) -> Result<()> {
        let (queue, scratch) = self.parts();
        maps::load(queue, scratch, (images, images.len() + jpegs.len()), spec, out)?;
        if jpegs.is_empty() { queue.flush() } else { photos::load(queue, scratch, jpegs, spec, out) }
    }

    fn read(&mut self, x: &Matrix) -> Result<Vec<f32>> {
        let len = x.rows.real * x.width;
        match self.element {
            Element::F32 => self.queue().download(&x.data, len),
            Element::Bf16 => Ok(self.queue().download(&x.data, len)?.into_iter().map(bf16::to_f32).collect()),
        }
    }

    fn linear(&mut self, x: &Matrix, layer: &Linear, out: &mut Matrix) -> Result<()> {
        let (queue, scratch) = self.parts();
        layer.run(queue, scratch, x, out)
    }

    fn linear_add(&mut self, x: &Matrix, layer: &Linear, sum: &mut Matrix) -> Result<()> {
        layer.add_to(self.queue(), x, sum)
    }

    fn conv(&mut self, x: &Maps, layer: &Conv, residual: Option<&Maps>, out: &mut Maps) -> Result<()> {
        let (queue, scratch) = self.parts();
        layer.run(queue, scratch, (x, residual), out)
    }

    fn max_pool(&mut self, x: &Maps, out: &mut Maps) -> Result<()> {
        maps::max_pool(self.queue(), x, out)
    }

    fn mean_pool(&mut self, x: &Maps, out: &mut Matrix) -> Result<()> {
        maps::mean_pool(self.queue(), x, out)
    }

    fn patch_tokens(&mut self, patches: &Maps, positions: &Matrix, out: &mut Matrix) -> Result<()> {
        table::patch_tokens(self.queue(), patches, positions, out)
    }

    fn embed(&mut self, table: &Matrix, tokens: &Indices, out: &mut Matrix) -> Result<()> {
        table::gather(self.queue(), table, tokens, out)
    }

    fn embed_add(&mut self, table: &Matrix, tokens: &Indices, sum: &mut Matrix) -> Result<()> {
        table::add(self.queue(), table, tokens, sum)
    }

    fn mean_rows(&mut self, x: &Matrix, ends: &Indices, out: &mut Matrix) -> Result<()> {
        table::means(self.queue(), x, ends, out)
    }

    fn select_rows(&mut self, x: &Matrix, rows: &Indices, out: &mut Matrix) -> Result<()> {
        table::gather(self.queue(), x, rows, out)
    }

    fn norm(&mut self, x: &Matrix, layer: &Norm, out: &mut Matrix) -> Result<()> {
        layer.run(self.queue(), x, out)
    }

    fn attention(&mut self, qkv: &Matrix, heads: Heads, lengths: &[usize], out: &mut Matrix) -> Result<()> {
        let queue = self.queue.get_mut().unwrap_or_else(PoisonError::into_inner);
        self.sequences.attend(queue, (qkv, heads, lengths), out)
    }

    fn paged_attention(
        &mut self,
        qkv: &mut Matrix,
        heads: Heads,
        qk_norm: Option<&[Norm; 2]>,
        step: &Plan,
        cache: &mut Cache,
        out: &mut Matrix,
    ) -> Result<()> {
        cache.attend(self.queue(), (qkv, heads, qk_norm), step, out)
    }

    fn choose(&mut self, x: &Matrix, head: &Linear, choice: &Choice) -> Result<Chosen> {
        let (queue, scratch) = self.parts();
        choose::tokens(queue, scratch, (x, head), choice)
    }

    fn top_k(&mut self, logits: &Matrix, k: usize) -> Result<Vec<Vec<Scored>>> {
        let (queue, scratch) = self.parts();
        choose::top_k(queue, scratch, logits, k)
    }
}
