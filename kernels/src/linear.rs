//! A linear layer fused with the norm before it and the GELU or residual after it.

use rten_simd::Isa;
use rten_simd::ops::{BitOps, NumOps};

use crate::Rows;
use crate::buffers::{Aligned, LINE_WORDS, Scratch, unwritten};
use crate::elementwise::inverse_rms;
use crate::machine::Machine;
use crate::math::apply_gelu;
use crate::tile::{Left, TILE_ROWS, multiply, with_vectors};

/// Input words packed at a time: half of a small L2 cache.
const PACKED_WORDS: usize = 64 * 1024;

/// Weights as panels of `[input words, one tile of outputs]`, each read front to back.
pub(crate) struct Panels {
    words: Aligned,
    /// Both are padded to whole vectors.
    bias: Vec<f32>,
    units: Vec<f32>,
    outputs: usize,
    depth: usize,
}

#[inline(always)]
pub(crate) fn pack<M: Machine>(machine: M, weight: Rows, bias: &[f32]) -> Panels {
    let depth = weight.width.div_ceil(M::PER_WORD);
    let padded = weight.count.next_multiple_of(machine.lanes());
    let mut words = Aligned::zeros(padded * depth);
    let (mut row, mut units) = (vec![0.0; depth], vec![0.0; padded]);
    for first in (0..padded).step_by(machine.tile_lanes()) {
        let lanes = machine.tile_lanes().min(padded - first);
        let panel = &mut words[first * depth..][..lanes * depth];
        for lane in 0..lanes.min(weight.count - first) {
            units[first + lane] = machine.write_row(weight.row(first + lane), 1.0, &mut row);
            panel[lane..].iter_mut().step_by(lanes).zip(&row).for_each(|(slot, word)| *slot = *word);
        }
    }
    let mut bias = bias.to_vec();
    bias.resize(padded, 0.0);
    Panels { words, bias, units, outputs: weight.count, depth }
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
    let row_stride = (depth.div_ceil(LINE_WORDS) | 1) * LINE_WORDS;
    let passes = (x.count * depth).div_ceil(PACKED_WORDS);
    let pass_rows = x.count.div_ceil(passes).next_multiple_of(TILE_ROWS).min(x.count);
    let mut scratch = Scratch::take(pass_rows * row_stride);
    let packed = &mut scratch.0[..];
    let (mut scales, mut row_units) = (vec![0.0; pass_rows], vec![0.0; pass_rows]);
    let mut y = unwritten(x.count * outputs);

    for (pass, y) in y.chunks_mut(pass_rows * outputs).enumerate() {
        let (first, rows) = (pass * pass_rows, y.len() / outputs);
        // One pass for each step lets the processor overlap the rows' slow square roots and divisions.
        let (scales, row_units) = (&mut scales[..rows], &mut row_units[..rows]);
        if normalize || M::INTEGER {
            for (row, squares) in row_units.iter_mut().enumerate() {
                *squares = machine.sum_of_squares(x.row(first + row));
            }
        }
        for (scale, unit) in scales.iter_mut().zip(row_units.iter_mut()) {
            let norm = if normalize { inverse_rms(*unit, x.width) } else { 1.0 };
            (*scale, *unit) = M::scale_and_unit(*unit, norm);
        }
        for (row, &scale) in scales.iter().enumerate() {
            machine.write_scaled_row(x.row(first + row), scale, &mut packed[row * row_stride..]);
        }
        let left = Left { words: packed, rows, depth, row_stride, depth_stride: 1 };
        for column in (0..outputs).step_by(machine.tile_lanes()) {
            let vectors = machine.tile_lanes().min(outputs - column).div_ceil(ops.len());
            with_vectors!(M, vectors, |N| machine.enter(
                #[inline(always)]
                || fill_panel::<M, N>(machine, left, row_units, panels, column, y)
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

/// Writes the outputs of the panel that starts at `column`, for every row of `left`.
#[inline(always)]
fn fill_panel<M: Machine, const N: usize>(
    machine: M,
    left: Left,
    row_units: &[f32],
    panels: &Panels,
    column: usize,
    y: &mut [f32],
) {
    let isa = machine.isa();
    let ops = isa.f32();
    let (lanes, outputs) = (ops.len(), panels.outputs);
    let (bias, units) = (&panels.bias[column..][..N * lanes], &panels.units[column..][..N * lanes]);
    let last_lanes = lanes.min(outputs - column - (N - 1) * lanes);
    let (panel, following) = panels.words[column * panels.depth..].split_at(N * lanes * panels.depth);
    // The weights of a large network come from main memory, so each row asks for a piece of the next panel.
    let piece = (panel.len() / left.rows / LINE_WORDS + 1).min(4) * LINE_WORDS;
    multiply::<M, N>(
        machine,
        left,
        panel,
        #[inline(always)]
        |row, sums| {
            let (whole, last) = y[row * outputs + column..].split_at_mut((N - 1) * lanes);
            for at in (row * piece..(row + 1) * piece).step_by(LINE_WORDS) {
                ops.prefetch(following.as_ptr().wrapping_add(at));
            }
            let row_unit = ops.splat(if M::INTEGER { row_units[row] } else { 1.0 });
            for n in 0..N {
                let sum = machine.read_sums(sums[n], ops.mul(row_unit, ops.load(&units[n * lanes..])));
                let target = if n + 1 < N { &mut whole[n * lanes..] } else { &mut last[..last_lanes] };
                machine.store(ops.add(sum, ops.load(&bias[n * lanes..])), target);
            }
        },
    );
}
