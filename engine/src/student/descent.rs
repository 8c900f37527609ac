//! Trains an [`Mlp`] with candle.

use candle_core::{Device, Tensor, Var};
use candle_nn::{AdamW, Optimizer, ParamsAdamW};
use rand::Rng;
use rand::seq::SliceRandom;
use rand_chacha::ChaCha8Rng;

use super::mlp::{Input, Layer, MAX_LEVELS, Mlp, encode};
use crate::boosting::Examples;
use crate::{Job, Result};

const HIDDEN: usize = 128;
const BATCH: usize = 256;
const EPOCHS: usize = 24;
const MIN_STEPS: usize = 100;
const LEARNING_RATE: f64 = 0.01;

/// The more columns there are, the fewer ramps each gets.
fn ramps(columns: usize) -> usize {
    (256 / columns).clamp(4, 16)
}

/// What [`train`] allocates: the weights with their gradients and moments, and a batch with its gradients.
pub(super) fn bytes(rows: usize, categorical: &[bool], outputs: usize) -> usize {
    let inputs = |&one_hot: &bool| 1 + if one_hot { MAX_LEVELS } else { ramps(categorical.len()) };
    let units = categorical.iter().map(inputs).sum::<usize>() + 2 * HIDDEN + outputs;
    16 * units * (HIDDEN + BATCH) * size_of::<f32>() + 3 * rows * size_of::<f64>()
}

/// The work is `share` of the job's.
pub(super) fn train(
    examples: &Examples,
    categorical: &[bool],
    rng: &mut ChaCha8Rng,
    (job, share): (&Job, f64),
) -> Result<Mlp> {
    let input =
        |(column, &categorical)| Input::fit(&examples.column(column), categorical, ramps(examples.width));
    let inputs: Vec<_> = categorical.iter().enumerate().map(input).collect();
    let batch = |rows: &[usize]| -> Result<(Tensor, Tensor)> {
        let mut x = Vec::new();
        rows.iter().for_each(|&row| encode(&inputs, examples.row(row), &mut x));
        let y = rows.iter().flat_map(|&row| examples.target(row)).map(|&y| y as f32).collect();
        let matrix = |numbers| Tensor::from_vec(numbers, (rows.len(), ()), &Device::Cpu);
        Ok((matrix(x)?, matrix(y)?))
    };

    let layers = [
        random_layer(batch(&[0])?.0.dim(1)?, vec![0.0; HIDDEN], rng)?,
        random_layer(HIDDEN, vec![0.0; HIDDEN], rng)?,
        random_layer(HIDDEN, examples.constant_scores(), rng)?,
    ];
    let settings = ParamsAdamW { beta2: 0.99, weight_decay: 0.05, ..Default::default() };
    let mut optimizer = AdamW::new(layers.iter().flatten().cloned().collect(), settings)?;

    let steps = (EPOCHS * examples.len() / BATCH).max(MIN_STEPS);
    let mut waiting = Vec::new();
    for step in 0..steps {
        if waiting.len() < BATCH {
            waiting = (0..examples.len()).collect();
            waiting.shuffle(rng);
        }
        let (x, y) = batch(&waiting.split_off(waiting.len().saturating_sub(BATCH)))?;
        // Up over the first twentieth of the steps, then down to nothing.
        let done = (step + 1) as f64 / steps as f64;
        optimizer.set_learning_rate(LEARNING_RATE * (20.0 * done).min(1.0 - done));
        optimizer.backward_step(&loss(&forward(&layers, x)?, &y)?)?;
        job.advance(share / steps as f64)?;
    }

    let plain = |[weights, bias]: &[Var; 2]| -> Result<Layer> {
        Ok(Layer { weights: weights.flatten_all()?.to_vec1()?, bias: bias.to_vec1()? })
    };
    Ok(Mlp { layers: layers.iter().map(plain).collect::<Result<_>>()?, inputs })
}

/// Weights and bias. candle's own initialisers cannot be seeded on the CPU.
fn random_layer(inputs: usize, bias: Vec<f32>, rng: &mut ChaCha8Rng) -> Result<[Var; 2]> {
    let (outputs, reach) = (bias.len(), (inputs as f32).sqrt().recip());
    let weights = (0..inputs * outputs).map(|_| rng.random_range(-reach..reach)).collect();
    Ok([
        Var::from_vec(weights, (inputs, outputs), &Device::Cpu)?,
        Var::from_vec(bias, outputs, &Device::Cpu)?,
    ])
}

fn forward(layers: &[[Var; 2]], mut x: Tensor) -> Result<Tensor> {
    for (depth, [weights, bias]) in layers.iter().enumerate() {
        x = if depth == 0 { x } else { x.relu()? }.matmul(weights)?.broadcast_add(bias)?;
    }
    Ok(x)
}

/// Squared error for a number, else cross-entropy against the soft answer.
fn loss(scores: &Tensor, targets: &Tensor) -> Result<Tensor> {
    let (rows, outputs) = scores.dims2()?;
    let terms = match outputs {
        1 => (scores - targets)?.sqr()?,
        _ => (candle_nn::ops::log_softmax(scores, 1)? * targets)?.neg()?,
    };
    Ok((terms.sum_all()? / rows as f64)?)
}
