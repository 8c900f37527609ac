//! The size of a task, and its limits.

const MAX_ROWS: usize = 1_000_000;
const MAX_FEATURES: usize = 2_000;
const MAX_CELLS: usize = 20_000_000;
const MAX_CLASSES: usize = 160;

/// The size of a task that can be drawn.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub(crate) rows: usize,
    pub(crate) context: usize,
    pub(crate) features: usize,
    pub(crate) classes: usize,
}

impl Shape {
    /// The first `context` of the rows are to learn from. `classes` is 0 for regression.
    pub fn new(rows: usize, context: usize, features: usize, classes: usize) -> Result<Self, String> {
        Err(if !(2..=MAX_ROWS).contains(&rows) {
            format!("rows must be from 2 to {MAX_ROWS}, not {rows}")
        } else if !(1..=MAX_FEATURES).contains(&features) {
            format!("features must be from 1 to {MAX_FEATURES}, not {features}")
        } else if rows * features > MAX_CELLS {
            format!("{rows} rows of {features} features are over {MAX_CELLS} cells; ask for fewer of either")
        } else if classes == 1 || classes > MAX_CLASSES {
            format!("classes must be from 2 to {MAX_CLASSES}, or 0 for regression, not {classes}")
        } else if classes > rows {
            format!("each of the {classes} classes needs a row, but rows is {rows}")
        } else if !(classes.max(2)..=rows).contains(&context) {
            format!("the context must be from {} to {rows} rows, not {context}", classes.max(2))
        } else {
            return Ok(Self { rows, context, features, classes });
        })
    }

    /// An upper bound on the memory that drawing a task takes, with the task itself.
    pub fn bytes(self) -> usize {
        // Each feature as shown, as passed on and as a mechanism's term, and the hidden variables.
        (self.rows + 64) * (4 * self.features + 160) * size_of::<f32>()
    }
}

impl std::fmt::Display for Shape {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "rows={}, features={}, classes={}", self.rows, self.features, self.classes)
    }
}
