//! Reads CSV as people and spreadsheets save it. Writing is left to DataFusion.
//!
//! `reader` turns a file into blocks of `rows`, whose delimiter and header `layout` finds. Planning passes
//! over all blocks to `survey` what each `cell` can be, and the `scan` converts them to the types found.

mod cell;
mod format;
mod layout;
mod options;
mod reader;
mod rows;
mod scan;
mod survey;

pub use format::register;

/// Why a file cannot be read and what to do about it. The reader adds the file's name.
struct Problem(String);

impl Problem {
    /// A problem that the given `OPTIONS` settle.
    fn with_options(cause: impl std::fmt::Display, options: &str) -> Self {
        Self(format!("{cause}; use CREATE EXTERNAL TABLE ... STORED AS CSV with OPTIONS {options}"))
    }
}
