//! The check that an actor makes before its first row: each op that its model uses, on small seeded inputs, against
//! the reference on the CPU. It catches a driver or a library that gives wrong answers on this node.

use candle_core::{Device, Tensor};

use super::Cuda;
use super::device::Element;
use crate::{
    Activation, Backend, Choice, ConvSpec, Error, Heads, ImageSpec, Masks, NormKind, Penalty, Pick, Precision,
    Reference, Result, Span, Step, Workload,
};

const ROWS: usize = 24;
const WIDTH: usize = 64;
/// Outputs with this in their name are ids, and must be equal.
const IDS: &str = "ids";

pub(super) fn against_reference(backend: &mut Cuda, workload: Workload) -> Result<()> {
    let expected = Probe::run(&mut Reference::new(Device::Cpu, Precision::F32)?, workload, 1)?;
    // A share of the largest value: far above rounding, and far below what a wrong layout gives.
    let tolerance = if backend.element == Element::F32 { 1e-3 } else { 0.04 };
    // The first pass launches each command, and the second captures and replays them.
    for ((op, passes), (_, expected)) in Probe::run(backend, workload, 2)?.into_iter().zip(expected) {
        let largest = expected[0].iter().fold(0.0, |largest, value| value.abs().max(largest));
        let allowed = if op.contains(IDS) { 0.0 } else { tolerance * largest };
        for (found, how) in passes.iter().zip(["", ", replayed as a graph,"]) {
            let close = |(found, expected): &(&f32, &f32)| (*found - *expected).abs() <= allowed;
            if let Some((&found, &expected)) = found.iter().zip(&expected[0]).find(|pair| !close(pair)) {
                return Err(Error::Mismatch { op: format!("{op}{how}"), found, expected });
            }
        }
    }
    Ok(())
}

/// Each op's name, and its output in each pass.
type Outputs = Vec<(&'static str, Vec<Vec<f32>>)>;

struct Probe<'a, B> {
    backend: &'a mut B,
    passes: usize,
    seed: u32,
    outputs: Outputs,
}

/// A matrix that can be made again, in the same place.
struct Input<B: Backend> {
    table: B::Table,
    rows: B::Indices,
    x: B::Matrix,
}

impl<B: Backend> Input<B> {
    fn fresh(&mut self, backend: &mut B) -> Result<&mut B::Matrix> {
        backend.embed(&self.table, &self.rows, &mut self.x)?;
        Ok(&mut self.x)
    }
}

impl<'a, B: Backend> Probe<'a, B> {
    fn run(backend: &'a mut B, workload: Workload, passes: usize) -> Result<Outputs> {
        let mut probe = Self { backend, passes, seed: 1, outputs: Vec::new() };
        probe.layers()?;
        match workload {
            Workload::Convolutions => probe.maps()?,
            Workload::Encoder(heads) => probe.maps().and_then(|()| probe.attention(heads))?,
            Workload::TextEncoder(heads) => probe.texts(heads)?,
            Workload::Decoder(heads) => probe.paged_attention(heads)?,
        }
        probe.choices()?;
        Ok(probe.outputs)
    }

    fn byte(&mut self) -> u8 {
        self.seed = self.seed.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        (self.seed >> 24) as u8
    }

    /// Values within `size`, a power of two, that bfloat16 holds exactly.
    fn tensor(&mut self, shape: &[usize], size: f32) -> Result<Tensor> {
        let values = (0..shape.iter().product()).map(|_| f32::from(self.byte().cast_signed()) / 128.0 * size);
        Ok(Tensor::from_iter(values, &Device::Cpu)?.reshape(shape)?)
    }

    fn input(&mut self, width: usize) -> Result<Input<B>> {
        let (values, mut rows) = (self.tensor(&[ROWS, width], 2.0)?, B::Indices::default());
        self.backend.load_indices(&Vec::from_iter((0..ROWS as u32).rev()), &mut rows)?;
        Ok(Input { table: self.backend.pack_table(&values)?, rows, x: B::Matrix::default() })
    }

    fn keep(&mut self, op: &'static str, mut run: impl FnMut(&mut B) -> Result<Vec<f32>>) -> Result<()> {
        let passes = (0..self.passes).map(|_| run(self.backend)).collect::<Result<_>>()?;
        self.outputs.push((op, passes));
        Ok(())
    }

    fn keep_matrix(
        &mut self,
        op: &'static str,
        mut run: impl FnMut(&mut B, &mut B::Matrix) -> Result<()>,
    ) -> Result<()> {
        let mut out = B::Matrix::default();
        self.keep(op, |backend| run(backend, &mut out).and_then(|()| backend.read(&out)))
    }

    fn linear(&mut self, outputs: usize, has_bias: bool, activation: Activation) -> Result<B::Linear> {
        let (weight, bias) = (self.tensor(&[outputs, WIDTH], 0.25)?, self.tensor(&[outputs], 1.0)?);
        self.backend.pack_linear(&weight, has_bias.then_some(&bias), activation)
    }

    fn norm(&mut self, kind: NormKind, width: usize) -> Result<B::Norm> {
        let (weight, bias) = (self.tensor(&[width], 2.0)?, self.tensor(&[width], 1.0)?);
        self.backend.pack_norm(kind, &weight, (kind == NormKind::Layer).then_some(&bias), 1e-5)
    }

    fn layers(&mut self) -> Result<()> {
        let mut input = self.input(WIDTH)?;
        self.keep("embed", |backend| input.fresh(backend).and_then(|x| backend.read(x)))?;
        for (op, has_bias, activation) in [
            ("linear", true, Activation::None),
            ("linear with ReLU", true, Activation::Relu),
            ("linear with GELU", true, Activation::Gelu),
            ("linear with tanh GELU", true, Activation::TanhGelu),
            ("linear with quick GELU", true, Activation::QuickGelu),
            ("linear with SwiGLU", false, Activation::SwiGlu),
        ] {
            let layer = self.linear(96, has_bias, activation)?;
            self.keep_matrix(op, |backend, out| input.fresh(backend).and_then(|x| backend.linear(x, &layer, out)))?;
        }
        let (layer, mut sum) = (self.linear(96, true, Activation::None)?, self.input(96)?);
        self.keep("linear_add", |backend| {
            let (x, sum) = (input.fresh(backend)?, sum.fresh(backend)?);
            backend.linear_add(x, &layer, sum).and_then(|()| backend.read(sum))
        })?;
        for kind in [NormKind::Rms, NormKind::Layer] {
            let layer = self.norm(kind, WIDTH)?;
            self.keep_matrix("norm", |backend, out| input.fresh(backend).and_then(|x| backend.norm(x, &layer, out)))?;
        }
        Ok(())
    }

    /// Maps can only be read as tokens, so `patch_tokens` is checked with the first of them.
    fn keep_maps(
        &mut self,
        op: &'static str,
        [side, channels]: [usize; 2],
        mut run: impl FnMut(&mut B, &mut B::Maps) -> Result<()>,
    ) -> Result<B::Maps> {
        let (positions, mut maps) = (self.tensor(&[1 + side * side, channels], 0.125)?, B::Maps::default());
        let positions = self.backend.pack_table(&positions)?;
        self.keep_matrix(op, |backend, out| {
            run(backend, &mut maps).and_then(|()| backend.patch_tokens(&maps, &positions, out))
        })?;
        Ok(maps)
    }

    fn conv(&mut self, [channels, size, stride]: [usize; 3], relu: bool) -> Result<B::Conv> {
        let weight = self.tensor(&[32, channels, size, size], if size == 1 { 0.25 } else { 0.125 })?;
        let bias = self.tensor(&[32], 1.0)?;
        self.backend.pack_conv(&weight, &bias, ConvSpec { stride, padding: size / 2, relu })
    }

    fn maps(&mut self) -> Result<()> {
        let spec = ImageSpec { height: 24, width: 24, scale: [0.017, 0.015, 0.013], shift: [-2.1, -2.0, -1.8] };
        let images = [(); 2].map(|()| Vec::from_iter((0..24 * 24 * 3).map(|_| self.byte())));
        let x = self.keep_maps("load_images or patch_tokens", [24, 3], |backend, out| {
            backend.load_images(&[&images[0], &images[1]], &spec, out)
        })?;
        let stem = self.conv([3, 7, 2], true)?;
        let x = self.keep_maps("conv 7 x 7", [12, 32], |backend, out| backend.conv(&x, &stem, None, out))?;
        let x = self.keep_maps("max_pool", [6, 32], |backend, out| backend.max_pool(&x, out))?;
        for (op, size, stride, relu, residual) in [
            ("conv 1 x 1 with a residual", 1, 1, true, Some(&x)),
            ("conv 1 x 1 with stride 2", 1, 2, false, None),
            ("conv 3 x 3 with a residual", 3, 1, true, Some(&x)),
            ("conv 3 x 3 with stride 2", 3, 2, true, None),
        ] {
            let layer = self.conv([32, size, stride], relu)?;
            self.keep_maps(op, [6 / stride, 32], |backend, out| backend.conv(&x, &layer, residual, out))?;
        }
        self.keep_matrix("mean_pool", |backend, out| backend.mean_pool(&x, out))
    }

    fn attention(&mut self, heads: Heads) -> Result<()> {
        let mut qkv = self.input(heads.qkv_width())?;
        for (op, lengths) in [("attention", &[ROWS / 2; 2][..]), ("attention of mixed lengths", &[5, 1, ROWS - 6])] {
            self.keep_matrix(op, |backend, out| {
                qkv.fresh(backend).and_then(|qkv| backend.attention(qkv, heads, lengths, out))
            })?;
        }
        Ok(())
    }

    fn texts(&mut self, heads: Heads) -> Result<()> {
        self.attention(heads)?;
        let (mut qkv, added, mut ends) =
            (self.input(heads.qkv_width())?, self.input(heads.qkv_width())?, B::Indices::default());
        self.keep("embed_add", |backend| {
            let sum = qkv.fresh(backend)?;
            backend.embed_add(&added.table, &added.rows, sum).and_then(|()| backend.read(sum))
        })?;
        self.backend.load_indices(&[5, 6, ROWS as u32], &mut ends)?;
        self.keep_matrix("mean_rows", |backend, out| qkv.fresh(backend).and_then(|x| backend.mean_rows(x, &ends, out)))
    }

    /// A prefix of 18 tokens on pages 3 and 0, and two rows that continue it on pages 2 and 1.
    fn paged_attention(&mut self, heads: Heads) -> Result<()> {
        let step = Step {
            positions: (0..23).chain(18..19).collect(),
            slots: (48..64).chain(0..2).chain(32..37).chain(16..17).collect(),
            spans: vec![
                Span { queries: 0..ROWS, pages: 0..2, first_position: 0, len: 18 },
                Span { queries: 18..23, pages: 2..3, first_position: 18, len: 5 },
                Span { queries: 23..ROWS, pages: 3..4, first_position: 18, len: 1 },
            ],
            pages: vec![3, 0, 2, 1],
        };
        let frequencies = Vec::from_iter((0..heads.dim / 2).map(|pair| 0.9f32.powi(pair as i32)));
        let norms = [self.norm(NormKind::Rms, heads.dim)?, self.norm(NormKind::Rms, heads.dim)?];
        let (mut qkv, mut cache) = (self.input(heads.qkv_width())?, self.backend.new_cache(heads, 4)?);
        let mut loaded = B::Step::default();
        self.keep_matrix("paged_attention", |backend, out| {
            backend.load_step(&step, heads, &frequencies, &mut loaded)?;
            let qkv = qkv.fresh(backend)?;
            backend.paged_attention(qkv, heads, Some(&norms), &loaded, &mut cache, out)
        })
    }

    /// The logits here are exact as floats, whatever the order of their sums.
    fn choices(&mut self) -> Result<()> {
        let (mut input, head) = (self.input(WIDTH)?, self.linear(96, false, Activation::None)?);
        let sample = |draw| Pick::Sample { temperature: 0.7, top_p: 0.9, draw };
        let picks = [Pick::Greedy, sample(0.3), sample(0.8)].repeat(ROWS / 3);
        let penalty = Penalty { factor: 2.0, seen: vec![(0..48).collect(); ROWS] };
        let sets = vec![[0x0f0f_0f0f; 3].into(), [0, 1 << 31, 5].into()];
        let masks = Masks { sets, of_row: [Some(1), None, Some(0), Some(0)].repeat(ROWS / 4) };
        let plain = Choice { picks, penalty: Some(penalty), ..Choice::default() };
        let masked = Choice { masks: Some(masks), scored: true, ..plain.clone() };
        for (op, choice) in [
            ("the ids of choose", &plain),
            ("the ids of choose with masks", &masked),
            ("the scores of choose", &masked),
        ] {
            self.keep(op, |backend| {
                let chosen = input.fresh(backend).and_then(|x| backend.choose(x, &head, choice))?;
                Ok(if op.contains(IDS) {
                    chosen.tokens.iter().map(|&id| id as f32).collect()
                } else {
                    chosen.log_probabilities
                })
            })?;
        }
        for op in ["the ids of top_k", "the scores of top_k"] {
            self.keep(op, |backend| {
                let best = input.fresh(backend).and_then(|logits| backend.top_k(logits, 3))?.concat();
                Ok(best.iter().map(|best| if op.contains(IDS) { best.id as f32 } else { best.score }).collect())
            })?;
        }
        Ok(())
    }
}
