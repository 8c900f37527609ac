//! exp2 and GELU on several vectors at once. Each step runs across all of them before the next, since
//! one vector's long chain of dependent steps would leave the processor idle.

use rten_simd::ops::{BitOps, FloatOps, IntOps, NumOps};
use rten_simd::{Isa, Simd};

use crate::machine::{Machine, Vector};

pub(crate) type Batch<M, const N: usize> = [[Vector<M>; N]; 2];

/// Runs `$step` with `$slot` as each vector of `$batch`, and `$other` as the matching one of `$from`.
macro_rules! each {
    ($slot:ident in $batch:ident $(, $other:ident in $from:ident)* => $step:expr) => {
        for row in 0..2 {
            for n in 0..N {
                let $slot = $batch[row][n];
                $(let $other = $from[row][n];)*
                $batch[row][n] = $step;
            }
        }
    };
}

/// The first `2 * N` vectors of `numbers`.
#[inline(always)]
pub(crate) fn load_batch<M: Machine, const N: usize>(machine: M, numbers: &[f32]) -> Batch<M, N> {
    let isa = machine.isa();
    let numbers = &numbers[..2 * N * machine.lanes()];
    let mut batch = [[isa.f32().zero(); N]; 2];
    for (at, vector) in batch.as_flattened_mut().iter_mut().enumerate() {
        *vector = isa.f32().load(&numbers[at * machine.lanes()..]);
    }
    batch
}

/// `coefficients` start with the highest power.
#[inline(always)]
fn polynomial<M: Machine, const N: usize>(machine: M, coefficients: &[f32], xs: Batch<M, N>) -> Batch<M, N> {
    let isa = machine.isa();
    let ops = isa.f32();
    let mut sums = [[ops.splat(coefficients[0]); N]; 2];
    for &coefficient in &coefficients[1..] {
        each!(sum in sums, x in xs => ops.mul_add(sum, x, ops.splat(coefficient)));
    }
    sums
}

/// 2 to the power of `x + boost`, for `x <= 0` and a whole `boost`, within 2e-7 relative for f32 and
/// 1e-4 for the other formats. It is exact at 0, so an unchanged peak leaves attention's running sums untouched.
#[inline(always)]
pub(crate) fn exp2<M: Machine, const N: usize>(machine: M, mut xs: Batch<M, N>, boost: f32) -> Batch<M, N> {
    // Minimax fits on [-1/2, 1/2].
    #[expect(clippy::approx_constant, reason = "a fitted coefficient that lies near ln 2")]
    const FINE: &[f32] = &[1.326473e-3, 9.671513e-3, 5.5507336e-2, 2.4022242e-1, 6.93147e-1, 1.0];
    const COARSE: &[f32] = &[5.5008933e-2, 2.4221095e-1, 6.932829e-1, 1.0];
    // Adding this rounds to an integer and leaves it in the low bits.
    let rounder = 1.5 * (1 << 23) as f32 + boost;
    let isa = machine.isa();
    let (ops, ints) = (isa.f32(), isa.i32());
    // The floor keeps products clear of subnormal numbers, which are slow.
    each!(x in xs => ops.max(ops.splat(-80.0), x));
    let mut wholes = xs;
    each!(x in wholes => ops.add(x, ops.splat(rounder)));
    each!(x in xs, whole in wholes => ops.sub(x, ops.sub(whole, ops.splat(rounder))));
    let mut powers = polynomial(machine, if M::PER_WORD == 1 { FINE } else { COARSE }, xs);
    each!(power in powers, whole in wholes => {
        ints.add(power.reinterpret_cast(), ints.shift_left::<23>(whole.reinterpret_cast())).reinterpret_cast()
    });
    powers
}

/// Replaces each number by its GELU.
#[inline(always)]
pub(crate) fn apply_gelu<M: Machine>(machine: M, numbers: &mut [f32]) {
    let mut batches = numbers.chunks_exact_mut(4 * machine.lanes());
    for batch in &mut batches {
        for (at, vector) in
            gelu::<M, 2>(machine, load_batch(machine, batch)).as_flattened().iter().enumerate()
        {
            machine.store(*vector, &mut batch[at * machine.lanes()..]);
        }
    }
    for rest in batches.into_remainder().chunks_mut(machine.lanes()) {
        machine.store(gelu(machine, [[machine.load(rest)]; 2])[0][0], rest);
    }
}

/// The erf form of GELU, within 2e-7 absolute for f32: `max(x, 0) - |x| * P(normal > |x|)`.
#[inline(always)]
fn gelu<M: Machine, const N: usize>(machine: M, mut xs: Batch<M, N>) -> Batch<M, N> {
    // A minimax fit of that probability's log2 on [0, 6]; further out the product is below 1e-8.
    const LOG_TAIL: &[f32] =
        &[2.9042585e-5, -7.323241e-4, 7.953789e-3, -5.3205114e-2, -4.589348e-1, -1.151145, -9.999991e-1];
    let isa = machine.isa();
    let ops = isa.f32();
    let mut sizes = xs;
    each!(x in sizes => ops.min(ops.splat(6.0), ops.abs(x)));
    let tails = exp2(machine, polynomial(machine, LOG_TAIL, sizes), 0.0);
    each!(x in xs, size in sizes, tail in tails => ops.mul_sub_from(size, tail, ops.max(ops.zero(), x)));
    xs
}
