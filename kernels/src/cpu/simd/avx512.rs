//! Sixteen lanes with AVX-512.

use std::arch::asm;
use std::arch::x86_64::*;
use std::mem::transmute;

use half::bf16;

use super::{Lanes, intrinsics};

/// Proof of AVX-512, and of its int8 and bfloat16 products where the flags say so.
#[derive(Clone, Copy)]
pub(in crate::cpu) struct Avx512<const VNNI: bool, const BF16: bool>(());

impl<const VNNI: bool, const BF16: bool> Avx512<VNNI, BF16> {
    pub(in crate::cpu) fn detect() -> Option<Self> {
        let found = is_x86_feature_detected!("avx512f")
            && is_x86_feature_detected!("avx512bw")
            && is_x86_feature_detected!("avx512dq")
            && is_x86_feature_detected!("avx512vl")
            && (!(VNNI || BF16) || is_x86_feature_detected!("avx512vnni"))
            && (!BF16 || is_x86_feature_detected!("avx512bf16"));
        found.then_some(Self(()))
    }
}

#[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl")]
fn with_base<R>(body: impl FnOnce() -> R) -> R {
    body()
}

#[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl,avx512vnni")]
fn with_vnni<R>(body: impl FnOnce() -> R) -> R {
    body()
}

#[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl,avx512vnni,avx512bf16")]
fn with_bf16<R>(body: impl FnOnce() -> R) -> R {
    body()
}

impl<const VNNI: bool, const BF16: bool> Lanes for Avx512<VNNI, BF16> {
    type V = __m512;
    const LANES: usize = 16;
    const TILE_VECTORS: usize = 4;
    const HAS_VNNI: bool = VNNI || BF16;
    const HAS_BF16: bool = BF16;

    #[inline(always)]
    fn vectorize<R>(self, body: impl FnOnce() -> R) -> R {
        // SAFETY: `detect` found these features.
        unsafe {
            if BF16 {
                with_bf16(body)
            } else if VNNI {
                with_vnni(body)
            } else {
                with_base(body)
            }
        }
    }

    intrinsics! {
        unsafe fn read(from: *const f32) -> __m512 = _mm512_loadu_ps(from);
        unsafe fn write(to: *mut f32, x: __m512) -> () = _mm512_storeu_ps(to, x);
        unsafe fn read_bf16(from: *const bf16) -> __m512 =
            _mm512_castsi512_ps(_mm512_slli_epi32::<16>(_mm512_cvtepu16_epi32(_mm256_loadu_si256(from.cast()))));
        unsafe fn write_bf16(to: *mut bf16, x: __m512) -> () = _mm256_storeu_si256(to.cast(), if BF16 {
            transmute::<__m256bh, __m256i>(_mm512_cvtneps_pbh(x))
        } else {
            let bits = _mm512_castps_si512(x);
            let odd = _mm512_and_si512(_mm512_srli_epi32::<16>(bits), _mm512_set1_epi32(1));
            let rounded = _mm512_add_epi32(bits, _mm512_add_epi32(odd, _mm512_set1_epi32(0x7fff)));
            _mm512_cvtepi32_epi16(_mm512_srli_epi32::<16>(rounded))
        });
        unsafe fn read_u8(from: *const u8) -> __m512 =
            _mm512_cvtepi32_ps(_mm512_cvtepu8_epi32(_mm_loadu_si128(from.cast())));
        unsafe fn write_u8(to: *mut u8, x: __m512) -> () =
            _mm_storeu_si128(to.cast(), _mm512_cvtusepi32_epi8(_mm512_cvtps_epi32(x)));
    }

    intrinsics! {
        fn splat(x: f32) -> __m512 = _mm512_set1_ps(x);
        fn add(a: __m512, b: __m512) -> __m512 = _mm512_add_ps(a, b);
        fn sub(a: __m512, b: __m512) -> __m512 = _mm512_sub_ps(a, b);
        fn mul(a: __m512, b: __m512) -> __m512 = _mm512_mul_ps(a, b);
        fn div(a: __m512, b: __m512) -> __m512 = _mm512_div_ps(a, b);
        fn mul_add(a: __m512, b: __m512, c: __m512) -> __m512 = _mm512_fmadd_ps(a, b, c);
        fn max(a: __m512, b: __m512) -> __m512 = _mm512_max_ps(a, b);
        fn min(a: __m512, b: __m512) -> __m512 = _mm512_min_ps(a, b);
        fn keep_bits(x: __m512, mask: u32) -> __m512 = _mm512_and_ps(x, _mm512_set1_ps(f32::from_bits(mask)));
        fn shift_left(x: __m512, bits: u32) -> __m512 =
            _mm512_castsi512_ps(_mm512_sll_epi32(_mm512_castps_si512(x), _mm_cvtsi32_si128(bits as i32)));
        fn int_to_float(x: __m512) -> __m512 = _mm512_cvtepi32_ps(_mm512_castps_si512(x));
        fn sum(x: __m512) -> f32 = _mm512_reduce_add_ps(x);
        fn largest(x: __m512) -> f32 = _mm512_reduce_max_ps(x);
        fn dot_bytes(a: __m512, b: __m512, sum: __m512) -> __m512 = {
            let (a, b, sum) = (_mm512_castps_si512(a), _mm512_castps_si512(b), _mm512_castps_si512(sum));
            _mm512_castsi512_ps(if Self::HAS_VNNI {
                _mm512_dpbusd_epi32(sum, a, b)
            } else {
                _mm512_add_epi32(sum, _mm512_madd_epi16(_mm512_maddubs_epi16(a, b), _mm512_set1_epi16(1)))
            })
        };
    }

    #[inline(always)]
    fn dot_bf16(self, a: __m512, b: __m512, sum: __m512) -> __m512 {
        if !BF16 {
            return self.dot_bf16_by_halves(a, b, sum);
        }
        // SAFETY: `detect` found the feature.
        unsafe { dot_pairs(a, b, sum) }
    }
}

/// `_mm512_dpbf16_ps`, kept in program order. LLVM moves the intrinsic below all of a tile's loads, and then spills.
#[inline]
#[target_feature(enable = "avx512f,avx512bf16")]
fn dot_pairs(a: __m512, b: __m512, mut sum: __m512) -> __m512 {
    // SAFETY: the instruction is enabled here, and touches only these registers.
    unsafe {
        asm!("vdpbf16ps {}, {}, {}", inout(zmm_reg) sum, in(zmm_reg) a, in(zmm_reg) b, options(nomem, nostack, preserves_flags));
    }
    sum
}
