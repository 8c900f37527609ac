//! One ensemble member's view of the table: the matrix that its network sees.

pub(crate) mod derived;
mod fingerprint;
pub(crate) mod recipe;
mod scaler;
mod svd;
pub(crate) mod target;

use serde::{Deserialize, Serialize};

use crate::stats::{level_of, levels, varies};
use derived::Derived;
use fingerprint::Fingerprint;
use recipe::{Categories, Recipe, Scaling, View};
use scaler::{OutlierClip, Scaler};
use svd::Projection;

/// One input of a member, on that member's training rows.
pub(crate) struct Input {
    /// Its position among the model's encoded columns, which the member's derived ones follow.
    pub source: usize,
    pub categorical: bool,
    pub values: Vec<f64>,
}

/// Where a pipeline's random choices come from. Tests replay the reference's.
pub(crate) trait Shuffler {
    fn permutation(&mut self, len: usize) -> Vec<usize>;
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Pipeline {
    #[serde(default)]
    pub derived: Vec<Derived>,
    steps: Vec<(usize, Step)>,
    projection: Option<Projection>,
    fingerprint: Option<Fingerprint>,
    /// The output's columns: which of those made above, and how each is clipped.
    outputs: Vec<(usize, Option<OutlierClip>)>,
}

#[derive(Clone, Serialize, Deserialize)]
enum Step {
    /// Category codes as they are, which are never clipped.
    Codes,
    /// A new code for each category seen in training. Others become missing.
    Recode {
        levels: Vec<f64>,
        codes: Vec<usize>,
    },
    Scale(Scaler),
}

impl Step {
    fn apply(&self, values: &[f64]) -> Vec<f64> {
        match self {
            Self::Codes => values.to_vec(),
            Self::Recode { levels, codes } => values
                .iter()
                .map(|&x| level_of(levels, x).map_or(f64::NAN, |level| codes[level] as f64))
                .collect(),
            Self::Scale(scaler) => values.iter().map(|&x| scaler.apply(x)).collect(),
        }
    }

    /// The step for a categorical column that is not scaled like a number.
    fn for_categories(values: &[f64], categories: Categories, shuffler: &mut impl Shuffler) -> Self {
        let levels = levels(values);
        // The last count is of missing values, which are a category if there are any.
        let mut counts = vec![0; levels.len() + 1];
        values.iter().for_each(|&x| counts[level_of(&levels, x).unwrap_or(levels.len())] += 1);
        counts.retain(|&count| count > 0);
        let common = counts.iter().all(|&count| count >= 10) && counts.len() < values.len() / 10;
        match categories {
            Categories::None | Categories::Numeric => Self::Codes,
            Categories::Ordinal => Self::Recode { levels, codes: (0..counts.len()).collect() },
            Categories::OrdinalVeryCommonCategoriesShuffled if !common => Self::Scale(Scaler::Identity),
            _ => Self::Recode { levels, codes: shuffler.permutation(counts.len()) },
        }
    }
}

impl Pipeline {
    /// Also returns the training rows' matrix, column by column.
    pub fn fit(
        recipe: &Recipe,
        view: &View,
        inputs: &[Input],
        shuffler: &mut impl Shuffler,
    ) -> (Self, Vec<Vec<f64>>) {
        let steps = Self::fit_steps(view, inputs, shuffler);
        let mut columns: Vec<_> = steps.iter().map(|(input, step)| step.apply(&input.values)).collect();

        let projection = view.svd.map(|svd| Projection::fit(svd, &columns));
        columns.extend(projection.as_ref().map(|projection| projection.apply(&columns)).unwrap_or_default());
        let (fingerprint, hashes) = recipe.fingerprint.then(|| Fingerprint::fit(&columns)).unzip();
        columns.extend(hashes);

        let order = if recipe.shuffle_features {
            shuffler.permutation(columns.len())
        } else {
            (0..columns.len()).collect()
        };
        let clip = |column: usize| {
            let numeric = steps.get(column).is_none_or(|(_, step)| matches!(step, Step::Scale(_)));
            recipe
                .outlier_deviations
                .filter(|_| numeric)
                .map(|reach| OutlierClip::fit(&columns[column], reach))
        };
        let outputs = order.into_iter().map(|column| (column, clip(column))).collect();
        let steps = steps.into_iter().map(|(input, step)| (input.source, step)).collect();
        let pipeline = Self { derived: Vec::new(), steps, projection, fingerprint, outputs };
        let matrix = pipeline.arrange(columns);
        (pipeline, matrix)
    }

    fn fit_steps<'a>(
        view: &View,
        inputs: &'a [Input],
        shuffler: &mut impl Shuffler,
    ) -> Vec<(&'a Input, Step)> {
        let mut varying: Vec<_> = inputs.iter().filter(|input| varies(&input.values)).collect();
        if varying.is_empty() {
            // A sample of rows can miss all variation, and the network needs a column.
            varying.push(&inputs[0]);
        }
        let (categorical, numeric): (Vec<&Input>, Vec<&Input>) =
            varying.iter().partition(|input| input.categorical);
        let (unscaled, scaled) = match view.categories {
            Categories::Numeric => (Vec::new(), [categorical, numeric].concat()),
            _ => (categorical, numeric),
        };
        let unscaled = if view.appends(varying.len()) { varying } else { unscaled };

        let mut steps = Vec::new();
        for input in unscaled {
            let categories = || Step::for_categories(&input.values, view.categories, shuffler);
            steps.push((input, input.categorical.then(categories).unwrap_or(Step::Scale(Scaler::Identity))));
        }
        steps.extend(
            scaled.into_iter().map(|input| (input, Step::Scale(Scaler::fit(view.scaling, &input.values)))),
        );
        steps.sort_by_key(|(_, step)| !matches!(step, Step::Recode { .. }));
        steps
    }

    /// The matrix for some rows of the model's encoded columns.
    pub fn apply(&self, table: &[&[f64]]) -> Vec<Vec<f64>> {
        let derived = Vec::from_iter(self.derived.iter().flat_map(|derived| derived.apply(table)));
        let input =
            |source: usize| table.get(source).copied().unwrap_or_else(|| &derived[source - table.len()]);
        let mut columns: Vec<_> =
            self.steps.iter().map(|(source, step)| step.apply(input(*source))).collect();
        columns.extend(
            self.projection.as_ref().map(|projection| projection.apply(&columns)).unwrap_or_default(),
        );
        columns.extend(self.fingerprint.as_ref().map(|fingerprint| fingerprint.apply(&columns)));
        self.arrange(columns)
    }

    fn arrange(&self, mut columns: Vec<Vec<f64>>) -> Vec<Vec<f64>> {
        let output = |(column, clip): &(usize, Option<OutlierClip>)| {
            let mut values = std::mem::take(&mut columns[*column]);
            if let Some(clip) = clip {
                values.iter_mut().for_each(|x| *x = clip.apply(*x));
            }
            values
        };
        self.outputs.iter().map(output).collect()
    }

    /// Which of the model's `width` encoded columns it reads.
    pub fn sources(&self, width: usize) -> impl Iterator<Item = usize> {
        let direct = self.steps.iter().map(|(source, _)| *source).filter(move |&source| source < width);
        direct.chain(self.derived.iter().flat_map(Derived::sources))
    }

    pub fn columns(&self) -> usize {
        self.outputs.len()
    }

    pub fn bytes(&self) -> usize {
        let step_bytes = |(_, step): &(usize, Step)| match step {
            Step::Codes => 0,
            Step::Recode { levels, codes } => size_of_val(&**levels) + size_of_val(&**codes),
            Step::Scale(scaler) => scaler.bytes(),
        };
        self.steps.iter().map(step_bytes).sum::<usize>()
            + self.derived.iter().map(Derived::bytes).sum::<usize>()
            + self.projection.as_ref().map_or(0, Projection::bytes)
    }

    /// Upper bounds, before fitting, of [`Self::columns`] and [`Self::bytes`].
    pub fn estimate(recipe: &Recipe, view: &View, rows: usize, features: usize) -> (usize, usize) {
        let base = features * (1 + usize::from(view.appends(features)));
        let components = view.svd.map_or(0, |svd| svd.components(rows, base));
        let quantiles = if view.scaling == Scaling::QuantileUniFine { rows } else { rows / 5 };
        (
            base + components + usize::from(recipe.fingerprint),
            base * (quantiles + components + 8) * size_of::<f64>(),
        )
    }
}
