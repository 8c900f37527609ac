//! The rows that a member answers for. A local member is several parts, whose regions hold each row once.

use serde::{Deserialize, Serialize};

/// The rows that are on the given side of every cut: with no cut, all rows.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Region(pub Vec<Cut>);

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Cut {
    pub column: usize,
    pub threshold: f64,
    /// A missing value is below.
    pub above: bool,
}

impl Region {
    pub fn is_whole(&self) -> bool {
        self.0.is_empty()
    }

    pub fn holds(&self, columns: &[impl AsRef<[f64]>], row: usize) -> bool {
        self.0.iter().all(|cut| (columns[cut.column].as_ref()[row] > cut.threshold) == cut.above)
    }
}
