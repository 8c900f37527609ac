//! Small statistics in f64: summaries of a column that skip missing values, ranks and draws.

use rand::Rng;
use rand_chacha::ChaCha8Rng;

/// What the reference adds to a standard deviation before dividing by it.
pub(crate) const TORCH_EPSILON: f64 = f32::EPSILON as f64;
/// Where the reference clamps standardised values.
pub(crate) const STANDARD_LIMIT: f64 = 100.0;

pub(crate) struct Moments {
    pub count: usize,
    /// 0 when no value is finite.
    pub mean: f64,
    /// The Euclidean length of the centred values.
    spread: f64,
}

impl Moments {
    pub fn of(values: &[f64]) -> Self {
        let finite = || values.iter().copied().filter(|x| x.is_finite());
        // In units of the largest value, no square overflows and a constant has no spread at all.
        let unit = finite().fold(f64::MIN_POSITIVE, |largest, x| largest.max(x.abs()));
        let (count, first) = (finite().count(), finite().next().unwrap_or(0.0) / unit);
        let mean = first + finite().map(|x| x / unit - first).sum::<f64>() / count.max(1) as f64;
        let squares: f64 = finite().map(|x| (x / unit - mean).powi(2)).sum();
        Self { count, mean: mean * unit, spread: (squares.sqrt() * unit).min(f64::MAX) }
    }

    /// The standard deviation with the given divisor, such as the count or the count less one.
    pub fn deviation(&self, divisor: usize) -> f64 {
        self.spread / (divisor.max(1) as f64).sqrt()
    }
}

/// The values that are not missing, in ascending order.
pub(crate) fn sorted(values: &[f64]) -> Vec<f64> {
    let mut sorted: Vec<_> = values.iter().copied().filter(|x| !x.is_nan()).collect();
    sorted.sort_unstable_by(f64::total_cmp);
    sorted
}

/// The quantile at `step / steps`, interpolated linearly. Whole-number positions keep ties exact.
pub(crate) fn quantile(sorted: &[f64], step: usize, steps: usize) -> f64 {
    let position = step * (sorted.len() - 1);
    let (low, rest) = (position / steps, position % steps);
    if rest == 0 {
        sorted[low]
    } else {
        sorted[low] + (sorted[low + 1] - sorted[low]) * (rest as f64 / steps as f64)
    }
}

/// The distinct values that are not missing, in ascending order.
pub(crate) fn levels(values: &[f64]) -> Vec<f64> {
    let mut levels = sorted(values);
    levels.dedup();
    levels.shrink_to_fit();
    levels
}

/// The position of `value` among [`levels`].
pub(crate) fn level_of(levels: &[f64], value: f64) -> Option<usize> {
    let position = levels.partition_point(|&level| level < value);
    (levels.get(position) == Some(&value)).then_some(position)
}

/// Whether a column holds more than one value, counting "missing" as a value.
pub(crate) fn varies(values: &[f64]) -> bool {
    values.windows(2).any(|pair| pair[0] != pair[1] && !(pair[0].is_nan() && pair[1].is_nan()))
}

/// Evens probabilities out if `temperature` is above 1, and sharpens them if it is below.
pub(crate) fn temper(probabilities: &mut [f64], temperature: f64) {
    if temperature != 1.0 {
        probabilities.iter_mut().for_each(|p| *p = p.ln() / temperature);
        softmax(probabilities);
    }
}

/// How often each of `classes` comes among the labels; nothing for regression, which has none.
pub(crate) fn class_counts(labels: impl IntoIterator<Item = f64>, classes: usize) -> Vec<usize> {
    let mut counts = vec![0; classes];
    labels.into_iter().filter(|_| classes > 0).for_each(|label| counts[label as usize] += 1);
    counts
}

/// Up to `most` of the items, evenly spaced.
pub(crate) fn spaced<T: Copy>(items: &[T], most: usize) -> Vec<T> {
    let count = most.min(items.len());
    (0..count).map(|step| items[(2 * step + 1) * items.len() / (2 * count)]).collect()
}

/// The position of the first maximum.
pub(crate) fn argmax(values: impl IntoIterator<Item = f64>) -> usize {
    let best = |best: (usize, f64), next: (usize, f64)| if next.1 > best.1 { next } else { best };
    values.into_iter().enumerate().reduce(best).map_or(0, |(at, _)| at)
}

/// Draws `count` positions without replacement and by their odds, as a race of exponential clocks.
pub(crate) fn race(odds: &[f64], count: usize, rng: &mut ChaCha8Rng) -> Vec<usize> {
    best(&Vec::from_iter(odds.iter().map(|odds| odds / -rng.random::<f64>().ln())), count)
}

/// The positions of the `count` highest scores, best first.
pub(crate) fn best(scores: &[f64], count: usize) -> Vec<usize> {
    let mut order: Vec<_> = (0..scores.len()).collect();
    order.sort_by(|&a, &b| scores[b].total_cmp(&scores[a]));
    order.truncate(count);
    order
}

/// Turns logits into probabilities.
pub(crate) fn softmax(values: &mut [f64]) {
    let peak = values.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    values.iter_mut().for_each(|x| *x = (*x - peak).exp());
    let total: f64 = values.iter().sum();
    values.iter_mut().for_each(|x| *x /= total);
}

/// The nearest finite number, for a result that overflowed.
pub(crate) fn finite(x: f64) -> f64 {
    x.clamp(f64::MIN, f64::MAX)
}
