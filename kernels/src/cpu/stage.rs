//! Activations made ready for a product: left in place if they can be, and otherwise padded, rounded or quantised.
//!
//! At int8 the range is measured as the values arrive, for each row or for each image. So there is no calibration, and
//! nothing that one row does can change another's answer.

use std::cell::RefCell;

use half::bf16;

use super::buffer::{Buffer, Disjoint};
use super::product::{Rows, Scale};
use super::simd::{Element, Lanes, vectorized};
use super::spread::spread;
use super::team::Team;
use super::tile::Format;
use super::{Maps, Matrix, Shape};

thread_local! {
    /// One row, while it is spread.
    static SPREAD: RefCell<Buffer> = RefCell::default();
}

/// Scratch memory for a product's left-hand side.
#[derive(Default)]
pub(super) struct Stage {
    values: Buffer,
    starts: Vec<usize>,
    scales: Vec<Scale>,
}

/// A square window that moves over feature maps.
#[derive(Clone, Copy)]
pub(super) struct Window {
    pub(super) size: usize,
    pub(super) stride: usize,
    pub(super) padding: usize,
}

impl Stage {
    /// The rows of `x`.
    pub(super) fn matrix<'a, S: Lanes>(&'a mut self, s: S, team: &mut Team, format: Format, x: &'a Matrix) -> Rows<'a> {
        let Matrix { rows, width, .. } = *x;
        self.starts.clear();
        self.starts.extend((0..rows).map(|row| row * width));
        match format {
            Format::F32 | Format::Widened => self.view(Some(&x.values), 4, 0),
            Format::Bf16 => {
                team.split_rows(self.values.reserve::<bf16>(rows * width), width, |first, out| {
                    vectorized!(s, s.convert(&x.values()[first * width..][..out.len()], 1.0, 0.0, out));
                });
                self.view(None, 2, 0)
            }
            Format::Int8 => self.quantised(team, width, |starts, scales, out| {
                SPREAD.with_borrow_mut(|copy| {
                    let copy = copy.reserve::<f32>(width);
                    vectorized!(
                        s,
                        for ((&start, scale), out) in starts.iter().zip(scales).zip(out.chunks_exact_mut(width)) {
                            spread(s, &x.values()[start..][..width], copy);
                            *scale = Scale::of(s, copy);
                            scale.quantise(s, copy, out);
                        }
                    );
                });
            }),
        }
    }

    /// One row for each place of `window` over `maps`, whose output has the shape `out`.
    pub(super) fn windows<'a, S: Lanes, E: Element>(
        &'a mut self,
        s: S,
        team: &mut Team,
        format: Format,
        maps: &'a Maps,
        window: Window,
        out: Shape,
    ) -> Rows<'a> {
        let Shape { images, height, width, channels } = maps.shape;
        let (height, pitch) = (height + 2 * window.padding, (width + 2 * window.padding) * channels);
        self.starts.clear();
        for top in (0..images).flat_map(|image| (0..out.height).map(move |y| image * height + y * window.stride)) {
            self.starts.extend((0..out.width).map(|x| top * pitch + x * window.stride * channels));
        }
        if format == Format::Int8 && window.size == 1 && window.padding == 0 {
            return self.quantised(team, channels, |starts, scales, out| {
                vectorized!(s, quantise_pixels(s, maps.values::<E>(), starts, scales, out));
            });
        }
        if format == Format::Int8 {
            let source = maps.values::<E>().chunks_exact(maps.shape.len() / images);
            self.scales.clear();
            for image in source {
                self.scales.extend(std::iter::repeat_n(vectorized!(s, Scale::of(s, image)), out.height * out.width));
            }
            let scales = &self.scales;
            let factors = |image: usize| scales[image * out.height * out.width].factors();
            pad::<S, E, u8>(s, team, maps, window.padding, factors, &mut self.values);
            return self.view(None, 1, pitch);
        }
        if window.padding > 0 {
            pad::<S, E, E>(s, team, maps, window.padding, |_| (1.0, 0.0), &mut self.values);
        }
        self.view((window.padding == 0).then_some(&maps.values), size_of::<E>(), pitch)
    }

    /// Has `fill` turn runs of the rows at `self.starts` into `width` bytes and a scale each.
    fn quantised(
        &mut self,
        team: &mut Team,
        width: usize,
        fill: impl Fn(&[usize], &mut [Scale], &mut [u8]) + Sync,
    ) -> Rows<'_> {
        self.scales.resize(self.starts.len(), Scale::default());
        let (starts, scales) = (&self.starts, Disjoint::new(&mut self.scales));
        team.split_rows(self.values.reserve(starts.len() * width), width, |first, out| {
            let rows = out.len() / width;
            // SAFETY: each run of rows takes its own scales.
            fill(&starts[first..][..rows], unsafe { scales.part(first, rows) }, out);
        });
        self.starts.iter_mut().enumerate().for_each(|(row, start)| *start = row * width);
        self.view(None, 1, 0)
    }

    /// The rows at `self.starts` in `source`, or in the staged copy. Offsets turn from values of `size` into bytes.
    fn view<'a>(&'a mut self, source: Option<&'a Buffer>, size: usize, segment_pitch: usize) -> Rows<'a> {
        self.starts.iter_mut().for_each(|start| *start *= size);
        let bytes = source.unwrap_or(&self.values).view();
        Rows { bytes, starts: &self.starts, segment_pitch: segment_pitch * size, groups: 1, scales: &self.scales }
    }
}

impl Scale {
    /// The finest scale that holds all of `values`, and on which zero is exact.
    #[inline(always)]
    fn of<S: Lanes, E: Element>(s: S, values: &[E]) -> Self {
        let (mut high, mut low) = ([s.zero(); 2], [s.zero(); 2]);
        let mut pairs = values.chunks_exact(2 * S::LANES);
        for pair in &mut pairs {
            for i in 0..2 {
                let x = s.load(&pair[i * S::LANES..]);
                (high[i], low[i]) = (s.max(high[i], x), s.min(low[i], x));
            }
        }
        for rest in pairs.remainder().chunks(S::LANES) {
            (high[0], low[0]) = (s.max(high[0], s.load(rest)), s.min(low[0], s.load(rest)));
        }
        let (above, below) = (s.largest(s.max(high[0], high[1])), s.largest(s.sub(s.zero(), s.min(low[0], low[1]))));
        // One level is spare, so that rounding the zero point cannot push a value out of range.
        let step = ((above + below) * (1.0 / f32::from(S::LARGEST_BYTE - 1))).max(1e-30);
        Self { step, lowest: -(below / step).ceil() * step }
    }

    /// The scale and the shift that turn a value into its byte.
    #[inline(always)]
    fn factors(self) -> (f32, f32) {
        let inverse = self.step.recip();
        (inverse, -self.lowest * inverse)
    }

    #[inline(always)]
    fn quantise<S: Lanes, E: Element>(self, s: S, values: &[E], out: &mut [u8]) {
        let (factor, shift) = self.factors();
        s.convert(values, factor, shift, out);
    }
}

#[inline(always)]
fn quantise_pixels<S: Lanes, E: Element>(s: S, source: &[E], starts: &[usize], scales: &mut [Scale], out: &mut [u8]) {
    // Measuring a few rows before converting them lets their long chains of dependent steps overlap.
    const AT_ONCE: usize = 8;
    let width = out.len() / scales.len();
    for ((scales, starts), out) in
        scales.chunks_mut(AT_ONCE).zip(starts.chunks(AT_ONCE)).zip(out.chunks_mut(AT_ONCE * width))
    {
        for (scale, &start) in scales.iter_mut().zip(starts) {
            *scale = Scale::of(s, &source[start..][..width]);
        }
        for (row, (scale, &start)) in scales.iter().zip(starts).enumerate() {
            scale.quantise(s, &source[start..][..width], &mut out[row * width..]);
        }
    }
}

/// Copies `maps` into a border of zeros, converting each image with its `factors`.
fn pad<S: Lanes, A: Element, B: Element>(
    s: S,
    team: &mut Team,
    maps: &Maps,
    padding: usize,
    factors: impl Fn(usize) -> (f32, f32) + Sync,
    out: &mut Buffer,
) {
    let Shape { images, height, width, channels } = maps.shape;
    let (line, margin, padded_height) = (width * channels, padding * channels, height + 2 * padding);
    let (source, pitch) = (maps.values::<A>(), line + 2 * margin);
    // The last window may read a value past the end. Its weight is zero, but an earlier layer's bytes could spell NaN.
    let len = images * padded_height * pitch;
    let (out, past_the_end) = out.reserve::<B>(len + 1).split_at_mut(len);
    past_the_end.fill(B::zeroed());
    team.split_rows(out, pitch, |first, rows| {
        vectorized!(
            s,
            for (row, out) in (first..).zip(rows.chunks_exact_mut(pitch)) {
                let (image, y) = (row / padded_height, (row % padded_height).wrapping_sub(padding));
                let (factor, shift) = factors(image);
                let mut zero = [B::zeroed(); super::simd::MAX_LANES];
                s.store(&mut zero, s.splat(shift));
                if y < height {
                    out[..margin].fill(zero[0]);
                    s.convert(&source[(image * height + y) * line..][..line], factor, shift, &mut out[margin..]);
                    out[margin + line..].fill(zero[0]);
                } else {
                    out.fill(zero[0]);
                }
            }
        );
    });
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cpu::simd::portable::Portable;

    #[test]
    fn the_last_window_never_reads_what_an_earlier_layer_left() {
        let (mut stage, mut maps) = (Stage::default(), Maps::default());
        stage.values.reserve::<u8>(4096).fill(0xff);
        let shape = Shape { images: 1, height: 1, width: 1, channels: 3 };
        maps.reshape::<bf16>(shape).fill(bf16::ONE);
        let window = Window { size: 3, stride: 1, padding: 1 };
        let rows = stage.windows::<_, bf16>(Portable, &mut Team::new(1), Format::Bf16, &maps, window, shape);
        // A row of the window is nine values, which a product reads as five words.
        let last_row: &[bf16] = bytemuck::cast_slice(&rows.bytes[rows.starts[0] + 2 * rows.segment_pitch..][..20]);
        assert_eq!(last_row, [bf16::ZERO; 10]);
    }
}
