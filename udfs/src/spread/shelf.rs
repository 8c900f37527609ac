//! The folder from which workers read. Its files hold training rows, so none outlasts its use.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use datafusion::common::{Result, plan_err};
use datafusion::execution::TaskContext;
use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use tokio::runtime::Handle;

use super::message::Address;
use crate::location::{Location, Removal};

#[derive(Debug)]
pub(super) struct Shelf {
    folder: String,
    files: Mutex<HashMap<String, Removal>>,
}

/// Its file is deleted when this is dropped.
#[derive(Debug)]
pub(crate) struct Shelved {
    pub(super) address: Address,
    shelf: Arc<Shelf>,
    runtime: Handle,
}

/// A file's bytes and their hash.
pub(super) struct Content(Vec<u8>, String);

impl From<Vec<u8>> for Content {
    fn from(bytes: Vec<u8>) -> Self {
        let hash = sha256(&bytes);
        Self(bytes, hash)
    }
}

pub(super) fn sha256(bytes: &[u8]) -> String {
    format!("{:x}", Sha256::digest(bytes))
}

impl Shelf {
    /// Tries the folder at once, so that a mistake does not wait for the end of a fit.
    pub async fn open(folder: &str, context: &TaskContext) -> Result<Arc<Self>> {
        if folder.is_empty() {
            return plan_err!("the model store is empty; name a folder or a bucket");
        }
        let shelf =
            Arc::new(Self { folder: folder.trim_end_matches('/').to_owned(), files: Mutex::default() });
        let _trial = shelf.put(vec![0].into(), context).await?;
        shelf.clear().await;
        Ok(shelf)
    }

    pub async fn put(self: &Arc<Self>, content: Content, context: &TaskContext) -> Result<Shelved> {
        let (Content(bytes, sha256), location) = (content, self.new_location()?);
        let url = location.url().to_owned();
        self.files.lock().insert(url.clone(), location.removal(context)?);
        let shelved =
            Shelved { address: Address { url, sha256 }, shelf: self.clone(), runtime: Handle::current() };
        location.write(bytes.into(), context).await?;
        Ok(shelved)
    }

    pub async fn clear(&self) {
        let files = std::mem::take(&mut *self.files.lock());
        futures::future::join_all(files.values().map(Removal::run)).await;
    }

    async fn remove(&self, url: &str) {
        // It stays listed until it is gone, in case the runtime shuts down first.
        let Some(removal) = self.files.lock().get(url).cloned() else { return };
        removal.run().await;
        self.files.lock().remove(url);
    }

    /// Names are random, since coordinators may share the folder and each deletes its own files.
    fn new_location(&self) -> Result<Location> {
        Location::parse(format!("{}/tabpfn-{:016x}", self.folder, RandomState::new().hash_one(())))
    }
}

impl Shelved {
    /// A cleaner of temporary files or a bucket's rule may have taken it.
    pub(super) async fn exists(&self, context: &TaskContext) -> Result<bool> {
        Ok(Location::parse(self.address.url.clone())?.size(context).await?.is_some())
    }
}

impl Drop for Shelved {
    fn drop(&mut self) {
        let (shelf, url) = (self.shelf.clone(), std::mem::take(&mut self.address.url));
        self.runtime.spawn(async move { shelf.remove(&url).await });
    }
}
