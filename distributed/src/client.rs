//! The coordinator's side.

use std::error::Error;
use std::fmt::{Debug, Display, Formatter};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use datafusion::arrow::array::AsArray;
use datafusion::common::{
    DataFusionError, Result, config_datafusion_err, config_err, exec_datafusion_err, exec_err,
};
use datafusion::execution::TaskContext;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_distributed::grpc::{BoxCloneSyncChannel, create_worker_client};
use datafusion_distributed::{
    DistributedConfig, DistributedExt, ExecuteTaskRequest, MaybeEncoded, ProducerHead, SetPlanRequest,
    TaskKey,
};
use futures::{StreamExt, TryStreamExt};
use tabpfn_udfs::spread::{Connection, Workers};
use tempfile::TempDir;
use tonic::Status;
use tonic::transport::{Channel, Endpoint};
use url::{Host, Url};
use uuid::Uuid;

use crate::access::Access;
use crate::task::{TaskCodec, TaskExec};

/// How long a worker may take to accept a connection, and how long a silent one goes without a ping.
const PATIENCE: Duration = Duration::from_secs(5);
const PING_TIMEOUT: Duration = Duration::from_secs(15);

/// Where the workers are. Start from [`ClusterOptions::new`] and set the fields that you need.
#[derive(Clone)]
#[non_exhaustive]
pub struct ClusterOptions {
    /// Each as `host:port`.
    pub workers: Vec<String>,
    /// The workers' token, if they have one.
    pub token: Option<String>,
    /// A folder or an object store's URL from which the workers read models. Workers on loopback need none.
    pub model_store: Option<String>,
    /// Gets a worker's address and the cause when it fails. Its tasks go to the others.
    pub on_failure: fn(&str, &str),
}

impl ClusterOptions {
    /// The defaults for these workers.
    pub fn new(workers: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let workers = workers.into_iter().map(Into::into).collect();
        Self { workers, token: None, model_store: None, on_failure: |_, _| {} }
    }
}

/// A session's workers. [Close](Self::close) it when the session ends.
#[derive(Debug)]
pub struct Cluster {
    workers: Arc<Workers>,
    folder: Option<TempDir>,
}

impl Cluster {
    /// Makes a session that has our functions spread its inference. It connects when there is work.
    pub async fn attach(ctx: &SessionContext, options: &ClusterOptions) -> Result<Self> {
        let clients = options.workers.iter().map(|address| Client::new(address, options));
        let clients = clients.collect::<Result<Vec<_>>>()?;
        let (store, folder) = match (&options.model_store, clients.iter().find(|client| !client.is_local())) {
            (Some(store), _) => (store.clone(), None),
            (None, None) => {
                private_folder().map(|folder| (folder.path().display().to_string(), Some(folder)))?
            }
            (None, Some(remote)) => {
                return config_err!(
                    "the worker {remote} is on another machine, so it needs a model store: a folder or a bucket that \
                     both can reach (for tabpfn-sql, --model-store)"
                );
            }
        };
        let connections = clients.into_iter().map(|client| Box::new(client) as _).collect();
        Ok(Self { workers: Workers::attach(ctx, connections, &store).await?, folder })
    }

    /// Deletes the session's files from the model store.
    pub async fn close(&self) {
        self.workers.close().await;
        self.folder.iter().for_each(|folder| _ = std::fs::remove_dir_all(folder));
    }
}

fn private_folder() -> Result<TempDir> {
    let mut builder = tempfile::Builder::new();
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
    Ok(builder.prefix("tabpfn-").tempdir()?)
}

#[derive(Debug)]
struct Client {
    address: String,
    url: Url,
    /// It connects again after a failure.
    channel: Channel,
    access: Access,
    /// For the codec.
    context: Arc<TaskContext>,
    on_failure: fn(&str, &str),
}

impl Client {
    fn new(address: &str, options: &ClusterOptions) -> Result<Self> {
        let address = address.trim().trim_start_matches("http://").trim_end_matches('/').to_owned();
        let unreadable =
            || config_datafusion_err!("'{address}' is no worker's address; write it as host:port");
        let has_port = address.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
        let url = Url::parse(&format!("http://{address}")).ok().filter(|url| has_port && url.path() == "/");
        let url = url.ok_or_else(unreadable)?;
        let channel = Endpoint::from_shared(url.to_string())
            .map_err(|_| unreadable())?
            .connect_timeout(PATIENCE)
            .http2_keep_alive_interval(PATIENCE)
            .keep_alive_timeout(PING_TIMEOUT)
            .connect_lazy();
        let config = SessionConfig::new()
            .with_option_extension(DistributedConfig::default())
            .with_distributed_user_codec(TaskCodec);
        let context = Arc::new(TaskContext::default().with_session_config(config));
        let access = Access::new(options.token.as_deref())?;
        Ok(Self { address, url, channel, access, context, on_failure: options.on_failure })
    }

    fn is_local(&self) -> bool {
        match self.url.host() {
            Some(Host::Ipv4(address)) => address.is_loopback(),
            Some(Host::Ipv6(address)) => address.is_loopback(),
            host => host == Some(Host::Domain("localhost")),
        }
    }

    async fn run(&self, task: Bytes) -> Result<Bytes> {
        let mut worker = create_worker_client(BoxCloneSyncChannel::new(self.channel.clone()));
        let headers = self.access.headers().into_headers();
        let task_key = TaskKey { query_id: Uuid::new_v4(), stage_id: 1, task_number: 0 };
        let plan = SetPlanRequest {
            task_key,
            task_count: 1,
            plan: MaybeEncoded::Decoded(TaskExec::plan(task)),
            work_unit_feed_declarations: Vec::new(),
            target_worker_url: self.url.clone(),
            query_start_time_ns: 0,
        };
        // The worker keeps the plan for as long as this stream stays open.
        let (_keeping, open) = futures::channel::mpsc::unbounded();
        let _plan = worker
            .coordinator_channel(headers.clone(), plan, open.boxed(), Default::default(), &self.context)
            .await?;
        let request = ExecuteTaskRequest {
            task_key,
            target_partition_start: 0,
            target_partition_end: 1,
            producer_head: ProducerHead::None,
        };
        let partitions = worker.execute_task(headers, request, Default::default(), &self.context).await?;
        let batches: Vec<_> = futures::stream::iter(partitions).flatten().try_collect().await?;
        let reply = batches
            .first()
            .and_then(|batch| batch.columns().first()?.as_binary_opt::<i64>()?.iter().next()?);
        reply.map_or_else(|| exec_err!("it gave no answer"), |reply| Ok(Bytes::copy_from_slice(reply)))
    }
}

#[async_trait]
impl Connection for Client {
    async fn send(&self, task: Bytes) -> Result<Bytes> {
        self.run(task).await.map_err(plainly)
    }

    fn failed(&self, cause: &str) {
        (self.on_failure)(&self.address, cause);
    }
}

impl Display for Client {
    fn fmt(&self, f: &mut Formatter) -> std::fmt::Result {
        f.write_str(&self.address)
    }
}

/// A gRPC status prints as a structure, of which only the innermost cause helps.
fn plainly(error: DataFusionError) -> DataFusionError {
    let DataFusionError::External(outer) = &error else { return error };
    let outer: &dyn Error = &**outer;
    let inner = std::iter::successors(Some(outer), |&error| error.source()).last().unwrap_or(outer);
    exec_datafusion_err!(
        "{}",
        inner.downcast_ref::<Status>().map_or_else(|| inner.to_string(), |s| s.message().into())
    )
}
