//! A coordinator's workers, and which of them gets a task.

use std::collections::BTreeMap;
use std::fmt::{Debug, Display};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use async_trait::async_trait;
use bytes::Bytes;
use datafusion::arrow::array::RecordBatch;
use datafusion::common::{Result, exec_err, plan_err};
use datafusion::prelude::SessionContext;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::message::{Reply, Table, Task, read, write};
use super::shelf::Shelf;
use crate::session::TabPfn;

/// One task runs while the next one travels.
const TASKS_PER_WORKER: usize = 2;

/// The way to one worker. It displays as the worker's address.
#[async_trait]
pub trait Connection: Debug + Display + Send + Sync {
    /// Returns what [`Worker::answer`](super::Worker::answer) makes of `task`. Dropping the future stops the work.
    async fn send(&self, task: Bytes) -> Result<Bytes>;

    /// Called when a worker that was in order fails, although others may take over its tasks.
    fn failed(&self, cause: &str);
}

/// The workers of a session.
#[derive(Debug)]
pub struct Workers {
    remotes: Vec<Remote>,
    places: Semaphore,
    pub(super) shelf: Arc<Shelf>,
}

#[derive(Debug)]
struct Remote {
    connection: Box<dyn Connection>,
    /// Each of its running tasks holds a clone.
    tasks: Arc<()>,
    /// It then gets tasks only when no other is left.
    failing: AtomicBool,
    pinged: AtomicBool,
}

impl Workers {
    /// Makes a session spread its inference. `folder` is a path or a URL that all processes reach.
    pub async fn attach(
        ctx: &SessionContext,
        connections: Vec<Box<dyn Connection>>,
        folder: &str,
    ) -> Result<Arc<Self>> {
        if connections.is_empty() {
            return plan_err!("the list of workers is empty");
        }
        let remote = |connection| Remote {
            connection,
            tasks: Arc::default(),
            failing: false.into(),
            pinged: false.into(),
        };
        let workers = Arc::new(Self {
            places: Semaphore::new(TASKS_PER_WORKER * connections.len()),
            remotes: connections.into_iter().map(remote).collect(),
            shelf: Shelf::open(folder, &ctx.task_ctx()).await?,
        });
        let Some(tabpfn) = TabPfn::of(&ctx.copied_config()) else {
            return plan_err!("the session has no TabPFN functions; register them first");
        };
        tabpfn.workers.set(workers.clone()).or_else(|_| plan_err!("the session already has workers"))?;
        Ok(workers)
    }

    /// Finds out in the background which failing workers are back, since a silent one would stall a query.
    fn ping(self: &Arc<Self>) {
        for (at, worker) in self.remotes.iter().enumerate() {
            if worker.failing.load(Relaxed) && !worker.pinged.swap(true, Relaxed) {
                let this = self.clone();
                tokio::spawn(async move {
                    let (worker, ping) = (&this.remotes[at], write(&Task::Ping, &[]).unwrap_or_default());
                    worker.failing.fetch_and(worker.connection.send(ping.into()).await.is_err(), Relaxed);
                    worker.pinged.store(false, Relaxed);
                });
            }
        }
    }

    /// Deletes the files that were written for the workers.
    pub async fn close(&self) {
        self.shelf.clear().await;
    }
}

/// The tasks of one operator. They avoid the workers that have failed it, and grow until they are worth their trip.
#[derive(Debug)]
pub(super) struct Round {
    pub workers: Arc<Workers>,
    failures: Mutex<BTreeMap<usize, String>>,
    size: AtomicUsize,
}

impl Round {
    /// A task this short is doubled. Longer ones would leave workers idle at the end.
    const SHORT_SECONDS: f64 = 0.1;

    pub fn new(workers: Arc<Workers>, size: usize) -> Self {
        workers.ping();
        Self { workers, failures: Mutex::default(), size: size.into() }
    }

    /// How many rows or series the next task should have.
    pub fn size(&self) -> usize {
        self.size.load(Relaxed)
    }

    /// How many tasks to have under way. Answers are used in order, so quick workers need room to get ahead.
    pub fn window(&self) -> usize {
        2 * TASKS_PER_WORKER * self.workers.remotes.len()
    }

    /// Runs a task of `size` rows or series on the least busy worker, or if that fails on the next.
    pub async fn run(&self, task: Vec<u8>, size: usize) -> Result<RecordBatch> {
        let (task, _place) = (Bytes::from(task), self.workers.places.acquire().await);
        loop {
            let (at, _busy) = self.choose()?;
            let Remote { connection, failing, .. } = &self.workers.remotes[at];
            match connection.send(task.clone()).await.and_then(|reply| read(&reply)) {
                Ok((Reply::Refused(cause), _)) => return exec_err!("{cause}"),
                Ok((Reply::Done { seconds }, tables)) => {
                    failing.store(false, Relaxed);
                    if seconds < Self::SHORT_SECONDS {
                        self.size.fetch_max(2 * size, Relaxed);
                    }
                    return Table::only(tables);
                }
                Err(error) => {
                    let cause = error.find_root().message().into_owned();
                    if !failing.swap(true, Relaxed) {
                        connection.failed(&cause);
                    }
                    self.failures.lock().entry(at).or_insert(cause);
                }
            }
        }
    }

    fn choose(&self) -> Result<(usize, Arc<()>)> {
        let (failures, workers) = (self.failures.lock(), &self.workers.remotes);
        let left = (0..workers.len()).filter(|at| !failures.contains_key(at));
        match left
            .min_by_key(|&at| (workers[at].failing.load(Relaxed), Arc::strong_count(&workers[at].tasks)))
        {
            Some(at) => Ok((at, workers[at].tasks.clone())),
            None => exec_err!("no worker is left; {} failed with: {}", workers[0].connection, failures[&0]),
        }
    }
}
