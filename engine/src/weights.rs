//! Finds checkpoints and loads each network once.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use parking_lot::Mutex;
use sha2::{Digest, Sha256};

use crate::checkpoint::{Checkpoint, EXTENSIONS, Source};
use crate::error::{Loaded, Problem};
use crate::network::{Config, Network};
use crate::ops::Backend;
use crate::preprocess::recipe::Recipe;
use crate::{Error, Result, Task, listed};

/// Context rows by default. The built-in model gains little from more; others cost too much on a CPU.
const BUILTIN_CONTEXT_ROWS: usize = 5_000;
const CONTEXT_ROWS: usize = 10_000;

/// Prior Labs' releases: our name for each, its Hugging Face repository and its default files.
const OFFICIAL: [(&str, &str, &[&str]); 2] = [
    (
        "tabpfn-3",
        "Prior-Labs/tabpfn_3",
        &["tabpfn-v3-classifier-v3_default.ckpt", "tabpfn-v3-regressor-v3_default.ckpt"],
    ),
    ("tabpfn-3.5", "Prior-Labs/tabpfn_3_5", &["tabpfn-v3.5-20260909.safetensors"]),
];

/// Pretrained weights for classification, regression or both. Files are read when a fit first needs
/// them, and all models fitted from one `Weights` share the loaded network.
pub struct Weights {
    name: String,
    files: Vec<(String, Content)>,
    /// What to do if no file serves a task.
    advice: String,
    context_rows: usize,
    /// Whether saved models carry these weights, since a later release may replace them.
    carried: bool,
    /// By task and the back end's name.
    loaded: Mutex<HashMap<(Task, String), Arc<Pretrained>>>,
}

#[derive(PartialEq)]
enum Content {
    InMemory(Bytes),
    /// With its size and time of change, which show when it was replaced.
    OnDisk(PathBuf, u64, Option<std::time::SystemTime>),
}

impl Content {
    fn open(&self) -> std::io::Result<Source> {
        match self {
            Self::InMemory(bytes) => Ok(Source::in_memory(bytes.clone())),
            Self::OnDisk(path, ..) => Source::open(path),
        }
    }
}

/// A network that is ready to run, with its recipe.
pub(crate) struct Pretrained {
    pub network: Network,
    pub recipe: Recipe,
    pub context_rows: usize,
    pub origin: Origin,
}

/// How a saved model finds its checkpoint again.
#[derive(Clone)]
pub(crate) enum Origin {
    Carried(Bytes),
    External { sha256: String },
}

impl Pretrained {
    pub fn is_builtin(&self) -> bool {
        matches!(self.origin, Origin::Carried(_))
    }
}

impl Origin {
    pub fn sha256(&self) -> String {
        match self {
            Self::Carried(checkpoint) => format!("{:x}", Sha256::digest(checkpoint)),
            Self::External { sha256 } => sha256.clone(),
        }
    }
}

impl Weights {
    /// The small model that is compiled in.
    pub fn builtin() -> Arc<Self> {
        static BUILTIN: LazyLock<Arc<Weights>> = LazyLock::new(|| {
            let file = Bytes::from_static(include_bytes!("../weights/builtin.safetensors"));
            let weights = Weights::from_files("builtin", [("builtin".to_owned(), file)]);
            Arc::new(Weights { context_rows: BUILTIN_CONTEXT_ROWS, carried: true, ..weights })
        });
        BUILTIN.clone()
    }

    /// The built-in weights of whichever release saved a model.
    pub(crate) fn carried(checkpoint: &[u8]) -> Arc<Self> {
        let builtin = Self::builtin();
        if builtin.files.iter().any(|(_, own)| matches!(own, Content::InMemory(own) if own == checkpoint)) {
            return builtin;
        }
        let files = [(builtin.name.clone(), Bytes::copy_from_slice(checkpoint))];
        Arc::new(Self { carried: true, ..Self::from_files(&builtin.name, files) })
    }

    /// Opens `builtin`, `tabpfn-3`, `tabpfn-3.5`, a checkpoint file, or a folder with a checkpoint for
    /// each task. Nothing is downloaded.
    pub fn open(name: &str) -> Result<Arc<Self>> {
        if name.eq_ignore_ascii_case("builtin") {
            return Ok(Self::builtin());
        }
        let official = OFFICIAL.iter().find(|(known, ..)| name.eq_ignore_ascii_case(known));
        let weights = match official {
            Some((name, repository, files)) => Self::official(name, repository, files),
            None => Self::local(name).map_err(|cause| {
                let names =
                    "'builtin', 'tabpfn-3', 'tabpfn-3.5', a .ckpt or .safetensors file, a folder or a URL";
                format!("{cause}; expected {names}").into()
            }),
        };
        weights.map(Arc::new).map_err(|problem| blame(name, problem))
    }

    /// Weights from named checkpoints that are already in memory.
    pub fn from_files(name: &str, files: impl IntoIterator<Item = (String, Bytes)>) -> Self {
        Self::new(name, files.into_iter().map(|(name, bytes)| (name, Content::InMemory(bytes))).collect())
    }

    /// Whether a file of this name counts as a checkpoint when it lies in a folder.
    pub fn is_checkpoint(file: &str) -> bool {
        Path::new(file)
            .extension()
            .is_some_and(|found| EXTENSIONS.iter().any(|e| found.eq_ignore_ascii_case(e)))
    }

    /// The name that they were opened by.
    pub fn name(&self) -> &str {
        &self.name
    }

    fn new(name: &str, files: Vec<(String, Content)>) -> Self {
        let advice = "give weights for that task, or set task".to_owned();
        Self {
            name: name.to_owned(),
            files,
            advice,
            context_rows: CONTEXT_ROWS,
            carried: false,
            loaded: Mutex::default(),
        }
    }

    fn local(name: &str) -> std::io::Result<Self> {
        let mut paths = vec![PathBuf::from(name)];
        if paths[0].is_dir() {
            paths =
                std::fs::read_dir(name)?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<_>>()?;
            paths.retain(|path| Self::is_checkpoint(&path.to_string_lossy()));
            paths.sort();
        }
        Ok(Self::new(name, paths.into_iter().map(on_disk).collect::<std::io::Result<_>>()?))
    }

    fn official(name: &str, repository: &str, files: &[&str]) -> Loaded<Self> {
        let folder = python_cache_folder().ok_or("found no home folder; set TABPFN_MODEL_CACHE_DIR")?;
        let advice = format!(
            "these weights are gated and not for commercial use. Accept the licence at \
             https://huggingface.co/{repository}, download {} into '{}' (TABPFN_MODEL_CACHE_DIR moves that \
             folder), or use 'builtin'",
            listed(files),
            folder.display(),
        );
        let found: Vec<_> = files.iter().filter_map(|file| on_disk(folder.join(file)).ok()).collect();
        if found.is_empty() {
            return Err(format!("the files are not here; {advice}").into());
        }
        Ok(Self { advice, ..Self::new(name, found) })
    }

    pub(crate) fn load(&self, task: Task, backend: Arc<dyn Backend>) -> Result<Arc<Pretrained>> {
        let (mut loaded, key) = (self.loaded.lock(), (task, backend.to_string()));
        if let Some(pretrained) = loaded.get(&key) {
            return Ok(pretrained.clone());
        }
        let pretrained = Arc::new(self.load_on(task, backend)?);
        loaded.insert(key, pretrained.clone());
        Ok(pretrained)
    }

    #[cfg(test)]
    pub(crate) fn preload(&self, task: Task, pretrained: Pretrained) {
        self.loaded.lock().insert((task, pretrained.network.backend.to_string()), Arc::new(pretrained));
    }

    pub(crate) fn load_on(&self, task: Task, backend: Arc<dyn Backend>) -> Result<Pretrained> {
        let stamps = self.stamps();
        let (file, content, checkpoint) = self.checkpoint_for(task)?;
        let origin = || match content {
            Content::InMemory(bytes) if self.carried => Ok(Origin::Carried(bytes.clone())),
            _ => content.open()?.sha256().map(|sha256| Origin::External { sha256 }),
        };
        // Not on rayon, whose waiting thread could take up another fit that needs the same lock.
        let load = std::thread::scope(|scope| {
            let origin = scope.spawn(origin);
            let recipe = Recipe::read(checkpoint.entry("inference_config")?, task)?;
            let context_rows = self.context_rows.min(recipe.max_rows);
            let network = Network::load(checkpoint, task, backend)?;
            let origin = origin.join().expect("hashing does not panic")?;
            // Or the hash could be that of other tensors.
            if self.stamps() != stamps {
                return Err("it changed while it was read; try again".into());
            }
            Ok(Pretrained { network, recipe, context_rows, origin })
        });
        load.map_err(|problem| blame(file, problem))
    }

    /// The files on disk as they are now.
    fn stamps(&self) -> Vec<(String, Content)> {
        let stamp = |(_, content): &(_, Content)| match content {
            Content::OnDisk(path, ..) => on_disk(path.clone()).ok(),
            Content::InMemory(_) => None,
        };
        self.files.iter().filter_map(stamp).collect()
    }

    /// The width of the embeddings for a task, without loading the network.
    pub fn embedding_width(&self, task: Task) -> Result<usize> {
        let (file, _, checkpoint) = self.checkpoint_for(task)?;
        Ok(Config::read(&checkpoint).map_err(|problem| blame(file, problem))?.row_width())
    }

    fn checkpoint_for(&self, task: Task) -> Result<(&str, &Content, Checkpoint)> {
        let mut found: Option<(&str, _, _)> = None;
        for (file, content) in &self.files {
            let read = || -> Loaded<_> {
                let checkpoint = Checkpoint::parse(content.open()?)?.for_task(task);
                Ok(Config::read(&checkpoint)?.serves(task).then_some(checkpoint))
            };
            if let Some(checkpoint) = read().map_err(|problem| blame(file, problem))?
                && let Some((other, ..)) = found.replace((file, content, checkpoint))
            {
                let problem = format!("both '{other}' and '{file}' are for {task}; name one of them");
                return Err(blame(&self.name, problem.into()));
            }
        }
        let problem = || format!("expected a checkpoint for {task} and found none; {}", self.advice);
        found.ok_or_else(|| blame(&self.name, problem().into()))
    }
}

/// Equal weights have the same name and the same, unchanged files.
impl PartialEq for Weights {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other) || (self.name == other.name && self.files == other.files)
    }
}

impl std::fmt::Debug for Weights {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_tuple("Weights").field(&self.name).finish()
    }
}

fn blame(file: &str, problem: Problem) -> Error {
    Error::Weights { file: file.to_owned(), problem: problem.to_string() }
}

fn on_disk(path: PathBuf) -> std::io::Result<(String, Content)> {
    let metadata = path.metadata()?;
    if !metadata.is_file() {
        return Err(std::io::Error::other(format!("'{}' is not a regular file", path.display())));
    }
    Ok((path.display().to_string(), Content::OnDisk(path, metadata.len(), metadata.modified().ok())))
}

/// Where the `tabpfn` Python package keeps its downloads.
fn python_cache_folder() -> Option<PathBuf> {
    let chosen = std::env::var_os("TABPFN_MODEL_CACHE_DIR").filter(|folder| !folder.is_empty());
    let base = if cfg!(windows) { dirs::data_dir() } else { dirs::cache_dir() };
    chosen.map(PathBuf::from).or(base.map(|base| base.join("tabpfn")))
}
