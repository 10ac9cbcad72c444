//! The `HF_*` environment variables, read as Python's huggingface_hub reads them.

use std::path::PathBuf;
use std::time::Duration;

/// A mirror may fetch a whole file before it sends the first byte, so users can only raise this.
const LEAST_TIMEOUT_SECONDS: u64 = 30;

pub(super) struct Settings {
    pub(super) cache: PathBuf,
    /// Without a trailing slash.
    pub(super) endpoint: String,
    pub(super) token: Option<String>,
    pub(super) offline: bool,
    /// How long the hub may stay silent.
    pub(super) timeout: Duration,
    /// The wait before the first retry. Each later wait is twice as long.
    pub(super) backoff: Duration,
}

impl Settings {
    pub(super) fn from_env() -> Self {
        Self::from_vars(|name| std::env::var(name).ok())
    }

    pub(super) fn from_vars(vars: impl Fn(&str) -> Option<String>) -> Self {
        let var = |name: &str| vars(name).filter(|value| !value.trim().is_empty());
        let user = std::env::home_dir().unwrap_or_default();
        let path = |name: &str| var(name).map(|path| path.strip_prefix("~/").map_or((&path).into(), |p| user.join(p)));
        let home = path("HF_HOME")
            .unwrap_or_else(|| path("XDG_CACHE_HOME").unwrap_or_else(|| user.join(".cache")).join("huggingface"));
        let token_file = path("HF_TOKEN_PATH").unwrap_or_else(|| home.join("token"));
        let token = var("HF_TOKEN").or_else(|| std::fs::read_to_string(token_file).ok());
        let is_on = |value: String| ["1", "on", "yes", "true"].contains(&value.trim().to_lowercase().as_str());
        let timeout = var("HF_HUB_DOWNLOAD_TIMEOUT").and_then(|seconds| seconds.parse().ok()).unwrap_or(0);
        Self {
            cache: path("HF_HUB_CACHE").unwrap_or_else(|| home.join("hub")),
            endpoint: var("HF_ENDPOINT").as_deref().unwrap_or("https://huggingface.co").trim_end_matches('/').into(),
            token: token.map(|token| token.trim().to_owned()).filter(|token| !token.is_empty()),
            offline: var("HF_HUB_OFFLINE").or_else(|| var("TRANSFORMERS_OFFLINE")).is_some_and(is_on),
            timeout: Duration::from_secs(timeout.max(LEAST_TIMEOUT_SECONDS)),
            backoff: Duration::from_millis(500),
        }
    }
}
