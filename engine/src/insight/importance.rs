//! Ranks features by how far the answers move when each takes another row's value.

use arrow::array::RecordBatch;
use rand::SeedableRng;
use rand::seq::SliceRandom;
use rand_chacha::ChaCha8Rng;

use crate::error::refuse;
use crate::stats::spaced;
use crate::table::{compare_rows, pick};
use crate::{Job, Model, Result};

/// Trials for each feature: by default enough for about `PREDICTIONS` in all, within `TRIALS`.
const PREDICTIONS: usize = 10_000;
const TRIALS: (usize, usize) = (32, 256);
const MAX_TRIALS: usize = 100_000;

impl Model {
    /// How many rows [`Self::importance`] tries each feature on.
    pub fn importance_trials(&self, asked: Option<usize>) -> Result<usize> {
        let usual = (PREDICTIONS / self.used_features()?.len().max(1)).clamp(TRIALS.0, TRIALS.1);
        match asked.unwrap_or(usual) {
            trials @ 1..=MAX_TRIALS => Ok(trials),
            _ => refuse!("trials must be from 1 to {MAX_TRIALS}"),
        }
    }

    /// Each feature, most important first, with the mean absolute change in the prediction when its value in
    /// a row of `data` is swapped for a training row's. For a classifier that is the probability which moves
    /// between labels. Each feature is tried on `trials` rows; labels are not needed.
    pub fn importance(
        &self,
        job: &Job,
        data: &RecordBatch,
        trials: Option<usize>,
    ) -> Result<Vec<(String, f64)>> {
        let (training, features) = (&self.training, self.used_features()?);
        let trials = self.importance_trials(trials)?;
        if data.num_rows() == 0 {
            refuse!("the data has no rows to try the features on; give at least one");
        }
        let columns = training.encoder.encode_as(job, data)?;
        // Sorted, so that the order of arrival cannot matter.
        let mut rows = Vec::from_iter(0..data.num_rows());
        rows.sort_by(|&a, &b| compare_rows(columns.iter().map(Vec::as_slice), a, b));
        let rows: Vec<_> = spaced(&rows, trials).into_iter().cycle().take(trials).collect();
        let mut columns: Vec<_> = columns.iter().map(|column| pick(column, &rows)).collect();
        let mut donors = self.references(Some(trials))?;
        donors.shuffle(&mut ChaCha8Rng::seed_from_u64(0));

        let before = self.predictor.answers(&columns, &[None], job)?;
        // Probability that leaves one label arrives at another, and would count twice.
        let count = (trials * if self.summary.classes.is_some() { 2 } else { 1 }) as f64;
        let mut ranking: Vec<_> =
            training.encoder.spans().map(|(feature, _)| (feature.name.clone(), 0.0)).collect();
        for (feature, span) in &features {
            let donated = |column: usize| donors.iter().cycle().take(trials).map(|row| row[column]).collect();
            let own: Vec<_> = columns.splice(span.clone(), span.clone().map(donated)).collect();
            let after = self.predictor.answers(&columns, &[None], job)?;
            columns.splice(span.clone(), own);
            let restore = |answer: &f64| training.labelling.restore(*answer);
            let pairs = before.iter().flatten().zip(after.iter().flatten());
            ranking[*feature].1 = pairs.map(|(a, b)| (restore(a) - restore(b)).abs() / count).sum();
            job.advance(1.0 / features.len() as f64)?;
        }
        ranking.sort_by(|a, b| b.1.total_cmp(&a.1));
        Ok(ranking)
    }
}
