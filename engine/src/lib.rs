//! TabPFN on Arrow batches, with no DataFusion.
//!
//! Data takes one trip: Arrow columns are typed and encoded (`table`), each ensemble member makes its
//! own matrix of them (`preprocess`), the `network` runs on fused `ops`, and the members' answers are
//! averaged (`ensemble`) and returned as Arrow columns (`output`).

#![warn(missing_docs)]

mod checkpoint;
mod ensemble;
mod error;
mod fit;
mod job;
mod model;
mod network;
mod ops;
mod options;
mod output;
#[cfg(test)]
mod parity;
mod preprocess;
#[doc(hidden)]
pub mod pretraining;
mod stats;
mod table;
mod weights;

pub use error::{Error, Result, listed};
pub use fit::Fit;
pub use job::Job;
pub use model::{Model, Summary};
pub use ops::Precision;
pub use options::{ColumnIndex, FitOptions, MAX_ESTIMATORS, MAX_FEATURES, Selection, Task};
pub use output::{Point, PredictOptions};
pub use table::spelling::is_missing_marker;
pub use table::{ColumnReport, read_dates};
pub use weights::Weights;
