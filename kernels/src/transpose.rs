//! Moves rows of numbers into lanes and back, a square of vectors at a time.

use rten_simd::Isa;
use rten_simd::ops::{BitOps, NumOps};

use crate::machine::{InstructionSet, MOST_LANES, Machine, Vector};

type Square<M> = [Vector<M>; MOST_LANES];

/// Gives each lane the `width` numbers from one of `starts`, as a vector for each number.
#[inline(always)]
pub(crate) fn rows_to_lanes<M: Machine>(
    machine: M,
    (numbers, starts): (&[f32], &[usize]),
    width: usize,
    vectors: &mut [f32],
) {
    let isa = machine.isa();
    let (ops, lanes) = (isa.f32(), machine.lanes());
    let starts = &starts[..lanes];
    for first in (0..width).step_by(lanes) {
        let mut square = [ops.zero(); MOST_LANES];
        // Apart from the loop for a part of a vector, the one for whole ones unrolls into registers.
        if width - first >= lanes {
            for (row, start) in square.iter_mut().zip(starts) {
                *row = ops.load(&numbers[start + first..]);
            }
        } else {
            for (row, start) in square.iter_mut().zip(starts) {
                *row = machine.load(&numbers[start + first..start + width]);
            }
        }
        let (square, vectors) = (transposed(machine, square), &mut vectors[first * lanes..][..lanes * lanes]);
        for (at, vector) in square[..lanes].iter().enumerate() {
            ops.store(*vector, &mut vectors[at * lanes..]);
        }
    }
}

/// Writes each lane of `width` vectors, which lie `stride` apart, times its `scale` from one of `starts`.
#[inline(always)]
pub(crate) fn lanes_to_rows<M: Machine>(
    machine: M,
    (vectors, stride): (&[f32], usize),
    width: usize,
    scale: Vector<M>,
    (numbers, starts): (&mut [f32], &[usize]),
) {
    let isa = machine.isa();
    let (ops, lanes) = (isa.f32(), machine.lanes());
    let starts = &starts[..lanes];
    for first in (0..width).step_by(lanes) {
        let mut square = [ops.zero(); MOST_LANES];
        for (at, vector) in square[..lanes].iter_mut().enumerate() {
            *vector = ops.mul(ops.load(&vectors[(first + at).min(width - 1) * stride..]), scale);
        }
        let square = transposed(machine, square);
        if width - first >= lanes {
            for (row, start) in square.iter().zip(starts) {
                ops.store(*row, &mut numbers[start + first..]);
            }
        } else {
            for (row, start) in square.iter().zip(starts) {
                machine.store(*row, &mut numbers[start + first..start + width]);
            }
        }
    }
}

/// Each perfect shuffle moves one bit of a number's row into its lane.
#[inline(always)]
fn transposed<M: Machine>(machine: M, mut square: Square<M>) -> Square<M> {
    let half = machine.lanes() / 2;
    for _ in 0..machine.lanes().ilog2() {
        let before = square;
        for at in 0..half {
            [square[2 * at], square[2 * at + 1]] = machine.isa().zip(before[at], before[at + half]);
        }
    }
    square
}
