//! Predictions from tables, in SQL: TabPFN as an Apache DataFusion extension.
//!
#![doc = include_str!("../docs/rust.md")]
#![warn(missing_docs)]

mod statements;

pub use datafusion;
pub use statements::{Script, sql};
pub use tabpfn_engine::{
    ColumnReport, Device, Error, EvaluateOptions, ExplainOptions, Fit, FitOptions, Job, Metric, Model, Point,
    Precision, PredictOptions, SavedModel, Score, Summary, Task, Weights, is_missing_marker,
};
pub use tabpfn_udfs::{Progress, TabPfn, extension_planner, install, register};
