//! From the views' answers for held-out rows to their shares of the ensemble.

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rayon::prelude::*;

use crate::ensemble::Average;
use crate::stats::{argmax, temper};
use crate::validation::tuning::best_temperature;

/// The greedy choice is made on this many random halves of the rows. A view that wins by luck wins on few.
const SAMPLES: u64 = 24;
const STEPS: usize = 12;
/// One row cannot cost more than this probability does.
const LEAST_PROBABILITY: f64 = 1e-6;
/// How far the logarithm of the temperature is expected to be from 0.
const TEMPERATURE_SPREAD: f64 = 0.15;

fn log_loss(probability: f64) -> f64 {
    -probability.max(LEAST_PROBABILITY).ln()
}

/// Starts from the first view, and again and again adds the one that most lowers the loss of the average:
/// the log loss, or the squared error if the answers are means.
pub(super) fn weights(answers: &[Vec<Vec<f64>>], labels: &[f64], seed: u64) -> Vec<f64> {
    let regression = answers[0][0].len() == 1;
    // Either loss follows from one number for each row, which averages as the answers do.
    let outcome =
        |answer: &[f64], label: f64| if regression { answer[0] - label } else { answer[label as usize] };
    let loss = |outcome: f64| if regression { outcome * outcome } else { log_loss(outcome) };
    let choose = |sample: u64| {
        let rng = &mut ChaCha8Rng::seed_from_u64(seed.wrapping_add(sample));
        let rows = Vec::from_iter((0..labels.len()).filter(|_| rng.random()));
        let on_rows =
            |view: &Vec<Vec<f64>>| rows.iter().map(|&row| outcome(&view[row], labels[row])).collect();
        let outcomes: Vec<Vec<f64>> = answers.iter().map(on_rows).collect();
        let (mut chosen, mut sums) = (vec![0], outcomes[0].clone());
        while chosen.len() < STEPS {
            let count = (chosen.len() + 1) as f64;
            let loss_with =
                |view: &Vec<f64>| sums.iter().zip(view).map(|(sum, x)| loss((sum + x) / count)).sum::<f64>();
            let best = argmax(outcomes.iter().map(|view| -loss_with(view)));
            sums.iter_mut().zip(&outcomes[best]).for_each(|(sum, x)| *sum += x);
            chosen.push(best);
        }
        chosen
    };
    let chosen: Vec<_> = (0..SAMPLES).into_par_iter().flat_map_iter(choose).collect();
    let share = |view: usize| chosen.iter().filter(|&&at| at == view).count() as f64 / chosen.len() as f64;
    (0..answers.len()).map(share).collect()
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

/// The likeliest temperature for the average of the members' probabilities, drawn towards 1.
pub(super) fn temperature<'a>(members: impl Iterator<Item = &'a [Vec<f64>]>, labels: &[f64]) -> f64 {
    let mut average = Average::default();
    members.for_each(|answers| average.add(answers.to_vec(), false));
    let answers = average.finish(false);
    best_temperature(|_, temperature| {
        let loss = |(answer, &label): (&Vec<f64>, &f64)| {
            let mut answer = answer.clone();
            temper(&mut answer, temperature);
            log_loss(answer[label as usize])
        };
        let doubt = (temperature.ln() / TEMPERATURE_SPREAD).powi(2) / 2.0;
        Some(answers.iter().zip(labels).map(loss).sum::<f64>() + doubt)
    })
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
    fn seats_follow_the_weights_and_the_first_is_plain() {
        assert_eq!(seats(&[0.0, 0.68, 0.32], 7), [0, 1, 2, 1, 1, 2, 1]);
    }

    #[test]
    fn the_temperature_moves_with_the_evidence() {
        let timid = |rows: usize| temperature([&*vec![vec![0.7, 0.3]; rows]].into_iter(), &vec![0.0; rows]);
        assert!(timid(2) == 1.0 && timid(1000) < 0.5);
    }
}
