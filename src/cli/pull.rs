//! `forebay pull`.

use std::process::ExitCode;

use forebay::{Progress, Result};

use super::report::Reporter;

/// Download a model into the cache, for nodes with no network
#[derive(clap::Args)]
#[command(after_help = "\
It prints the folder that holds the model. HF_HOME, HF_TOKEN and HF_ENDPOINT are honoured.

Example:
  forebay pull microsoft/resnet-50")]
pub(super) struct Arguments {
    /// A Hugging Face name, or NAME@REVISION
    model: String,
}

impl Arguments {
    pub(super) fn run(self, reporter: &Reporter) -> Result<ExitCode> {
        let folder = forebay::pull(&self.model, &|download| reporter.show(Progress::Downloading(&download)))?;
        reporter.clear();
        super::print::line(&folder.to_string_lossy())?;
        Ok(ExitCode::SUCCESS)
    }
}
