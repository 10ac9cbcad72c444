//! Prints the CPU's peak in GFLOP/s at each precision, over all its cores, as JSON. An argument names the SIMD to use.

use forebay_kernels::{Backend, Cpu, Precision, Simd};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let simd =
        std::env::args().skip(1).find(|arg| !arg.starts_with("--")).map_or(Ok(Simd::best()), |name| name.parse())?;
    let mut figures = Vec::new();
    for precision in [Precision::F32, Precision::Bf16, Precision::Int8] {
        let mut cpu = Cpu::new(simd, precision)?.fork(std::thread::available_parallelism()?.get())?;
        let best = (0..8).map(|_| cpu.peak_operations()).fold(0.0, f64::max);
        figures.push(format!("\"{precision}\": {:.1}", best / 1e9));
    }
    println!("{{{}}}", figures.join(", "));
    Ok(())
}
