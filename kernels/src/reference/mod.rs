//! The reference backend: each op in candle's own ops, on any of its devices.
//!
//! It is written to be read, allocates freely and shares no work between rows.

mod attention;

use candle_core::{D, DType, Device, Tensor};

use crate::{
    Activation, Backend, Choice, Chosen, ConvSpec, Error, Heads, ImageSpec, NormKind, PAGE_TOKENS, Precision, Result,
    Scored, Step, choice,
};

/// The backend that the others are tested against.
#[derive(Clone)]
pub struct Reference {
    device: Device,
    dtype: DType,
}

pub struct Linear {
    weight: Tensor,
    bias: Option<Tensor>,
    activation: Activation,
}

pub struct Conv {
    weight: Tensor,
    bias: Tensor,
    spec: ConvSpec,
}

pub struct Norm {
    kind: NormKind,
    weight: Tensor,
    bias: Option<Tensor>,
    epsilon: f32,
}

/// A tensor that an op fills. Maps are held in candle's order: images × channels × height × width.
#[derive(Default)]
pub struct Slot(Option<Tensor>);

impl Slot {
    fn get(&self) -> &Tensor {
        self.0.as_ref().expect("an op's input is filled before it runs")
    }

    fn set(&mut self, value: candle_core::Result<Tensor>) -> Result<()> {
        self.0 = Some(value?);
        Ok(())
    }
}

impl Reference {
    /// The reference on `device`. It has f32 everywhere, and bf16 on a GPU.
    pub fn new(device: Device, precision: Precision) -> Result<Self> {
        let dtype = match precision {
            Precision::F32 => DType::F32,
            Precision::Bf16 if device.is_cuda() => DType::BF16,
            _ => {
                let message = format!("the reference backend has no {precision} on this device. Use --precision f32.");
                return Err(Error::Unsupported(message));
            }
        };
        Ok(Self { device, dtype })
    }

    fn place(&self, tensor: &Tensor) -> candle_core::Result<Tensor> {
        tensor.to_dtype(self.dtype)?.to_device(&self.device)
    }
}

impl Linear {
    fn forward(&self, x: &Tensor) -> candle_core::Result<Tensor> {
        let mut y = x.matmul(&self.weight.t()?)?;
        if let Some(bias) = &self.bias {
            y = y.broadcast_add(bias)?;
        }
        match self.activation {
            Activation::None => Ok(y),
            Activation::Relu => y.relu(),
            Activation::Gelu => y.gelu_erf(),
            Activation::TanhGelu => y.gelu(),
            Activation::QuickGelu => (y * 1.702)?.silu()? / 1.702,
            Activation::SwiGlu => {
                let halves = y.chunk(2, 1)?;
                halves[0].silu()? * &halves[1]
            }
        }
    }
}

impl Norm {
    fn forward(&self, x: &Tensor) -> candle_core::Result<Tensor> {
        let mut wide = x.to_dtype(DType::F32)?;
        if self.kind == NormKind::Layer {
            wide = wide.broadcast_sub(&wide.mean_keepdim(D::Minus1)?)?;
        }
        let deviation = (wide.sqr()?.mean_keepdim(D::Minus1)? + f64::from(self.epsilon))?.sqrt()?;
        let y = wide.broadcast_div(&deviation)?.to_dtype(x.dtype())?.broadcast_mul(&self.weight)?;
        self.bias.as_ref().map_or(Ok(y.clone()), |bias| y.broadcast_add(bias))
    }
}

fn host_rows(x: &Tensor) -> Result<Vec<Vec<f32>>> {
    Ok(x.to_dtype(DType::F32)?.to_vec2()?)
}

impl Backend for Reference {
    type Linear = Linear;
    type Conv = Conv;
    type Norm = Norm;
    type Table = Tensor;
    type Matrix = Slot;
    type Maps = Slot;
    type Indices = Slot;
    type Step = attention::Plan;
    type Cache = attention::Cache;

    fn fork(&self, _threads: usize) -> Result<Self> {
        Ok(self.clone())
    }

    fn pack_linear(&self, weight: &Tensor, bias: Option<&Tensor>, activation: Activation) -> Result<Linear> {
        Ok(Linear { weight: self.place(weight)?, bias: bias.map(|bias| self.place(bias)).transpose()?, activation })
    }

    fn pack_conv(&self, weight: &Tensor, bias: &Tensor, spec: ConvSpec) -> Result<Conv> {
        Ok(Conv { weight: self.place(weight)?, bias: self.place(bias)?.reshape((1, (), 1, 1))?, spec })
    }

    fn pack_norm(&self, kind: NormKind, weight: &Tensor, bias: Option<&Tensor>, epsilon: f32) -> Result<Norm> {
        Ok(Norm { kind, weight: self.place(weight)?, bias: bias.map(|bias| self.place(bias)).transpose()?, epsilon })
    }

    fn pack_table(&self, rows: &Tensor) -> Result<Tensor> {
        Ok(self.place(rows)?)
    }

    fn page_bytes(&self, heads: Heads) -> usize {
        2 * PAGE_TOKENS * heads.key_value * heads.dim * self.dtype.size_in_bytes()
    }

    fn new_cache(&self, heads: Heads, pages: usize) -> Result<Self::Cache> {
        let zeros = || Tensor::zeros((pages * PAGE_TOKENS, heads.key_value, heads.dim), self.dtype, &self.device);
        Ok(attention::Cache { keys: zeros()?, values: zeros()? })
    }

    fn load_indices(&mut self, indices: &[u32], out: &mut Slot) -> Result<()> {
        out.set(Tensor::new(indices, &self.device))
    }

    fn load_step(&mut self, step: &Step, _: Heads, frequencies: &[f32], out: &mut Self::Step) -> Result<()> {
        *out = attention::Plan::new(step, frequencies, &self.device, self.dtype)?;
        Ok(())
    }

    fn load_images(&mut self, images: &[&[u8]], spec: &ImageSpec, out: &mut Slot) -> Result<()> {
        let bytes = Tensor::from_vec(images.concat(), (images.len(), spec.height, spec.width, 3), &self.device)?;
        let scaled = bytes.to_dtype(DType::F32)?.broadcast_mul(&Tensor::new(&spec.scale, &self.device)?)?;
        let shifted = scaled.broadcast_add(&Tensor::new(&spec.shift, &self.device)?)?;
        out.set(shifted.to_dtype(self.dtype)?.permute((0, 3, 1, 2))?.contiguous())
    }

    fn read(&mut self, x: &Slot) -> Result<Vec<f32>> {
        Ok(host_rows(x.get())?.concat())
    }

    fn linear(&mut self, x: &Slot, layer: &Linear, out: &mut Slot) -> Result<()> {
        out.set(layer.forward(x.get()))
    }

    fn linear_add(&mut self, x: &Slot, layer: &Linear, sum: &mut Slot) -> Result<()> {
        sum.set(sum.get() + layer.forward(x.get())?)
    }

    fn conv(&mut self, x: &Slot, layer: &Conv, residual: Option<&Slot>, out: &mut Slot) -> Result<()> {
        let ConvSpec { stride, padding, relu } = layer.spec;
        let mut y = x.get().conv2d(&layer.weight, padding, stride, 1, 1)?.broadcast_add(&layer.bias)?;
        if let Some(residual) = residual {
            y = (y + residual.get())?;
        }
        out.set(if relu { y.relu() } else { Ok(y) })
    }

    fn max_pool(&mut self, x: &Slot, out: &mut Slot) -> Result<()> {
        // Repeating the edge cannot change a window's maximum.
        out.set(x.get().pad_with_same(2, 1, 1)?.pad_with_same(3, 1, 1)?.max_pool2d_with_stride(3, 2))
    }

    fn mean_pool(&mut self, x: &Slot, out: &mut Slot) -> Result<()> {
        out.set(x.get().flatten_from(2)?.to_dtype(DType::F32)?.mean(2)?.to_dtype(self.dtype))
    }

    fn patch_tokens(&mut self, patches: &Slot, positions: &Tensor, out: &mut Slot) -> Result<()> {
        let patches = patches.get().flatten_from(2)?.transpose(1, 2)?;
        let class_tokens = positions.dim(0)? - patches.dim(1)?;
        out.set(patches.pad_with_zeros(1, class_tokens, 0)?.broadcast_add(positions)?.flatten_to(1))
    }

    fn embed(&mut self, table: &Tensor, tokens: &Slot, out: &mut Slot) -> Result<()> {
        out.set(table.index_select(tokens.get(), 0))
    }

    fn embed_add(&mut self, table: &Tensor, tokens: &Slot, sum: &mut Slot) -> Result<()> {
        sum.set(sum.get() + table.index_select(tokens.get(), 0)?)
    }

    fn mean_rows(&mut self, x: &Slot, ends: &Slot, out: &mut Slot) -> Result<()> {
        let (x, edges) = (x.get().to_dtype(DType::F32)?, [vec![0], ends.get().to_vec1::<u32>()?].concat());
        let means = edges.windows(2).map(|run| x.narrow(0, run[0] as usize, (run[1] - run[0]) as usize)?.mean(0));
        out.set(Tensor::stack(&means.collect::<candle_core::Result<Vec<_>>>()?, 0)?.to_dtype(self.dtype))
    }

    fn select_rows(&mut self, x: &Slot, rows: &Slot, out: &mut Slot) -> Result<()> {
        out.set(x.get().contiguous()?.index_select(rows.get(), 0))
    }

    fn norm(&mut self, x: &Slot, layer: &Norm, out: &mut Slot) -> Result<()> {
        out.set(layer.forward(x.get()))
    }

    fn attention(&mut self, qkv: &Slot, heads: Heads, lengths: &[usize], out: &mut Slot) -> Result<()> {
        out.set(attention::within_sequences(qkv.get(), heads, lengths))
    }

    fn paged_attention(
        &mut self,
        qkv: &mut Slot,
        heads: Heads,
        qk_norm: Option<&[Norm; 2]>,
        step: &Self::Step,
        cache: &mut Self::Cache,
        out: &mut Slot,
    ) -> Result<()> {
        out.set(attention::over_cache(qkv.get(), heads, qk_norm, step, cache))
    }

    fn choose(&mut self, x: &Slot, head: &Linear, choice: &Choice) -> Result<Chosen> {
        let rows = host_rows(&head.forward(x.get())?)?.into_iter().enumerate();
        rows.map(|(row, mut logits)| choice.take(row, &mut logits, choice::exponentiate)).collect()
    }

    fn top_k(&mut self, logits: &Slot, k: usize) -> Result<Vec<Vec<Scored>>> {
        host_rows(logits.get())?.iter_mut().map(|logits| choice::top_k(logits, k)).collect()
    }
}
