//! Connects to S3, Google Cloud Storage and HTTP servers.

use std::sync::Arc;

use datafusion::common::{Result, plan_err};
use datafusion::config::TableOptions;
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::execution::object_store::{DefaultObjectStoreRegistry, ObjectStoreRegistry};
use datafusion::logical_expr::{DdlStatement, LogicalPlan};
use datafusion::prelude::SessionContext;
use datafusion_cli::object_storage::{get_gcs_object_store_builder, get_s3_object_store_builder};
use object_store::http::HttpBuilder;
use object_store::{ClientOptions, ObjectStore};
use tokio::runtime::Handle;
use url::Url;

/// Opens a store, with the environment's credentials, the first time that anything asks for its URL.
#[derive(Debug)]
pub struct OnDemandStores {
    opened: DefaultObjectStoreRegistry,
    runtime: Handle,
}

impl OnDemandStores {
    pub fn new() -> Self {
        Self { opened: DefaultObjectStoreRegistry::new(), runtime: Handle::current() }
    }
}

impl ObjectStoreRegistry for OnDemandStores {
    fn register_store(&self, url: &Url, store: Arc<dyn ObjectStore>) -> Option<Arc<dyn ObjectStore>> {
        self.opened.register_store(url, store)
    }

    fn get_store(&self, url: &Url) -> Result<Arc<dyn ObjectStore>> {
        self.opened.get_store(url).or_else(|_| {
            // This trait is synchronous, and the AWS credential chain is not.
            let store =
                tokio::task::block_in_place(|| self.runtime.block_on(open(url, &TableOptions::new())))?;
            self.register_store(url, Arc::clone(&store));
            Ok(store)
        })
    }
}

/// Applies the `aws.*` and `gcp.*` options of `CREATE EXTERNAL TABLE` or `COPY` to the statement's buckets.
pub async fn apply_options(ctx: &SessionContext, plan: &LogicalPlan) -> Result<()> {
    let (locations, options) = match plan {
        LogicalPlan::Ddl(DdlStatement::CreateExternalTable(table)) => (&table.locations[..], &table.options),
        LogicalPlan::Copy(copy) => (std::slice::from_ref(&copy.output_url), &copy.options),
        _ => return Ok(()),
    };
    let mut options = options.clone();
    options.retain(|key, _| key.starts_with("aws.") || key.starts_with("gcp."));
    if options.is_empty() {
        return Ok(());
    }
    let mut table_options = ctx.copied_table_options();
    table_options.alter_with_string_hash_map(&options)?;
    for location in locations {
        let location = ListingTableUrl::parse(location)?;
        ctx.register_object_store(location.as_ref(), open(location.as_ref(), &table_options).await?);
    }
    Ok(())
}

async fn open(url: &Url, options: &TableOptions) -> Result<Arc<dyn ObjectStore>> {
    Ok(match url.scheme() {
        "s3" => {
            let options = options.extensions.get().cloned().unwrap_or_default();
            Arc::new(get_s3_object_store_builder(url, &options, false).await?.build()?)
        }
        "gs" | "gcs" => {
            let options = options.extensions.get().cloned().unwrap_or_default();
            Arc::new(get_gcs_object_store_builder(url, &options)?.build()?)
        }
        "http" | "https" => {
            let builder = HttpBuilder::new().with_client_options(ClientOptions::new().with_allow_http(true));
            Arc::new(builder.with_url(url.origin().ascii_serialization()).build()?)
        }
        _ => return plan_err!("{url} is not in an object store; the schemes are s3, gs, http and https"),
    })
}
