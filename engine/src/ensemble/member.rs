//! One ensemble member: its view of the table, its cache, and how to read its logits.

use serde::{Deserialize, Serialize};

use super::bars::Rebinning;
use super::plan::MemberPlan;
use super::region::Region;
use crate::error::refuse;
use crate::network::{Cache, Labels};
use crate::preprocess::derived::Context;
use crate::preprocess::target::TargetScale;
use crate::preprocess::{Input, Pipeline, Shuffler};
use crate::stats::softmax;
use crate::table::{Table, pick};
use crate::weights::Pretrained;
use crate::{Job, Result};

/// A member before its training rows go through the network.
pub(crate) struct Prepared {
    pub pipeline: Pipeline,
    pub matrix: Vec<Vec<f64>>,
    pub labels: Labels,
    rows: Vec<usize>,
    region: Region,
    readout: Readout,
}

pub(crate) struct Member {
    /// The training rows that are its context, in the order of its cache.
    pub rows: Vec<usize>,
    pub region: Region,
    pub pipeline: Pipeline,
    pub cache: Cache,
    pub(super) readout: Readout,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Readout {
    /// The code under which the network saw each class.
    Classes(Vec<usize>),
    Buckets(Rebinning),
}

impl Prepared {
    /// A regression table's labels must be standardised.
    pub fn new(pretrained: &Pretrained, table: &Table, mut plan: MemberPlan<impl Shuffler>) -> Self {
        let input = |&source: &usize| Input {
            source,
            categorical: table.categorical[source],
            values: pick(&table.columns[source], &plan.rows),
        };
        let mut inputs: Vec<_> = plan.features.iter().map(input).collect();
        let (recipe, view) = (&pretrained.recipe, &pretrained.recipe.views[plan.view]);
        let context =
            Context { table, rows: &plan.rows, classes: plan.class_codes.len(), scaling: view.scaling };
        let derived = context.derive(&plan.derivations, &mut inputs);
        let (mut pipeline, matrix) = Pipeline::fit(recipe, view, &inputs, &mut plan.shuffler);
        pipeline.derived = derived;

        let labels = pick(&table.labels, &plan.rows);
        let (labels, readout) = if plan.class_codes.is_empty() {
            let (scale, numbers) = TargetScale::fit(plan.target_transform, &labels);
            let rebinning = Rebinning::new(&pretrained.network.borders, |border| scale.invert(border));
            (Labels::Numbers(numbers.into_iter().map(|y| y as f32).collect()), Readout::Buckets(rebinning))
        } else {
            let codes = labels.into_iter().map(|class| plan.class_codes[class as usize] as u32).collect();
            (Labels::Classes { codes, count: plan.class_codes.len() }, Readout::Classes(plan.class_codes))
        };
        Self { pipeline, matrix, labels, rows: plan.rows, region: plan.region, readout }
    }

    /// Fits members together, and advances `job` by `share` for each.
    pub fn fit_each(
        batch: Vec<Self>,
        pretrained: &Pretrained,
        int8: bool,
        job: &Job,
        share: f64,
    ) -> Result<Vec<Member>> {
        let members = Vec::from_iter(batch.iter().map(|member| (&*member.matrix, &member.labels)));
        let caches = pretrained.network.fit_each(&members, int8, job, share)?;
        let member = |(Self { rows, region, pipeline, readout, .. }, cache)| Member {
            rows,
            region,
            pipeline,
            cache,
            readout,
        };
        Ok(batch.into_iter().zip(caches).map(member).collect())
    }
}

impl Member {
    /// From each row's logits to the probability of each class or of each common bucket.
    pub fn read(&self, pretrained: &Pretrained, logits: Vec<Vec<f32>>) -> Result<Vec<Vec<f64>>> {
        check_finite(logits.iter().flatten())?;
        let cooled = |logit: f32| f64::from(logit) / pretrained.recipe.temperature;
        let distribution = |logits: Vec<f32>| match &self.readout {
            Readout::Classes(codes) => {
                let mut probabilities: Vec<_> = codes.iter().map(|&code| cooled(logits[code])).collect();
                softmax(&mut probabilities);
                probabilities
            }
            Readout::Buckets(rebinning) => {
                rebinning.apply(&mut logits.into_iter().map(cooled).collect::<Vec<_>>())
            }
        };
        Ok(logits.into_iter().map(distribution).collect())
    }

    /// Which of the model's `width` encoded columns it reads.
    pub fn sources(&self, width: usize) -> impl Iterator<Item = usize> {
        self.pipeline.sources(width).chain(self.region.0.iter().map(|cut| cut.column))
    }

    pub fn bytes(&self) -> usize {
        let readout = if let Readout::Buckets(rebinning) = &self.readout { rebinning.bytes() } else { 0 };
        self.cache.bytes() + self.pipeline.bytes() + size_of_val(&*self.rows) + readout
    }
}

pub(super) fn check_finite<'a>(mut numbers: impl Iterator<Item = &'a f32>) -> Result<()> {
    if numbers.any(|number| !number.is_finite()) {
        refuse!("the network's answer overflowed; the weights may be damaged");
    }
    Ok(())
}
