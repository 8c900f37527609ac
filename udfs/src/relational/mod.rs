//! The tables whose keys a session has declared.

#[derive(Debug, Default)]
pub(crate) struct Declarations {}
