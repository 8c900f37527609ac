//! Predictions from tables, in SQL: TabPFN as an Apache DataFusion extension.
//!
#![doc = include_str!("../docs/rust.md")]
#![warn(missing_docs)]

mod depth;
mod statements;

pub use datafusion;
pub use statements::{Script, sql};
#[cfg(feature = "distributed")]
pub use tabpfn_distributed as distributed;
pub use tabpfn_engine::{
    ColumnReport, Device, Distill, DistillOptions, Error, EvaluateOptions, ExplainOptions, Fidelity, Fit,
    FitOptions, Forecast, ForecastColumns, ForecastOptions, Gap, Job, Metric, Model, Point, Precision,
    PredictOptions, SavedModel, Score, Step, StudentKind, Summary, Task, Thinking, Weights, forecast,
    is_missing_marker,
};
pub use tabpfn_udfs::{Progress, TabPfn, extension_planner, install, register};
