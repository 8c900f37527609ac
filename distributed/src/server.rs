//! The worker's side.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use datafusion::common::{DataFusionError, Result, config_err, exec_datafusion_err, exec_err};
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion_distributed::{
    DistributedExt, WorkerPlanRewriteEvent, WorkerPlanRewriteEventResponse, WorkerQueryContext,
};
use tabpfn_udfs::spread::Worker;
use tonic::Request;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::server::TcpIncoming;

use crate::access::Access;
use crate::task::{TaskCodec, TaskExec};

/// How soon the tasks of a coordinator that vanished are noticed.
const PING_INTERVAL: Duration = Duration::from_secs(30);

/// A worker that has its port.
#[derive(Debug)]
pub struct Server {
    incoming: TcpIncoming,
    access: Access,
}

impl Server {
    /// Any address but a loopback one needs a `token`. It must be called within a tokio runtime.
    pub fn bind(address: SocketAddr, token: Option<&str>) -> Result<Self> {
        if token.is_none() && !address.ip().is_loopback() {
            return config_err!(
                "other machines can reach {address}, so the worker needs a token that it shares with its coordinators \
                 (for tabpfn-sql, in TABPFN_WORKER_TOKEN)"
            );
        }
        let access = Access::new(token)?;
        let incoming = TcpIncoming::bind(address)
            .map_err(|cause| exec_datafusion_err!("cannot listen on {address}: {cause}; choose another"))?;
        Ok(Self { incoming: incoming.with_nodelay(Some(true)), access })
    }

    /// With the port that was chosen, if 0 was asked for.
    pub fn address(&self) -> Result<SocketAddr> {
        Ok(self.incoming.local_addr()?)
    }

    /// Serves until the future is dropped, within the runtime's memory limit and with its object stores.
    pub async fn serve(self, runtime: Arc<RuntimeEnv>) -> Result<()> {
        let worker = Arc::new(Worker::default());
        let session = move |mut query: WorkerQueryContext| {
            let config = query.builder.config().take().unwrap_or_default().with_extension(worker.clone());
            // A task needs none of DataFusion's functions, which take a while to register.
            let builder = SessionStateBuilder::new()
                .with_config(config)
                .with_runtime_env(runtime.clone())
                .with_distributed_user_codec(TaskCodec)
                .with_distributed_worker_plan_rewrite_handler(only_tasks);
            std::future::ready(Ok(builder.build()))
        };
        let service = datafusion_distributed::Worker::from_session_builder(session).into_worker_server();
        let guard = move |request: Request<()>| self.access.check(request.metadata()).map(|()| request);
        tonic::transport::Server::builder()
            .http2_keepalive_interval(Some(PING_INTERVAL))
            .serve_with_incoming(InterceptedService::new(service, guard), self.incoming)
            .await
            .map_err(|cause| DataFusionError::External(cause.into()))
    }
}

/// The service would run any plan, such as one that reads or writes this machine's files.
fn only_tasks(event: WorkerPlanRewriteEvent) -> Result<WorkerPlanRewriteEventResponse> {
    if !event.plan.is::<TaskExec>() {
        return exec_err!("this worker runs only TabPFN's tasks");
    }
    Ok(WorkerPlanRewriteEventResponse::new(event.plan))
}
