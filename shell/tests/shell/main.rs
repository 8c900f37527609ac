//! Runs the built `tabpfn-sql` as a user would.

mod csv;
mod docs;
mod json;
mod models;
mod output;
mod saving;
mod scripts;
mod stores;
mod workers;

use std::process::{Command, Output};

use tempfile::TempDir;

/// An empty working directory and home.
struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn with(name: &str, content: impl AsRef<[u8]>) -> Self {
        let folder = Self::new();
        folder.write(name, content);
        folder
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        let path = self.0.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, content).unwrap();
    }

    fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.0.path().join(name)).unwrap()
    }

    /// The shell, cut off from the developer's settings and credentials.
    fn shell(&self) -> Command {
        let mut shell = Command::new(env!("CARGO_BIN_EXE_tabpfn-sql"));
        shell
            .current_dir(&self.0)
            .env_clear()
            .env("HOME", self.0.path())
            .env("AWS_EC2_METADATA_DISABLED", "true");
        shell
    }

    fn run(&self, arguments: &[&str]) -> Run {
        self.shell().args(arguments).output().unwrap().into()
    }

    fn sql(&self, sql: &str) -> Run {
        self.run(&["--quiet", "--format", "csv", "-c", sql])
    }
}

#[derive(Debug)]
struct Run {
    status: Option<i32>,
    stdout: String,
    stderr: String,
}

impl From<Output> for Run {
    fn from(output: Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { status: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) }
    }
}

impl Run {
    #[track_caller]
    fn prints(&self, expected: &str) {
        assert_eq!((self.status, self.stdout.as_str()), (Some(0), expected), "{}", self.stderr);
    }

    #[track_caller]
    fn fails_with(&self, parts: &[&str]) {
        assert_eq!(self.status, Some(1), "{self:?}");
        assert!(parts.iter().all(|part| self.stderr.contains(part)), "expected {parts:?} in {}", self.stderr);
    }
}
