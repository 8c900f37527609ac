//! The functions on related tables.

mod features;
mod flatten;
mod fragment;
mod labels;
mod relate;
mod relations;

use super::Function;

pub(super) const FUNCTIONS: &[Function] =
    &[relate::RELATE, relations::RELATIONS, flatten::FLATTEN, features::FEATURES, labels::LABELS];
