//! Each fused GPU operation against its plain twin on the CPU. In a build for CUDA they run on the first card;
//! otherwise the same kernel source runs on the emulator.

use std::sync::Arc;

use candle_core::{DType, Result, Tensor};
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

use super::tests::Draw;
use super::*;

/// The emulator is too slow for sizes that fill a card.
const LARGE: usize = if cfg!(feature = "cuda") { 20 } else { 1 };

/// Draws inputs for one back end.
struct Inputs<'a> {
    draw: Draw,
    backend: &'a dyn Backend,
}

impl Inputs<'_> {
    fn size(&mut self, most: usize) -> usize {
        self.draw.size(most)
    }

    fn tensor(&mut self, shape: &[usize], reach: f32) -> Result<Tensor> {
        self.draw.tensor(shape, reach)?.to_device(self.backend.device())
    }

    /// Tokens that are a slice of wider ones, as keys and values are.
    fn tokens(&mut self, groups: usize, tokens: usize, width: usize) -> Result<Tensor> {
        self.tensor(&[groups, tokens, width + 3], 2.0)?.narrow(2, 1, width)
    }

    /// Keys and values of so many heads and channels, with groups cut off in front as in a column summary.
    fn context(&mut self, groups: usize, count: usize, sides: [(usize, usize); 2]) -> Result<KeyValues> {
        let [keys, values] = sides.map(|(heads, size)| self.tokens(groups + 1, count, heads * size));
        let (keys, values) =
            (Heads { tokens: &keys?, size: sides[0].1 }, Heads { tokens: &values?, size: sides[1].1 });
        self.backend.key_values(keys, values)?.groups(1..groups + 1)
    }
}

fn fused() -> Arc<dyn Backend> {
    Device::Test.backend(Precision::Bf16).unwrap()
}

/// `tolerance` is a share of the largest expected number.
fn compare(
    name: &str,
    rounds: u64,
    tolerance: f32,
    operation: impl Fn(&mut Inputs) -> Result<Tensor>,
) -> Result<()> {
    let (fused, mut worst) = (fused(), 0f32);
    for seed in 0..rounds {
        let run = |backend: &dyn Backend| {
            let y = operation(&mut Inputs { draw: Draw(ChaCha8Rng::seed_from_u64(seed)), backend })?;
            Ok::<_, candle_core::Error>((
                y.dims().to_vec(),
                y.to_dtype(DType::F32)?.flatten_all()?.to_vec1::<f32>()?,
            ))
        };
        let ((shape, expected), (our_shape, ours)) = (run(&Plain { block_tokens: 192 })?, run(&*fused)?);
        assert_eq!(our_shape, shape);
        let largest = expected.iter().fold(0f32, |largest, x| largest.max(x.abs()));
        for (at, (ours, expected)) in ours.iter().zip(&expected).enumerate() {
            let gap = (ours - expected).abs() / largest;
            assert!(
                gap <= tolerance,
                "{name}, seed {seed}, number {at} of {shape:?}: {ours} is not {expected}"
            );
            worst = worst.max(gap);
        }
    }
    println!("{name}: {worst:.1e}");
    Ok(())
}

#[test]
#[ignore = "needs a card, or a C++ compiler for the emulator"]
fn linear_matches_its_twin() -> Result<()> {
    compare("linear", 24, 1e-2, |draw| {
        let (groups, tokens, inputs) = (draw.size(3), draw.size(12 * LARGE), draw.size(200));
        let (hidden, outputs) = (draw.size(150), draw.size(150));
        let mut layer = |inputs: usize, outputs, may_normalize: bool| {
            let weight = draw.tensor(&[outputs, inputs], (inputs as f32).sqrt().recip())?;
            let bias = (draw.size(2) == 1).then(|| draw.tensor(&[outputs], 1.0)).transpose()?;
            let normalize = may_normalize && draw.size(2) == 1;
            draw.backend.linear(LinearWeights { weight, bias, normalize, exact: false })
        };
        let (first, second) = (layer(inputs, hidden, true)?, layer(hidden, outputs, false)?);
        let x =
            first.apply(&draw.tokens(groups, tokens, inputs)?, [Then::Keep, Then::Gelu][draw.size(2) - 1])?;
        let residual = draw.tokens(groups, tokens, outputs)?;
        second.apply(&x, [Then::Keep, Then::Add(&residual)][draw.size(2) - 1])
    })
}

#[test]
#[ignore = "needs a card, or a C++ compiler for the emulator"]
fn norm_rotation_and_gate_match_their_twins() -> Result<()> {
    compare("rms_norm", 12, 1e-5, |draw| {
        let (tokens, heads, size) = (draw.size(9 * LARGE), draw.size(3), draw.size(170));
        draw.backend.rms_norm(&draw.tokens(2, tokens, heads * size)?, &draw.tensor(&[size], 2.0)?)
    })?;
    compare("rotate", 12, 1e-5, |draw| {
        let (tokens, heads, half) = (draw.size(9 * LARGE), draw.size(8), draw.size(35));
        let (cos, sin) = (draw.tensor(&[tokens + 2, half], 1.0)?, draw.tensor(&[tokens + 2, half], 1.0)?);
        draw.backend.rotate(&draw.tokens(3, tokens, heads * 2 * half)?, &Rotation { cos, sin })
    })?;
    compare("gate", 12, 1e-5, |draw| {
        let (tokens, width) = (draw.size(9 * LARGE), draw.size(170));
        let (x, gate) = (draw.tokens(2, tokens, width)?, draw.tokens(2, tokens, width)?);
        draw.backend.gate(&x, &draw.tensor(&[1, 1, width], 2.0)?, &gate)
    })
}

/// Attention for members, groups of each, tokens, query heads and parts of keys.
fn attention(
    draw: &mut Inputs,
    [members, groups, tokens, heads]: [usize; 4],
    parts: &[usize],
    sides: [(usize, usize); 2],
) -> Result<Tensor> {
    let mut context =
        |_| parts.iter().map(|&count| draw.context(groups, count, sides)).collect::<Result<Vec<_>>>();
    let contexts = (0..members).map(&mut context).collect::<Result<Vec<_>>>()?;
    let queries =
        Heads { tokens: &draw.tokens(members * groups, tokens, heads * sides[0].1)?, size: sides[0].1 };
    draw.backend.attend_each(queries, &Vec::from_iter(contexts.iter().map(Vec::as_slice)))
}

#[test]
#[ignore = "needs a card, or a C++ compiler for the emulator"]
fn attention_matches_its_twin_in_each_of_its_uses() -> Result<()> {
    let (narrow, wide) = ([(2, 16); 2], [(2, 64); 2]);
    let uses = [
        ("down columns", [1, 2, 128, 2], &[300 * LARGE, 250][..], narrow),
        ("from summaries", [2, 2, 150 * LARGE, 2], &[128], narrow),
        ("across rows", [1, 5 * LARGE, 30, 2], &[30], narrow),
        ("in context", [1, 1, 140 * LARGE, 2], &[140 * LARGE], wide),
        ("cached, one row", [3, 1, 1, 8], &[1100 * LARGE], [(1, 64); 2]),
        ("cached, many rows", [1, 1, 21 * LARGE, 8], &[530 * LARGE], [(1, 64); 2]),
        ("the most members", [MOST_MEMBERS, 1, 1, 8], &[3], [(1, 64); 2]),
        ("3 classes", [2, 1, 40, 2], &[520 * LARGE], [(2, 64), (1, 3)]),
        ("160 classes", [1, 1, 9, 2], &[520], [(2, 64), (1, 160)]),
    ];
    for (name, sizes, parts, sides) in uses {
        compare(&format!("attention {name}"), 1, 2e-2, |draw| attention(draw, sizes, parts, sides))?;
    }
    Ok(())
}

#[test]
#[ignore = "needs a card, or a C++ compiler for the emulator"]
fn attention_matches_its_twin_at_any_size() -> Result<()> {
    compare("attention", 24, 2e-2, |draw| {
        let (key_heads, size) = (draw.size(2), [16, 64, draw.size(64)][draw.size(3) - 1]);
        let values = [(key_heads, size), (1, draw.size(70))][draw.size(2) - 1];
        let sizes = [draw.size(2), draw.size(2), draw.size(50 * LARGE), key_heads * draw.size(3)];
        let parts = Vec::from_iter((0..draw.size(2)).map(|_| draw.size(70 * LARGE)));
        attention(draw, sizes, &parts, [(key_heads, size), values])
    })
}

#[test]
#[ignore = "needs a card, or a C++ compiler for the emulator"]
fn attention_survives_scores_far_apart_in_different_splits() -> Result<()> {
    compare("attention to scores far apart", 1, 1e-2, |draw| {
        let column = |values: Vec<f32>| Tensor::from_vec(values, (1, (), 1), draw.backend.device());
        let keys = column((0..512).map(|key| key as f32 - 256.0).collect())?;
        let values = column((0..512).map(|key| key as f32 / 512.0).collect())?;
        let part =
            draw.backend.key_values(Heads { tokens: &keys, size: 1 }, Heads { tokens: &values, size: 1 })?;
        draw.backend.attend(Heads { tokens: &column(vec![-1e4, 0.0, 1e4])?, size: 1 }, &[part])
    })
}

#[test]
fn shapes_that_do_not_fit_are_refused_before_a_launch() -> Result<()> {
    let backend = &*fused();
    let tokens = |width| Tensor::zeros((1, 2, width), DType::F32, backend.device());
    let attend = |width, size| {
        let heads = Tensor::zeros((1, 1, 2, size), DType::BF16, backend.device())?;
        let context = KeyValues { keys: heads.clone(), values: heads, key_size: size };
        backend.attend(Heads { tokens: &tokens(width)?, size }, &[context])
    };
    assert!(attend(128, 128).unwrap_err().to_string().contains("use precision 'f32'"));
    assert!(attend(24, 16).unwrap_err().to_string().contains("cannot cut 24 channels"));
    let uneven = backend.gate(&tokens(8)?, &tokens(4)?, &tokens(7)?);
    assert!(uneven.unwrap_err().to_string().contains("evenly spaced"));
    Ok(())
}

#[test]
#[cfg(feature = "cuda")]
fn the_card_works_on_after_running_out_of_memory() -> Result<()> {
    let backend = fused();
    let too_much = 2 * backend.free_bytes()?.unwrap();
    let error = crate::Error::from(Tensor::zeros(too_much, DType::U8, backend.device()).unwrap_err());
    assert!(matches!(error, crate::Error::DeviceMemory(_)), "{error}");
    compare("after running out of memory", 1, 2e-2, |draw| attention(draw, [1; 4], &[9], [(1, 16); 2]))
}

/// The twins on the CPU, as a GPU that reports its free memory by calling `free_bytes`.
pub(crate) fn pretend_gpu(
    free_bytes: impl Fn() -> Result<usize> + Send + Sync + 'static,
) -> Arc<dyn Backend> {
    Arc::new(twins::Twins {
        name: "pretend".into(),
        device: candle_core::Device::Cpu,
        blocks: Blocks { rows: 160, tokens: 400 },
        free_bytes: Box::new(move || free_bytes().map(Some)),
    })
}
