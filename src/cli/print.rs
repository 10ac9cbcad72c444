//! What a command prints, other than rows.

use std::io::{self, Write};

use forebay::Result;
use forebay::io::printable;
use serde::Serialize;

/// Prints `value` as JSON, or else its `text`.
pub(super) fn show(as_json: bool, value: &impl Serialize, text: impl FnOnce() -> String) -> Result<()> {
    line(&if as_json { serde_json::to_string_pretty(value).expect("it is plain data") } else { printable(&text()) })
}

pub(super) fn line(text: &str) -> Result<()> {
    let written = writeln!(io::stdout(), "{}", text.trim_end());
    Ok(written.map_err(|cause| forebay::io::Error::Write { path: "standard output".into(), cause })?)
}
