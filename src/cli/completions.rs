//! `forebay completions`.

use std::process::ExitCode;

use clap::CommandFactory;
use clap_complete::Shell;
use forebay::Result;

use super::Cli;

/// Print the script that has a shell complete commands and flags
#[derive(clap::Args)]
#[command(after_help = "\
Put the line for your shell in its start-up file. zsh needs compinit before it.

Examples:
  source <(forebay completions bash)
  source <(forebay completions zsh)
  forebay completions fish | source")]
pub(super) struct Arguments {
    /// The shell that will read the script
    shell: Shell,
}

impl Arguments {
    pub(super) fn run(self) -> Result<ExitCode> {
        // clap_complete panics if it cannot write, as when the reader of a pipe has left.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::command(), "forebay", &mut script);
        super::print::line(&String::from_utf8_lossy(&script))?;
        Ok(ExitCode::SUCCESS)
    }
}
