//! Each CPU kernel against its plain twin, on every instruction set at hand and in every precision.
//! Sizes are drawn at random, so that they end on every remainder of a vector, tile and block.

use candle_core::{Device, Result, Tensor};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::*;

pub(super) struct Draw(pub ChaCha8Rng);

impl Draw {
    pub fn size(&mut self, most: usize) -> usize {
        self.0.random_range(1..=most)
    }

    pub fn tensor(&mut self, shape: &[usize], reach: f32) -> Result<Tensor> {
        let values = (0..shape.iter().product()).map(|_| self.0.random_range(-reach..reach)).collect();
        Tensor::from_vec(values, shape, &Device::Cpu)
    }

    /// Tokens that are a slice of wider ones, as keys and values are.
    fn tokens(&mut self, groups: usize, tokens: usize, width: usize) -> Result<Tensor> {
        self.tensor(&[groups, tokens, width + 3], 2.0)?.narrow(2, 1, width)
    }
}

/// `operation` draws the same inputs for every back end.
fn compare(rounds: u64, operation: impl Fn(&dyn Backend, &mut Draw) -> Result<Tensor>) -> Result<()> {
    for seed in 0..rounds {
        let run = |backend: &dyn Backend| operation(backend, &mut Draw(ChaCha8Rng::seed_from_u64(seed)));
        let expected = run(&Plain { block_tokens: 192 })?;
        for (precision, tolerance) in
            [(Precision::F32, 1e-5), (Precision::Bf16, 4e-2), (Precision::I16, 3e-3)]
        {
            for cpu in Cpu::all(precision) {
                let gaps = (run(&cpu)? - &expected)?.abs()?.flatten_all()?.to_vec1::<f32>()?;
                let worst = gaps.into_iter().max_by(f32::total_cmp).unwrap();
                assert!(worst <= tolerance, "{cpu}, seed {seed}, {:?}: off by {worst}", expected.shape());
            }
        }
    }
    Ok(())
}

#[test]
fn linear_matches_its_twin() -> Result<()> {
    compare(60, |backend, draw| {
        // Some inputs are large enough to be packed in several passes.
        let most_inputs = [70, 70, 1100][draw.size(3) - 1];
        let (groups, tokens, inputs, outputs) =
            (draw.size(3), draw.size(90), draw.size(most_inputs), draw.size(150));
        let weight = draw.tensor(&[outputs, inputs], (inputs as f32).sqrt().recip())?;
        let bias = (draw.size(2) == 1).then(|| draw.tensor(&[outputs], 1.0)).transpose()?;
        let layer =
            backend.linear(LinearWeights { weight, bias, normalize: draw.size(2) == 1, exact: false })?;
        let residual = draw.tokens(groups, tokens, outputs)?;
        let then = [Then::Keep, Then::Gelu, Then::Add(&residual)][draw.size(3) - 1];
        layer.apply(&draw.tokens(groups, tokens, inputs)?, then)
    })
}

#[test]
fn attention_matches_its_twin() -> Result<()> {
    compare(60, |backend, draw| {
        let (groups, tokens, key_heads, sharing) = (draw.size(2), draw.size(110), draw.size(2), draw.size(3));
        let size = [16, 64, draw.size(20)][draw.size(3) - 1];
        let (value_heads, value_size) = [(key_heads, size), (1, draw.size(40))][draw.size(2) - 1];
        let mut parts = Vec::new();
        for _ in 0..draw.size(3) {
            let count = draw.size(130);
            let keys = draw.tokens(groups, count, key_heads * size)?;
            let values = draw.tokens(groups, count, value_heads * value_size)?;
            parts.push(
                backend
                    .key_values(Heads { tokens: &keys, size }, Heads { tokens: &values, size: value_size })?,
            );
        }
        backend
            .attend(Heads { tokens: &draw.tokens(groups, tokens, key_heads * sharing * size)?, size }, &parts)
    })
}

#[test]
fn attention_survives_scores_far_apart() -> Result<()> {
    compare(1, |backend, _| {
        let column = |values: Vec<f32>| Tensor::from_vec(values, (1, (), 1), &Device::Cpu);
        let keys = column((0..200).map(|key| key as f32 - 100.0).collect())?;
        let values = column((0..200).map(|key| key as f32 / 200.0).collect())?;
        let part =
            backend.key_values(Heads { tokens: &keys, size: 1 }, Heads { tokens: &values, size: 1 })?;
        backend.attend(Heads { tokens: &column(vec![-1e4, 0.0, 1e4])?, size: 1 }, &[part])
    })
}

#[test]
fn integer_sums_do_not_overflow_when_every_term_is_at_its_largest() -> Result<()> {
    let ones = |tokens, width| Tensor::ones((1, tokens, width), candle_core::DType::F32, &Device::Cpu);
    compare(1, |backend, _| {
        let weight = (ones(3, 4096)?.squeeze(0)? / 4096.0)?;
        let layer = backend.linear(LinearWeights { weight, bias: None, normalize: false, exact: false })?;
        let mut results = vec![
            layer.apply(&ones(2, 4096)?, Then::Keep)?,
            layer.apply(&(ones(2, 4096)? * 0.0)?, Then::Keep)?,
        ];
        for keys in [1, 48, 96] {
            let context = Heads { tokens: &ones(keys, 2)?, size: 2 };
            results.push(
                backend.attend(
                    Heads { tokens: &ones(2, 2)?, size: 2 },
                    &[backend.key_values(context, context)?],
                )?,
            );
        }
        Tensor::cat(&results, 2)
    })
}

#[test]
fn rms_norm_matches_its_twin() -> Result<()> {
    compare(30, |backend, draw| {
        let (tokens, heads, size) = (draw.size(9), draw.size(3), draw.size(70));
        backend.rms_norm(&draw.tokens(2, tokens, heads * size)?, &draw.tensor(&[size], 2.0)?)
    })
}

#[test]
fn rotation_matches_its_twin() -> Result<()> {
    compare(120, |backend, draw| {
        let (tokens, heads, most) = (draw.size(9), draw.size(4), [8, 35][draw.size(2) - 1]);
        let half = draw.size(most);
        let angles = draw.tensor(&[tokens + 2, half], 3.0)?;
        let rotation = Rotation { cos: angles.cos()?, sin: angles.sin()? };
        backend.rotate(&draw.tokens(3, tokens, heads * 2 * half)?, &rotation)
    })
}

#[test]
fn gate_matches_its_twin() -> Result<()> {
    compare(30, |backend, draw| {
        let (tokens, width) = (draw.size(9), draw.size(70));
        backend.gate(
            &draw.tokens(2, tokens, width)?,
            &draw.tensor(&[1, 1, width], 2.0)?,
            &draw.tokens(2, tokens, width)?,
        )
    })
}

#[test]
fn a_token_gets_the_same_bits_alone_as_in_a_batch() -> Result<()> {
    for cpu in Cpu::all(Precision::Auto) {
        let draw = &mut Draw(ChaCha8Rng::seed_from_u64(0));
        let weight = draw.tensor(&[48, 40], 0.3)?;
        let layer = cpu.linear(LinearWeights { weight, bias: None, normalize: true, exact: false })?;
        let context = draw.tokens(1, 150, 16)?;
        let context = Heads { tokens: &context, size: 16 };
        let parts = [cpu.key_values(context, context)?];
        let run = |x: &Tensor| {
            cpu.attend(Heads { tokens: &layer.apply(x, Then::Gelu)?, size: 16 }, &parts)?
                .squeeze(0)?
                .to_vec2::<f32>()
        };
        let x = draw.tokens(1, 71, 40)?;
        for (token, in_batch) in run(&x)?.into_iter().enumerate() {
            assert_eq!(run(&x.narrow(1, token, 1)?)?, [in_batch], "{cpu}, token {token}");
        }
    }
    Ok(())
}

#[test]
fn exported_keys_and_values_keep_their_bits_and_suit_any_back_end() -> Result<()> {
    let plain = Plain { block_tokens: 192 };
    let flat = |tensor: Tensor| tensor.flatten_all()?.to_vec1::<f32>();
    for (seed, cpu) in (0..12).flat_map(|seed| Cpu::all(Precision::Auto).map(move |cpu| (seed, cpu))) {
        let draw = &mut Draw(ChaCha8Rng::seed_from_u64(seed));
        let (groups, count, heads, size) = (draw.size(3), draw.size(40), draw.size(2), draw.size(20));
        let [keys, values, queries] = [(); 3].map(|_| draw.tokens(groups, count, heads * size).unwrap());
        let [keys, values, queries] = [&keys, &values, &queries].map(|tokens| Heads { tokens, size });
        let part = cpu.key_values(keys, values)?;
        let (portable, expected) = (cpu.export(&part)?, flat(cpu.attend(queries, &[part])?)?);
        assert_eq!(flat(cpu.attend(queries, &[cpu.import(&portable)?])?)?, expected, "{cpu}, seed {seed}");
        for portable in [portable.to_int8()?, portable] {
            let elsewhere = flat(plain.attend(queries, &[plain.import(&portable)?])?)?;
            assert!(elsewhere.iter().zip(&expected).all(|(a, b)| (a - b).abs() < 5e-2), "{cpu}, seed {seed}");
        }
    }
    Ok(())
}
