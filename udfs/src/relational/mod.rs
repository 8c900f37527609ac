//! Related tables: what a session has declared of them, and the operators that read them.

mod constants;
mod declarations;
mod findings;
mod flattening;
mod lineage;
mod operator;
mod planning;
mod scan;
mod snapshot;
mod windows;
mod work;

pub(crate) use constants::{Map, SpanOrOff};
pub(crate) use declarations::{Declaration, Declarations, TableName};
pub(crate) use flattening::{Flattening, plan_features};
pub(crate) use planning::check_time;
pub(crate) use snapshot::Snapshot;
pub(crate) use windows::{COVERED, IS_EVENT, TIME, horizon_note, windows};
pub(crate) use work::Work;
