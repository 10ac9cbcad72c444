//! Compiles the CUDA kernels as C++ for the host. Where there is no C++ compiler, the tests that need them are skipped.

fn main() {
    println!("cargo::rustc-check-cfg=cfg(compiled)");
    println!("cargo::rerun-if-changed=src/shim.cpp");
    for entry in std::fs::read_dir("../src/cuda").expect("the kernels are beside the shim") {
        let path = entry.expect("the folder can be read").path();
        if path.extension().is_some_and(|extension| extension == "cu" || extension == "cuh") {
            println!("cargo::rerun-if-changed={}", path.display());
        }
    }
    let mut build = cc::Build::new();
    build.cpp(true).std("c++17").opt_level(1).debug(false).file("src/shim.cpp");
    let version = build.try_get_compiler().map(|compiler| compiler.to_command().arg("--version").output());
    if !cfg!(target_os = "linux") || !matches!(version, Ok(Ok(_))) {
        return;
    }
    // A misaligned vector load works on a CPU and faults on a GPU, so it is made to trap here too. Fortified longjmp
    // refuses to switch stacks.
    build.flags(["-fsanitize=alignment", "-fsanitize-undefined-trap-on-error", "-U_FORTIFY_SOURCE"]);
    build.flags(["-fno-strict-aliasing", "-Wno-unknown-pragmas"]).compile("shim");
    println!("cargo::rustc-cfg=compiled");
}
