//! Kernels that treat each token by itself.

use rten_simd::ops::{BitOps, FloatOps, NumOps};
use rten_simd::{Isa, SimdUnaryOp};
use rten_vecmath::Tanh;

use crate::NORM_EPSILON;
use crate::Rows;
use crate::machine::Machine;

#[inline(always)]
pub(crate) fn inverse_rms(squares: f32, count: usize) -> f32 {
    (squares / count as f32 + NORM_EPSILON).sqrt().recip()
}

#[inline(always)]
pub(crate) fn rms_norm<M: Machine>(machine: M, x: Rows, gain: &[f32]) -> Vec<f32> {
    let isa = machine.isa();
    let ops = isa.f32();
    let mut y = vec![0.0; x.count * x.width];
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
    let ops = isa.f32();
    let half = cos.width;
    let mut y = vec![0.0; x.count * x.width];
    for ((row, y), position) in y.chunks_mut(x.width).enumerate().zip((0..positions).cycle()) {
        for at in (0..half).step_by(ops.len()) {
            let (cos, sin) = (machine.load(&cos.row(position)[at..]), machine.load(&sin.row(position)[at..]));
            for (y, x) in y.chunks_mut(2 * half).zip(x.row(row).chunks(2 * half)) {
                let (low, high) = (machine.load(&x[at..half]), machine.load(&x[half + at..]));
                machine.store(ops.mul_sub_from(high, sin, ops.mul(low, cos)), &mut y[at..half]);
                machine.store(ops.mul_add(low, sin, ops.mul(high, cos)), &mut y[half + at..]);
            }
        }
    }
    y
}

#[inline(always)]
pub(crate) fn gate<M: Machine>(machine: M, x: Rows, scale: &[f32], gate: Rows) -> Vec<f32> {
    let isa = machine.isa();
    let ops = isa.f32();
    let mut y = vec![0.0; x.count * x.width];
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
