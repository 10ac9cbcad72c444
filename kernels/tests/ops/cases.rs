//! The table of cases. Each runs some ops on seeded inputs of odd shapes, and returns everything that they gave.

use std::sync::Arc;

use candle_core::{DType, Device, Tensor};
use forebay_kernels::{
    Activation, Backend, Choice, ConvSpec, Heads, ImageSpec, Masks, NormKind, PAGE_TOKENS, Penalty, Pick, Result, Span,
    Step,
};
use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};

const SEED: u64 = 7;

/// A case's name, and its output.
pub(crate) type Outputs = Vec<(String, Vec<f32>)>;

/// A backend, and the random numbers that every backend gets alike.
pub(crate) struct Bench<B> {
    backend: B,
    rng: StdRng,
    outputs: Outputs,
}

impl<B: Backend> Bench<B> {
    /// Runs `cases` on `backend`.
    pub(crate) fn run(backend: B, cases: impl FnOnce(&mut Self) -> Result<()>) -> Outputs {
        let mut bench = Self { backend, rng: StdRng::seed_from_u64(SEED), outputs: Vec::new() };
        cases(&mut bench).unwrap();
        bench.outputs
    }

    /// Starts the random numbers over, so that a change to one group of cases leaves the next group's inputs alone.
    pub(crate) fn reseed(&mut self) -> &mut Self {
        self.rng = StdRng::seed_from_u64(SEED);
        self
    }

    fn tensor(&mut self, shape: &[usize], size: f32) -> Tensor {
        let values = Vec::from_iter((0..shape.iter().product()).map(|_| self.rng.random_range(-size..=size)));
        Tensor::from_vec(values, shape, &Device::Cpu).unwrap()
    }

    /// Weights that keep their outputs about as large as their inputs.
    fn weight(&mut self, shape: &[usize]) -> Tensor {
        self.tensor(shape, (3.0 / shape[1..].iter().product::<usize>() as f32).sqrt())
    }

    fn indices(&mut self, rows: impl Iterator<Item = usize>) -> Result<B::Indices> {
        let mut indices = B::Indices::default();
        self.backend.load_indices(&Vec::from_iter(rows.map(|row| row as u32)), &mut indices)?;
        Ok(indices)
    }

    fn load(&mut self, values: &Tensor) -> Result<B::Matrix> {
        let (table, rows, mut x) =
            (self.backend.pack_table(values)?, self.indices(0..values.dim(0)?)?, Default::default());
        self.backend.embed(&table, &rows, &mut x)?;
        Ok(x)
    }

    fn matrix(&mut self, rows: usize, width: usize) -> Result<B::Matrix> {
        let values = self.tensor(&[rows, width], 2.0);
        self.load(&values)
    }

    fn photos(&mut self, count: usize, height: usize, width: usize) -> Result<B::Maps> {
        let images =
            Vec::from_iter((0..count).map(|_| Vec::from_iter((0..height * width * 3).map(|_| self.rng.random()))));
        let spec = ImageSpec { height, width, scale: [0.017, 0.015, 0.013], shift: [-2.1, -2.0, -1.8] };
        let mut maps = B::Maps::default();
        self.backend.load_images(&Vec::from_iter(images.iter().map(Vec::as_slice)), &spec, &mut maps)?;
        Ok(maps)
    }

    fn convolve(
        &mut self,
        x: &B::Maps,
        shape: [usize; 4],
        spec: ConvSpec,
        residual: Option<&B::Maps>,
    ) -> Result<B::Maps> {
        let (weight, bias, mut out) = (self.weight(&shape), self.tensor(&shape[..1], 0.5), B::Maps::default());
        let layer = self.backend.pack_conv(&weight, &bias, spec)?;
        self.backend.conv(x, &layer, residual, &mut out)?;
        Ok(out)
    }

    fn keep(&mut self, name: String, x: &B::Matrix) -> Result<()> {
        self.outputs.push((name, self.backend.read(x)?));
        Ok(())
    }

    /// Keeps maps as tokens, after one class token.
    fn keep_maps(&mut self, name: String, maps: &B::Maps, pixels: usize, channels: usize) -> Result<()> {
        let (positions, mut tokens) = (self.tensor(&[1 + pixels, channels], 0.1), B::Matrix::default());
        let positions = self.backend.pack_table(&positions)?;
        self.backend.patch_tokens(maps, &positions, &mut tokens)?;
        self.keep(name, &tokens)
    }

    pub(crate) fn linear(&mut self) -> Result<()> {
        let mut out = B::Matrix::default();
        // Around the edges of vectors, tiles and panels; then deep, tall and wide enough to be cut into blocks.
        let shapes = [
            (1, 2, 9),
            (1, 7, 17),
            (5, 33, 15),
            (6, 64, 64),
            (7, 65, 63),
            (13, 18, 129),
            (11, 3301, 70),
            (401, 130, 1601),
        ];
        for (rows, inputs, outputs) in shapes {
            let x = self.matrix(rows, inputs)?;
            for (activation, dtype) in [
                (Activation::None, DType::BF16),
                (Activation::Relu, DType::F32),
                (Activation::Gelu, DType::F32),
                (Activation::SwiGlu, DType::BF16),
                (Activation::TanhGelu, DType::F32),
                (Activation::QuickGelu, DType::F32),
            ] {
                let name = format!("{rows} x {inputs} x {outputs}, {activation:?}");
                let width = if activation == Activation::SwiGlu { 2 * outputs } else { outputs };
                let (weight, bias) = (self.weight(&[width, inputs]).to_dtype(dtype)?, self.tensor(&[width], 1.0));
                let layer = self.backend.pack_linear(&weight, (rows % 2 == 1).then_some(&bias), activation)?;
                self.backend.linear(&x, &layer, &mut out)?;
                self.keep(format!("linear {name}"), &out)?;
                if activation == Activation::None {
                    let mut sum = self.matrix(rows, outputs)?;
                    self.backend.linear_add(&x, &layer, &mut sum)?;
                    self.keep(format!("linear_add {name}"), &sum)?;
                }
            }
        }
        Ok(())
    }

    pub(crate) fn conv(&mut self) -> Result<()> {
        let plain = ConvSpec { stride: 1, padding: 0, relu: false };
        for (images, height, width, inputs, outputs, size, stride, padding) in [
            (2, 17, 13, 3, 10, 7, 2, 3),
            (2, 12, 9, 3, 33, 4, 4, 0),
            (1, 1, 1, 5, 7, 3, 1, 1),
            (3, 7, 5, 19, 70, 1, 1, 0),
            (2, 7, 6, 32, 17, 1, 2, 0),
            (2, 9, 11, 21, 18, 3, 2, 1),
            (3, 22, 19, 20, 67, 3, 1, 1),
            (1, 8, 4, 64, 64, 3, 1, 1),
            (1, 5, 3, 530, 65, 3, 1, 1),
        ] {
            let name = format!("conv {images} x {height} x {width} x {inputs} to {outputs}, {size} by {stride}");
            let mut x = self.photos(images, height, width)?;
            if inputs != 3 {
                x = self.convolve(&x, [inputs, 3, 1, 1], plain, None)?;
            }
            let (shape, spec) = ([outputs, inputs, size, size], ConvSpec { stride, padding, relu: false });
            let pixels = spec.output_size(height, size) * spec.output_size(width, size);
            let first = self.convolve(&x, shape, spec, None)?;
            let second = self.convolve(&x, shape, ConvSpec { relu: true, ..spec }, Some(&first))?;
            self.keep_maps(name.clone(), &first, pixels, outputs)?;
            self.keep_maps(format!("{name}, residual and ReLU"), &second, pixels, outputs)?;
        }
        Ok(())
    }

    pub(crate) fn pools(&mut self) -> Result<()> {
        let (mut pooled, mut means) = (B::Maps::default(), B::Matrix::default());
        for (images, height, width, channels) in [(1, 1, 1, 5), (2, 6, 7, 16), (3, 33, 18, 41)] {
            let photos = self.photos(images, height, width)?;
            let x =
                self.convolve(&photos, [channels, 3, 1, 1], ConvSpec { stride: 1, padding: 0, relu: false }, None)?;
            self.backend.max_pool(&x, &mut pooled)?;
            self.keep_maps(
                format!("max_pool {height} x {width}"),
                &pooled,
                height.div_ceil(2) * width.div_ceil(2),
                channels,
            )?;
            self.backend.mean_pool(&pooled, &mut means)?;
            self.keep(format!("mean_pool {height} x {width}"), &means)?;
        }
        Ok(())
    }

    pub(crate) fn rows(&mut self) -> Result<()> {
        let mut out = B::Matrix::default();
        for (rows, width) in [(1, 3), (3, 16), (5, 37), (70, 577)] {
            let values = (self.tensor(&[rows, width], 2.0) + 1.0)?;
            let x = self.load(&values)?;
            for kind in [NormKind::Rms, NormKind::Layer] {
                let (weight, bias) = (self.tensor(&[width], 2.0), self.tensor(&[width], 1.0));
                let layer = self.backend.pack_norm(kind, &weight, (kind == NormKind::Layer).then_some(&bias), 0.01)?;
                self.backend.norm(&x, &layer, &mut out)?;
                self.keep(format!("norm {rows} x {width}, {kind:?}"), &out)?;
            }
            let chosen = self.indices([rows - 1, 0, rows / 2, 0].into_iter())?;
            self.backend.select_rows(&x, &chosen, &mut out)?;
            self.keep(format!("select_rows {rows} x {width}"), &out)?;
            let table = self.backend.pack_table(&values.to_dtype(DType::BF16)?)?;
            self.backend.embed_add(&table, &chosen, &mut out)?;
            self.keep(format!("embed_add {rows} x {width}"), &out)?;
            let ends = self.indices([1, 3, 20, 53, 70].into_iter().filter(|&end| end < rows).chain([rows]))?;
            self.backend.mean_rows(&x, &ends, &mut out)?;
            self.keep(format!("mean_rows {rows} x {width}"), &out)?;
        }
        Ok(())
    }

    pub(crate) fn attention(&mut self) -> Result<()> {
        let mut out = B::Matrix::default();
        for (lengths, count, dim) in [(&[1][..], 1, 2), (&[5, 1, 17, 16], 3, 24), (&[197, 50], 2, 64), (&[333], 1, 72)]
        {
            let heads = Heads { query: count, key_value: count, dim };
            let qkv = self.matrix(lengths.iter().sum(), heads.qkv_width())?;
            self.backend.attention(&qkv, heads, lengths, &mut out)?;
            self.keep(format!("attention {lengths:?}, {heads:?}"), &out)?;
        }
        Ok(())
    }

    pub(crate) fn paged_attention(&mut self) -> Result<()> {
        // A tree of runs in depth-first order: its parent, and how many tokens it gains in each of three steps.
        let runs: [(Option<usize>, [usize; 3]); 8] = [
            (None, [200, 137, 0]),
            (Some(0), [0, 7, 0]),
            (Some(1), [0, 16, 1]),
            (Some(1), [0, 1, 1]),
            (Some(0), [0, 0, 33]),
            (Some(0), [0, 29, 1]),
            (None, [1, 1, 1]),
            (None, [47, 0, 1]),
        ];
        let (mut out, mut loaded) = (B::Matrix::default(), B::Step::default());
        for (query, key_value, dim, normed) in
            [(1, 1, 6, false), (9, 3, 64, false), (8, 2, 128, true), (17, 1, 40, true)]
        {
            let heads = Heads { query, key_value, dim };
            let frequencies = Vec::from_iter((0..dim / 2).map(|i| 1000f32.powf(-2.0 * i as f32 / dim as f32)));
            let [q, k] = [(); 2].map(|()| self.tensor(&[dim], 1.5));
            let [q, k] = [q, k].map(|weight| self.backend.pack_norm(NormKind::Rms, &weight, None, 1e-6));
            let norms = [q?, k?];
            let mut free = Vec::from_iter(0..40);
            free.shuffle(&mut self.rng);
            let pages =
                runs.map(|(_, gains)| free.split_off(free.len() - gains.iter().sum::<usize>().div_ceil(PAGE_TOKENS)));
            let mut cache = self.backend.new_cache(heads, 40)?;
            for number in 0..3 {
                let step = plan(&runs, &pages, number);
                let mut qkv = self.matrix(step.slots.len(), heads.qkv_width())?;
                self.backend.load_step(&step, heads, &frequencies, &mut loaded)?;
                self.backend.paged_attention(
                    &mut qkv,
                    heads,
                    normed.then_some(&norms),
                    &loaded,
                    &mut cache,
                    &mut out,
                )?;
                self.keep(format!("paged_attention {heads:?}, step {number}"), &out)?;
            }
        }
        Ok(())
    }

    /// Logits are small whole numbers here, or far apart, so that rounding cannot change a choice.
    pub(crate) fn choices(&mut self) -> Result<()> {
        for (rows, tokens) in [(1, 5), (7, 64), (101, 1031)] {
            // Row r selects column r of the head, in which a few tokens stand far above the rest, some of them tied.
            let x = self.load(&Tensor::eye(rows, DType::F32, &Device::Cpu)?)?;
            let mut weight = vec![-40.0f32; tokens * rows];
            for row in (0..rows).flat_map(|row| [row; 4]) {
                weight[self.rng.random_range(0..tokens) * rows + row] = -10.0;
            }
            let weight = Tensor::from_vec(weight, (tokens, rows), &Device::Cpu)?;
            let head = self.backend.pack_linear(&weight, None, Activation::None)?;
            let sample = |row: usize| Pick::Sample {
                temperature: 0.9,
                top_p: [1.0, 0.95][row % 2],
                draw: [0.1, 0.4, 0.6, 0.9][row / 2 % 4],
            };
            let penalty = Penalty {
                factor: 3.0,
                seen: Vec::from_iter((0..rows).map(|row| (0..tokens as u32).step_by(2 + row % 3).collect())),
            };
            let greedy = Choice { picks: vec![Pick::Greedy; rows], ..Choice::default() };
            let sampled = Choice { picks: (0..rows).map(sample).collect(), ..Choice::default() };
            // The last token alone; few enough that rounding cannot move a draw; and, for greedy rows only, half.
            let set = |allows: &dyn Fn(usize) -> bool| -> Arc<[u32]> {
                let word = |first: usize| {
                    (first..tokens.min(first + 32)).filter(|&id| allows(id)).map(|id| 1u32 << (id % 32)).sum::<u32>()
                };
                (0..tokens).step_by(32).map(word).collect()
            };
            let sets = vec![set(&|id| id == tokens - 1), set(&|id| [1, 3, 700].contains(&id)), set(&|id| id % 2 == 1)];
            let masks = |kinds: usize| {
                let of_row = (0..rows).map(|row| [Some(1), None, Some(0), Some(2)][row % kinds]).collect();
                Some(Masks { sets: sets.clone(), of_row })
            };
            for (name, choice) in [
                ("greedy", greedy.clone()),
                ("with a penalty", Choice { penalty: Some(penalty), ..greedy.clone() }),
                ("sampled", sampled.clone()),
                ("masked", Choice { masks: masks(4), ..greedy.clone() }),
                ("masked and scored", Choice { masks: masks(4), scored: true, ..greedy }),
                ("masked, sampled and scored", Choice { masks: masks(3), scored: true, ..sampled }),
            ] {
                let chosen = self.backend.choose(&x, &head, &choice)?;
                let ids = chosen.tokens.iter().map(|&id| id as f32).collect();
                self.outputs.push((format!("choose {rows} x {tokens}, {name}"), ids));
                let scores = chosen.log_probabilities.into_iter().map(f32::exp).collect();
                self.outputs.push((format!("probabilities {rows} x {tokens}, {name}"), scores));
            }

            let mut order = Vec::from_iter((0..rows * tokens).map(|i| (i % 251) as f32 / 8.0));
            order.shuffle(&mut self.rng);
            let logits = self.load(&Tensor::from_vec(order, (rows, tokens), &Device::Cpu)?)?;
            let best = self.backend.top_k(&logits, 6)?.concat();
            self.outputs
                .push((format!("top_k ids {rows} x {tokens}"), best.iter().map(|best| best.id as f32).collect()));
            self.outputs
                .push((format!("top_k scores {rows} x {tokens}"), best.iter().map(|best| best.score).collect()));
        }
        Ok(())
    }
}

/// The step `number` of a tree of runs.
fn plan(runs: &[(Option<usize>, [usize; 3])], pages: &[Vec<u32>], number: usize) -> Step {
    let ancestors = |run: usize| std::iter::successors(runs[run].0, |&run| runs[run].0);
    let mut step = Step::default();
    for (run, (_, gains)) in runs.iter().enumerate() {
        let first_position: usize = ancestors(run).flat_map(|run| runs[run].1).sum();
        let (before, first_query) = (gains[..number].iter().sum::<usize>(), step.slots.len());
        let len = before + gains[number];
        step.positions.extend((before..len).map(|i| (first_position + i) as u32));
        step.slots
            .extend((before..len).map(|i| pages[run][i / PAGE_TOKENS] * PAGE_TOKENS as u32 + (i % PAGE_TOKENS) as u32));
        let below = (0..runs.len()).filter(|&other| other == run || ancestors(other).any(|ancestor| ancestor == run));
        let queries = first_query..first_query + below.map(|run| runs[run].1[number]).sum::<usize>();
        if !queries.is_empty() {
            let first_page = step.pages.len();
            step.pages.extend(&pages[run][..len.div_ceil(PAGE_TOKENS)]);
            step.spans.push(Span { queries, pages: first_page..step.pages.len(), first_position, len });
        }
    }
    step
}
