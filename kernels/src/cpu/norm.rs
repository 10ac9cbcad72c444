//! RMS and layer normalisation.

use candle_core::Tensor;

use super::floats;
use super::simd::Lanes;
use crate::{NormKind, Result};

pub struct Norm {
    kind: NormKind,
    weight: Vec<f32>,
    bias: Vec<f32>,
    epsilon: f32,
}

impl Norm {
    pub(super) fn new(kind: NormKind, weight: &Tensor, bias: Option<&Tensor>, epsilon: f32) -> Result<Self> {
        let weight = floats(weight)?;
        let bias = bias.map_or_else(|| Ok(vec![0.0; weight.len()]), floats)?;
        Ok(Self { kind, weight, bias, epsilon })
    }

    /// Normalises one row into `out`.
    #[inline(always)]
    pub(super) fn apply<S: Lanes>(&self, s: S, x: &[f32], out: &mut [f32]) {
        let width = self.weight.len();
        assert!(x.len() == width && out.len() == width && self.bias.len() == width);
        let mut mean = 0.0;
        if self.kind == NormKind::Layer {
            let mut sum = s.zero();
            for x in x.chunks(S::LANES) {
                sum = s.add(sum, s.load(x));
            }
            mean = s.sum(sum) / width as f32;
        }
        let (whole, mut squares) = (x.chunks_exact(S::LANES), s.zero());
        let rest: f32 = whole.remainder().iter().map(|x| (x - mean) * (x - mean)).sum();
        for x in whole {
            let centred = s.sub(s.load(x), s.splat(mean));
            squares = s.mul_add(centred, centred, squares);
        }
        let scale = s.splat(((s.sum(squares) + rest) / width as f32 + self.epsilon).sqrt().recip());
        for at in (0..width).step_by(S::LANES) {
            let unit = s.mul(s.sub(s.load(&x[at..]), s.splat(mean)), scale);
            s.store(&mut out[at..], s.mul_add(unit, s.load(&self.weight[at..]), s.load(&self.bias[at..])));
        }
    }
}
