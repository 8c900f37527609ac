//! The shell's session, which the Python package shares: files as tables, lenient CSV and object stores.

mod csv;
mod files;
mod json;
mod session;
mod stores;

use std::io::Write;

pub use session::{execute, message, open, runtime};

/// Prints a line on standard error. Unlike `eprintln!`, it does not panic when that is a closed pipe.
pub fn report(message: std::fmt::Arguments) {
    writeln!(std::io::stderr(), "{message}").ok();
}
