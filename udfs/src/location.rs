//! One file, in a folder or in an object store of the session.

use std::sync::Arc;

use bytes::Bytes;
use datafusion::common::{DataFusionError, Result, exec_datafusion_err, plan_datafusion_err, plan_err};
use datafusion::execution::TaskContext;
use object_store::buffered::BufWriter;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};
use tokio::io::AsyncWriteExt;
use url::Url;

/// Larger files are uploaded in parts of this size.
const PART_BYTES: usize = 64 << 20;

#[derive(Debug)]
pub(crate) struct Location {
    /// As the user wrote it.
    name: String,
    url: Url,
    path: Path,
}

impl Location {
    /// Unlike DataFusion's table locations, a path is never a pattern.
    pub fn parse(name: String) -> Result<Self> {
        let local = || {
            let path = match name.strip_prefix("~/") {
                Some(rest) => std::env::home_dir()?.join(rest),
                None => std::path::absolute(&name).ok()?,
            };
            // Parsing resolves `..`, which an object store's path may not hold.
            Url::parse(Url::from_file_path(path).ok()?.as_str()).ok()
        };
        let url = if name.contains("://") { Url::parse(&name).ok() } else { local() };
        let names_a_file = |url: &Url| {
            !name.ends_with('/')
                && !local_path(url).is_some_and(|path| path.is_dir())
                && url.path().len() > 1
                && url.query().or(url.fragment()).is_none()
        };
        let Some(url) = url.filter(names_a_file) else {
            return plan_err!(
                "'{name}' does not name a file; give a path such as 'models/churn.safetensors', or a URL such as \
                 's3://bucket/churn.safetensors' with no ? or # in it"
            );
        };
        let path =
            Path::from_url_path(url.path()).map_err(|cause| plan_datafusion_err!("'{name}': {cause}"))?;
        Ok(Self { name, url, path })
    }

    /// Unlike its name, this means the same in any working directory.
    pub fn url(&self) -> &str {
        self.url.as_str()
    }

    pub fn removal(&self, context: &TaskContext) -> Result<Removal> {
        Ok(Removal(self.store(context)?, self.path.clone()))
    }

    /// The file's size, if it exists.
    pub async fn size(&self, context: &TaskContext) -> Result<Option<usize>> {
        match self.store(context)?.head(&self.path).await {
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            found => Ok(Some(found.map_err(|cause| self.failed("read", cause))?.size as usize)),
        }
    }

    /// The file's size and first bytes, if it exists.
    pub async fn peek(&self, bytes: usize, context: &TaskContext) -> Result<Option<(usize, Bytes)>> {
        let Some(size) = self.size(context).await? else { return Ok(None) };
        let start = if size == 0 {
            Ok(Bytes::new())
        } else {
            self.store(context)?.get_range(&self.path, 0..size.min(bytes) as u64).await
        };
        Ok(Some((size, start.map_err(|cause| self.failed("read", cause))?)))
    }

    pub async fn read(&self, context: &TaskContext) -> Result<Bytes> {
        let file = self.store(context)?.get(&self.path).await.map_err(|cause| self.failed("read", cause))?;
        file.bytes().await.map_err(|cause| self.failed("read", cause))
    }

    /// Object stores, the local one too, show either the earlier file or the whole new one.
    pub async fn write(&self, content: Bytes, context: &TaskContext) -> Result<()> {
        // An earlier local file is replaced where it lies, behind any link.
        let earlier = local_path(&self.url).and_then(|path| path.canonicalize().ok());
        let path = earlier.as_ref().and_then(|path| Path::from_absolute_path(path).ok());
        let earlier = earlier.and_then(|path| Some((path.metadata().ok()?.permissions(), path)));
        let mut writer =
            BufWriter::with_capacity(self.store(context)?, path.unwrap_or(self.path.clone()), PART_BYTES);
        writer.put(content).await.map_err(|cause| self.failed("write", cause))?;
        writer.shutdown().await.map_err(|cause| self.failed("write", cause))?;
        // The file holds training rows, so it stays as private as the one that it replaces.
        let restored = earlier.map(|(permissions, path)| std::fs::set_permissions(path, permissions));
        restored.unwrap_or(Ok(())).map_err(|cause| self.failed("keep the permissions of", cause))
    }

    fn store(&self, context: &TaskContext) -> Result<Arc<dyn ObjectStore>> {
        context
            .runtime_env()
            .object_store_registry
            .get_store(&self.url)
            .map_err(|cause| self.failed("reach", cause.strip_backtrace()))
    }

    fn failed(&self, verb: &str, cause: impl std::fmt::Display) -> DataFusionError {
        exec_datafusion_err!("cannot {verb} '{self}': {cause}")
    }
}

/// Deletes a file, even after the query that wrote it has ended.
#[derive(Clone, Debug)]
pub(crate) struct Removal(Arc<dyn ObjectStore>, Path);

impl Removal {
    pub async fn run(&self) {
        _ = self.0.delete(&self.1).await;
    }
}

fn local_path(url: &Url) -> Option<std::path::PathBuf> {
    url.to_file_path().ok().filter(|_| url.scheme() == "file")
}

impl std::fmt::Display for Location {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(&self.name)
    }
}
