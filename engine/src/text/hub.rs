//! Finds a sentence encoder's files, in a folder or on Hugging Face.

use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use hf_hub::{HFClientSync, split_id};

use crate::error::{Loaded, refuse};
use crate::{Job, Result};

/// Refuses a name that is neither a folder nor of the form `owner/model`. Nothing is read or downloaded.
pub fn check_text_encoder(name: &str) -> Result<()> {
    let is_word = |part: &str| {
        part.starts_with(|first: char| first.is_ascii_alphanumeric())
            && part.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_.".contains(letter))
    };
    let is_on_hub = name.split_once('/').is_some_and(|(owner, model)| is_word(owner) && is_word(model));
    if !is_on_hub && !Path::new(name).is_dir() {
        refuse!(
            "there is no folder '{name}', and that is no name on Hugging Face such as \
             'sentence-transformers/all-MiniLM-L6-v2'"
        );
    }
    Ok(())
}

/// A file from Hugging Face is downloaded once, into the cache that its other clients use.
pub(super) fn path(name: &str, file: &'static str, job: &Job) -> Loaded<PathBuf> {
    if Path::new(name).is_dir() {
        return Ok(Path::new(name).join(file));
    }
    let (model, (sender, receiver)) = (name.to_owned(), mpsc::channel());
    // On a thread of its own, so that a cancelled fit need not wait for the network.
    std::thread::spawn(move || {
        let (owner, model) = split_id(&model);
        let found = HFClientSync::new().and_then(|hub| {
            let model = hub.model(owner, model);
            let fetch = |cached| model.download_file().filename(file).local_files_only(cached).send();
            fetch(true).or_else(|_| fetch(false))
        });
        _ = sender.send(found);
    });
    loop {
        match receiver.recv_timeout(Duration::from_millis(50)) {
            Err(RecvTimeoutError::Timeout) => job.check()?,
            answer => {
                let problem = |cause| {
                    format!(
                        "there is no such folder, and Hugging Face gave no {file} ({cause}); check the name, or fetch \
                     the model with `hf download {name}`"
                    )
                };
                return Ok(answer?.map_err(problem)?);
            }
        }
    }
}
