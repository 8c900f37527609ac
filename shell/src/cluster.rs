//! `tabpfn-sql worker`, and the options that give a shell its workers.

use std::error::Error;
use std::net::SocketAddr;
use std::sync::Arc;

use clap::{Args, Subcommand};
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::prelude::SessionContext;
use datafusion_tabpfn::distributed::{Cluster, ClusterOptions, Server};
use tabpfn_sql::report;

/// Not an option, since other users can read a process's arguments.
const TOKEN: &str = "TABPFN_WORKER_TOKEN";

#[derive(Args)]
pub struct Options {
    /// Spread predictions, explanations and forecasts over these workers
    #[arg(long, value_name = "HOST:PORT,...", value_delimiter = ',')]
    workers: Vec<String>,
    /// A folder or URL from which workers on other machines read models
    #[arg(long, value_name = "LOCATION", requires = "workers")]
    model_store: Option<String>,
    #[command(subcommand)]
    pub role: Option<Role>,
}

#[derive(Subcommand)]
pub enum Role {
    /// Do the inference of shells that name this process in --workers
    Worker {
        /// Any but a loopback address needs a token in TABPFN_WORKER_TOKEN, here and for the shells
        #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:7411")]
        listen: SocketAddr,
    },
}

fn token() -> Option<String> {
    std::env::var(TOKEN).ok().filter(|token| !token.is_empty())
}

impl Role {
    pub async fn play(&self, runtime: Arc<RuntimeEnv>) -> Result<(), Box<dyn Error>> {
        let Self::Worker { listen } = self;
        let server = Server::bind(*listen, token().as_deref())?;
        report(format_args!("listening on {}", server.address()?));
        Ok(server.serve(runtime).await?)
    }
}

impl Options {
    pub async fn attach(&self, ctx: &SessionContext) -> Result<Option<Arc<Cluster>>, Box<dyn Error>> {
        if self.workers.is_empty() {
            return Ok(None);
        }
        let mut options = ClusterOptions::new(&self.workers);
        (options.token, options.model_store) = (token(), self.model_store.clone());
        options.on_failure =
            |worker, cause| report(format_args!("warning: the worker {worker} failed: {cause}"));
        let cluster = Arc::new(Cluster::attach(ctx, &options).await?);
        #[cfg(unix)]
        close_when_stopped(cluster.clone())?;
        Ok(Some(cluster))
    }
}

/// SIGTERM would end the process at once, and leave training rows in the model store.
#[cfg(unix)]
fn close_when_stopped(cluster: Arc<Cluster>) -> std::io::Result<()> {
    use tokio::signal::unix::{SignalKind, signal};

    let mut signals = signal(SignalKind::terminate())?;
    tokio::spawn(async move {
        signals.recv().await;
        cluster.close().await;
        std::process::exit(128 + SignalKind::terminate().as_raw_value());
    });
    Ok(())
}
