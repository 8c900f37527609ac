//! What a session keeps: its models, their weights, and the work in progress.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Instant;

use datafusion::common::{Result, plan_datafusion_err, plan_err};
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::prelude::SessionConfig;
use parking_lot::{Mutex, RwLock};
use tabpfn_engine::{Job, Model, listed};

use crate::relational::Declarations;
use crate::spread::{Shelved, Workers};
use crate::weights::WeightsCache;

/// A session's models and running work. [`register`](crate::register) returns it.
#[derive(Debug, Default)]
pub struct TabPfn {
    models: RwLock<BTreeMap<String, Arc<Kept>>>,
    activities: Mutex<Vec<Weak<Activity>>>,
    pub(crate) weights: WeightsCache,
    pub(crate) declarations: Declarations,
    pub(crate) workers: OnceLock<Arc<Workers>>,
}

/// A model with its share of the memory pool, which is returned when the last query lets go of it.
#[derive(Debug)]
pub(crate) struct Kept {
    pub model: Arc<Model>,
    pub seconds: f64,
    /// Its copy for the workers, once they have needed it.
    pub shelved: tokio::sync::Mutex<Option<Shelved>>,
    _memory: MemoryReservation,
}

impl Kept {
    /// `memory` covered the work that made the model, which began at `started`. It now covers the model alone.
    pub fn new(model: Model, memory: MemoryReservation, started: Instant) -> Self {
        memory.resize(model.bytes());
        let seconds = started.elapsed().as_millis() as f64 / 1e3;
        Self { model: Arc::new(model), seconds, shelved: Default::default(), _memory: memory }
    }
}

/// How far a running fit or prediction has come.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Progress {
    /// The share of a fit that is done, from 0 to 1.
    Fitting(f64),
    /// The rows that one partition of a query has predicted.
    Predicting(usize),
}

/// Work in progress, such as a fit or one partition's predictions.
#[derive(Debug, Default)]
pub(crate) struct Activity {
    pub job: Job,
    /// `None` unless it scores rows.
    pub predicted: Option<AtomicUsize>,
}

/// Cancels its activity when the query that holds it is dropped.
#[derive(Default)]
pub(crate) struct Running(pub Arc<Activity>);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.job.cancel();
    }
}

impl TabPfn {
    /// The models of the session with this config, if it has been registered.
    pub fn of(config: &SessionConfig) -> Option<Arc<Self>> {
        config.get_extension()
    }

    /// A model that was fitted in SQL, for use without SQL.
    pub fn model(&self, name: &str) -> Option<Arc<Model>> {
        self.models.read().get(name).map(|kept| kept.model.clone())
    }

    /// The fits and predictions that are running now.
    pub fn progress(&self) -> Vec<Progress> {
        let report = |activity: Arc<Activity>| match &activity.predicted {
            Some(rows) => Progress::Predicting(rows.load(Relaxed)),
            None => Progress::Fitting(activity.job.progress()),
        };
        self.activities.lock().iter().filter_map(Weak::upgrade).map(report).collect()
    }

    pub(crate) fn start(&self) -> Running {
        self.list(Activity::default())
    }

    pub(crate) fn start_predicting(&self) -> Running {
        self.list(Activity { predicted: Some(0.into()), ..Activity::default() })
    }

    fn list(&self, activity: Activity) -> Running {
        let (activity, mut activities) = (Arc::new(activity), self.activities.lock());
        activities.retain(|earlier| earlier.strong_count() > 0);
        activities.push(Arc::downgrade(&activity));
        Running(activity)
    }

    pub(crate) fn all(&self) -> BTreeMap<String, Arc<Kept>> {
        self.models.read().clone()
    }

    pub(crate) fn get(&self, name: &str) -> Result<Arc<Kept>> {
        let models = self.models.read();
        models.get(name).cloned().ok_or_else(|| match models.len() {
            0 => plan_datafusion_err!(
                "there is no model '{name}'; fit one with tabpfn_fit in an earlier statement"
            ),
            _ => plan_datafusion_err!("there is no model '{name}'; the models are {}", listed(models.keys())),
        })
    }

    /// Refuses a name that is taken, unless it may be replaced.
    pub(crate) fn check_name(&self, name: &str, replace: bool) -> Result<()> {
        check_name(&self.models.read(), name, replace)
    }

    pub(crate) fn insert(&self, name: &str, kept: Arc<Kept>, replace: bool) -> Result<()> {
        let mut models = self.models.write();
        check_name(&models, name, replace)?;
        models.insert(name.to_owned(), kept);
        Ok(())
    }

    pub(crate) fn remove(&self, name: &str) -> bool {
        self.models.write().remove(name).is_some()
    }
}

fn check_name(models: &BTreeMap<String, Arc<Kept>>, name: &str, replace: bool) -> Result<()> {
    if !replace && models.contains_key(name) {
        return plan_err!(
            "the model '{name}' exists; drop it, or use replace => true or CREATE OR REPLACE MODEL"
        );
    }
    Ok(())
}
