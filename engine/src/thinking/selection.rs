//! From the views' answers for held-out rows to their shares of the ensemble.

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rayon::prelude::*;

use crate::ensemble::Average;
use crate::stats::{argmax, best};
use crate::table::pick;
use crate::validation::tuning::best_temperature;

/// The greedy choice is made on this many random samples of the rows. A view that wins by luck wins on few.
const SAMPLES: u64 = 24;
const SAMPLE_SHARE: f64 = 0.25;
const STEPS: usize = 12;
/// Of many classes, this many beside a row's own count for its loss.
const RIVALS: usize = 3;
/// One row cannot cost more than this probability does.
const LEAST_PROBABILITY: f64 = 1e-6;
/// How far the logarithm of the temperature is expected to be from 0.
const TEMPERATURE_SPREAD: f64 = 0.2;

/// Starts from the first view, and again and again adds the one that most lowers the loss of the average:
/// the log loss, or the squared error if the answers are means.
pub(super) fn weights(answers: &[Vec<Vec<f64>>], labels: &[f64], seed: u64) -> Vec<f64> {
    let loss = Loss::new(answers, labels);
    let choose = |sample: u64| {
        let rng = &mut ChaCha8Rng::seed_from_u64(seed.wrapping_add(sample));
        let rows = Vec::from_iter((0..labels.len()).filter(|_| rng.random_bool(SAMPLE_SHARE)));
        let on_rows =
            |view: &Vec<Vec<f64>>| rows.iter().flat_map(|&row| loss.terms(row, &view[row])).collect();
        let views: Vec<Vec<f64>> = answers.iter().map(on_rows).collect();
        let (mut chosen, mut sums) = (vec![0], views[0].clone());
        while chosen.len() < STEPS {
            let with = |view: &[f64]| Vec::from_iter(sums.iter().zip(view).map(|(sum, term)| sum + term));
            let next = argmax(views.iter().map(|view| -loss.of(&with(view))));
            sums = with(&views[next]);
            chosen.push(next);
        }
        chosen
    };
    let chosen: Vec<_> = (0..SAMPLES).into_par_iter().flat_map_iter(choose).collect();
    let share = |view: usize| chosen.iter().filter(|&&at| at == view).count() as f64 / chosen.len() as f64;
    (0..answers.len()).map(share).collect()
}

/// Compares averages of equally many views by the sums of a few terms for each row.
enum Loss<'a> {
    Squared {
        labels: &'a [f64],
    },
    /// Each row's own class and then its likeliest rivals. Varied views make a timid average, which would
    /// count against them if it were not tempered.
    Log {
        classes: Vec<Vec<usize>>,
        temperature: f64,
    },
}

impl<'a> Loss<'a> {
    fn new(answers: &[Vec<Vec<f64>>], labels: &'a [f64]) -> Self {
        if answers[0][0].len() == 1 {
            return Self::Squared { labels };
        }
        let average = average(answers.iter());
        let contenders = |(row, &label): (&Vec<f64>, &f64)| {
            let mut odds = row.clone();
            odds[label as usize] = f64::INFINITY;
            best(&odds, 1 + RIVALS)
        };
        let classes = average.iter().zip(labels).map(contenders).collect();
        Self::Log { classes, temperature: temperature(&average, labels) }
    }

    fn terms(&self, row: usize, answer: &[f64]) -> Vec<f64> {
        match self {
            Self::Squared { labels } => vec![answer[0] - labels[row]],
            Self::Log { classes, .. } => pick(answer, &classes[row]),
        }
    }

    fn of(&self, sums: &[f64]) -> f64 {
        match self {
            Self::Squared { .. } => sums.iter().map(|error| error * error).sum(),
            Self::Log { classes, temperature } => {
                sums.chunks(classes[0].len()).map(|odds| log_loss(odds, 0, *temperature)).sum()
            }
        }
    }
}

/// The view of each member, in proportion to the weights (Sainte-Laguë). The first member has the first view,
/// and the others alternate, so that each view meets every recipe.
pub(super) fn seats(weights: &[f64], members: usize) -> Vec<usize> {
    let mut seats = vec![0];
    while seats.len() < members {
        let held = |view: usize| seats.iter().filter(|&&seat| seat == view).count() as f64;
        seats.push(argmax(weights.iter().enumerate().map(|(view, weight)| weight / (held(view) + 0.5))));
    }
    seats
}

pub(super) fn average<'a>(views: impl Iterator<Item = &'a Vec<Vec<f64>>>) -> Vec<Vec<f64>> {
    let mut average = Average::default();
    views.for_each(|answers| average.add(answers.clone(), false));
    average.finish(false)
}

/// The one with the lowest log loss, drawn towards 1.
pub(super) fn temperature(probabilities: &[Vec<f64>], labels: &[f64]) -> f64 {
    best_temperature(|_, temperature| {
        let loss = |(row, &label): (&Vec<f64>, &f64)| log_loss(row, label as usize, temperature);
        let doubt = (temperature.ln() / TEMPERATURE_SPREAD).powi(2) / 2.0;
        Some(probabilities.iter().zip(labels).map(loss).sum::<f64>() + doubt)
    })
}

/// `odds` need not add up to 1.
fn log_loss(odds: &[f64], class: usize, temperature: f64) -> f64 {
    let against =
        |other: &f64| if *other == odds[class] { 1.0 } else { (other / odds[class]).powf(1.0 / temperature) };
    odds.iter().map(against).sum::<f64>().min(1.0 / LEAST_PROBABILITY).ln()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn views_whose_errors_cancel_share_the_weight_and_a_bad_one_gets_none() {
        let view = |error: fn(f64) -> f64| Vec::from_iter((0..200).map(|row| vec![error(f64::from(row))]));
        let answers = [view(f64::cos), view(f64::sin), view(|row| -row.sin()), view(|row| 9.0 * row.cos())];
        let weights = weights(&answers, &[0.0; 200], 0);
        assert!(
            weights[0] < 0.2 && weights[1] > 0.35 && weights[2] > 0.35 && weights[3] == 0.0,
            "{weights:?}"
        );
    }

    #[test]
    fn a_view_that_is_always_right_wins_though_it_is_timid() {
        let timid = vec![vec![0.6, 0.4]; 400];
        let bold =
            Vec::from_iter((0..400).map(|row| if row % 5 == 0 { vec![0.3, 0.7] } else { vec![0.8, 0.2] }));
        let weights = weights(&[bold, timid], &[0.0; 400], 0);
        assert!(weights[1] > 0.5, "{weights:?}");
    }

    #[test]
    fn seats_follow_the_weights_and_the_first_is_plain() {
        assert_eq!(seats(&[0.0, 0.68, 0.32], 7), [0, 1, 2, 1, 1, 2, 1]);
    }

    #[test]
    fn the_temperature_moves_with_the_evidence() {
        let timid = |rows: usize| temperature(&vec![vec![0.7, 0.3]; rows], &vec![0.0; rows]);
        assert!(timid(1) == 1.0 && timid(1000) < 0.5);
    }
}
