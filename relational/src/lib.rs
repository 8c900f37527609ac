//! Point-in-time flattening of related tables, on Arrow batches.
//!
//! A [`Plan`] lists features as recipes, from a [`Schema`] alone. A [`Database`] matches keys and sorts
//! each child table once, by parent and time. A [`Flattener`] stores summaries of blocks of those rows,
//! and answers each (key, time) with a binary search and a few blocks. [`Windows`] cuts the same sorted
//! rows into the periods that labels are made from.

#![warn(missing_docs)]

mod children;
mod column;
mod database;
mod error;
mod flatten;
mod groups;
mod host;
mod keys;
mod plan;
mod primitives;
mod recipe;
mod route;
mod schema;
mod summary;
mod time;
mod walk;
mod windows;

pub use column::instants;
pub use database::Database;
pub use error::{Error, Result};
pub use flatten::{Flattener, Unseen};
pub use host::{Held, Host};
pub use keys::check_unique;
pub use plan::{Levels, MAX_DEPTH, MAX_FEATURES, Plan, Settings, Skipped};
pub use primitives::Primitives;
pub use recipe::Feature;
pub use schema::{Column, ForeignKey, Kind, Link, Schema, Table};
pub use time::{Instant, Span};
pub use windows::{Cut, Schedule, Windows};
