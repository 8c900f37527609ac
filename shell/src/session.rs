//! Assembles the session that every statement runs in.

use std::sync::Arc;

use datafusion::error::Result;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_cli::object_storage::{AwsOptions, GcpOptions};

use crate::stores::OnDemandStores;
use crate::{csv, files};

pub fn open(threads: usize, memory_limit: Option<usize>) -> Result<SessionContext> {
    let config = SessionConfig::from_env()?.with_information_schema(true).with_target_partitions(threads);
    let mut runtime = RuntimeEnvBuilder::new()
        .with_object_store_registry(Arc::new(OnDemandStores::new()))
        // A cached listing would hide the files written to a folder since it was first read.
        .with_object_list_cache_limit(0);
    if let Some(bytes) = memory_limit {
        runtime = runtime.with_memory_limit(bytes, 1.0);
    }

    let ctx = SessionContext::new_with_config_rt(config, runtime.build_arc()?);
    ctx.register_table_options_extension(AwsOptions::default());
    ctx.register_table_options_extension(GcpOptions::default());
    csv::register(&ctx)?;
    files::register(&ctx);
    Ok(ctx)
}
