use arrow::array::ArrayRef;

use crate::Result;

/// Keeps memory reserved until it is dropped.
pub type Held = Box<dyn Send + Sync>;

/// What the work needs from the program around it.
pub trait Host: Sync {
    /// Called before every large allocation, and so between blocks of work. An error stops the work.
    fn reserve(&self, bytes: usize) -> Result<Held>;

    /// A column of text as seconds since 1970, with NaN for a missing value.
    fn dates(&self, column: &str, texts: &ArrayRef) -> Result<Vec<f64>>;

    /// The latest time, in seconds since 1970, that one text could mean.
    fn latest_date(&self, text: &str) -> Option<f64>;

    /// Whether the text stands for "no value" among numbers.
    fn is_missing(&self, text: &str) -> bool;
}
