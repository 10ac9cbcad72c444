//! Eight lanes in plain Rust, for ARM and for x86 without AVX2.

use std::array::from_fn;

use half::bf16;

use super::Lanes;

type Vector = [f32; 8];

#[derive(Clone, Copy)]
pub(in crate::cpu) struct Portable;

/// Defines methods that work lane by lane, with `$i` as the lane.
macro_rules! by_lane {
    ($i:ident; $(fn $name:ident($($arg:ident: $type:ty),*) = $lane:expr;)*) => {$(
        #[inline(always)]
        fn $name(self, $($arg: $type),*) -> Vector {
            from_fn(#[inline(always)] |$i| $lane)
        }
    )*};
}

/// Defines the read and the write of one element type.
macro_rules! access {
    ($type:ty, $read:ident = $widen:expr, $write:ident = $narrow:expr) => {
        #[inline(always)]
        unsafe fn $read(self, from: *const $type) -> Vector {
            // SAFETY: the caller vouches for eight values.
            unsafe { from.cast::<[$type; 8]>().read_unaligned() }.map($widen)
        }

        #[inline(always)]
        unsafe fn $write(self, to: *mut $type, x: Vector) {
            // SAFETY: the caller vouches for eight values.
            unsafe { to.cast::<[$type; 8]>().write_unaligned(x.map($narrow)) }
        }
    };
}

impl Lanes for Portable {
    type V = Vector;
    const LANES: usize = 8;
    const TILE_VECTORS: usize = 2;

    #[inline(always)]
    fn vectorize<R>(self, body: impl FnOnce() -> R) -> R {
        body()
    }

    access!(f32, read = |x| x, write = |x| x);
    access!(bf16, read_bf16 = |x| f32::from_bits(u32::from(x.to_bits()) << 16), write_bf16 = bf16::from_f32);
    access!(u8, read_u8 = f32::from, write_u8 = |x| (x + 0.5) as u8);

    by_lane! { i;
        fn add(a: Vector, b: Vector) = a[i] + b[i];
        fn sub(a: Vector, b: Vector) = a[i] - b[i];
        fn mul(a: Vector, b: Vector) = a[i] * b[i];
        fn div(a: Vector, b: Vector) = a[i] / b[i];
        // Where the target has no fused instruction, `mul_add` is a slow library call.
        fn mul_add(a: Vector, b: Vector, c: Vector) =
            if cfg!(target_arch = "aarch64") { a[i].mul_add(b[i], c[i]) } else { a[i] * b[i] + c[i] };
        fn max(a: Vector, b: Vector) = if a[i] > b[i] { a[i] } else { b[i] };
        fn min(a: Vector, b: Vector) = if a[i] < b[i] { a[i] } else { b[i] };
        fn keep_bits(x: Vector, mask: u32) = f32::from_bits(x[i].to_bits() & mask);
        fn shift_left(x: Vector, bits: u32) = f32::from_bits(x[i].to_bits() << bits);
        fn int_to_float(x: Vector) = x[i].to_bits() as i32 as f32;
        fn dot_bytes(a: Vector, b: Vector, sum: Vector) = {
            let (a, b) = (a[i].to_le_bytes(), b[i].to_le_bytes());
            let product: i32 = (0..4).map(|k| i32::from(a[k]) * i32::from(b[k] as i8)).sum();
            f32::from_bits(sum[i].to_bits().wrapping_add_signed(product))
        };
    }

    #[inline(always)]
    fn splat(self, x: f32) -> Vector {
        [x; 8]
    }

    #[inline(always)]
    fn sum(self, x: Vector) -> f32 {
        x.into_iter().sum()
    }

    #[inline(always)]
    fn largest(self, x: Vector) -> f32 {
        x.into_iter().fold(f32::NEG_INFINITY, f32::max)
    }
}
