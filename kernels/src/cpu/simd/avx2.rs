//! Eight lanes with AVX2 and FMA.

use std::arch::x86_64::*;

use half::bf16;

use super::{Lanes, intrinsics};

/// Proof of AVX2 and FMA, and of AVX-VNNI where the flag says so.
#[derive(Clone, Copy)]
pub(in crate::cpu) struct Avx2<const VNNI: bool>(());

impl<const VNNI: bool> Avx2<VNNI> {
    pub(in crate::cpu) fn detect() -> Option<Self> {
        let found = is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("fma")
            && (!VNNI || is_x86_feature_detected!("avxvnni"));
        found.then_some(Self(()))
    }
}

#[target_feature(enable = "avx2,fma")]
fn with_base<R>(body: impl FnOnce() -> R) -> R {
    body()
}

#[target_feature(enable = "avx2,fma,avxvnni")]
fn with_vnni<R>(body: impl FnOnce() -> R) -> R {
    body()
}

/// Narrows eight `i32`s to `u16`s.
#[inline]
#[target_feature(enable = "avx2")]
fn narrow(x: __m256i) -> __m128i {
    _mm_packus_epi32(_mm256_castsi256_si128(x), _mm256_extracti128_si256::<1>(x))
}

/// Folds the lanes of `$x` with the four-lane intrinsic `$op`.
macro_rules! fold {
    ($x:expr, $op:ident) => {{
        let four = $op(_mm256_castps256_ps128($x), _mm256_extractf128_ps::<1>($x));
        let two = $op(four, _mm_movehl_ps(four, four));
        _mm_cvtss_f32($op(two, _mm_movehdup_ps(two)))
    }};
}

impl<const VNNI: bool> Lanes for Avx2<VNNI> {
    type V = __m256;
    const LANES: usize = 8;
    const TILE_VECTORS: usize = 2;
    const HAS_VNNI: bool = VNNI;

    #[inline(always)]
    fn vectorize<R>(self, body: impl FnOnce() -> R) -> R {
        // SAFETY: `detect` found these features.
        unsafe { if VNNI { with_vnni(body) } else { with_base(body) } }
    }

    intrinsics! {
        unsafe fn read(from: *const f32) -> __m256 = _mm256_loadu_ps(from);
        unsafe fn write(to: *mut f32, x: __m256) -> () = _mm256_storeu_ps(to, x);
        unsafe fn read_bf16(from: *const bf16) -> __m256 =
            _mm256_castsi256_ps(_mm256_slli_epi32::<16>(_mm256_cvtepu16_epi32(_mm_loadu_si128(from.cast()))));
        unsafe fn write_bf16(to: *mut bf16, x: __m256) -> () = {
            let bits = _mm256_castps_si256(x);
            let odd = _mm256_and_si256(_mm256_srli_epi32::<16>(bits), _mm256_set1_epi32(1));
            let rounded = _mm256_add_epi32(bits, _mm256_add_epi32(odd, _mm256_set1_epi32(0x7fff)));
            _mm_storeu_si128(to.cast(), narrow(_mm256_srli_epi32::<16>(rounded)));
        };
        unsafe fn read_u8(from: *const u8) -> __m256 =
            _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_loadu_si64(from)));
        unsafe fn write_u8(to: *mut u8, x: __m256) -> () = {
            let words = narrow(_mm256_cvtps_epi32(x));
            _mm_storeu_si64(to, _mm_packus_epi16(words, words));
        };
    }

    intrinsics! {
        fn splat(x: f32) -> __m256 = _mm256_set1_ps(x);
        fn add(a: __m256, b: __m256) -> __m256 = _mm256_add_ps(a, b);
        fn sub(a: __m256, b: __m256) -> __m256 = _mm256_sub_ps(a, b);
        fn mul(a: __m256, b: __m256) -> __m256 = _mm256_mul_ps(a, b);
        fn div(a: __m256, b: __m256) -> __m256 = _mm256_div_ps(a, b);
        fn mul_add(a: __m256, b: __m256, c: __m256) -> __m256 = _mm256_fmadd_ps(a, b, c);
        fn max(a: __m256, b: __m256) -> __m256 = _mm256_max_ps(a, b);
        fn min(a: __m256, b: __m256) -> __m256 = _mm256_min_ps(a, b);
        fn keep_bits(x: __m256, mask: u32) -> __m256 = _mm256_and_ps(x, _mm256_set1_ps(f32::from_bits(mask)));
        fn shift_left(x: __m256, bits: u32) -> __m256 =
            _mm256_castsi256_ps(_mm256_sll_epi32(_mm256_castps_si256(x), _mm_cvtsi32_si128(bits as i32)));
        fn int_to_float(x: __m256) -> __m256 = _mm256_cvtepi32_ps(_mm256_castps_si256(x));
        fn sum(x: __m256) -> f32 = fold!(x, _mm_add_ps);
        fn largest(x: __m256) -> f32 = fold!(x, _mm_max_ps);
        fn dot_bytes(a: __m256, b: __m256, sum: __m256) -> __m256 = {
            let (a, b, sum) = (_mm256_castps_si256(a), _mm256_castps_si256(b), _mm256_castps_si256(sum));
            _mm256_castsi256_ps(if VNNI {
                _mm256_dpbusd_avx_epi32(sum, a, b)
            } else {
                _mm256_add_epi32(sum, _mm256_madd_epi16(_mm256_maddubs_epi16(a, b), _mm256_set1_epi16(1)))
            })
        };
    }
}
