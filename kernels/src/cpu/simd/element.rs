//! The types that activations are stored in.

use bytemuck::Pod;
use half::bf16;

use super::Lanes;

/// A number in memory that is an `f32` in a vector.
pub(in crate::cpu) trait Element: Pod + Send + Sync {
    /// # Safety
    /// `from` is valid for `S::LANES` values.
    unsafe fn read<S: Lanes>(s: S, from: *const Self) -> S::V;

    /// # Safety
    /// `to` is valid for `S::LANES` values.
    unsafe fn write<S: Lanes>(s: S, to: *mut Self, x: S::V);
}

macro_rules! element {
    ($type:ty, |$s:ident, $from:ident| $read:expr, $write:ident) => {
        impl Element for $type {
            #[inline(always)]
            unsafe fn read<S: Lanes>($s: S, $from: *const Self) -> S::V {
                // SAFETY: the caller vouches for the pointer.
                unsafe { $read }
            }

            #[inline(always)]
            unsafe fn write<S: Lanes>(s: S, to: *mut Self, x: S::V) {
                // SAFETY: the caller vouches for the pointer.
                unsafe { s.$write(to, x) }
            }
        }
    };
}

element!(f32, |s, from| s.read(from), write);
element!(bf16, |s, from| s.read_bf16(from), write_bf16);
element!(u8, |s, from| s.read_u8(from), write_u8);
