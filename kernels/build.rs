//! With the `cuda` feature, compiles the kernels for the A100, the H100 and, as PTX, whatever comes after.

use std::env;
use std::path::PathBuf;
use std::process::Command;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if env::var_os("CARGO_FEATURE_CUDA").is_none() {
        return;
    }
    println!("cargo::rerun-if-changed=src/cuda");
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets it")).join("kernels.fatbin");
    let status = Command::new("nvcc")
        .args(["--fatbin", "-std=c++17", "-O3", "--threads=0", "src/cuda/kernels.cu"])
        .args(["-gencode=arch=compute_80,code=sm_80", "-gencode=arch=compute_90,code=[sm_90,compute_90]", "-o"])
        .arg(out)
        .status()
        .expect("--features cuda needs nvcc on the PATH; see docs/gpu.md");
    assert!(status.success(), "nvcc could not compile the kernels");
}
