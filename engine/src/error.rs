use bytesize::ByteSize;

/// Why a fit or a prediction failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The data or the options cannot be used. The message names the cause and the way out.
    #[error("{0}")]
    Input(String),
    /// A weights file is missing, damaged or of a kind that is not implemented.
    #[error("cannot use the weights '{file}': {problem}")]
    Weights {
        /// The file, folder or name that was asked for.
        file: String,
        /// What was expected of it.
        problem: String,
    },
    /// A saved model is damaged, of a newer format, or no saved model at all.
    #[error("cannot open the model: {0}")]
    Saved(String),
    /// The fit was refused before it began.
    #[error(
        "the fit needs about {} of memory but {} is available; lower max_context_rows or estimators, \
         exclude columns, or allow more memory",
        ByteSize(*.needed as u64),
        ByteSize(*.available as u64)
    )]
    OutOfMemory {
        /// Estimated peak, in bytes.
        needed: usize,
        /// What the machine or the memory limit leaves, in bytes.
        available: usize,
    },
    /// A GPU has too little memory. Models that it already holds are not affected.
    #[error(
        "{0}; drop models, lower max_context_rows or estimators, exclude columns, or use the device 'cpu'"
    )]
    DeviceMemory(String),
    /// [`Job::cancel`](crate::Job::cancel) was called.
    #[error("cancelled")]
    Cancelled,
    /// A tensor operation failed.
    #[error(transparent)]
    Tensor(candle_core::Error),
    /// An Arrow operation failed.
    #[error(transparent)]
    Arrow(#[from] arrow::error::ArrowError),
}

impl Error {
    /// Says where in the input the mistake is.
    pub(crate) fn within(self, place: std::fmt::Arguments) -> Self {
        if let Self::Input(cause) = self { Self::Input(format!("{place} {cause}")) } else { self }
    }
}

impl From<candle_core::Error> for Error {
    fn from(error: candle_core::Error) -> Self {
        // candle boxes the errors of the driver and of cuBLAS, which leaves their names.
        let message = error.to_string();
        if ["CUDA_ERROR_OUT_OF_MEMORY", "CUBLAS_STATUS_ALLOC_FAILED"]
            .iter()
            .any(|name| message.contains(name))
        {
            return Self::DeviceMemory("the GPU ran out of memory".into());
        }
        Self::Tensor(error)
    }
}

/// The result of an engine call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What is wrong with a file. The caller adds the file's name.
pub(crate) type Problem = Box<dyn std::error::Error + Send + Sync>;
pub(crate) type Loaded<T> = Result<T, Problem>;

/// Returns an [`Error::Input`] with a formatted message.
macro_rules! refuse {
    ($($message:tt)*) => {
        return Err($crate::Error::Input(format!($($message)*)))
    };
}
pub(crate) use refuse;

/// Lists items for a message, cutting a long list short.
pub fn listed(items: impl IntoIterator<Item = impl std::fmt::Display>) -> String {
    const SHOWN: usize = 25;
    let mut items = items.into_iter();
    let shown: Vec<_> = items.by_ref().take(SHOWN).map(|item| format!("'{item}'")).collect();
    match items.count() {
        0 if shown.is_empty() => "none".into(),
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}
