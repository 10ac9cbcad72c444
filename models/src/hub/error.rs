//! Why a model could not be found or downloaded, and what the user can do about it.

/// Why a model could not be found or downloaded. The first field of each variant is the model's name.
#[derive(Debug, thiserror::Error)]
pub enum HubError {
    /// The text is a path, and nothing is there.
    #[error("{0}: no such folder. A model is a folder, or a Hugging Face name such as microsoft/resnet-50.")]
    NoFolder(String),
    /// The text is the path of a file.
    #[error("{0} is a file. Name the model's folder, which holds config.json and the .safetensors weights.")]
    NotAFolder(String),
    /// The hub has no such model, or hides it from this user.
    #[error("{0} is neither a folder nor a model on {1}. Check the spelling; for a private model, set HF_TOKEN.")]
    NoModel(String, String),
    /// The model has no such branch, tag or commit.
    #[error("{0} has no revision \"{1}\". After the @, give a branch, a tag or a commit.")]
    NoRevision(String, String),
    /// The model's owner approves each user.
    #[error("{0} is gated. Ask for access at {1}/{0}, then set HF_TOKEN to a token of that account.")]
    Gated(String, String),
    /// The model has no weights, or only pickled ones.
    #[error("{0} has no model.safetensors or model.safetensors.index.json; weights in other formats are not read.")]
    NoSafetensors(String),
    /// The cache lacks a file and the network is off limits.
    #[error(
        "{0}: {1} is not in the cache, and HF_HUB_OFFLINE is set. Run `forebay pull {0}` on a machine with a network."
    )]
    Offline(String, String),
    /// The hub could not be reached or gave a wrong answer, even after retries.
    #[error("{0}: cannot download from {1}: {2}")]
    Transfer(String, String, String),
}
