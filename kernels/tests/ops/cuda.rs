//! The CUDA backend: on the host shim always, and on a GPU where this build finds one.

use candle_core::{DType, Device, Tensor};
use forebay_kernels::cuda::{Cuda, Limits};
use forebay_kernels::{
    Activation, Backend, Choice, Error, Heads, Penalty, Pick, Precision, Reference, Result, Workload,
};
use forebay_shim::{SMALL, Shim};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::cases::{Bench, Outputs};
use crate::compare;

const PRECISIONS: [Precision; 2] = [Precision::F32, Precision::Bf16];
const HEADS: Heads = Heads { query: 4, key_value: 2, dim: 16 };
const WORKLOADS: [Workload; 4] =
    [Workload::Convolutions, Workload::Encoder(HEADS), Workload::Decoder(HEADS), Workload::TextEncoder(HEADS)];

fn reference() -> Reference {
    Reference::new(Device::Cpu, Precision::F32).unwrap()
}

fn every_case<B: Backend>(backend: B) -> Outputs {
    Bench::run(backend, |bench| {
        let cases = [Bench::linear, Bench::conv, Bench::pools, Bench::rows, Bench::attention, Bench::paged_attention];
        cases.into_iter().chain([Bench::choices as fn(&mut _) -> _]).try_for_each(|cases| cases(bench.reseed()))
    })
}

#[test]
fn every_kernel_runs_on_the_host_and_matches_the_reference() {
    let Some(gpu) = Shim::new() else { return };
    let expected = every_case(reference());
    std::thread::scope(|scope| {
        for precision in PRECISIONS {
            let (gpu, expected) = (&gpu, &expected);
            scope.spawn(move || {
                compare("shim", precision, &every_case(gpu.backend(precision, SMALL)), expected);
                WORKLOADS.into_iter().for_each(|workload| gpu.backend(precision, SMALL).check(workload).unwrap());
            });
        }
    });
    // Photos have a test among the models', and a decoder's logits are bfloat16 only after a head with a bias,
    // as in the test of sampling.
    let elsewhere = ["resize_", "gelu_bf16", "choose_bf16", "penalise_bf16", "forbid_bf16", "log_probability_bf16"];
    let unused = gpu.unused_kernels().into_iter().filter(|name| !elsewhere.iter().any(|start| name.starts_with(start)));
    assert_eq!(Vec::from_iter(unused), [""; 0]);
    assert_eq!(gpu.state().used, 0);
}

#[test]
fn ops_that_cudnn_declines_still_match_the_reference() {
    let Some(gpu) = Shim::new() else { return };
    gpu.state().lacks_cudnn = true;
    WORKLOADS.into_iter().for_each(|workload| gpu.backend(Precision::Bf16, SMALL).check(workload).unwrap());
    assert!(["unfold_bf16_8", "attend_narrow_bf16_8"].iter().all(|&name| gpu.state().launched.contains(name)));
}

#[test]
fn the_start_up_check_names_the_op_that_is_wrong() {
    for (kernel, workload, op) in [
        ("swiglu", WORKLOADS[2], "linear with SwiGLU"),
        ("max_pool", WORKLOADS[0], "max_pool"),
        ("forbid", WORKLOADS[2], "the ids of choose with masks"),
        ("log_probability", WORKLOADS[2], "the scores of choose"),
        ("mean_rows", WORKLOADS[3], "mean_rows"),
        ("rotate_and_store", WORKLOADS[2], "paged_attention"),
    ] {
        let Some(gpu) = Shim::new() else { return };
        gpu.state().broken_kernel = Some(kernel);
        let message = gpu.backend(Precision::Bf16, Limits::default()).check(workload).unwrap_err().to_string();
        assert!(message.contains(&format!("{op} gave")) && message.contains("--backend reference"), "{message}");
    }
}

/// Rows of `table`, through a layer that swaps their two columns.
fn swapper(backend: &Cuda, rows: u32) -> impl FnMut(&mut Cuda, &[u32]) -> Result<Vec<f32>> + use<> {
    let table = Tensor::arange(0.0, 2.0 * rows as f32, &Device::Cpu).unwrap().reshape(((), 2)).unwrap();
    let swap = Tensor::new(&[[0.0f32, 1.0], [1.0, 0.0]], &Device::Cpu).unwrap();
    let (table, layer) = (backend.pack_table(&table).unwrap(), backend.pack_linear(&swap, None, Activation::None));
    let (layer, (mut indices, mut x, mut out)) = (layer.unwrap(), Default::default());
    move |backend, rows| {
        backend.load_indices(rows, &mut indices)?;
        backend.embed(&table, &indices, &mut x)?;
        backend.linear(&x, &layer, &mut out)?;
        backend.read(&out)
    }
}

#[test]
fn passes_of_like_size_share_a_graph_and_keep_their_own_data() {
    let Some(gpu) = Shim::new() else { return };
    let mut backend = gpu.backend(Precision::F32, SMALL);
    let mut swap = swapper(&backend, 100);
    for count in 40..50 {
        let expected = Vec::from_iter((count..2 * count).flat_map(|row| [2.0 * row as f32 + 1.0, 2.0 * row as f32]));
        assert_eq!(swap(&mut backend, &Vec::from_iter(count..2 * count)).unwrap(), expected);
    }
    assert_eq!(gpu.state().replays, 9);
}

#[test]
fn an_op_that_ran_out_of_memory_can_be_tried_again() {
    let Some(gpu) = Shim::new() else { return };
    gpu.state().capacity = 4000;
    let mut backend = gpu.backend(Precision::F32, SMALL);
    let mut swap = swapper(&backend, 4);
    assert!(matches!(swap(&mut backend, &[1; 256]), Err(Error::OutOfMemory)));
    assert_eq!(swap(&mut backend, &[3, 0]).unwrap(), [7.0, 6.0, 1.0, 0.0]);
}

/// The tokens that `picks` take from `logits`, which a head adds as its bias, with a penalty on every third.
fn choose<B: Backend>(mut backend: B, logits: &[f32], picks: &[Pick]) -> Result<Vec<u32>> {
    let zeros = |rows| Tensor::zeros((rows, 1), DType::F32, &Device::Cpu).unwrap();
    let bias = Tensor::new(logits, &Device::Cpu)?;
    let (table, head) =
        (backend.pack_table(&zeros(1))?, backend.pack_linear(&zeros(logits.len()), Some(&bias), Activation::None)?);
    let (mut rows, mut x) = Default::default();
    backend.load_indices(&vec![0; picks.len()], &mut rows)?;
    backend.embed(&table, &rows, &mut x)?;
    let seen = vec![(0..logits.len() as u32).step_by(3).collect(); picks.len()];
    let choice = Choice { picks: picks.into(), penalty: Some(Penalty { factor: 2.0, seen }), ..Choice::default() };
    Ok(backend.choose(&x, &head, &choice)?.tokens)
}

#[test]
fn sampling_takes_the_references_tokens_from_close_and_tied_logits() {
    let Some(gpu) = Shim::new() else { return };
    let mut rng = StdRng::seed_from_u64(3);
    for (width, precision) in
        [1, 7, 520, 1031].into_iter().flat_map(|width| PRECISIONS.map(|precision| (width, precision)))
    {
        let logits = Vec::from_iter((0..width).map(|_| f32::from(rng.random_range(-60..60i8)) / 8.0));
        let picks = [0.0, 0.3, 0.5, 0.8, 0.9, 0.99, 1.0, 1.0].map(|top_p| Pick::Sample {
            temperature: rng.random_range(0.2..2.0),
            top_p,
            draw: rng.random(),
        });
        let found = choose(gpu.backend(precision, SMALL), &logits, &picks).unwrap();
        assert_eq!(found, choose(reference(), &logits, &picks).unwrap(), "{width} logits");
    }
}

#[test]
fn logits_that_are_not_numbers_are_an_error() {
    let Some(gpu) = Shim::new() else { return };
    for logits in [[0.0, f32::NAN], [-f32::NAN, 1.0], [f32::INFINITY, 0.0], [f32::NEG_INFINITY; 2]] {
        let chosen = choose(gpu.backend(Precision::F32, SMALL), &logits, &[Pick::Greedy]);
        assert!(matches!(chosen, Err(Error::NotANumber)), "{logits:?}");
    }
}

#[cfg(feature = "cuda")]
#[test]
fn every_op_on_a_gpu_matches_the_reference() {
    use std::io::Write;
    if forebay_kernels::gpu_count().unwrap() == 0 {
        // The harness hides what `eprintln!` writes in a passing test.
        return std::io::stderr().write_all(b"SKIPPED: there is no GPU\n").unwrap();
    }
    let expected = every_case(reference());
    for (precision, limits) in PRECISIONS.into_iter().flat_map(|p| [(p, SMALL), (p, Limits::default())]) {
        compare("GPU", precision, &every_case(Cuda::new(0, precision, limits).unwrap()), &expected);
        WORKLOADS.into_iter().for_each(|workload| Cuda::new(0, precision, limits).unwrap().check(workload).unwrap());
    }
}
