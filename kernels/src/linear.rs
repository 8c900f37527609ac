//! A linear layer fused with the norm before it and the GELU or residual after it.

use rten_simd::Isa;
use rten_simd::ops::{BitOps, NumOps};

use crate::Rows;
use crate::elementwise::inverse_rms;
use crate::machine::Machine;
use crate::math::apply_gelu;
use crate::tile::{Aligned, Left, TILE_ROWS, multiply, with_vectors};

/// Input words packed at a time: half of a small L2 cache.
const PACKED_WORDS: usize = 64 * 1024;

/// Weights as panels of `[input words, one tile of outputs]`, each read front to back.
pub(crate) struct Panels {
    words: Aligned,
    /// Padded to whole vectors.
    bias: Vec<f32>,
    outputs: usize,
    depth: usize,
}

#[inline(always)]
pub(crate) fn pack<M: Machine>(machine: M, weight: Rows, bias: &[f32]) -> Panels {
    let depth = weight.width.div_ceil(M::PER_WORD);
    let padded = weight.count.next_multiple_of(machine.lanes());
    let mut words = Aligned::zeros(padded * depth);
    let mut row = vec![0.0; depth];
    for first in (0..padded).step_by(machine.tile_lanes()) {
        let lanes = machine.tile_lanes().min(padded - first);
        let panel = &mut words[first * depth..][..lanes * depth];
        for lane in 0..lanes.min(weight.count - first) {
            machine.write_row(weight.row(first + lane), 1.0, &mut row);
            panel[lane..].iter_mut().step_by(lanes).zip(&row).for_each(|(slot, word)| *slot = *word);
        }
    }
    let mut bias = bias.to_vec();
    bias.resize(padded, 0.0);
    Panels { words, bias, outputs: weight.count, depth }
}

/// Returns `[x.count, panels.outputs]`.
#[inline(always)]
pub(crate) fn linear<M: Machine>(
    machine: M,
    panels: &Panels,
    x: Rows,
    normalize: bool,
    gelu: bool,
    residual: Option<Rows>,
) -> Vec<f32> {
    let isa = machine.isa();
    let ops = isa.f32();
    let (depth, outputs) = (panels.depth, panels.outputs);
    // An odd number of cache lines keeps a tile's rows from evicting each other.
    let row_stride = (depth.div_ceil(16) | 1) * 16;
    let passes = (x.count * depth).div_ceil(PACKED_WORDS);
    let pass_rows = x.count.div_ceil(passes).next_multiple_of(TILE_ROWS).min(x.count);
    let mut packed = Aligned::zeros(pass_rows * row_stride);
    let mut y = vec![0.0; x.count * outputs];

    for (pass, y) in y.chunks_mut(pass_rows * outputs).enumerate() {
        let (first, rows) = (pass * pass_rows, y.len() / outputs);
        for row in 0..rows {
            let input = x.row(first + row);
            let scale = if normalize { inverse_rms(machine, input) } else { 1.0 };
            machine.write_row(input, scale, &mut packed[row * row_stride..]);
        }
        let left = Left { words: &packed, rows, depth, row_stride, depth_stride: 1 };
        for column in (0..outputs).step_by(machine.tile_lanes()) {
            let vectors = machine.tile_lanes().min(outputs - column).div_ceil(ops.len());
            let (panel, bias) = (&panels.words[column * depth..], &panels.bias[column..]);
            with_vectors!(M, vectors, |N| multiply::<M, N>(
                machine,
                left,
                panel,
                #[inline(always)]
                |row, sums| {
                    let y = &mut y[row * outputs + column..(row + 1) * outputs];
                    for (n, sum) in sums.into_iter().enumerate() {
                        let at = n * ops.len();
                        machine.store(ops.add(sum, ops.load(&bias[at..])), &mut y[at..]);
                    }
                },
            ));
        }
        // These passes find their rows in cache; inside the tile they would spill its registers.
        if gelu {
            apply_gelu(machine, y);
        }
        if let Some(residual) = residual {
            for (row, y) in y.chunks_mut(outputs).enumerate() {
                for (values, added) in
                    y.chunks_mut(ops.len()).zip(residual.row(first + row).chunks(ops.len()))
                {
                    machine.store(ops.add(machine.load(values), machine.load(added)), values);
                }
            }
        }
    }
    y
}
