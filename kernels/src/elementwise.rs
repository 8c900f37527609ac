//! Kernels that treat each token by itself.

use rten_simd::ops::{BitOps, Concat, FloatOps, NumOps};
use rten_simd::{Isa, Simd, SimdUnaryOp};
use rten_vecmath::Tanh;

use crate::NORM_EPSILON;
use crate::Rows;
use crate::buffers::unwritten;
use crate::machine::{Machine, Vector};

#[inline(always)]
pub(crate) fn inverse_rms(squares: f32, count: usize) -> f32 {
    (squares / count as f32 + NORM_EPSILON).sqrt().recip()
}

#[inline(always)]
pub(crate) fn rms_norm<M: Machine>(machine: M, x: Rows, gain: &[f32]) -> Vec<f32> {
    let isa = machine.isa();
    let ops = isa.f32();
    let mut y = unwritten(x.count * x.width);
    for (row, y) in y.chunks_mut(x.width).enumerate() {
        for (y, x) in y.chunks_mut(gain.len()).zip(x.row(row).chunks(gain.len())) {
            let scale = ops.splat(inverse_rms(machine.sum_of_squares(x), x.len()));
            for at in (0..gain.len()).step_by(ops.len()) {
                let normed = ops.mul(machine.load(&x[at..]), scale);
                machine.store(ops.mul(normed, machine.load(&gain[at..])), &mut y[at..]);
            }
        }
    }
    y
}

#[inline(always)]
pub(crate) fn rotate<M: Machine>(machine: M, x: Rows, positions: usize, cos: Rows, sin: Rows) -> Vec<f32> {
    let isa = machine.isa();
    let (ops, half, lanes) = (isa.f32(), cos.width, machine.lanes());
    // A head that is one vector wide would leave half of the lanes idle, so two trade halves.
    let in_pairs = 2 * half == lanes && x.width.is_multiple_of(2 * lanes);
    let mut y = unwritten(x.count * x.width);
    for ((row, y), position) in y.chunks_mut(x.width).enumerate().zip((0..positions).cycle()) {
        for at in (0..half).step_by(lanes) {
            let (cos, sin) = (machine.load(&cos.row(position)[at..]), machine.load(&sin.row(position)[at..]));
            if in_pairs {
                let (cos, sin) = (halves(machine, [cos; 2])[0], halves(machine, [sin; 2])[0]);
                for (y, x) in y.chunks_exact_mut(2 * lanes).zip(x.row(row).chunks_exact(2 * lanes)) {
                    let heads = halves(machine, turn(machine, halves(machine, ops.load_many(x)), cos, sin));
                    ops.store(heads[0], y);
                    ops.store(heads[1], &mut y[lanes..]);
                }
                continue;
            }
            for (y, x) in y.chunks_mut(2 * half).zip(x.row(row).chunks(2 * half)) {
                let head = [machine.load(&x[at..half]), machine.load(&x[half + at..])];
                let [low, high] = turn(machine, head, cos, sin);
                machine.store(low, &mut y[at..half]);
                machine.store(high, &mut y[half + at..]);
            }
        }
    }
    y
}

#[inline(always)]
fn turn<M: Machine>(
    machine: M,
    [low, high]: [Vector<M>; 2],
    cos: Vector<M>,
    sin: Vector<M>,
) -> [Vector<M>; 2] {
    let isa = machine.isa();
    let ops = isa.f32();
    [ops.mul_sub_from(high, sin, ops.mul(low, cos)), ops.mul_add(low, sin, ops.mul(high, cos))]
}

/// The first halves of two vectors, and their second halves.
#[inline(always)]
fn halves<M: Machine>(machine: M, [a, b]: [Vector<M>; 2]) -> [Vector<M>; 2] {
    let isa = machine.isa();
    let (ints, a, b) = (isa.i32(), a.reinterpret_cast(), b.reinterpret_cast());
    [ints.concat_low(a, b).reinterpret_cast(), ints.concat_high(a, b).reinterpret_cast()]
}

#[inline(always)]
pub(crate) fn gate<M: Machine>(machine: M, x: Rows, scale: &[f32], gate: Rows) -> Vec<f32> {
    let isa = machine.isa();
    let ops = isa.f32();
    let mut y = unwritten(x.count * x.width);
    for (row, y) in y.chunks_mut(x.width).enumerate() {
        let (x, gate) = (x.row(row), gate.row(row));
        for at in (0..x.len()).step_by(ops.len()) {
            let factor = ops.add(ops.one(), Tanh {}.eval(isa, machine.load(&gate[at..])));
            let scaled = ops.mul(machine.load(&x[at..]), machine.load(&scale[at..]));
            machine.store(ops.mul(scaled, factor), &mut y[at..]);
        }
    }
    y
}
