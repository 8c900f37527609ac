//! The engine's preprocessing, for the pretraining generator.

use rand::SeedableRng;
use rand::seq::IndexedRandom;
use rand_chacha::ChaCha8Rng;

use crate::Task;
use crate::error::Loaded;
use crate::preprocess::recipe::{Recipe, Typing};
use crate::preprocess::target::TargetScale;
use crate::preprocess::{Input, Pipeline};

/// Prepares tasks as a fit and a prediction would, so that the network is trained on what it is served.
pub struct Preparation {
    classification: Recipe,
    regression: Recipe,
}

impl Preparation {
    /// From a checkpoint's `inference_config`, as JSON.
    pub fn new(inference_config: &str) -> Loaded<Self> {
        let config = serde_json::from_str(inference_config)?;
        Ok(Self {
            classification: Recipe::read(&config, Task::Classification)?,
            regression: Recipe::read(&config, Task::Regression)?,
        })
    }

    /// What a random ensemble member sees, column by column and with the target last, if it is fitted on
    /// the first `context` rows. Each feature comes with whether it stands for text.
    pub fn apply<'a>(
        &self,
        features: impl Iterator<Item = (&'a [f32], bool)>,
        (target, task): (&[f32], Task),
        context: usize,
        seed: u64,
    ) -> Vec<f32> {
        let rng = &mut ChaCha8Rng::seed_from_u64(seed);
        let recipe = if task == Task::Regression { &self.regression } else { &self.classification };
        let widened = |values: &[f32]| values.iter().copied().map(f64::from).collect::<Vec<_>>();
        let read = |(source, (values, text)): (usize, (&[f32], bool))| {
            let (values, held_out) = (widened(&values[..context]), widened(&values[context..]));
            (Input { source, categorical: is_categorical(&values, text, recipe.typing), values }, held_out)
        };
        let (inputs, held_out): (Vec<_>, Vec<_>) = features.enumerate().map(read).unzip();
        let view = recipe.views.choose(rng).expect("a recipe has a view");
        let (pipeline, matrix) = Pipeline::fit(recipe, view, &inputs, rng);
        let held_out = pipeline.apply(&held_out.iter().map(Vec::as_slice).collect::<Vec<_>>());

        let mut target = widened(target);
        if task == Task::Regression {
            let transform = *recipe.target_transforms.choose(rng).expect("a recipe has a transform");
            target = TargetScale::fit(transform, &target[..context]).0.apply(&target);
        }
        let mut cells = Vec::with_capacity((matrix.len() + 1) * target.len());
        for part in matrix.iter().zip(&held_out).flat_map(|(first, rest)| [first, rest]).chain([&target]) {
            cells.extend(part.iter().map(|&x| x as f32));
        }
        cells
    }
}

/// As `table` decides it, but with no sort: counting stops at the limit.
fn is_categorical(values: &[f64], text: bool, typing: Typing) -> bool {
    let most = match text {
        true => typing.max_text_levels,
        false if values.len() > typing.small_table_rows => typing.min_numeric_levels.saturating_sub(1),
        false => 0,
    };
    let mut seen = Vec::new();
    values.iter().map(|x| (x + 0.0).to_bits()).all(|bits| {
        if !seen.contains(&bits) {
            seen.push(bits);
        }
        seen.len() <= most
    })
}
