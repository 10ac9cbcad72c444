//! Exponentials and activations on vectors. The polynomials are minimax fits, and NaN passes through.

use std::f32::consts::LOG2_E;

use super::Lanes;

#[inline(always)]
fn polynomial<S: Lanes, const N: usize>(s: S, x: S::V, highest_first: [f32; N]) -> S::V {
    let mut value = s.splat(highest_first[0]);
    for &coefficient in &highest_first[1..] {
        value = s.mul_add(value, x, s.splat(coefficient));
    }
    value
}

/// Two to the power `x`, for `x` up to 127, within 3e-7 of its value. It is exactly zero from -127 down.
#[inline(always)]
pub(in crate::cpu) fn exp2<S: Lanes>(s: S, x: S::V) -> S::V {
    exp2_by(s, x, [0.001_327_649, 0.009_675_549, 0.055_507_135, 0.240_221_2, 0.693_146_94, 1.0])
}

/// The same within 1e-4, for a result that is about to be rounded to bfloat16.
#[inline(always)]
pub(in crate::cpu) fn rough_exp2<S: Lanes>(s: S, x: S::V) -> S::V {
    exp2_by(s, x, [0.055_171_67, 0.242_611_12, 0.693_261, 0.999_928_1])
}

/// `fit` is two to the power of a number in `-0.5..=0.5`.
#[inline(always)]
fn exp2_by<S: Lanes, const N: usize>(s: S, x: S::V, fit: [f32; N]) -> S::V {
    // Adding this rounds to a whole number, and leaves that number's biased exponent in the low bits.
    let rounder = s.splat(12_582_912.0 + 127.0);
    let x = s.max(s.splat(-127.0), x);
    let rounded = s.add(x, rounder);
    s.mul(polynomial(s, s.sub(x, s.sub(rounded, rounder)), fit), s.shift_left(rounded, 23))
}

/// `x * Φ(x)`, within 1e-6, as `max(x, 0) - |x| * Φ(-|x|)`. The polynomial is `log2 Φ(-|x|)`, and keeps falling.
#[inline(always)]
pub(in crate::cpu) fn gelu<S: Lanes>(s: S, x: S::V) -> S::V {
    let size = s.keep_bits(x, 0x7fff_ffff);
    let log =
        polynomial(s, size, [-4.876_153e-4, 0.007_194_306, -0.052_131_51, -0.459_620_2, -1.150_982_3, -1.000_005_1]);
    s.sub(s.max(s.zero(), x), s.mul(size, exp2(s, log)))
}

/// `x * sigmoid(2u)`, which is `x * (1 + tanh(u)) / 2`, for `u = √(2 / π) * (x + 0.044715 * x³)`.
#[inline(always)]
pub(in crate::cpu) fn tanh_gelu<S: Lanes>(s: S, x: S::V) -> S::V {
    const SLOPE: f32 = -1.595_769 * LOG2_E;
    gated(s, x, polynomial(s, s.mul(x, x), [0.044_715 * SLOPE, SLOPE]))
}

/// `x * sigmoid(1.702 * x)`.
#[inline(always)]
pub(in crate::cpu) fn quick_gelu<S: Lanes>(s: S, x: S::V) -> S::V {
    gated(s, x, s.splat(-1.702 * LOG2_E))
}

/// `x * sigmoid(x)`.
#[inline(always)]
pub(in crate::cpu) fn silu<S: Lanes>(s: S, x: S::V) -> S::V {
    gated(s, x, s.splat(-LOG2_E))
}

/// `x / (1 + 2^(slope * x))`.
#[inline(always)]
fn gated<S: Lanes>(s: S, x: S::V, slope: S::V) -> S::V {
    let exponent = s.min(s.splat(127.0), s.mul(x, slope));
    s.div(x, s.add(s.splat(1.0), exp2(s, exponent)))
}
