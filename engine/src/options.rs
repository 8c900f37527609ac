//! What a caller can choose about a fit, and which columns that selects.

use std::sync::Arc;

use arrow::datatypes::{FieldRef, Schema};

use crate::error::refuse;
use crate::table::values::Storage;
use crate::{Precision, Result, Weights, listed};

/// The most ensemble members that a model may have.
pub const MAX_ESTIMATORS: usize = 256;
/// The most feature columns that a fit accepts.
pub const MAX_FEATURES: usize = 20_000;

/// What kind of answer a model gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Task {
    /// One of the labels seen in training, with probabilities.
    Classification,
    /// A number, with quantiles.
    Regression,
}

impl std::fmt::Display for Task {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(match self {
            Self::Classification => "classification",
            Self::Regression => "regression",
        })
    }
}

/// The options of a fit. Start from [`FitOptions::new`] and set the fields that you need.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct FitOptions {
    /// The column to predict.
    pub target: String,
    /// The only columns to learn from. By default all but the target and identifiers.
    pub features: Option<Vec<String>>,
    /// Columns to leave out.
    pub exclude: Vec<String>,
    /// Columns to read as unordered categories, even if they hold numbers.
    pub categorical: Vec<String>,
    /// Columns to read as text, even if they hold numbers or dates.
    pub text: Vec<String>,
    /// By default it follows from the target's type and values.
    pub task: Option<Task>,
    /// The label, as text, whose probability is reported as `probability`.
    pub positive: Option<String>,
    /// Ensemble members. By default the weights' own count, raised for wide tables.
    pub estimators: Option<usize>,
    /// Seeds the members' shuffles and samples.
    pub seed: u64,
    /// The pretrained weights; by default the built-in ones.
    pub weights: Arc<Weights>,
    /// Past this many rows, each member takes its own stratified sample.
    pub max_context_rows: Option<usize>,
    /// The number format of matrix products.
    pub precision: Precision,
}

/// The columns that a fit reads, as positions in the table.
#[derive(Debug)]
pub struct Selection {
    pub(crate) target: usize,
    pub(crate) features: Vec<usize>,
    pub(crate) categorical: Vec<usize>,
    pub(crate) text: Vec<usize>,
}

impl Selection {
    /// The position of the target.
    pub fn target(&self) -> usize {
        self.target
    }

    /// Whether the fit looks at the values of the column at this position.
    pub fn reads(&self, column: usize) -> bool {
        column == self.target || self.features.binary_search(&column).is_ok()
    }
}

impl FitOptions {
    /// The defaults for predicting the column `target`.
    pub fn new(target: impl Into<String>) -> Self {
        Self {
            target: target.into(),
            features: None,
            exclude: Vec::new(),
            categorical: Vec::new(),
            text: Vec::new(),
            task: None,
            positive: None,
            estimators: None,
            seed: 0,
            weights: Weights::builtin(),
            max_context_rows: None,
            precision: Precision::Auto,
        }
    }

    /// Checks all that can be checked without the rows.
    pub fn select(&self, schema: &Schema) -> Result<Selection> {
        if self.estimators.is_some_and(|count| !(1..=MAX_ESTIMATORS).contains(&count)) {
            refuse!("estimators must be from 1 to {MAX_ESTIMATORS}");
        }
        if self.max_context_rows.is_some_and(|rows| rows < 2) {
            refuse!("max_context_rows must be at least 2");
        }
        let columns = ColumnIndex::new(schema.fields());
        let find = |option: &str, names: &[String]| -> Result<Vec<usize>> {
            let mut found =
                names.iter().map(|name| columns.require(option, name)).collect::<Result<Vec<_>>>()?;
            found.sort_unstable();
            Ok(found)
        };
        let target = columns.require("target", &self.target)?;
        let (exclude, chosen) = (find("exclude", &self.exclude)?, self.features.as_deref());
        let mut features =
            chosen.map_or(Ok((0..schema.fields().len()).collect()), |names| find("features", names))?;
        if chosen.is_some() && features.contains(&target) {
            refuse!("the target '{}' cannot also be a feature; remove it from features", self.target);
        }
        features.dedup();
        features.retain(|column| *column != target && exclude.binary_search(column).is_err());
        if features.is_empty() {
            refuse!("there is nothing to learn from: no column is left beside the target '{}'", self.target);
        }
        if features.len() > MAX_FEATURES {
            refuse!(
                "there are {} features and the limit is {MAX_FEATURES}; use features or exclude",
                features.len()
            );
        }
        for field in features.iter().map(|&column| schema.field(column)) {
            let name = field.name();
            // Predictions find their features by name, so a repeated name could not be told apart.
            columns.find(name)?;
            if Storage::of(field.data_type()).is_none() {
                let quoted = name.replace('\'', "''");
                refuse!(
                    "the column '{name}' is {}, which cannot be a feature; leave it out with exclude => ['{quoted}']",
                    field.data_type()
                );
            }
        }
        let (categorical, text) = (find("categorical", &self.categorical)?, find("text", &self.text)?);
        if let Some(&column) = categorical.iter().find(|column| text.binary_search(column).is_ok()) {
            refuse!(
                "the column '{}' is in both categorical and text; choose one",
                schema.field(column).name()
            );
        }
        if let Some(&column) =
            categorical.iter().chain(&text).find(|column| features.binary_search(column).is_err())
        {
            let advice = if column == target {
                "use task for the target"
            } else {
                "add it to the features or remove it"
            };
            refuse!(
                "categorical and text are for features, and '{}' is not one; {advice}",
                schema.field(column).name()
            );
        }
        self.task_by_type(schema.field(target))?;
        Ok(Selection { target, features, categorical, text })
    }

    /// The task, if `task` or the target's type settles it. Integers need their values.
    pub fn task_by_type(&self, target: &arrow::datatypes::Field) -> Result<Option<Task>> {
        let by_type = match Storage::of(target.data_type()) {
            Some(Storage::Text | Storage::Boolean) => Some(Task::Classification),
            Some(Storage::Fraction) => Some(Task::Regression),
            Some(Storage::Integer | Storage::Null) => None,
            _ => refuse!(
                "the target '{}' is {}; cast it to a number, text or a boolean",
                target.name(),
                target.data_type()
            ),
        };
        Ok(self.task.or(by_type))
    }
}

/// Finds columns by name: exactly, else by a unique match in another letter case.
pub struct ColumnIndex<'a> {
    fields: &'a [FieldRef],
    by_lower_case: std::collections::HashMap<String, Vec<usize>>,
}

impl<'a> ColumnIndex<'a> {
    /// Indexes these columns.
    pub fn new(fields: &'a [FieldRef]) -> Self {
        let mut by_lower_case = std::collections::HashMap::<_, Vec<_>>::new();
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

    /// All the columns, for a message.
    pub fn names(&self) -> String {
        listed(self.fields.iter().map(|field| field.name()))
    }
}
