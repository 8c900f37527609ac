//! Shapley values of a game, exactly or from a budget of its coalitions.

use std::collections::BTreeSet;

use nalgebra::{DMatrix, DVector};
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use statrs::function::factorial::binomial;

use crate::Result;

/// Says of each player whether it takes part.
pub(super) type Coalition = Vec<bool>;

pub(super) struct Shares {
    /// The worth of no players, and of all. The values add up to their difference.
    pub none: f64,
    pub all: f64,
    pub values: Vec<f64>,
}

/// The least that settles every value: no one, everyone, and each player alone and left out.
pub(super) fn least_budget(players: usize) -> usize {
    2 * players + 2
}

/// Asks for the `worth` of at most `budget` coalitions, all at once. With room for every one, the
/// values are exact; otherwise they are KernelSHAP's weighted least squares on pairs of complements.
pub(super) fn shapley(
    players: usize,
    budget: usize,
    worth: impl FnOnce(&[Coalition]) -> Result<Vec<f64>>,
) -> Result<Shares> {
    let (mut coalitions, mut weights) = (vec![vec![false; players], vec![true; players]], Vec::new());
    for (coalition, weight) in sample(players, budget) {
        let complement = coalition.iter().map(|member| !member).collect();
        coalitions.extend([coalition, complement]);
        weights.push(weight);
    }
    let worths = worth(&coalitions)?;
    let (none, all) = (worths[0], worths[1]);
    if players == 0 {
        return Ok(Shares { none, all, values: Vec::new() });
    }

    // A pair tells how far its coalition's players outweigh the others. That leaves the values' sum
    // open, which the first equation sets; the sum is then made exact.
    let mut normal = DMatrix::from_element(players, players, 1.0);
    let mut evidence = DVector::from_element(players, all - none);
    for ((pair, worths), weight) in coalitions[2..].chunks(2).zip(worths[2..].chunks(2)).zip(weights) {
        let signs =
            DVector::from_iterator(players, pair[0].iter().map(|&member| if member { 1.0 } else { -1.0 }));
        normal.syger(weight, &signs, &signs, 1.0);
        evidence.axpy(weight * (worths[0] - worths[1]), &signs, 1.0);
    }
    let solver = normal.cholesky().expect("the single players span every direction");
    let (free, even) = (solver.solve(&evidence), solver.solve(&DVector::from_element(players, 1.0)));
    let values = &free - &even * ((free.sum() - (all - none)) / even.sum());
    Ok(Shares { none, all, values: values.data.into() })
}

/// One of each chosen pair of complements, with its weight. Each size gets pairs in proportion to its
/// share of the Shapley kernel, and what it cannot use passes on to the next.
fn sample(players: usize, budget: usize) -> Vec<(Coalition, f64)> {
    let rng = &mut ChaCha8Rng::seed_from_u64(0);
    // Coalitions of half the players are each other's complements.
    let once = |size: usize| if 2 * size == players { 0.5 } else { 1.0 };
    let mass = |size: usize| once(size) / (size * (players - size)) as f64;
    let exhaustive = budget.ilog2() as usize >= players;
    let (mut pairs, mut mass_left) = (budget / 2 - 1, (1..=players / 2).map(mass).sum::<f64>());
    let (mut sample, mut carried) = (Vec::new(), 0.0);
    for size in 1..=players / 2 {
        carried += mass(size);
        let possible = (binomial(players as u64, size as u64) * once(size)) as usize;
        let fair = (pairs as f64 * carried / mass_left).round() as usize;
        let wanted = if exhaustive || size == 1 { possible } else { fair.min(possible).min(pairs) };
        let mut chosen = BTreeSet::new();
        while chosen.len() < wanted {
            let mut coalition = vec![false; players];
            rand::seq::index::sample(rng, players, size)
                .into_iter()
                .for_each(|player| coalition[player] = true);
            if 2 * size < players || coalition[0] {
                chosen.insert(coalition);
            }
        }
        if wanted > 0 {
            sample.extend(chosen.into_iter().map(|coalition| (coalition, carried / wanted as f64)));
            (pairs, mass_left, carried) = (pairs - wanted, mass_left - carried, 0.0);
        }
    }
    sample
}

#[cfg(test)]
mod tests {
    use rand::Rng;

    use super::*;

    /// A sum of dividends, each of which a few players earn together and so share equally.
    fn game(players: usize, largest_team: usize) -> (impl Fn(&Coalition) -> f64, Vec<f64>) {
        let (rng, mut values) = (&mut ChaCha8Rng::seed_from_u64(players as u64), vec![0.0; players]);
        let mut teams = Vec::new();
        for _ in 0..2 * players {
            let (size, dividend) = (rng.random_range(1..=largest_team), rng.random_range(-1.0..1.0));
            let team = rand::seq::index::sample(rng, players, size).into_vec();
            team.iter().for_each(|&player| values[player] += dividend / size as f64);
            teams.push((team, dividend));
        }
        let worth = move |coalition: &Coalition| {
            3.0 + teams
                .iter()
                .filter(|(team, _)| team.iter().all(|&p| coalition[p]))
                .map(|t| t.1)
                .sum::<f64>()
        };
        (worth, values)
    }

    fn worst_error(players: usize, largest_team: usize, budget: usize) -> f64 {
        let (worth, expected) = game(players, largest_team);
        let shares = shapley(players, budget, |coalitions| {
            assert!(coalitions.len() <= budget, "{} coalitions for a budget of {budget}", coalitions.len());
            Ok(coalitions.iter().map(worth).collect())
        });
        let Shares { none, all, values } = shares.unwrap();
        assert!((values.iter().sum::<f64>() - (all - none)).abs() < 1e-9);
        values.iter().zip(expected).map(|(a, b)| (a - b).abs()).fold(0.0, f64::max)
    }

    #[test]
    fn a_budget_for_every_coalition_gives_the_exact_values() {
        (1..=9).for_each(|players| assert!(worst_error(players, players, 512) < 1e-9, "{players} players"));
    }

    #[test]
    fn samples_are_exact_for_pairs_and_improve_with_the_budget() {
        (4..40).for_each(|players| assert!(worst_error(players, 2, least_budget(players)) < 1e-9));
        let (rough, fine) = (worst_error(20, 5, 100), worst_error(20, 5, 4000));
        assert!(fine < 0.1 && fine < rough / 5.0, "{rough}, then {fine}");
    }
}
