//! 3 × 3 convolutions at f32 by Winograd's F(4 × 4, 3 × 3), with a quarter of the multiplications.
//!
//! Each 6 × 6 patch of the input becomes 36 points. Every point has a matrix product of its own over the channels, and
//! the 36 results become 4 × 4 outputs. The points of interpolation are 0, ±1, ±2 and infinity.

use candle_core::{DType, Device, Tensor};

use super::buffer::{Buffer, Disjoint};
use super::epilogue::{Output, Residual, multiply_into};
use super::pack::{Form, Packed};
use super::product::Rows;
use super::simd::{Lanes, vectorized};
use super::team::{Team, share};
use super::tile::Format;
use super::{Maps, Shape};
use crate::{Activation, ConvSpec, Result};

const POINTS: usize = 36;
/// The most patches that are transformed at once.
const BLOCK_PATCHES: usize = 64;

/// Whether Winograd's form is the faster. Its weights are four times the size, and wider layers, which come with small
/// maps, spend longer reading those than they save.
pub(super) fn pays(inputs: usize, outputs: usize, size: usize, spec: ConvSpec) -> bool {
    (size, spec.stride, spec.padding) == (3, 1, 1) && (16..=256).contains(&inputs.max(outputs))
}

/// Packs `weight` (outputs × inputs × 3 × 3) as one group of panels for each point.
pub(super) fn pack<S: Lanes>(s: S, weight: &Tensor) -> Result<Packed> {
    let axis: [[f32; 3]; 6] = [
        [1.0 / 4.0, 0.0, 0.0],
        [-1.0 / 6.0, -1.0 / 6.0, -1.0 / 6.0],
        [-1.0 / 6.0, 1.0 / 6.0, -1.0 / 6.0],
        [1.0 / 24.0, 1.0 / 12.0, 1.0 / 6.0],
        [1.0 / 24.0, -1.0 / 12.0, 1.0 / 6.0],
        [0.0, 0.0, 1.0],
    ];
    let both = (0..POINTS * 9).map(|i| axis[i / 9 / 6][i % 9 / 3] * axis[i / 9 % 6][i % 3]);
    let both = Tensor::from_iter(both, &Device::Cpu)?.reshape((POINTS, 9))?;
    let (outputs, inputs, ..) = weight.dims4()?;
    let points = both.matmul(&weight.to_dtype(DType::F32)?.reshape(((), 9))?.t()?)?.reshape(((), inputs))?;
    let columns = outputs.next_multiple_of(S::PANEL);
    let source = |i: usize| if i % columns < outputs { i / columns * outputs + i % columns } else { usize::MAX };
    Packed::new(s, Format::F32, &points, None, Form::Window(1), &Vec::from_iter((0..POINTS * columns).map(source)))
}

/// A block of patches before and after the products: patches × points × channels.
#[derive(Default)]
pub(super) struct Scratch {
    inputs: Buffer,
    outputs: Buffer,
    starts: Vec<usize>,
    zeros: Vec<f32>,
}

pub(super) struct Layer<'a> {
    pub(super) weights: &'a Packed,
    pub(super) bias: &'a [f32],
    pub(super) relu: bool,
}

impl Layer<'_> {
    pub(super) fn apply<S: Lanes>(
        &self,
        s: S,
        team: &mut Team,
        scratch: &mut Scratch,
        x: &Maps,
        residual: Option<&Maps>,
        out: &mut Maps,
    ) {
        let shape = Shape { channels: self.bias.len(), ..x.shape };
        let out = Disjoint::new(out.reshape::<f32>(shape));
        let patches = shape.images * shape.height.div_ceil(4) * shape.width.div_ceil(4);
        // The spare cache line keeps patches from falling on the same cache sets.
        let (point_pitch, width) = (x.shape.channels.next_multiple_of(S::LANES), self.weights.outputs + 16);
        let pitch = POINTS * point_pitch + 16;
        scratch.zeros.resize(x.shape.channels, 0.0);

        let blocks = patches.div_ceil(BLOCK_PATCHES);
        for block in (0..blocks).map(|block| share(patches, blocks, block)) {
            team.split_rows(scratch.inputs.reserve(block.len() * pitch), pitch, |first, points| {
                vectorized!(
                    s,
                    for (patch, points) in (block.start + first..).zip(points.chunks_exact_mut(pitch)) {
                        to_points(s, x, patch, &scratch.zeros, points, point_pitch);
                    }
                );
            });

            scratch.starts.clear();
            scratch.starts.extend((0..block.len()).map(|patch| patch * pitch * 4));
            let (bytes, starts) = (scratch.inputs.view(), &scratch.starts[..]);
            let rows = Rows { bytes, starts, segment_pitch: point_pitch * 4, groups: POINTS, scales: &[] };
            let values = scratch.outputs.reserve::<f32>(block.len() * width);
            let products = Output { values, width, residual: Residual::None, activation: Activation::None };
            multiply_into(s, team, rows, self.weights, products);

            let products = scratch.outputs.view::<f32>();
            team.split(block.len(), width, |patches| {
                vectorized!(
                    s,
                    for patch in patches {
                        self.to_pixels(
                            s,
                            &products[patch * width..][..width],
                            shape,
                            block.start + patch,
                            residual,
                            &out,
                        );
                    }
                );
            });
        }
    }

    #[inline(always)]
    fn to_pixels<S: Lanes>(
        &self,
        s: S,
        points: &[f32],
        shape: Shape,
        patch: usize,
        residual: Option<&Maps>,
        out: &Disjoint<'_, f32>,
    ) {
        let (corner, top, left) = locate(shape, patch);
        let (point_pitch, residual) = (self.weights.outputs / POINTS, residual.map(Maps::values::<f32>));
        for at in (0..shape.channels).step_by(S::LANES) {
            let mut columns = [[s.zero(); 6]; 4];
            for x in 0..6 {
                let mut column = [s.zero(); 6];
                for y in 0..6 {
                    column[y] = s.load(&points[(y * 6 + x) * point_pitch + at..][..S::LANES]);
                }
                for (y, value) in output_transform(s, column).into_iter().enumerate() {
                    columns[y][x] = value;
                }
            }
            let (bias, len) = (s.load(&self.bias[at..]), S::LANES.min(shape.channels - at));
            for (y, row) in columns.into_iter().enumerate() {
                for (x, value) in output_transform(s, row).into_iter().enumerate() {
                    if top + y < shape.height && left + x < shape.width {
                        let start = (corner + y * shape.width + x) * shape.channels + at;
                        let mut value = s.add(value, bias);
                        if let Some(residual) = residual {
                            value = s.add(value, s.load(&residual[start..]));
                        }
                        // SAFETY: each pixel belongs to one patch.
                        s.store(
                            unsafe { out.part(start, len) },
                            if self.relu { s.max(s.zero(), value) } else { value },
                        );
                    }
                }
            }
        }
    }
}

/// The number of a patch's first output pixel, and that pixel's row and column.
#[inline(always)]
fn locate(shape: Shape, patch: usize) -> (usize, usize, usize) {
    let (down, across) = (shape.height.div_ceil(4), shape.width.div_ceil(4));
    let (image, top, left) = (patch / across / down, patch / across % down * 4, patch % across * 4);
    ((image * shape.height + top) * shape.width + left, top, left)
}

#[inline(always)]
fn to_points<S: Lanes>(s: S, maps: &Maps, patch: usize, zeros: &[f32], points: &mut [f32], point_pitch: usize) {
    let (Shape { height, width, channels, .. }, values) = (maps.shape, maps.values::<f32>());
    let (corner, top, left) = locate(maps.shape, patch);
    let mut pixels = [zeros; POINTS];
    for (i, pixel) in pixels.iter_mut().enumerate() {
        let (y, x) = (i / 6, i % 6);
        if (1..=height).contains(&(top + y)) && (1..=width).contains(&(left + x)) {
            *pixel = &values[(corner + y * width + x - width - 1) * channels..][..channels];
        }
    }
    for at in (0..channels).step_by(S::LANES) {
        let mut columns = [[s.zero(); 6]; 6];
        for x in 0..6 {
            let mut column = [s.zero(); 6];
            for y in 0..6 {
                column[y] = s.load(&pixels[y * 6 + x][at..]);
            }
            for (y, value) in input_transform(s, column).into_iter().enumerate() {
                columns[y][x] = value;
            }
        }
        for (y, row) in columns.into_iter().enumerate() {
            for (x, value) in input_transform(s, row).into_iter().enumerate() {
                s.store(&mut points[(y * 6 + x) * point_pitch + at..][..S::LANES], value);
            }
        }
    }
}

#[inline(always)]
fn input_transform<S: Lanes>(s: S, d: [S::V; 6]) -> [S::V; 6] {
    let (even_1, odd_1) = (s.mul_add(d[2], s.splat(-4.0), d[4]), s.mul_add(d[1], s.splat(-4.0), d[3]));
    let (even_2, odd_2) = (s.sub(d[4], d[2]), s.sub(d[3], d[1]));
    [
        s.mul_add(s.sub(d[0], d[2]), s.splat(4.0), even_2),
        s.add(even_1, odd_1),
        s.sub(even_1, odd_1),
        s.mul_add(odd_2, s.splat(2.0), even_2),
        s.mul_add(odd_2, s.splat(-2.0), even_2),
        s.mul_add(odd_2, s.splat(-4.0), s.sub(d[5], d[3])),
    ]
}

#[inline(always)]
fn output_transform<S: Lanes>(s: S, m: [S::V; 6]) -> [S::V; 4] {
    let (even_1, odd_1) = (s.add(m[1], m[2]), s.sub(m[1], m[2]));
    let (even_2, odd_2) = (s.add(m[3], m[4]), s.sub(m[3], m[4]));
    [
        s.add(s.add(m[0], even_1), even_2),
        s.mul_add(odd_2, s.splat(2.0), odd_1),
        s.mul_add(even_2, s.splat(4.0), even_1),
        s.add(s.mul_add(odd_2, s.splat(8.0), odd_1), m[5]),
    ]
}
