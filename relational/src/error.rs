/// Why planning or flattening failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The data or the declarations cannot be used. The message names the cause and the way out.
    #[error("{0}")]
    Input(String),
    /// The [`Host`](crate::Host) refused to go on.
    #[error(transparent)]
    Host(Box<dyn std::error::Error + Send + Sync>),
    /// An Arrow operation failed.
    #[error(transparent)]
    Arrow(#[from] arrow::error::ArrowError),
}

/// The result of a call into this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Returns an [`Error::Input`] with a formatted message.
macro_rules! refuse {
    ($($message:tt)*) => {
        return Err($crate::Error::Input(format!($($message)*)))
    };
}
pub(crate) use refuse;
