//! Feature maps, and the ops on them that multiply nothing: loading photos, pooling, and turning patches into tokens.

use super::Matrix;
use super::buffer::Buffer;
use super::simd::{Element, Lanes, MAX_LANES, vectorized};
use super::table::Table;
use super::team::Team;
use crate::ImageSpec;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Shape {
    pub(super) images: usize,
    pub(super) height: usize,
    pub(super) width: usize,
    pub(super) channels: usize,
}

impl Shape {
    pub(super) fn len(&self) -> usize {
        self.images * self.height * self.width * self.channels
    }
}

/// Channels-last maps, in f32 or bfloat16 as the backend chooses.
#[derive(Default)]
pub struct Maps {
    pub(super) values: Buffer,
    pub(super) shape: Shape,
}

impl Maps {
    #[inline(always)]
    pub(super) fn values<E: Element>(&self) -> &[E] {
        &self.values.view()[..self.shape.len()]
    }

    pub(super) fn reshape<E: Element>(&mut self, shape: Shape) -> &mut [E] {
        self.shape = shape;
        self.values.reserve(shape.len())
    }

    pub(super) fn load<S: Lanes, E: Element>(&mut self, s: S, images: &[&[u8]], spec: &ImageSpec) {
        let shape = Shape { images: images.len(), height: spec.height, width: spec.width, channels: 3 };
        // Three vectors hold a whole number of pixels.
        let [scale, shift] =
            [spec.scale, spec.shift].map(|rgb| std::array::from_fn::<_, { 3 * MAX_LANES }, _>(|i| rgb[i % 3]));
        vectorized!(
            s,
            for (out, image) in self.reshape::<E>(shape).chunks_mut(spec.height * spec.width * 3).zip(images) {
                assert_eq!(image.len(), out.len());
                for (i, (out, bytes)) in out.chunks_mut(S::LANES).zip(image.chunks(S::LANES)).enumerate() {
                    let phase = i % 3 * S::LANES;
                    s.store(out, s.mul_add(s.load(bytes), s.load(&scale[phase..]), s.load(&shift[phase..])));
                }
            }
        );
    }

    pub(super) fn max_pool<S: Lanes, E: Element>(&self, s: S, team: &mut Team, out: &mut Self) {
        let (Shape { height, width, channels, .. }, values) = (self.shape, self.values::<E>());
        let shape = Shape { height: height.div_ceil(2), width: width.div_ceil(2), ..self.shape };
        // Repeating the edge cannot change a window's maximum.
        let around = |i: usize, len: usize| [(2 * i).max(1) - 1, 2 * i, (2 * i + 1).min(len - 1)];
        team.split_rows(out.reshape::<E>(shape), shape.width * channels, |first, rows| {
            vectorized!(
                s,
                for (row, out) in (first..).zip(rows.chunks_exact_mut(shape.width * channels)) {
                    let lines = around(row % shape.height, height).map(|y| (row / shape.height * height + y) * width);
                    for (x, out) in out.chunks_exact_mut(channels).enumerate() {
                        let columns = around(x, width);
                        for (at, out) in (0..).step_by(S::LANES).zip(out.chunks_mut(S::LANES)) {
                            let mut largest = s.splat(f32::NEG_INFINITY);
                            for i in 0..9 {
                                largest =
                                    s.max(largest, s.load(&values[(lines[i / 3] + columns[i % 3]) * channels + at..]));
                            }
                            s.store(out, largest);
                        }
                    }
                }
            );
        });
    }

    pub(super) fn mean_pool<S: Lanes, E: Element>(&self, s: S, out: &mut Matrix) {
        let Shape { images, height, width, channels } = self.shape;
        let (out, share) = (out.reshape(images, channels), ((height * width) as f32).recip());
        out.fill(0.0);
        vectorized!(
            s,
            for (i, pixel) in self.values::<E>().chunks_exact(channels).enumerate() {
                add_scaled(s, pixel, share, &mut out[i / (height * width) * channels..]);
            }
        );
    }

    pub(super) fn patch_tokens<S: Lanes, E: Element>(&self, s: S, positions: &Table, out: &mut Matrix) {
        let Shape { images, height, width, channels } = self.shape;
        let (tokens, patches, values) = (positions.len(), height * width, self.values::<E>());
        vectorized!(
            s,
            for (i, out) in out.reshape(images * tokens, channels).chunks_exact_mut(channels).enumerate() {
                positions.copy_row(s, i % tokens, out);
                if let Some(patch) = (i % tokens + patches).checked_sub(tokens) {
                    add_scaled(s, &values[(i / tokens * patches + patch) * channels..][..channels], 1.0, out);
                }
            }
        );
    }
}

#[inline(always)]
pub(super) fn add_scaled<S: Lanes, E: Element>(s: S, x: &[E], scale: f32, sum: &mut [f32]) {
    for (sum, x) in sum[..x.len()].chunks_mut(S::LANES).zip(x.chunks(S::LANES)) {
        s.store(sum, s.mul_add(s.load(x), s.splat(scale), s.load(sum)));
    }
}
