//! The most arithmetic that this CPU can do: multiply-adds on registers alone, on every thread.

use std::hint::black_box;
use std::time::Instant;

use super::simd::{Lanes, dispatch, vectorized};
use super::tile::{Format, TILE_ROWS};
use super::{Cpu, Precision};

/// Enough for a twentieth of a second or so.
const ROUNDS: usize = 10_000_000;

impl Cpu {
    /// Measures the operations per second that this backend's threads reach at its precision. A multiply-add is two.
    pub fn peak_operations(&mut self) -> f64 {
        let format = match self.precision {
            Precision::Bf16 if self.simd.has_bf16() => Format::Bf16,
            Precision::F32 | Precision::Bf16 => Format::F32,
            Precision::Int8 => Format::Int8,
        };
        let (threads, start) = (self.team.threads(), Instant::now());
        let columns = dispatch!(self.simd, s => {
                   self.team.run(threads, &|_| match format {
                       Format::Bf16 => vectorized!(s, spin(s, Format::Bf16)),
                       Format::Int8 => vectorized!(s, spin(s, Format::Int8)),
                       Format::F32 | Format::Widened => vectorized!(s, spin(s, Format::F32)),
                   });
                   columns(s)
        });
        (2 * format.per_word() * columns * TILE_ROWS * ROUNDS * threads) as f64 / start.elapsed().as_secs_f64()
    }
}

fn columns<S: Lanes>(_: S) -> usize {
    S::PANEL
}

#[inline(always)]
fn spin<S: Lanes>(s: S, format: Format) {
    let (factor, mut sums) = (black_box(s.splat(0.5)), black_box([s.splat(1.0); 4 * TILE_ROWS]));
    for _ in 0..ROUNDS {
        for sum in &mut sums[..S::TILE_VECTORS * TILE_ROWS] {
            // Each sum is also an operand, so that no part of the work can be lifted out of the loop.
            *sum = match format {
                Format::Bf16 => s.dot_bf16(*sum, factor, *sum),
                Format::Int8 => s.dot_bytes(*sum, factor, *sum),
                Format::F32 | Format::Widened => s.mul_add(*sum, factor, factor),
            };
        }
    }
    let results = sums;
    black_box(results);
}
