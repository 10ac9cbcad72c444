//! Every op of every backend that this machine can run, against the reference at f32.

mod cases;
mod cuda;

use candle_core::Device;
use forebay_kernels::{Backend, Cpu, Precision, Reference, Simd};

use self::cases::{Bench, Outputs};

/// The largest error in any one value, as a share of the largest expected value.
fn tolerance(precision: Precision) -> f32 {
    match precision {
        // Sums in another order, polynomials for exp and GELU, and Winograd's transforms.
        Precision::F32 => 2e-5,
        // Each operand is off by up to 2^-8 of itself, and a case chains up to three layers.
        Precision::Bf16 => 0.015,
        // Each operand is off by up to 2^-8 of the largest in its row, or 2^-7 without VNNI. SwiGLU multiplies two
        // such results, and in the narrowest cases nothing averages out.
        Precision::Int8 => 0.08,
    }
}

/// Outputs that are indices must be equal.
fn compare(backend: &str, precision: Precision, found: &Outputs, expected: &Outputs) {
    assert_eq!(found.len(), expected.len());
    for ((name, found), (_, expected)) in found.iter().zip(expected) {
        assert_eq!(found.len(), expected.len(), "{backend}, {precision}: {name}");
        let exact = name.starts_with("choose") || name.starts_with("top_k ids");
        let largest = expected.iter().fold(0.0, |largest, x| x.abs().max(largest));
        let allowed = if exact { 0.0 } else { tolerance(precision) * largest };
        for (i, (found, expected)) in found.iter().zip(expected).enumerate() {
            assert!(
                (found - expected).abs() <= allowed,
                "{backend}, {precision}: {name}: value {i} is {found}, not {expected}"
            );
        }
    }
}

macro_rules! against_the_reference {
    ($($test:ident: $cases:ident,)*) => {$(
        #[test]
        fn $test() {
            let expected = Bench::run(Reference::new(Device::Cpu, Precision::F32).unwrap(), Bench::$cases);
            for (simd, threads) in Simd::available().zip([3, 1, 2].into_iter().cycle()) {
                for precision in [Precision::F32, Precision::Bf16, Precision::Int8] {
                    let backend = Cpu::new(simd, precision).unwrap().fork(threads).unwrap();
                    compare(&simd.to_string(), precision, &Bench::run(backend, Bench::$cases), &expected);
                }
            }
        }
    )*};
}

against_the_reference! {
    linear_layers_match_the_reference: linear,
    convolutions_match_the_reference: conv,
    pools_match_the_reference: pools,
    norms_and_selections_match_the_reference: rows,
    attention_matches_the_reference: attention,
    paged_attention_matches_the_reference: paged_attention,
    choices_match_the_reference: choices,
}
