//! The `forebay` command.

/// Readers and operators free on one thread what another allocated, which is slow with the system's allocator.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    forebay::cli::run(std::env::args_os())
}
