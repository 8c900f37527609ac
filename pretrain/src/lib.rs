//! The synthetic prior that the built-in model is pretrained on.
//!
//! A task is one table from one random structural causal model. Its `setting` says how rows relate:
//! in time, in space, in groups or not at all. A `graph` joins nodes, each a few variables that are
//! `roots` or follow from their parents by a `mechanism`. The table shows most variables, each as a
//! `column`; one node is the `target`; and `flaws` adds what real tables have on top.

#![warn(missing_docs)]

mod aggregates;
mod category;
mod column;
mod curve;
mod dice;
mod flaws;
mod graph;
mod mechanism;
mod model;
mod roots;
mod setting;
mod shape;
mod split;
mod target;
mod time;
mod values;

pub use column::Column;
pub use mechanism::Mechanism;
pub use setting::Setting;
pub use shape::Shape;

/// A table whose first rows are the context, from which the target of the others is to be predicted.
#[derive(Clone, Debug)]
pub struct Task {
    /// Each varies in the context.
    pub features: Vec<Column>,
    /// Numbers, or classes counted from 0, all of which occur in the context. None is missing.
    pub target: Vec<f32>,
    /// How the rows relate.
    pub setting: Setting,
    /// The main way in which the target follows from its causes, if it has any.
    pub mechanism: Option<Mechanism>,
    /// Whether the features all but determine the target.
    pub sharp: bool,
}

impl Task {
    /// The same shape and seed give the same task on one type of processor.
    pub fn draw(shape: Shape, seed: u64) -> Self {
        let dice = &mut dice::Dice::new(seed, shape.rows);
        let mut task = model::draw(dice, shape);
        flaws::add_to(dice, &mut task);
        split::complete_context(dice, &mut task, shape);
        dice.shuffle(&mut task.features);
        task
    }
}
