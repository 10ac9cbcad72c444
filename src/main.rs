//! The `forebay` command.

fn main() -> std::process::ExitCode {
    forebay::cli::run(std::env::args_os())
}
