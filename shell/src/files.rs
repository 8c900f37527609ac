//! `SELECT * FROM 'file.parquet'`: paths and URLs in place of table names.
//!
//! DataFusion's own `enable_url_table` reports every failure, a refused login included, as "table not found",
//! and takes a plain name such as `data` for a folder if there is one.

use std::path::Path;
use std::sync::{Arc, Weak};

use async_trait::async_trait;
use datafusion::catalog::{DynamicFileCatalog, TableProvider, UrlTableFactory};
use datafusion::common::{DataFusionError, Result, internal_datafusion_err, plan_err};
use datafusion::datasource::listing::{
    ListingTable, ListingTableConfig, ListingTableConfigExt, ListingTableUrl,
};
use datafusion::execution::SessionState;
use datafusion::prelude::SessionContext;
use datafusion_cli::catalog::substitute_tilde;
use parking_lot::RwLock;

use crate::json;

pub fn register(ctx: &SessionContext) {
    let tables = Arc::clone(ctx.state().catalog_list());
    ctx.register_catalog_list(Arc::new(DynamicFileCatalog::new(
        tables,
        Arc::new(Files(ctx.state_weak_ref())),
    )));
}

#[derive(Debug)]
struct Files(Weak<RwLock<SessionState>>);

#[async_trait]
impl UrlTableFactory for Files {
    async fn try_new(&self, name: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        let state =
            self.0.upgrade().ok_or_else(|| internal_datafusion_err!("session closed"))?.read().clone();
        let (extension, _) = ListingTableConfig::infer_file_extension_and_compression_type(name)?;
        let json_lines = json::lines(&extension, &state);
        let is_json = json_lines.is_some() || extension.eq_ignore_ascii_case("json");
        let is_file =
            || is_json || state.get_file_format_factory(&extension).is_some() || Path::new(name).is_file();
        if !(name.contains(['/', '\\']) || name.contains('.') && is_file()) {
            return Ok(None);
        }

        let url = ListingTableUrl::parse(substitute_tilde(name.to_owned()))?;
        let config = match json_lines {
            Some(options) => Ok(ListingTableConfig::new(url.clone()).with_listing_options(options)),
            None => ListingTableConfig::new(url.clone()).infer_options(&state).await,
        };
        let config = match config {
            Err(DataFusionError::Internal(_)) => return plan_err!("no file found at '{name}'"),
            Err(DataFusionError::Configuration(_)) => {
                return plan_err!(
                    "the extension does not tell the format of '{name}'; use CREATE EXTERNAL TABLE ... \
                     STORED AS CSV, PARQUET, JSON, ARROW or AVRO"
                );
            }
            config => config?,
        };
        let mut config = match config.infer_partitions_from_path(&state).await?.infer_schema(&state).await {
            Err(error) if is_json && matches!(error.find_root(), DataFusionError::ArrowError(..)) => {
                return Ok(Some(Arc::new(json::whole(&url, &state).await?)));
            }
            config => config?,
        };
        // Polars writes a partition's columns into its files too.
        if let (Some(options), Some(schema)) = (&mut config.options, &config.file_schema)
            && options.table_partition_cols.iter().all(|(name, _)| schema.index_of(name).is_ok())
        {
            options.table_partition_cols.clear();
        }
        Ok(Some(Arc::new(ListingTable::try_new(config)?)))
    }
}
