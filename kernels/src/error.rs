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
    /// One of candle's ops failed.
    #[error(transparent)]
    Candle(#[from] candle_core::Error),
}

/// The result of an op.
pub type Result<T, E = Error> = std::result::Result<T, E>;
