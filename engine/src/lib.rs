//! TabPFN on Arrow batches, with no DataFusion.
//!
//! Data takes one trip: Arrow columns are typed and encoded (`table`), each ensemble member makes its
//! own matrix of them (`preprocess`), the `network` runs on fused `ops`, and the members' answers are
//! averaged (`ensemble`) and returned as Arrow columns (`output`). On top of that, models are measured
//! (`validation`), looked into (`insight`), imitated (`student`) and written out (`saved`).

#![warn(missing_docs)]

mod boosting;
mod checkpoint;
mod ensemble;
mod error;
mod fit;
mod forecast;
mod impute;
mod insight;
mod job;
mod learner;
mod memory;
mod model;
mod network;
mod ops;
mod options;
mod output;
#[cfg(test)]
mod parity;
mod predictor;
mod preprocess;
#[doc(hidden)]
pub mod pretraining;
mod saved;
mod screening;
mod stats;
mod student;
mod table;
mod text;
mod thinking;
mod training;
mod uplift;
mod validation;
mod weights;

pub use error::{Error, Result, listed};
pub use fit::Fit;
pub use forecast::{Forecast, ForecastColumns, ForecastOptions, Step, forecast};
pub use impute::{Filling, Impute};
pub use insight::{ExplainOptions, embedding_field};
pub use job::Job;
pub use model::{Model, Summary};
pub use ops::{Device, Precision};
pub use options::{FitOptions, MAX_ESTIMATORS, MAX_FEATURES, Selection, Task};
pub use output::{Point, PredictOptions};
pub use saved::{SAVED_MODEL_SIGNATURE_BYTES, SavedModel, is_saved_model};
pub use student::{Distill, DistillOptions, Fidelity, StudentKind};
pub use table::spelling::is_missing_marker;
pub use table::{ColumnIndex, ColumnReport, Gap, latest_date, read_dates};
pub use text::check_text_encoder;
pub use thinking::Thinking;
pub use training::{Attachment, copy_rows};
pub use uplift::{MetaLearner, Uplift, UpliftFit, UpliftOptions};
pub use validation::folds::check_folds;
pub use validation::metrics::Metric;
pub use validation::{EvaluateOptions, FOLDS, Score};
pub use weights::Weights;
