//! Related tables.
