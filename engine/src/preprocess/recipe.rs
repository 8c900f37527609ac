//! The checkpoint's `inference_config`: how its ensemble members prepare a table.

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use crate::Task;
use crate::error::{Loaded, Problem};

#[derive(Clone, Debug)]
pub(crate) struct Recipe {
    /// Members take these in turn.
    pub views: Vec<View>,
    /// Regression pairs every view with each of these.
    pub target_transforms: Vec<TargetTransform>,
    pub typing: Typing,
    pub members: usize,
    pub temperature: f64,
    pub average_before_softmax: bool,
    /// Values further than this many standard deviations from the mean are clipped softly.
    pub outlier_deviations: Option<f64>,
    pub shuffle_features: bool,
    pub shuffle_classes: bool,
    pub fingerprint: bool,
    pub row_sample: Option<RowSample>,
    pub max_rows: usize,
}

/// When a column counts as categorical, by its number of distinct values.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Typing {
    pub min_numeric_levels: usize,
    /// With no more rows than this, few distinct numbers are no sign of categories.
    pub small_table_rows: usize,
    pub max_text_levels: usize,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(untagged)]
pub(crate) enum RowSample {
    Count(usize),
    Share(f64),
}

/// One entry of `PREPROCESS_TRANSFORMS`.
#[derive(Clone, Debug)]
pub(crate) struct View {
    pub scaling: Scaling,
    pub categories: Categories,
    /// `None` appends the untransformed columns when they fit the budget.
    pub append_original: Option<bool>,
    pub max_features: usize,
    pub svd: Option<Svd>,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Scaling {
    None,
    SquashingScalerDefault,
    SquashingScalerMax10,
    QuantileUni,
    QuantileUniCoarse,
    QuantileUniFine,
    QuantileUniExtrapolate,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Categories {
    None,
    Numeric,
    Ordinal,
    OrdinalShuffled,
    OrdinalVeryCommonCategoriesShuffled,
}

#[derive(Clone, Copy, Debug, Deserialize)]
pub(crate) enum Svd {
    #[serde(rename = "svd")]
    Half,
    #[serde(rename = "svd_quarter_components")]
    Quarter,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
pub(crate) enum TargetTransform {
    #[default]
    None,
    Safepower,
}

/// A dictionary whose keys must all be read, so that no setting is passed over unseen.
struct Fields(Map<String, Value>);

fn unsupported(key: &str, value: &Value) -> Problem {
    format!("its recipe has {key} = {value}, which is not implemented").into()
}

impl Fields {
    fn new(value: &Value) -> Loaded<Self> {
        Ok(Self(value.as_object().ok_or("its recipe is not a dictionary")?.clone()))
    }

    fn take<T: DeserializeOwned>(&mut self, key: &str, default: T) -> Loaded<T> {
        self.take_if(key, default, |_| true)
    }

    fn take_if<T: DeserializeOwned>(&mut self, key: &str, default: T, valid: fn(&T) -> bool) -> Loaded<T> {
        let Some(value) = self.0.remove(key) else { return Ok(default) };
        T::deserialize(&value).ok().filter(valid).ok_or_else(|| unsupported(key, &value))
    }

    /// Drops a key that says `"auto"`, so that its default applies.
    fn auto(&mut self, key: &str) -> bool {
        self.0.get(key).is_some_and(|value| value == "auto") && self.0.remove(key).is_some()
    }

    fn shuffles(&mut self, key: &str) -> Loaded<bool> {
        let known = |method: &Option<String>| method.as_deref().is_none_or(|method| method == "shuffle");
        Ok(self.take_if(key, Some(String::new()), known)?.is_some())
    }

    /// Checks the remaining keys: `allowed` maps each to its accepted values, or to null for any.
    fn finish(self, allowed: Value) -> Loaded<()> {
        let accepts = |key: &str, value| {
            allowed.get(key).is_some_and(|a| a.as_array().is_none_or(|a| a.contains(value)))
        };
        match self.0.iter().find(|(key, value)| !accepts(key, value)) {
            Some((key, value)) => Err(unsupported(key, value)),
            None => Ok(()),
        }
    }
}

impl View {
    fn read(value: &Value) -> Loaded<Self> {
        let mut fields = Fields::new(value)?;
        let scaling =
            fields.take::<Option<Scaling>>("name", None)?.ok_or("its recipe has a transform with no name")?;
        let automatic = fields.auto("append_original");
        let view = Self {
            scaling,
            categories: fields.take("categorical_name", Categories::None)?,
            append_original: fields.take("append_original", (!automatic).then_some(false))?,
            max_features: fields.take_if("max_features_per_estimator", 500, |&budget| budget >= 2)?,
            svd: fields.take("global_transformer_name", None)?,
        };
        fields.finish(json!({
            "differentiable": [false], "random_sign_flip_numericals": [false], "max_onehot_cardinality": null,
        }))?;
        Ok(view)
    }

    /// How many of the table's features a member may take; appended originals count twice.
    pub fn feature_budget(&self) -> usize {
        if self.append_original == Some(true) { self.max_features / 2 } else { self.max_features }
    }

    pub fn appends(&self, features: usize) -> bool {
        self.append_original.unwrap_or(features < 500 && 2 * features <= self.max_features)
    }
}

impl Recipe {
    pub fn read(inference_config: &Value, task: Task) -> Loaded<Self> {
        let mut fields = Fields::new(inference_config)?;
        let views = fields.take::<Vec<Value>>("PREPROCESS_TRANSFORMS", Vec::new())?;
        let views: Vec<_> = views.iter().map(View::read).collect::<Result<_, _>>()?;
        if views.is_empty() {
            return Err("its recipe has no PREPROCESS_TRANSFORMS".into());
        }
        // Without this switch the reference scales with scikit-learn, which gives other numbers.
        let scales = views.iter().any(|view| view.scaling != Scaling::None || view.svd.is_some());
        if !fields.take("ENABLE_GPU_PREPROCESSING", false)? && scales {
            return Err(unsupported("ENABLE_GPU_PREPROCESSING", &json!(false)));
        }

        let positive = |deviations: &Option<f64>| deviations.is_none_or(|deviations| deviations > 0.0);
        let for_classes =
            fields.take_if("_CLASSIFICATION_DEFAULT_OUTLIER_REMOVAL_STD", Some(12.0), positive)?;
        let for_numbers = fields.take_if("_REGRESSION_DEFAULT_OUTLIER_REMOVAL_STD", None, positive)?;
        let (outliers, target_transforms) = match task {
            Task::Classification => (for_classes, vec![None]),
            Task::Regression => {
                let default = vec![None, Some(TargetTransform::Safepower)];
                (
                    for_numbers,
                    fields.take_if("REGRESSION_Y_PREPROCESS_TRANSFORMS", default, |all| !all.is_empty())?,
                )
            }
        };
        fields.auto("OUTLIER_REMOVAL_STD");
        fields.auto("N_ESTIMATORS");
        let recipe = Self {
            views,
            target_transforms: target_transforms.into_iter().map(Option::unwrap_or_default).collect(),
            typing: Typing {
                min_numeric_levels: fields.take("MIN_UNIQUE_FOR_NUMERICAL_FEATURES", 4)?,
                small_table_rows: fields.take("MIN_NUMBER_SAMPLES_FOR_CATEGORICAL_INFERENCE", 100)?,
                max_text_levels: fields.take("MIN_CARDINALITY_FOR_TEXT", 30)?,
            },
            members: fields
                .take_if("N_ESTIMATORS", 8, |count| (1..=crate::MAX_ESTIMATORS).contains(count))?,
            temperature: fields.take_if("SOFTMAX_TEMPERATURE", 0.9, |&temperature| temperature >= 1e-3)?,
            average_before_softmax: fields.take("AVERAGE_BEFORE_SOFTMAX", false)?,
            outlier_deviations: fields.take_if("OUTLIER_REMOVAL_STD", outliers, positive)?,
            shuffle_features: fields.shuffles("FEATURE_SHIFT_METHOD")?,
            shuffle_classes: fields.shuffles("CLASS_SHIFT_METHOD")?,
            fingerprint: fields.take("FINGERPRINT_FEATURE", true)?,
            row_sample: fields.take_if("SUBSAMPLE_SAMPLES", None, |sample| match sample {
                Some(RowSample::Count(rows)) => *rows >= 2,
                Some(RowSample::Share(share)) => 0.0 < *share && *share < 1.0,
                None => true,
            })?,
            max_rows: fields.take_if("MAX_NUMBER_OF_SAMPLES", 10_000, |&rows| rows >= 2)?,
        };
        fields.finish(json!({
            "POLYNOMIAL_FEATURES": ["no"], "FEATURE_SUBSAMPLING_METHOD": ["auto", "balanced"],
            "SAMPLE_SUBSAMPLING_METHOD": ["auto", "stratified"], "FIX_NAN_BORDERS_AFTER_TARGET_TRANSFORM": [true],
            "REGRESSION_TARGET_SIGN_FLIP": [false], "REGRESSION_READOUT": ["default"],
            "USE_SKLEARN_16_DECIMAL_PRECISION": [false], "APPEND_GROUP_AGGREGATES": [false],
            "POOL_GROUP_PREDICTIONS": [null], "TRANSFORM_TEXT": [false], "TRANSFORM_DATES": [false],
            "PASSTHROUGH_INF": [false],
            // The reference's own limits, and settings of features that are off or not used here.
            "MAX_NUMBER_OF_CLASSES": null, "MAX_NUMBER_OF_FEATURES": null, "MAX_CPU_SAMPLES": null,
            "MAX_UNIQUE_FOR_CATEGORICAL_FEATURES": null, "TEXT_N_COMPONENTS": null, "SAMPLE_WEIGHT_MODE": null,
            "FEATURE_SUBSAMPLING_CONSTANT_FEATURE_COUNT": null, "FEATURE_SUBSAMPLING_IMPORTANCE_TOP_K_COUNT": null,
            "REGRESSION_Y_PREPROCESS_TRANSFORMS": null,
        }))?;
        Ok(recipe)
    }
}
