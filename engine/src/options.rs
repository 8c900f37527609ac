//! What a caller can choose about a fit, and which columns that selects.

use std::sync::Arc;

use arrow::datatypes::Schema;
use serde::{Deserialize, Serialize};

use crate::error::refuse;
use crate::table::values::Storage;
use crate::weights::Pretrained;
use crate::{ColumnIndex, Device, Gap, Metric, Precision, Result, Thinking, Weights, listed};

/// The most ensemble members that a model may have.
pub const MAX_ESTIMATORS: usize = 256;
/// The most feature columns that a fit accepts.
pub const MAX_FEATURES: usize = 20_000;
/// The most classes that any known weights allow.
pub(crate) const MAX_CLASSES: usize = 160;

/// What kind of answer a model gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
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
#[derive(Clone, Debug, Serialize, Deserialize)]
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
    /// Columns to read as prose, whatever they hold.
    pub text: Vec<String>,
    /// A sentence encoder for prose: a folder, or the name of a model to download from Hugging Face.
    pub text_encoder: Option<String>,
    /// By default it follows from the target's type and values.
    pub task: Option<Task>,
    /// The label, as text, whose probability is reported as `probability`.
    pub positive: Option<String>,
    /// Ensemble members. By default the weights' own count, raised for wide tables.
    pub estimators: Option<usize>,
    /// Seeds the members' shuffles and samples.
    pub seed: u64,
    /// The pretrained weights; by default the built-in ones. Like the device, they are not serialised.
    #[serde(skip, default = "Weights::builtin")]
    pub weights: Arc<Weights>,
    /// Past this many rows, each member takes its own stratified sample.
    pub max_context_rows: Option<usize>,
    /// The number format of matrix products.
    pub precision: Precision,
    /// Where the network runs.
    #[serde(skip)]
    pub device: Device,
    /// Keep the in-context keys and values in one byte each, which is smaller and a little slower.
    pub int8_cache: bool,
    /// For classifiers: give the probabilities as if all labels were equally common.
    pub balance: bool,
    /// Choose the temperature and decision thresholds for this metric, from out-of-fold predictions.
    pub tune: Option<Metric>,
    /// Spend more work on a lower error: search for the views of the table that predict best.
    pub thinking: Option<Thinking>,
    /// A column whose rows of equal value stay in one fold.
    pub group: Option<String>,
    /// A column that orders the rows. Folds then go forward in it, and large contexts take the newest rows.
    pub time: Option<String>,
    /// How long after its `time` a row's label is known.
    pub gap: Option<Gap>,
    /// For generated features: leave out copies of earlier ones, and text with over 100 values.
    pub tidy: bool,
}

/// The columns that a fit reads, as positions in the table.
#[derive(Debug)]
pub struct Selection {
    pub(crate) target: usize,
    pub(crate) features: Vec<usize>,
    pub(crate) categorical: Vec<usize>,
    pub(crate) text: Vec<usize>,
    pub(crate) group: Option<usize>,
    pub(crate) time: Option<usize>,
}

impl Selection {
    /// The position of the target.
    pub fn target(&self) -> usize {
        self.target
    }

    /// Whether the fit looks at the values of the column at this position.
    pub fn reads(&self, column: usize) -> bool {
        [Some(self.target), self.group, self.time].contains(&Some(column))
            || self.features.binary_search(&column).is_ok()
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
            text_encoder: None,
            task: None,
            positive: None,
            estimators: None,
            seed: 0,
            weights: Weights::builtin(),
            max_context_rows: None,
            precision: Precision::Auto,
            device: Device::Auto,
            int8_cache: false,
            balance: false,
            tune: None,
            thinking: None,
            group: None,
            time: None,
            gap: None,
            tidy: false,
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
        let target = columns.require("target", &self.target)?;
        let (exclude, chosen) = (columns.require_all("exclude", &self.exclude)?, self.features.as_deref());
        let mut features = chosen.map_or(Ok((0..schema.fields().len()).collect()), |names| {
            columns.require_all("features", names)
        })?;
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
        let (categorical, text) = (
            columns.require_all("categorical", &self.categorical)?,
            columns.require_all("text", &self.text)?,
        );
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
        let orders = |option: &str, name: &Option<String>| {
            let Some(name) = name else { return Ok(None) };
            let column = columns.require(option, name)?;
            match schema.field(column).data_type() {
                other if Storage::of(other).is_none() => {
                    refuse!("{option}: '{name}' is {other}; cast it to text or a number")
                }
                _ => Ok(Some(column)),
            }
        };
        let (group, time) = (orders("group", &self.group)?, orders("time", &self.time)?);
        if group.is_some() && time.is_some() {
            refuse!("folds go either by group or by time; remove one of them");
        }
        if matches!(self.tune, Some(Metric::Precision | Metric::Recall)) {
            refuse!(
                "a threshold can make precision or recall perfect and useless; tune 'f1' or 'balanced_accuracy'"
            );
        }
        if self.tune == Some(Metric::Qini) {
            refuse!("tune: 'qini' measures effects, and only predictions can be tuned");
        }
        // Text may yet turn out to hold numbers.
        let is_text = Storage::of(schema.field(target).data_type()) == Some(Storage::Text);
        if let Some(task) =
            self.task_by_type(schema.field(target))?.filter(|_| self.task.is_some() || !is_text)
        {
            self.check_task(task)?;
        }
        Ok(Selection { target, features, categorical, text, group, time })
    }

    /// The same options with the column at this position no longer a feature.
    pub(crate) fn without(&self, schema: &Schema, column: usize) -> Self {
        let (columns, mut options) = (ColumnIndex::new(schema.fields()), self.clone());
        for names in [&mut options.categorical, &mut options.text].into_iter().chain(&mut options.features) {
            names.retain(|name| !columns.find(name).is_ok_and(|found| found == Some(column)));
        }
        options.exclude.push(schema.field(column).name().clone());
        options
    }

    /// The weights, loaded for this device and precision.
    pub(crate) fn pretrained(&self, task: Task) -> Result<Arc<Pretrained>> {
        self.weights.load(task, self.device.backend(self.precision)?)
    }

    pub(crate) fn check_task(&self, task: Task) -> Result<()> {
        if self.balance && task == Task::Regression {
            refuse!(
                "balance is for classification, but the task for '{}' is regression; remove it or set task",
                self.target
            );
        }
        if let Some(metric) = self.tune.filter(|metric| metric.task() != task) {
            let fitting =
                Metric::ALL.iter().filter(|(_, metric)| metric.task() == task).map(|(name, _)| name);
            refuse!("tune: '{}' does not measure {task}; its metrics are {}", metric.name(), listed(fitting));
        }
        Ok(())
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
