//! Predictions from tables, in SQL: TabPFN as an Apache DataFusion extension.
//!
//! [`register`] adds the `tabpfn_*` table functions to a session:
//!
//! ```
//! use datafusion::prelude::*;
//!
//! # #[tokio::main]
//! # async fn main() -> datafusion::error::Result<()> {
//! let ctx = SessionContext::new();
//! let tabpfn = datafusion_tabpfn::register(&ctx);
//! ctx.register_csv("penguins", "sql/penguins.csv", CsvReadOptions::new()).await?;
//!
//! // Like any query, a fit runs when its rows are read.
//! ctx.sql("SELECT * FROM tabpfn_fit('kind', penguins, target => 'species')").await?.collect().await?;
//! ctx.sql("SELECT prediction, confidence FROM tabpfn_predict('kind', penguins) LIMIT 3").await?.show().await?;
//! assert_eq!(tabpfn.model("kind").unwrap().summary().classes, Some(3));
//! # Ok(())
//! # }
//! ```
//!
//! [`Model`] fits and predicts on Arrow batches, with no SQL. [`sql`] also accepts `CREATE MODEL`.

#![warn(missing_docs)]

mod statements;

pub use datafusion;
pub use statements::{Script, sql};
pub use tabpfn_engine::{
    ColumnReport, Error, Fit, FitOptions, Job, Model, Point, Precision, PredictOptions, Summary, Task,
    Weights,
};
pub use tabpfn_udfs::{Progress, TabPfn, extension_planner, install, register};
