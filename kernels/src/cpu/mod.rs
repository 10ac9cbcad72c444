//! The tuned CPU backend.
//!
//! Every product goes through one register [`tile`], written once over the vectors of [`simd`]. Linear layers and
//! convolutions reach it through [`stage`], [`product`] and [`epilogue`]; [`attention`] calls it on cache pages.
//!
//! Matrices are always f32. Below f32 precision, a CPU that multiplies bfloat16 keeps feature maps, keys and values in
//! it. On any other, bf16 precision only rounds the weights, which halves the memory that they take and need reading.

#![allow(
    unsafe_code,
    reason = "SIMD, packed layouts and threads that share an output; each block says why it is sound"
)]
#![allow(clippy::needless_range_loop, reason = "loops over a tile's registers are clearest, and unroll, with indices")]

mod attention;
mod buffer;
mod cache;
mod choose;
mod conv;
mod epilogue;
mod linear;
mod maps;
mod norm;
mod pack;
mod peak;
mod product;
mod simd;
mod spread;
mod stage;
mod table;
mod team;
mod tile;
mod winograd;

use candle_core::{DType, Tensor};
use half::bf16;

use self::buffer::Buffer;
use self::cache::{Cache, MAX_HEAD_DIM, Plan, page_len};
use self::conv::Conv;
use self::linear::Linear;
use self::maps::{Maps, Shape, add_scaled};
use self::norm::Norm;
pub use self::simd::Simd;
use self::simd::{Lanes, dispatch, vectorized};
use self::stage::Stage;
use self::table::Table;
use self::team::Team;
use self::tile::Format;
use crate::{
    Activation, Backend, Choice, Chosen, ConvSpec, Error, Heads, ImageSpec, NormKind, Precision, Result, Scored, Step,
    choice,
};

/// Ops with packed weights and SIMD, on a team of threads.
pub struct Cpu {
    simd: Simd,
    precision: Precision,
    team: Team,
    stage: Stage,
    winograd: winograd::Scratch,
    logits: Matrix,
    /// Attention within sequences runs as paged attention over these.
    sequences: (Step, Cache),
}

/// Rows of f32.
#[derive(Default)]
pub struct Matrix {
    values: Buffer,
    rows: usize,
    width: usize,
}

impl Matrix {
    #[inline(always)]
    fn values(&self) -> &[f32] {
        &self.values.view()[..self.rows * self.width]
    }

    /// The values, which are kept if the shape is the same.
    fn reshape(&mut self, rows: usize, width: usize) -> &mut [f32] {
        (self.rows, self.width) = (rows, width);
        self.values.reserve(rows * width)
    }
}

/// Evaluates `$body` with `$s` bound to the backend's lanes, and `$element` to the type of its maps, keys and values.
macro_rules! typed {
    ($cpu:expr, $s:ident, $element:ident => $body:expr) => {
        dispatch!($cpu.simd, $s => if $cpu.is_narrow() {
            type $element = bf16;
            $body
        } else {
            type $element = f32;
            $body
        })
    };
}

impl Cpu {
    /// A backend with one thread. [`Backend::fork`] gives one with more.
    pub fn new(simd: Simd, precision: Precision) -> Result<Self> {
        if !Simd::available().any(|available| available == simd) {
            return Err(Error::Unsupported(format!("this CPU has no {simd}; its best is {}.", Simd::best())));
        }
        Ok(Self {
            simd,
            precision,
            team: Team::new(1),
            stage: Stage::default(),
            winograd: winograd::Scratch::default(),
            logits: Matrix::default(),
            sequences: Default::default(),
        })
    }

    fn format(&self, weight: &Tensor) -> Format {
        match self.precision {
            Precision::F32 if weight.dtype() != DType::BF16 => Format::F32,
            Precision::Bf16 if self.simd.has_bf16() => Format::Bf16,
            Precision::F32 | Precision::Bf16 => Format::Widened,
            Precision::Int8 => Format::Int8,
        }
    }

    /// Whether feature maps, keys and values are bfloat16.
    fn is_narrow(&self) -> bool {
        self.precision != Precision::F32 && self.simd.has_bf16()
    }

    fn multiply(&mut self, x: &Matrix, layer: &Linear, add: bool, out: &mut Matrix) {
        dispatch!(self.simd, s => {
            let rows = layer.stage(s, &mut self.team, &mut self.stage, x);
            layer.apply(s, &mut self.team, rows, add, out);
        });
    }

    fn attend(&mut self, qkv: &Matrix, heads: Heads, step: &Step, cache: &mut Cache, out: &mut Matrix) {
        typed!(self, s, E => {
            cache.store::<_, E>(s, &mut self.team, qkv, heads, &step.slots);
            attention::attend::<_, E>(s, &mut self.team, qkv, heads, step, cache, out);
        });
    }
}

fn floats(vector: &Tensor) -> Result<Vec<f32>> {
    Ok(vector.to_dtype(DType::F32)?.to_vec1()?)
}

fn check(heads: Heads) -> Result<()> {
    if heads.dim > MAX_HEAD_DIM || !heads.dim.is_multiple_of(2) {
        let message =
            format!("attention heads {} wide: the width must be even, and at most {MAX_HEAD_DIM}.", heads.dim);
        return Err(Error::Unsupported(message));
    }
    Ok(())
}

impl Backend for Cpu {
    type Linear = Linear;
    type Conv = Conv;
    type Norm = Norm;
    type Table = Table;
    type Matrix = Matrix;
    type Maps = Maps;
    type Indices = Vec<u32>;
    type Step = Plan;
    type Cache = Cache;

    fn fork(&self, threads: usize) -> Result<Self> {
        Ok(Self { team: Team::new(threads), ..Self::new(self.simd, self.precision)? })
    }

    fn pack_linear(&self, weight: &Tensor, bias: Option<&Tensor>, activation: Activation) -> Result<Linear> {
        dispatch!(self.simd, s => Linear::new(s, self.format(weight), weight, bias, activation))
    }

    fn pack_conv(&self, weight: &Tensor, bias: &Tensor, spec: ConvSpec) -> Result<Conv> {
        dispatch!(self.simd, s => Conv::new(s, self.format(weight), weight, bias, spec))
    }

    fn pack_norm(&self, kind: NormKind, weight: &Tensor, bias: Option<&Tensor>, epsilon: f32) -> Result<Norm> {
        Norm::new(kind, weight, bias, epsilon)
    }

    fn pack_table(&self, rows: &Tensor) -> Result<Table> {
        Table::new(rows)
    }

    fn page_bytes(&self, heads: Heads) -> usize {
        heads.key_value * page_len(heads) * if self.is_narrow() { 2 } else { 4 }
    }

    fn new_cache(&self, heads: Heads, pages: usize) -> Result<Cache> {
        check(heads)?;
        Ok(Cache { values: Buffer::gradual(pages * self.page_bytes(heads)), pages })
    }

    fn load_indices(&mut self, indices: &[u32], out: &mut Vec<u32>) -> Result<()> {
        indices.clone_into(out);
        Ok(())
    }

    fn load_step(&mut self, step: &Step, _: Heads, frequencies: &[f32], out: &mut Plan) -> Result<()> {
        out.load(step, frequencies);
        Ok(())
    }

    fn load_images(&mut self, images: &[&[u8]], spec: &ImageSpec, out: &mut Maps) -> Result<()> {
        typed!(self, s, E => out.load::<_, E>(s, images, spec));
        Ok(())
    }

    fn read(&mut self, x: &Matrix) -> Result<Vec<f32>> {
        Ok(x.values().to_vec())
    }

    fn linear(&mut self, x: &Matrix, layer: &Linear, out: &mut Matrix) -> Result<()> {
        self.multiply(x, layer, false, out);
        Ok(())
    }

    fn linear_add(&mut self, x: &Matrix, layer: &Linear, sum: &mut Matrix) -> Result<()> {
        self.multiply(x, layer, true, sum);
        Ok(())
    }

    fn conv(&mut self, x: &Maps, layer: &Conv, residual: Option<&Maps>, out: &mut Maps) -> Result<()> {
        typed!(self, s, E => layer.apply::<_, E>(s, self, x, residual, out));
        Ok(())
    }

    fn max_pool(&mut self, x: &Maps, out: &mut Maps) -> Result<()> {
        typed!(self, s, E => x.max_pool::<_, E>(s, &mut self.team, out));
        Ok(())
    }

    fn mean_pool(&mut self, x: &Maps, out: &mut Matrix) -> Result<()> {
        typed!(self, s, E => x.mean_pool::<_, E>(s, out));
        Ok(())
    }

    fn patch_tokens(&mut self, patches: &Maps, positions: &Table, out: &mut Matrix) -> Result<()> {
        typed!(self, s, E => patches.patch_tokens::<_, E>(s, positions, out));
        Ok(())
    }

    fn embed(&mut self, table: &Table, tokens: &Vec<u32>, out: &mut Matrix) -> Result<()> {
        let rows = out.reshape(tokens.len(), table.width()).chunks_exact_mut(table.width());
        dispatch!(self.simd, s => vectorized!(s, for (row, &token) in rows.zip(tokens) {
            table.copy_row(s, token as usize, row);
        }));
        Ok(())
    }

    fn embed_add(&mut self, table: &Table, tokens: &Vec<u32>, sum: &mut Matrix) -> Result<()> {
        assert_eq!((sum.rows, sum.width), (tokens.len(), table.width()));
        let rows = sum.reshape(tokens.len(), table.width()).chunks_exact_mut(table.width());
        let entry = self.logits.reshape(1, table.width());
        dispatch!(self.simd, s => vectorized!(s, for (row, &token) in rows.zip(tokens) {
            table.copy_row(s, token as usize, entry);
            add_scaled(s, entry, 1.0, row);
        }));
        Ok(())
    }

    fn mean_rows(&mut self, x: &Matrix, ends: &Vec<u32>, out: &mut Matrix) -> Result<()> {
        let (means, mut start) = (out.reshape(ends.len(), x.width), 0);
        means.fill(0.0);
        dispatch!(self.simd, s => vectorized!(s, for (mean, &end) in means.chunks_exact_mut(x.width).zip(ends) {
            for row in start..end {
                add_scaled(s, &x.values()[row as usize * x.width..][..x.width], ((end - start) as f32).recip(), mean);
            }
            start = end;
        }));
        Ok(())
    }

    fn select_rows(&mut self, x: &Matrix, rows: &Vec<u32>, out: &mut Matrix) -> Result<()> {
        for (out, &row) in out.reshape(rows.len(), x.width).chunks_exact_mut(x.width).zip(rows) {
            out.copy_from_slice(&x.values()[row as usize * x.width..][..x.width]);
        }
        Ok(())
    }

    fn norm(&mut self, x: &Matrix, layer: &Norm, out: &mut Matrix) -> Result<()> {
        dispatch!(self.simd, s => self.team.split_rows(out.reshape(x.rows, x.width), x.width, |first, out| {
            let rows = x.values()[first * x.width..].chunks_exact(x.width);
            vectorized!(s, for (out, row) in out.chunks_exact_mut(x.width).zip(rows) {
                layer.apply(s, row, out);
            });
        }));
        Ok(())
    }

    fn attention(&mut self, qkv: &Matrix, heads: Heads, lengths: &[usize], out: &mut Matrix) -> Result<()> {
        check(heads)?;
        let (mut step, mut cache) = std::mem::take(&mut self.sequences);
        step.set_sequences(lengths, false);
        cache.pages = step.pages.len();
        cache.values.reserve::<u8>(cache.pages * self.page_bytes(heads));
        self.attend(qkv, heads, &step, &mut cache, out);
        self.sequences = (step, cache);
        Ok(())
    }

    fn paged_attention(
        &mut self,
        qkv: &mut Matrix,
        heads: Heads,
        qk_norm: Option<&[Norm; 2]>,
        plan: &Plan,
        cache: &mut Cache,
        out: &mut Matrix,
    ) -> Result<()> {
        check(heads)?;
        dispatch!(self.simd, s => plan.rotate(s, &mut self.team, qkv, heads, qk_norm));
        self.attend(qkv, heads, &plan.step, cache, out);
        Ok(())
    }

    fn choose(&mut self, x: &Matrix, head: &Linear, choice: &Choice) -> Result<Chosen> {
        dispatch!(self.simd, s => {
            let rows = head.stage(s, &mut self.team, &mut self.stage, x);
            choose::choose(s, &mut self.team, rows, head, choice, &mut self.logits)
        })
    }

    fn top_k(&mut self, logits: &Matrix, k: usize) -> Result<Vec<Vec<Scored>>> {
        logits.values().chunks_exact(logits.width).map(|logits| choice::top_k(&mut logits.to_vec(), k)).collect()
    }
}
