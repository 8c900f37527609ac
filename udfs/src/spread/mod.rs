//! Spreads inference over other processes, whatever carries the bytes.
//!
//! The query stays on the coordinator, which cuts its rows or series into tasks (`tasks`) for its `workers`. A
//! task's `message` names a model or a forecast's tables by their place on the `shelf` and their hash. A `worker`
//! reads each of those once.

mod message;
mod shelf;
mod tasks;
mod worker;
mod workers;

pub(crate) use message::Question;
pub(crate) use shelf::Shelved;
pub(crate) use tasks::{ModelTasks, forecast, spawned};
pub use worker::Worker;
pub use workers::{Connection, Workers};
