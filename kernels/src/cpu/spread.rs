//! A rotation that spreads each value of a row over sixteen places, before the row is scaled to 8 bits.
//!
//! A transformer's rows have a few values many times larger than the rest, which would leave the rest only a few of
//! the 256 levels. Rotating a layer's inputs and its weights alike keeps their product, and cuts such a peak to a
//! quarter.

use super::simd::{Lanes, MAX_LANES};

/// The values that the second round mixes.
const RUN: usize = 4 * MAX_LANES;

/// Copies `row` through two rounds of 4 × 4 butterflies: among its quarters, then among those of each run.
/// A row that is not whole runs is copied as it is.
#[inline(always)]
pub(super) fn spread<S: Lanes>(s: S, row: &[f32], out: &mut [f32]) {
    if !row.len().is_multiple_of(RUN) {
        return out.copy_from_slice(row);
    }
    let (from, to) = (row.as_chunks::<MAX_LANES>().0, out[..row.len()].as_chunks_mut::<MAX_LANES>().0);
    let quarter = from.len() / 4;
    for first in 0..quarter {
        for at in (0..MAX_LANES).step_by(S::LANES) {
            let mut x = [s.zero(); 4];
            for i in 0..4 {
                x[i] = s.load(&from[first + i * quarter][at..]);
            }
            for (i, x) in butterfly(s, x).into_iter().enumerate() {
                s.store(&mut to[first + i * quarter][at..], x);
            }
        }
    }
    for run in to.as_chunks_mut::<4>().0 {
        for at in (0..MAX_LANES).step_by(S::LANES) {
            let mut x = [s.zero(); 4];
            for i in 0..4 {
                x[i] = s.load(&run[i][at..]);
            }
            for (i, x) in butterfly(s, x).into_iter().enumerate() {
                s.store(&mut run[i][at..], x);
            }
        }
    }
}

/// The reflection `I - J/2`. It is a Hadamard matrix, and unlike Sylvester's it does not pile the mean into one place.
#[inline(always)]
fn butterfly<S: Lanes>(s: S, [a, b, c, d]: [S::V; 4]) -> [S::V; 4] {
    let half = s.mul(s.add(s.add(a, b), s.add(c, d)), s.splat(0.5));
    [s.sub(a, half), s.sub(b, half), s.sub(c, half), s.sub(d, half)]
}
