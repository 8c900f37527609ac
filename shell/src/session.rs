//! Assembles the session, and runs statements in it.

use std::sync::Arc;

use datafusion::common::ParamValues;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use datafusion::logical_expr::{self, LogicalPlan};
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion::sql::parser::Statement;
use datafusion_cli::object_storage::{AwsOptions, GcpOptions};

use crate::stores::{self, OnDemandStores};
use crate::{csv, files, json};

/// Memory and object stores. It must be called within a multi-threaded tokio runtime.
pub fn runtime(memory_limit: Option<usize>) -> Result<Arc<RuntimeEnv>> {
    let mut runtime = RuntimeEnvBuilder::new()
        .with_object_store_registry(Arc::new(OnDemandStores::new()))
        // A cached listing would hide the files written to a folder since it was first read.
        .with_object_list_cache_limit(0);
    if let Some(bytes) = memory_limit {
        runtime = runtime.with_memory_limit(bytes, 1.0);
    }
    runtime.build_arc()
}

/// A session with a partition for each of rayon's threads.
pub fn open(runtime: Arc<RuntimeEnv>) -> Result<SessionContext> {
    let config = SessionConfig::from_env()?
        .with_information_schema(true)
        .with_target_partitions(rayon::current_num_threads());
    let ctx = SessionContext::new_with_config_rt(config, runtime);
    ctx.register_table_options_extension(AwsOptions::default());
    ctx.register_table_options_extension(GcpOptions::default());
    csv::register(&ctx)?;
    json::register(&ctx);
    files::register(&ctx);
    datafusion_tabpfn::register(&ctx);
    Ok(ctx)
}

/// Starts a statement, with any values for its placeholders.
pub async fn execute(
    ctx: &SessionContext,
    statement: Statement,
    parameters: Option<ParamValues>,
) -> Result<SendableRecordBatchStream> {
    let mut plan = ctx.state().statement_to_plan(statement).await?;
    // The placeholders of a PREPARE are for its EXECUTE.
    let prepares = matches!(plan, LogicalPlan::Statement(logical_expr::Statement::Prepare(_)));
    if let Some(parameters) = parameters.filter(|_| !prepares) {
        plan = plan.replace_params_with_values(&parameters)?;
    }
    stores::apply_options(ctx, &plan).await?;
    ctx.execute_logical_plan(plan).await?.execute_stream().await
}

/// An error without DataFusion's name for its kind.
pub fn message(error: &DataFusionError) -> String {
    match error {
        DataFusionError::SQL(error, detail) => format!("{error}{}", detail.as_deref().unwrap_or_default()),
        _ => error.message().into_owned(),
    }
}
