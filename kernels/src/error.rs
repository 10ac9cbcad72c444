//! What an op can fail with.

/// The failure of an op or of a device.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The backend cannot do what was asked. The text says what to choose instead.
    #[error("{0}")]
    Unsupported(String),
    /// The model's arithmetic overflowed, or its weights are damaged.
    #[error("the model's output is not a number. Check its weights, or try --precision f32.")]
    NotANumber,
    /// The device has no room for a buffer. A smaller batch may fit.
    #[error("the GPU is out of memory. Free some (see nvidia-smi), lower --actors, or use a smaller model.")]
    OutOfMemory,
    /// The GPU's driver or one of its libraries failed.
    #[error("the GPU failed: {0}. Check nvidia-smi, or try --backend reference.")]
    Gpu(String),
    /// An op gave a wrong answer in the check that an actor starts with.
    #[error(
        "the CUDA backend failed its start-up check: {op} gave {found} where the reference gives {expected}. \
         Use --backend reference, and please report this."
    )]
    Mismatch {
        /// The op.
        op: String,
        /// Its first wrong value.
        found: f32,
        /// The right value.
        expected: f32,
    },
    /// The device could not decode a batch of JPEG files. The CPU may still be able to.
    #[error("the GPU could not decode a batch of JPEG files")]
    Jpeg,
    /// One of candle's ops failed.
    #[error(transparent)]
    Candle(#[from] candle_core::Error),
}

/// The result of an op.
pub type Result<T, E = Error> = std::result::Result<T, E>;
