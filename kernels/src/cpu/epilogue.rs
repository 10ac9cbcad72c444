//! What becomes of a product's finished tiles: the residual, the activation and the store, in one pass.

use super::buffer::Disjoint;
use super::pack::Packed;
use super::product::{Finished, Rows, Sink, multiply};
use super::simd::{Element, Lanes, gelu, quick_gelu, silu, tanh_gelu, vectorized};
use super::team::Team;
use crate::Activation;

/// What is added to a product before its activation.
#[derive(Clone, Copy)]
pub(super) enum Residual<'a, E> {
    None,
    /// What the output holds already.
    Output,
    /// Values shaped like the output.
    Other(&'a [E]),
}

/// Where a product goes.
pub(super) struct Output<'a, E> {
    /// Rows × `width`.
    pub(super) values: &'a mut [E],
    pub(super) width: usize,
    pub(super) residual: Residual<'a, E>,
    /// For SwiGLU, the weights' vectors of columns are gates and values by turns.
    pub(super) activation: Activation,
}

/// `out = activation(rows · weights + bias + residual)`.
pub(super) fn multiply_into<S: Lanes, E: Element>(
    s: S,
    team: &mut Team,
    rows: Rows<'_>,
    weights: &Packed,
    out: Output<'_, E>,
) {
    let Output { width, residual, activation, .. } = out;
    let addresses =
        [out.values.as_ptr().addr(), if let Residual::Other(other) = residual { other.as_ptr().addr() } else { 0 }];
    let touched = &addresses[..1 + usize::from(matches!(residual, Residual::Other(_)))];
    let values = Disjoint::new(out.values);
    // The activation is a constant in each sink, and so is the number of columns in all but the last panel.
    macro_rules! finish_with {
        ($columns:expr, $activation:expr) => {{
            let take = &|tile: Finished<'_>| {
                let (first, out) = (tile.first_column / (S::PANEL / $columns), (&values, width));
                vectorized!(
                    s,
                    match width - first {
                        left if left >= $columns => finish(s, &tile, first, $columns, out, residual, $activation),
                        left => finish(s, &tile, first, left, out, residual, $activation),
                    }
                )
            };
            let (row_bytes, panel_bytes) = (width * size_of::<E>(), $columns * size_of::<E>());
            multiply(s, team, rows, weights, Sink { take, touched, row_bytes, panel_bytes })
        }};
    }
    match activation {
        Activation::None => finish_with!(S::PANEL, Activation::None),
        Activation::Relu => finish_with!(S::PANEL, Activation::Relu),
        Activation::Gelu => finish_with!(S::PANEL, Activation::Gelu),
        Activation::TanhGelu => finish_with!(S::PANEL, Activation::TanhGelu),
        Activation::QuickGelu => finish_with!(S::PANEL, Activation::QuickGelu),
        Activation::SwiGlu => finish_with!(S::PANEL / 2, Activation::SwiGlu),
    }
}

#[inline(always)]
fn finish<S: Lanes, E: Element>(
    s: S,
    tile: &Finished<'_>,
    first_column: usize,
    columns: usize,
    (values, width): (&Disjoint<'_, E>, usize),
    residual: Residual<'_, E>,
    activation: Activation,
) {
    for (row, sums) in (tile.first_row..).zip(tile.sums.chunks_exact(S::PANEL)) {
        let start = row * width + first_column;
        // SAFETY: a product hands out each tile once, and `columns` ends within this row and this tile.
        let out = unsafe { values.part(start, columns) };
        let other = if let Residual::Other(other) = residual { &other[start..][..columns] } else { &[] };
        for at in (0..columns.div_ceil(S::LANES)).map(|vector| vector * S::LANES) {
            let value = if activation == Activation::SwiGlu {
                s.mul(silu(s, s.load(&sums[2 * at..])), s.load(&sums[2 * at + S::LANES..]))
            } else {
                let sum = s.load(&sums[at..]);
                let sum = match residual {
                    Residual::None => sum,
                    Residual::Output => s.add(sum, s.load(&out[at..])),
                    Residual::Other(_) => s.add(sum, s.load(&other[at..])),
                };
                match activation {
                    Activation::Relu => s.max(s.zero(), sum),
                    Activation::Gelu => gelu(s, sum),
                    Activation::TanhGelu => tanh_gelu(s, sum),
                    Activation::QuickGelu => quick_gelu(s, sum),
                    _ => sum,
                }
            };
            s.store(&mut out[at..], value);
        }
    }
}
