//! Vectors of 32-bit lanes, over which every CPU kernel is written once.
//!
//! A value of a [`Lanes`] type proves that the CPU has its instructions. A kernel is an `#[inline(always)]` function
//! generic over `Lanes`; [`dispatch`] picks the type at run time, and [`vectorized`] compiles a body for it.

#[cfg(target_arch = "x86_64")]
pub(super) mod avx2;
#[cfg(target_arch = "x86_64")]
pub(super) mod avx512;
mod element;
mod math;
pub(super) mod portable;

use std::fmt;
use std::str::FromStr;

use half::bf16;
use serde::{Deserialize, Serialize};

pub(super) use element::Element;
pub(super) use math::{exp2, gelu, quick_gelu, rough_exp2, silu, tanh_gelu};

/// The most lanes that any vector has.
pub(super) const MAX_LANES: usize = 16;

/// A set of CPU instructions that the kernels can use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Simd {
    /// AVX-512 with int8 and bfloat16 products.
    Avx512Bf16,
    /// AVX-512 with int8 products.
    Avx512Vnni,
    /// AVX-512 (F, BW, DQ and VL).
    Avx512,
    /// AVX2 with int8 products.
    Avx2Vnni,
    /// AVX2 and FMA.
    Avx2,
    /// Plain Rust, which the compiler vectorises for the target.
    Portable,
}

impl Simd {
    const NAMES: [(Self, &str); 6] = [
        (Self::Avx512Bf16, "avx512-bf16"),
        (Self::Avx512Vnni, "avx512-vnni"),
        (Self::Avx512, "avx512"),
        (Self::Avx2Vnni, "avx2-vnni"),
        (Self::Avx2, "avx2"),
        (Self::Portable, "portable"),
    ];

    /// The sets that this CPU has, fastest first.
    pub fn available() -> impl Iterator<Item = Self> {
        Self::NAMES.into_iter().map(|(simd, _)| simd).filter(|&simd| detect!(simd, s => s.is_some(), false))
    }

    /// The fastest set that this CPU has.
    pub fn best() -> Self {
        Self::available().next().unwrap_or(Self::Portable)
    }

    /// Whether it multiplies bfloat16 in hardware.
    pub fn has_bf16(self) -> bool {
        self == Self::Avx512Bf16
    }
}

impl fmt::Display for Simd {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(Self::NAMES[*self as usize].1)
    }
}

impl FromStr for Simd {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let found = Self::NAMES.iter().find(|(_, name)| *name == text).map(|(simd, _)| *simd);
        found.ok_or_else(|| format!("expected one of {}", Self::NAMES.map(|(_, name)| name).join(", ")))
    }
}

/// Evaluates `$body` with `$s` bound to the `Option` of `$simd`'s [`Lanes`] value, or `$foreign` if the set belongs
/// to another architecture.
macro_rules! detect {
    ($simd:expr, $s:ident => $body:expr, $foreign:expr) => {
        $crate::cpu::simd::detect!(@arms $simd, $s, $body, $foreign,
            Avx512Bf16 avx512::Avx512<true, true>,
            Avx512Vnni avx512::Avx512<true, false>,
            Avx512 avx512::Avx512<false, false>,
            Avx2Vnni avx2::Avx2<true>,
            Avx2 avx2::Avx2<false>)
    };
    (@arms $simd:expr, $s:ident, $body:expr, $foreign:expr, $($set:ident $file:ident::$lanes:ident<$($flag:literal),*>),*) => {
        match $simd {
            $(#[cfg(target_arch = "x86_64")]
            $crate::Simd::$set => {
                let $s = $crate::cpu::simd::$file::$lanes::<$($flag),*>::detect();
                $body
            })*
            $crate::Simd::Portable => {
                let $s = Some($crate::cpu::simd::portable::Portable);
                $body
            }
            #[cfg(not(target_arch = "x86_64"))]
            _ => $foreign,
        }
    };
}

/// Evaluates `$body` with `$s` bound to the [`Lanes`] value of `$simd`, which the CPU must have.
macro_rules! dispatch {
    ($simd:expr, $s:ident => $body:expr) => {
        $crate::cpu::simd::detect!($simd, $s => {
            let $s = $s.expect("the backend checked its instruction set");
            $body
        }, unreachable!("the backend checked its instruction set"))
    };
}

/// Evaluates `$body` in a function that is compiled with the instructions of `$s`.
macro_rules! vectorized {
    ($s:expr, $body:expr) => {
        $s.vectorize(
            #[inline(always)]
            || $body,
        )
    };
}

pub(super) use {detect, dispatch, vectorized};

/// The operations on one instruction set's vectors. A lane is an `f32` unless an operation says otherwise.
pub(super) trait Lanes: Copy + Send + Sync {
    type V: Copy;
    /// The lanes in a vector.
    const LANES: usize;
    /// The vectors across a tile of a matrix product: 4 where there are 32 registers, and 2 where there are 16.
    const TILE_VECTORS: usize;
    /// The columns of a tile, and of a panel of packed weights.
    const PANEL: usize = Self::LANES * Self::TILE_VECTORS;
    /// Whether [`Self::dot_bytes`] is one instruction.
    const HAS_VNNI: bool = false;
    /// The largest `u8` that it takes. Without VNNI, pairs of products are summed in 16 bits.
    const LARGEST_BYTE: u8 = if Self::HAS_VNNI { 255 } else { 127 };
    /// Whether [`Self::dot_bf16`] is one instruction.
    const HAS_BF16: bool = false;

    /// Calls `body`, which should be inlined, with this set's instructions enabled.
    fn vectorize<R>(self, body: impl FnOnce() -> R) -> R;

    /// # Safety
    /// Here and in the next five, the pointer is valid for `LANES` values. It need not be aligned.
    unsafe fn read(self, from: *const f32) -> Self::V;
    /// # Safety
    /// See [`Self::read`].
    unsafe fn write(self, to: *mut f32, x: Self::V);
    /// # Safety
    /// See [`Self::read`].
    unsafe fn read_bf16(self, from: *const bf16) -> Self::V;
    /// Rounds to the nearest, and ties to even.
    ///
    /// # Safety
    /// See [`Self::read`].
    unsafe fn write_bf16(self, to: *mut bf16, x: Self::V);
    /// # Safety
    /// See [`Self::read`].
    unsafe fn read_u8(self, from: *const u8) -> Self::V;
    /// Rounds lanes that lie in `0..=255` to the nearest.
    ///
    /// # Safety
    /// See [`Self::read`].
    unsafe fn write_u8(self, to: *mut u8, x: Self::V);

    fn splat(self, x: f32) -> Self::V;
    fn add(self, a: Self::V, b: Self::V) -> Self::V;
    fn sub(self, a: Self::V, b: Self::V) -> Self::V;
    fn mul(self, a: Self::V, b: Self::V) -> Self::V;
    fn div(self, a: Self::V, b: Self::V) -> Self::V;
    /// `a * b + c`.
    fn mul_add(self, a: Self::V, b: Self::V, c: Self::V) -> Self::V;
    /// The larger, or `b` if either is NaN.
    fn max(self, a: Self::V, b: Self::V) -> Self::V;
    /// The smaller, or `b` if either is NaN.
    fn min(self, a: Self::V, b: Self::V) -> Self::V;
    /// Keeps the bits of each lane that `mask` has.
    fn keep_bits(self, x: Self::V, mask: u32) -> Self::V;
    /// Shifts the bits of each lane.
    fn shift_left(self, x: Self::V, bits: u32) -> Self::V;
    /// Converts lanes that hold `i32`s.
    fn int_to_float(self, x: Self::V) -> Self::V;
    fn sum(self, x: Self::V) -> f32;
    fn largest(self, x: Self::V) -> f32;

    /// Adds to each `i32` of `sum` the products of four `u8`s of `a` and four `i8`s of `b`, exactly.
    fn dot_bytes(self, a: Self::V, b: Self::V, sum: Self::V) -> Self::V;

    /// Adds to each lane of `sum` the products of two bfloat16s of `a` and two of `b`.
    #[inline(always)]
    fn dot_bf16(self, a: Self::V, b: Self::V, sum: Self::V) -> Self::V {
        self.dot_bf16_by_halves(a, b, sum)
    }

    #[inline(always)]
    fn dot_bf16_by_halves(self, a: Self::V, b: Self::V, sum: Self::V) -> Self::V {
        let sum = self.mul_add(self.half(a, 0), self.half(b, 0), sum);
        self.mul_add(self.half(a, 1), self.half(b, 1), sum)
    }

    /// The first or second bfloat16 of each lane, as an `f32`.
    #[inline(always)]
    fn half(self, pairs: Self::V, which: usize) -> Self::V {
        if which == 0 { self.shift_left(pairs, 16) } else { self.keep_bits(pairs, 0xffff_0000) }
    }

    #[inline(always)]
    fn zero(self) -> Self::V {
        self.splat(0.0)
    }

    /// The first `LANES` values of `from`, with zeros for any that it lacks.
    #[inline(always)]
    fn load<E: Element>(self, from: &[E]) -> Self::V {
        if from.len() >= Self::LANES {
            // SAFETY: the length was just checked.
            return unsafe { E::read(self, from.as_ptr()) };
        }
        // SAFETY: the array holds `MAX_LANES` values.
        unsafe { E::read(self, padded(from).as_ptr()) }
    }

    /// Writes as many lanes of `x` as `to` has room for.
    #[inline(always)]
    fn store<E: Element>(self, to: &mut [E], x: Self::V) {
        if to.len() >= Self::LANES {
            // SAFETY: the length was just checked.
            return unsafe { E::write(self, to.as_mut_ptr(), x) };
        }
        let mut all = [E::zeroed(); MAX_LANES];
        // SAFETY: the array holds `MAX_LANES` values.
        unsafe { E::write(self, all.as_mut_ptr(), x) };
        truncated(all, to);
    }

    /// `to = from * scale + shift`, in another element type.
    #[inline(always)]
    fn convert<A: Element, B: Element>(self, from: &[A], scale: f32, shift: f32, to: &mut [B]) {
        let (scale, shift) = (self.splat(scale), self.splat(shift));
        let (mut from, mut to) = (from.chunks_exact(Self::LANES), to[..from.len()].chunks_exact_mut(Self::LANES));
        for (from, to) in (&mut from).zip(&mut to) {
            self.store(to, self.mul_add(self.load(from), scale, shift));
        }
        if !from.remainder().is_empty() {
            self.store(to.into_remainder(), self.mul_add(self.load(from.remainder()), scale, shift));
        }
    }
}

#[cold]
fn padded<E: Element>(values: &[E]) -> [E; MAX_LANES] {
    let mut all = [E::zeroed(); MAX_LANES];
    all[..values.len()].copy_from_slice(values);
    all
}

#[cold]
fn truncated<E: Element>(all: [E; MAX_LANES], to: &mut [E]) {
    to.copy_from_slice(&all[..to.len()]);
}

/// Asks for the cache line at `address` to be brought near. Any address is allowed.
#[inline(always)]
pub(super) fn prefetch(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, and every x86-64 has it.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(address.cast());
    }
    let _ = address;
}

/// Defines [`Lanes`] methods that are each one expression of intrinsics.
#[cfg(target_arch = "x86_64")]
macro_rules! intrinsics {
    ($(fn $name:ident($($arg:ident: $type:ty),*) -> $result:ty = $body:expr;)*) => {$(
        #[inline(always)]
        fn $name(self, $($arg: $type),*) -> $result {
            // SAFETY: `self` proves that the CPU has these instructions, which touch no memory.
            unsafe { $body }
        }
    )*};
    ($(unsafe fn $name:ident($($arg:ident: $type:ty),*) -> $result:ty = $body:expr;)*) => {$(
        #[inline(always)]
        unsafe fn $name(self, $($arg: $type),*) -> $result {
            // SAFETY: `self` proves that the CPU has these instructions, and the caller vouches for the pointer.
            unsafe { $body }
        }
    )*};
}

#[cfg(target_arch = "x86_64")]
use intrinsics;
