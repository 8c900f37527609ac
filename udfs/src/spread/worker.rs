//! Answers a coordinator's tasks, and keeps what they name for the next ones.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use datafusion::arrow::array::{Float64Array, RecordBatch};
use datafusion::common::{DataFusionError, Result, exec_datafusion_err, exec_err};
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::MemoryReservation;
use tabpfn_engine::{Device, Forecast, Model};
use tokio::sync::Mutex;

use super::message::{Address, ForecastHead, Reply, Table, Task, read, write};
use super::shelf::sha256;
use crate::compute::compute;
use crate::errors::at_execution;
use crate::location::Location;
use crate::memory::reserve_for;
use crate::saved::open_saved;
use crate::session::{Running, TabPfn};

/// The most models and forecasts that stay loaded, where the memory limit allows.
const MOST_LOADED: usize = 16;

/// A worker's state.
#[derive(Default)]
pub struct Worker {
    tabpfn: TabPfn,
    /// One task uses every core, so each holds this while it runs.
    loaded: Mutex<Loaded>,
}

#[derive(Clone)]
enum Subject {
    Model(Arc<Model>),
    Forecast(Arc<Forecast>),
}

/// By hash, with the one that was used longest ago first.
#[derive(Default)]
struct Loaded(VecDeque<(String, Subject, MemoryReservation)>);

impl Loaded {
    /// Unloads all but the newest `kept` until there is room.
    fn reserve(
        &mut self,
        what: &str,
        bytes: usize,
        kept: usize,
        context: &TaskContext,
    ) -> Result<MemoryReservation> {
        loop {
            match reserve_for(what, bytes, context) {
                Err(_) if self.0.len() > kept => self.0.pop_front(),
                outcome => return outcome,
            };
        }
    }
}

impl Worker {
    /// An error means that this worker cannot do the task, though another might. Memory comes from the
    /// context's pool, and files from its stores.
    pub async fn answer(&self, task: &[u8], context: &TaskContext) -> Result<Vec<u8>> {
        let (task, tables) = read(task)?;
        let (Task::Score { model: address, .. } | Task::Forecast { tables: address, .. }) = &task else {
            return Ok(Vec::new());
        };
        let mut loaded = self.loaded.lock().await;
        let running = self.tabpfn.start();
        let subject = self.find(&task, address, &mut loaded, &running, context).await?;
        let started = Instant::now();
        let answers = match (task, subject) {
            (Task::Score { question, .. }, Subject::Model(model)) => {
                let (scorer, rows) = (question.scorer(), Table::only(tables)?);
                let (count, step) = (rows.num_rows(), scorer.rows_per_call(&model));
                let memory =
                    loaded.reserve("predicting", scorer.bytes(&model, step.min(count)), 1, context)?;
                compute(&running, move |job| {
                    let _held = memory;
                    let slices = (0..count).step_by(step).map(|at| rows.slice(at, step.min(count - at)));
                    slices.map(|slice| scorer.score(&model, &slice, job)).collect()
                })
                .await
            }
            (Task::Forecast { series, .. }, Subject::Forecast(forecast)) => {
                let memory = loaded.reserve("the forecast", forecast.bytes(), 1, context)?;
                compute(&running, move |job| {
                    let _held = memory;
                    let answers = Arc::new(Float64Array::from(forecast.answers(series, job)?));
                    Ok(vec![RecordBatch::try_from_iter([("answers", answers as _)])?])
                })
                .await
            }
            _ => return exec_err!("the task names a file of another kind"),
        };
        let seconds = started.elapsed().as_secs_f64();
        match answers {
            Ok(batches) => write(&Reply::Done { seconds }, &[Table::of(batches)]),
            Err(DataFusionError::Execution(cause)) => write(&Reply::Refused(cause), &[]),
            Err(other) => return Err(other),
        }
        .map_err(at_execution)
    }

    /// Makes the task's subject the newest of `loaded`.
    async fn find(
        &self,
        task: &Task,
        address: &Address,
        loaded: &mut Loaded,
        running: &Running,
        context: &TaskContext,
    ) -> Result<Subject> {
        let known = loaded.0.iter().position(|(hash, ..)| *hash == address.sha256);
        let entry = match known.and_then(|at| loaded.0.remove(at)) {
            Some(entry) => entry,
            None => {
                loaded.0.drain(..loaded.0.len().saturating_sub(MOST_LOADED - 1));
                let (file, memory) = fetch(address, loaded, running, context).await?;
                let (subject, memory) = if let Task::Score { .. } = task {
                    let (file, source) = ((file, memory), &address.url);
                    let (model, memory) =
                        open_saved(&self.tabpfn, file, source, None, Device::Auto, running, context).await?;
                    memory.resize(model.bytes());
                    (Subject::Model(model.into()), memory)
                } else {
                    (Subject::Forecast(self.open_forecast(&file, running, context).await?.into()), memory)
                };
                (address.sha256.clone(), subject, memory)
            }
        };
        let subject = entry.1.clone();
        loaded.0.push_back(entry);
        Ok(subject)
    }

    async fn open_forecast(&self, file: &[u8], running: &Running, context: &TaskContext) -> Result<Forecast> {
        let (ForecastHead { mut options, weights, weights_sha256 }, tables) = read(file)?;
        options.fit.weights = self.tabpfn.weights.open(&weights, context).await?;
        let Some(([data, future, whole_data], whole_future)) = tables.split_first_chunk() else {
            return exec_err!("the forecast lacks its tables");
        };
        let columns = options.select(&whole_data.schema, whole_future.first().map(|table| &*table.schema));
        let (data, future) = (data.batches.clone(), future.batches.clone());
        let (hash, forecast) = compute(running, move |job| {
            let forecast = Forecast::plan(columns?, &data, &future, &options, job)?;
            Ok((forecast.weights_sha256()?, forecast))
        })
        .await?;
        if hash != weights_sha256 {
            return exec_err!(
                "its weights '{weights}' differ from the coordinator's; give both the same ones"
            );
        }
        Ok(forecast)
    }
}

/// The file, with room for it and for what is made of it.
async fn fetch(
    Address { url, sha256: wanted }: &Address,
    loaded: &mut Loaded,
    running: &Running,
    context: &TaskContext,
) -> Result<(Bytes, MemoryReservation)> {
    let unreachable = |cause: &str| {
        exec_datafusion_err!(
            "{cause}; the model store must be a folder or a bucket that every worker can read"
        )
    };
    let location = Location::parse(url.clone())?;
    let found = location.size(context).await.map_err(|cause| unreachable(&cause.message()))?;
    let size = found.ok_or_else(|| unreachable(&format!("there is no file '{url}'")))?;
    let memory = loaded.reserve("loading", 2 * size, 0, context)?;
    let file = location.read(context).await?;
    match compute(running, move |_| Ok((sha256(&file), file))).await? {
        (hash, file) if hash == *wanted => Ok((file, memory)),
        _ => exec_err!("'{url}' is not the file that the coordinator wrote; let nothing else write there"),
    }
}
