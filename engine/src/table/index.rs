//! Column names as users write them.

use std::collections::HashMap;

use arrow::datatypes::FieldRef;

use crate::error::refuse;
use crate::{Result, listed};

/// Finds columns by name: exactly, else by a unique match in another letter case.
pub struct ColumnIndex<'a> {
    fields: &'a [FieldRef],
    by_lower_case: HashMap<String, Vec<usize>>,
}

impl<'a> ColumnIndex<'a> {
    /// Indexes these columns.
    pub fn new(fields: &'a [FieldRef]) -> Self {
        let mut by_lower_case = HashMap::<_, Vec<_>>::with_capacity(fields.len());
        for (position, field) in fields.iter().enumerate() {
            by_lower_case.entry(field.name().to_lowercase()).or_default().push(position);
        }
        Self { fields, by_lower_case }
    }

    /// The position of the column; an error if the name could mean several.
    pub fn find(&self, name: &str) -> Result<Option<usize>> {
        let Some(similar) = self.by_lower_case.get(&name.to_lowercase()) else { return Ok(None) };
        let exact: Vec<_> = similar.iter().copied().filter(|&at| self.fields[at].name() == name).collect();
        match (&exact[..], &similar[..]) {
            ([only], _) | ([], [only]) => Ok(Some(*only)),
            _ => refuse!(
                "'{name}' could be any of the columns {}; give them distinct names with AS",
                listed(similar.iter().map(|&at| self.fields[at].name()))
            ),
        }
    }

    /// The position of the column that `option` names, which must exist.
    pub fn require(&self, option: &str, name: &str) -> Result<usize> {
        match self.find(name)? {
            Some(position) => Ok(position),
            None => refuse!("{option}: there is no column '{name}'; the columns are {}", self.names()),
        }
    }

    /// [`Self::require`] for a list. The positions ascend.
    pub(crate) fn require_all(&self, option: &str, names: &[String]) -> Result<Vec<usize>> {
        let mut found = names.iter().map(|name| self.require(option, name)).collect::<Result<Vec<_>>>()?;
        found.sort_unstable();
        Ok(found)
    }

    /// All the columns, for a message.
    pub fn names(&self) -> String {
        listed(self.fields.iter().map(|field| field.name()))
    }
}
