//! Opens weights by name, path or URL, and keeps them loaded for later fits.

use std::sync::Arc;

use datafusion::common::{Result, exec_datafusion_err};
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::execution::TaskContext;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt};
use tabpfn_engine::Weights;
use tokio::sync::Mutex;

use crate::errors::at_execution;

/// How many sets of weights stay loaded. Those of existing models stay in memory in any case.
const KEPT: usize = 2;

#[derive(Debug, Default)]
pub(crate) struct WeightsCache {
    /// The most recently used come last. For a URL, with the objects that they were read from.
    recent: Mutex<Vec<(Arc<Weights>, Vec<ObjectMeta>)>>,
}

impl WeightsCache {
    /// Files that changed since they were loaded are loaded again.
    pub async fn open(&self, name: &str, context: &TaskContext) -> Result<Arc<Weights>> {
        if name.contains("://") {
            let problem = |cause| exec_datafusion_err!("cannot use the weights '{name}': {cause}");
            return self.download(name, context).await.map_err(problem);
        }
        let opened = Weights::open(name).map_err(at_execution)?;
        if opened == Weights::builtin() {
            return Ok(opened);
        }
        let mut recent = self.recent.lock().await;
        let known = recent.iter().position(|(weights, _)| *weights == opened);
        let entry = known.map_or((opened, Vec::new()), |at| recent.remove(at));
        Ok(remember(&mut recent, entry))
    }

    async fn download(&self, name: &str, context: &TaskContext) -> Result<Arc<Weights>> {
        let url = ListingTableUrl::parse(name)?;
        let store = context.runtime_env().object_store(&url)?;
        let mut objects = match Weights::is_checkpoint(url.prefix().as_ref()) {
            true => vec![store.head(url.prefix()).await?],
            false => store.list_with_delimiter(Some(url.prefix())).await?.objects,
        };
        objects.retain(|object| Weights::is_checkpoint(object.location.as_ref()));
        objects.sort_by(|a, b| a.location.cmp(&b.location));

        let mut recent = self.recent.lock().await;
        let entry = match recent.iter().position(|(weights, from)| weights.name() == name && *from == objects)
        {
            Some(at) => recent.remove(at),
            None => {
                let mut files = Vec::new();
                for object in &objects {
                    files.push((
                        object.location.to_string(),
                        store.get(&object.location).await?.bytes().await?,
                    ));
                }
                (Arc::new(Weights::from_files(name, files)), objects)
            }
        };
        Ok(remember(&mut recent, entry))
    }
}

fn remember<T>(recent: &mut Vec<(Arc<Weights>, T)>, entry: (Arc<Weights>, T)) -> Arc<Weights> {
    let weights = entry.0.clone();
    recent.push(entry);
    recent.drain(..recent.len().saturating_sub(KEPT));
    weights
}
