//! `forebay pull`.

use std::process::ExitCode;
use std::sync::Arc;

use forebay::{Result, RunOptions};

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
    pub(super) fn run(self, reporter: &Arc<Reporter>) -> Result<ExitCode> {
        let options = RunOptions { observer: Some(reporter.observer()), ..RunOptions::default() };
        let folder = forebay::pull(&self.model, &options)?;
        reporter.clear();
        super::print::line(&folder.to_string_lossy())?;
        Ok(ExitCode::SUCCESS)
    }
}
