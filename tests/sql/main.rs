//! The product through SQL and the public Rust API. The `.slt` files specify the SQL; the modules hold
//! what needs Rust: threads, memory, cancellation and files.

mod api;
mod determinism;
mod distill;
mod forecast;
mod impute;
mod relational;
mod resources;
mod saving;
mod slt;
mod synthetic;
mod text;
mod thinking;
mod uplift;
mod weights;

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::concat_batches;
use datafusion::arrow::util::display::array_value_to_string;
use datafusion::error::Result;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_tabpfn::TabPfn;

/// 200 rows. `label` follows from `x`, and `amount` from `x` and `colour`; `noise` is irrelevant.
const TABLE: &str = "
    CREATE TABLE t AS
    SELECT id, x, noise, colour, CASE WHEN x < 30 THEN 'low' ELSE 'high' END AS label,
           CAST(2 * x + CASE colour WHEN 'red' THEN 50 ELSE 0 END + id % 7 AS DOUBLE) AS amount
    FROM (SELECT value AS id, value * 37 % 100 AS x, value * 53 % 17 AS noise,
                 CASE value % 3 WHEN 0 THEN 'red' WHEN 1 THEN 'green' ELSE 'blue' END AS colour
          FROM generate_series(1, 200))";

const FIT_LABEL: &str = "SELECT * FROM tabpfn_fit('m', t, target => 'label', exclude => ['amount'])";

/// A session that holds [`TABLE`].
#[derive(Clone)]
struct Session {
    ctx: SessionContext,
    tabpfn: Arc<TabPfn>,
}

impl Session {
    async fn new() -> Self {
        Self::with_memory(1 << 30).await
    }

    async fn with_memory(bytes: usize) -> Self {
        let config = SessionConfig::new().with_information_schema(true).with_target_partitions(2);
        let runtime = RuntimeEnvBuilder::new().with_memory_limit(bytes, 1.0).build_arc().unwrap();
        let ctx = SessionContext::new_with_config_rt(config, runtime);
        let session = Self { tabpfn: datafusion_tabpfn::register(&ctx), ctx };
        session.run(TABLE).await;
        session
    }

    async fn try_run(&self, sql: &str) -> Result<RecordBatch> {
        let frame = datafusion_tabpfn::sql(&self.ctx, sql).await?;
        let schema = frame.schema().inner().clone();
        let batches = frame.collect().await?;
        Ok(concat_batches(&batches.first().map_or(schema, RecordBatch::schema), &batches)?)
    }

    async fn run(&self, sql: &str) -> RecordBatch {
        self.try_run(sql).await.unwrap_or_else(|error| panic!("{sql}: {error}"))
    }

    /// The last cell of the result.
    async fn value(&self, sql: &str) -> String {
        let result = self.run(sql).await;
        array_value_to_string(result.columns().last().unwrap(), result.num_rows() - 1).unwrap()
    }

    async fn fails_with(&self, sql: &str, parts: &[&str]) {
        let message = self.try_run(sql).await.expect_err(sql).to_string();
        assert!(parts.iter().all(|part| message.contains(part)), "expected {parts:?} in: {message}");
    }

    fn reserved(&self) -> usize {
        self.ctx.runtime_env().memory_pool.reserved()
    }
}
