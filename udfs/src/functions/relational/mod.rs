//! The functions on related tables.

mod features;
mod flatten;
mod fragment;
mod labels;
mod relate;
mod relations;

use super::Function;
pub(super) use relate::RELATE;

pub(super) const FUNCTIONS: &[Function] =
    &[RELATE, relations::RELATIONS, flatten::FLATTEN, features::FEATURES, labels::LABELS];
