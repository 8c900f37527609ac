//! The register tile behind every matrix product, in linear layers and attention alike.

use rten_simd::{Isa, ops::BitOps};

use crate::machine::{Machine, Vector};

pub(crate) const TILE_ROWS: usize = 6;

/// The left side of a product. Its words are broadcast one by one, so any strides will do.
#[derive(Clone, Copy)]
pub(crate) struct Left<'a> {
    pub words: &'a [f32],
    pub rows: usize,
    pub depth: usize,
    pub row_stride: usize,
    pub depth_stride: usize,
}

/// Multiplies `left` by `right`, which is `[depth, N vectors]`, and hands each row to `finish`.
///
/// Every lane adds its terms in order of depth, so a result is the same in any tile.
#[inline(always)]
pub(crate) fn multiply<M: Machine, const N: usize>(
    machine: M,
    left: Left,
    right: &[f32],
    mut finish: impl FnMut(usize, [Vector<M>; N]),
) {
    assert!(left.rows > 0 && left.depth > 0 && right.len() / (N * machine.lanes()) >= left.depth);
    let last_row = (left.rows - 1).saturating_mul(left.row_stride);
    assert!(left.words.len() > last_row.saturating_add((left.depth - 1).saturating_mul(left.depth_stride)));
    let mut row = 0;
    macro_rules! tiles_of {
        ($rows:expr; $($offset:literal)*) => {
            // Eight rows go as two fours, since a tile of two cannot hide the latency of its sums.
            while left.rows - row >= $rows && ($rows != TILE_ROWS || left.rows - row != 8) {
                // SAFETY: the rows exist, and the assertions above cover both sides in full.
                let sums = unsafe { tile::<M, { $rows }, N>(machine, left, row, right) };
                // Written out, because a loop that is not unrolled would keep the sums in memory.
                $(finish(row + $offset, sums[$offset]);)*
                row += $rows;
            }
        };
    }
    tiles_of!(TILE_ROWS; 0 1 2 3 4 5);
    tiles_of!(4; 0 1 2 3);
    tiles_of!(2; 0 1);
    tiles_of!(1; 0);
}

/// # Safety
/// `left` must hold `ROWS` whole rows from `first`, and `right` `left.depth * N` vectors.
#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "plain counted loops unroll into registers")]
unsafe fn tile<M: Machine, const ROWS: usize, const N: usize>(
    machine: M,
    left: Left,
    first: usize,
    right: &[f32],
) -> [[Vector<M>; N]; ROWS] {
    let isa = machine.isa();
    let ops = isa.f32();
    let mut sums = [[ops.zero(); N]; ROWS];
    for step in 0..left.depth {
        let mut vectors = [ops.zero(); N];
        for n in 0..N {
            // SAFETY: within `right`, by the caller's promise.
            vectors[n] = unsafe { ops.load_ptr(right.as_ptr().add((step * N + n) * ops.len())) };
        }
        for row in 0..ROWS {
            let at = (first + row) * left.row_stride + step * left.depth_stride;
            // SAFETY: within `left`, by the caller's promise.
            let word = ops.splat(unsafe { *left.words.get_unchecked(at) });
            for n in 0..N {
                sums[row][n] = machine.dot(word, vectors[n], sums[row][n]);
            }
        }
    }
    sums
}

/// Evaluates `$body` with the constant `$n` set to `$vectors`, which is at most a tile's width.
macro_rules! with_vectors {
    ($machine:ty, $vectors:expr, |$n:ident| $body:expr) => {{
        let widest = <<$machine>::Set as $crate::machine::InstructionSet>::TILE_VECTORS;
        macro_rules! case {
            ($count:literal) => {{
                const $n: usize = $count;
                $body
            }};
        }
        match $vectors {
            4 if widest >= 4 => case!(4),
            3 if widest >= 4 => case!(3),
            2 => case!(2),
            _ => case!(1),
        }
    }};
}
pub(crate) use with_vectors;
