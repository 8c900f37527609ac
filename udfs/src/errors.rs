//! Our errors as DataFusion's.

use datafusion::common::DataFusionError;
use tabpfn_engine::Error;

pub(crate) fn refused(error: tabpfn_relational::Error) -> DataFusionError {
    DataFusionError::Plan(error.to_string())
}

pub(crate) fn at_planning(error: Error) -> DataFusionError {
    DataFusionError::Plan(error.to_string())
}

pub(crate) fn at_execution(error: Error) -> DataFusionError {
    match error {
        Error::OutOfMemory { .. } | Error::DeviceMemory(_) => {
            DataFusionError::ResourcesExhausted(error.to_string())
        }
        _ => DataFusionError::Execution(error.to_string()),
    }
}

/// Puts the function's name before the message, and keeps the kind of error.
pub(crate) fn blame(function: &str, error: DataFusionError) -> DataFusionError {
    let named = |message: String| {
        if message.starts_with("tabpfn_") { message } else { format!("{function}: {message}") }
    };
    match error {
        DataFusionError::Plan(message) => DataFusionError::Plan(named(message)),
        DataFusionError::Execution(message) => DataFusionError::Execution(named(message)),
        DataFusionError::ResourcesExhausted(message) => DataFusionError::ResourcesExhausted(named(message)),
        other => other,
    }
}
