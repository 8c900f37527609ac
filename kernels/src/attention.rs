//! Fused attention that never holds more than one block of scores.
//!
//! Each lane is a query. Softmax then needs no step across lanes, both products use the register tile
//! with keys and values broadcast, and a query's result cannot depend on its neighbours.

use rten_simd::Isa;
use rten_simd::ops::{BitOps, FloatOps, NumOps};

use crate::Rows;
use crate::buffers::{Scratch, unwritten};
use crate::machine::{MOST_LANES, Machine, Vector, integer_unit};
use crate::math::{Batch, exp2, load_batch};
use crate::tile::{Left, multiply, with_vectors};
use crate::transpose::{lanes_to_rows, rows_to_lanes};

/// Queries that take each part's keys in turn while those are in cache.
const QUERIES_PER_PASS: usize = 192;

/// Integer weights reach 2 to this power, and each channel of a part's values has this Euclidean length.
/// Their dot product over a block of 96 keys then stays below 2^31.
const WEIGHT_BITS: f32 = 13.0;
const VALUE_LENGTH: f32 = 26_000.0;

/// Words in a packed key or query. Integers are followed by their unit.
#[inline(always)]
fn words_with_unit<M: Machine>(size: usize) -> usize {
    size.div_ceil(M::PER_WORD) + usize::from(M::INTEGER)
}

#[inline(always)]
pub(crate) fn pack_keys<M: Machine>(machine: M, keys: Rows, groups: usize, size: usize) -> Vec<f32> {
    let (count, heads, stride) = (keys.count / groups, keys.width / size, words_with_unit::<M>(size));
    let mut words = unwritten(groups * heads * count * stride);
    for (group, words) in words.chunks_mut(heads * count * stride).enumerate() {
        for key in 0..count {
            for (head, numbers) in keys.row(group * count + key).chunks(size).enumerate() {
                let words = &mut words[(head * count + key) * stride..][..stride];
                let unit = machine.write_row(numbers, 1.0, words);
                if M::INTEGER {
                    words[stride - 1] = unit;
                }
            }
        }
    }
    words
}

/// The sum runs over keys, so a word pairs two of those. Integers end with a row of each channel's unit.
#[inline(always)]
pub(crate) fn pack_values<M: Machine>(machine: M, values: Rows, groups: usize, size: usize) -> Vec<f32> {
    let (count, heads) = (values.count / groups, values.width / size);
    let head_words = words_with_unit::<M>(count) * size;
    let mut words = unwritten(groups * heads * head_words);
    let [mut factors, mut low, mut high] = [1.0, 0.0, 0.0].map(|number| vec![number; values.width]);
    for (group, words) in words.chunks_mut(heads * head_words).enumerate() {
        let row = |key: usize| values.row(group * count + key);
        if M::INTEGER {
            factors.fill(0.0);
            for key in 0..count {
                factors.iter_mut().zip(row(key)).for_each(|(squares, x)| *squares += x * x);
            }
            factors.iter_mut().for_each(|factor| *factor = integer_unit(*factor, VALUE_LENGTH));
            for (words, units) in words.chunks_mut(head_words).zip(factors.chunks(size)) {
                words[head_words - size..].copy_from_slice(units);
            }
            factors.iter_mut().for_each(|factor| *factor = factor.recip());
        }
        for (step, first) in (0..count).step_by(M::PER_WORD).enumerate() {
            for (key, scaled) in (first..first + M::PER_WORD).zip([&mut low, &mut high]) {
                if key < count {
                    scaled
                        .iter_mut()
                        .zip(row(key))
                        .zip(&factors)
                        .for_each(|((y, x), factor)| *y = x * factor);
                } else {
                    scaled.fill(0.0);
                }
            }
            for (head, (low, high)) in low.chunks(size).zip(high.chunks(size)).enumerate() {
                machine.write_words(low, high, 1.0, &mut words[head * head_words + step * size..]);
            }
        }
    }
    words
}

/// Packed keys and values. A row of either is one head of one group.
pub struct Part<'a> {
    pub keys: Rows<'a>,
    pub values: Rows<'a>,
    pub len: usize,
}

/// Neighbouring query heads share a key head when there are fewer of those, and likewise for values.
pub struct Sizes {
    pub groups: usize,
    pub key_heads: usize,
    pub key_size: usize,
    pub value_heads: usize,
    pub value_size: usize,
}

#[inline(always)]
pub(crate) fn attend<M: Machine>(machine: M, queries: Rows, parts: &[Part], sizes: &Sizes) -> Vec<f32> {
    let &Sizes { groups, key_heads, key_size, value_heads, value_size } = sizes;
    let (tokens, query_heads) = (queries.count / groups, queries.width / key_size);
    let sharing = query_heads / key_heads;
    let (depth, row_stride) = (key_size.div_ceil(M::PER_WORD), words_with_unit::<M>(key_size));
    // Scores are in units of log2, so that softmax can use exp2.
    let scale = std::f32::consts::LOG2_E / (key_size as f32).sqrt();

    let (lanes, tile_lanes) = (machine.lanes(), machine.tile_lanes());
    let state_len = (depth + value_size + 3) * tile_lanes;
    let states_len = QUERIES_PER_PASS.min(tokens * sharing).div_ceil(tile_lanes) * state_len;
    let scores_len = (keys_per_block(machine) * tile_lanes).max(key_size.next_multiple_of(lanes) * lanes);
    let mut scratch = Scratch::take(states_len + scores_len);
    let (states, scores) = scratch.0.split_at_mut(states_len);
    let mut output = unwritten(queries.count * query_heads * value_size);
    // Where each query that shares a key head starts, and its result, counted from the first of them. Spare
    // lanes repeat the last.
    let starts = |token_stride: usize, size: usize| {
        let mut starts = Vec::with_capacity(tokens * sharing + lanes);
        for head in 0..sharing {
            starts.extend((0..tokens).map(|token| token * token_stride + head * size));
        }
        starts.resize(starts.len().next_multiple_of(lanes), starts[starts.len() - 1]);
        starts
    };
    let (sources, targets) = (starts(queries.stride, key_size), starts(query_heads * value_size, value_size));

    for (group, key_head) in (0..groups).flat_map(|group| (0..key_heads).map(move |head| (group, head))) {
        let (first_token, first_head) = (group * tokens, key_head * sharing);
        let value_head = key_head * value_heads / key_heads;
        let input = &queries.numbers[first_token * queries.stride + first_head * key_size..];
        let output = &mut output[(first_token * query_heads + first_head) * value_size..];
        for (pass, targets) in sources.chunks(QUERIES_PER_PASS).zip(targets.chunks(QUERIES_PER_PASS)) {
            for (tile, state) in pass.chunks(tile_lanes).zip(states.chunks_mut(state_len)) {
                let mut state = State::new(machine, state, tile.len(), depth, value_size);
                for (vector, starts) in tile.chunks(lanes).enumerate() {
                    rows_to_lanes(machine, (input, starts), key_size, scores);
                    state.set_queries(machine, vector * lanes, &scores[..key_size * lanes], scale);
                }
                state.sums.fill(0.0);
                state.totals.fill(0.0);
                state.peaks.fill(f32::MIN);
            }
            for part in parts {
                let keys = part.keys.row(group * key_heads + key_head);
                let values = part.values.row(group * value_heads + value_head);
                let value_units = &values[values.len() - value_size..];
                for (tile, state) in pass.chunks(tile_lanes).zip(states.chunks_mut(state_len)) {
                    let mut state = State::new(machine, state, tile.len(), depth, value_size);
                    for first in (0..part.len).step_by(keys_per_block(machine)) {
                        let rows = keys_per_block(machine).min(part.len - first);
                        let words = &keys[first * row_stride..];
                        let keys = Left { words, rows, depth, row_stride, depth_stride: 1 };
                        let values = Left {
                            words: &values[first / M::PER_WORD * value_size..],
                            rows: value_size,
                            depth: rows.div_ceil(M::PER_WORD),
                            row_stride: 1,
                            depth_stride: value_size,
                        };
                        with_vectors!(M, state.lanes / machine.lanes(), |N| machine.enter(
                            #[inline(always)]
                            || absorb::<M, N>(machine, keys, values, value_units, &mut state, scores)
                        ));
                    }
                }
            }
            for (tile, state) in targets.chunks(tile_lanes).zip(states.chunks_mut(state_len)) {
                let state = State::new(machine, state, tile.len(), depth, value_size);
                for (vector, starts) in tile.chunks(lanes).enumerate() {
                    let share = machine.isa().f32().reciprocal(machine.load(&state.totals[vector * lanes..]));
                    let sums = (&state.sums[vector * lanes..], state.lanes);
                    lanes_to_rows(machine, sums, value_size, share, (output, starts));
                }
            }
        }
    }
    output
}

/// Keeps a block's scores in L1. A multiple of the tile's rows, and even so that pairs stay whole.
#[inline(always)]
fn keys_per_block<M: Machine>(machine: M) -> usize {
    if machine.tile_lanes() > 16 { 48 } else { 96 }
}

/// The running softmax of one tile of queries. Each field is `[_, lanes]`.
struct State<'a> {
    lanes: usize,
    queries: &'a mut [f32],
    units: &'a mut [f32],
    /// Values weighted by `exp2(score - peak)`.
    sums: &'a mut [f32],
    /// The sum of those weights.
    totals: &'a mut [f32],
    /// The highest score so far.
    peaks: &'a mut [f32],
}

impl<'a> State<'a> {
    #[inline(always)]
    fn new(
        machine: impl Machine,
        memory: &'a mut [f32],
        count: usize,
        depth: usize,
        value_size: usize,
    ) -> Self {
        let lanes = count.next_multiple_of(machine.lanes());
        let (queries, rest) = memory.split_at_mut(depth * lanes);
        let (units, rest) = rest.split_at_mut(lanes);
        let (sums, rest) = rest.split_at_mut(value_size * lanes);
        let (totals, rest) = rest.split_at_mut(lanes);
        Self { lanes, queries, units, sums, totals, peaks: &mut rest[..lanes] }
    }

    /// Makes words of `factor` times a vector for each channel, paired like the keys, from the lane `first` on.
    #[inline(always)]
    fn set_queries<M: Machine>(&mut self, machine: M, first: usize, channels: &[f32], factor: f32) {
        let isa = machine.isa();
        let (ops, lanes) = (isa.f32(), machine.lanes());
        let (mut squares, mut scales) = (ops.zero(), [0.0; MOST_LANES]);
        if M::INTEGER {
            for channel in channels.chunks_exact(lanes) {
                squares = ops.mul_add(ops.load(channel), ops.load(channel), squares);
            }
        }
        ops.store(squares, &mut scales);
        for (scale, unit) in scales.iter_mut().zip(&mut self.units[first..][..lanes]) {
            (*scale, *unit) = M::scale_and_unit(*scale, factor);
        }
        let (low, high) = channels.split_at((channels.len() / lanes).div_ceil(M::PER_WORD) * lanes);
        for (at, low) in low.chunks_exact(lanes).enumerate() {
            let high = if at * lanes < high.len() { ops.load(&high[at * lanes..]) } else { ops.zero() };
            let word = machine.word(ops.load(low), high, ops.load(&scales));
            ops.store(word, &mut self.queries[at * self.lanes + first..]);
        }
    }
}

/// Adds one block of keys and values to a tile of `N` vectors of queries.
#[inline(always)]
fn absorb<M: Machine, const N: usize>(
    machine: M,
    keys: Left,
    values: Left,
    value_units: &[f32],
    state: &mut State,
    scores: &mut [f32],
) {
    let isa = machine.isa();
    let ops = isa.f32();
    let (lanes, width) = (ops.len(), N * ops.len());

    let units = &state.units[..width];
    multiply::<M, N>(
        machine,
        keys,
        state.queries,
        #[inline(always)]
        |key, sums| {
            let scores = &mut scores[key * width..][..width];
            let key_unit =
                ops.splat(if M::INTEGER { keys.words[key * keys.row_stride + keys.depth] } else { 1.0 });
            for n in 0..N {
                let score = machine.read_sums(sums[n], ops.mul(key_unit, ops.load(&units[n * lanes..])));
                ops.store(score, &mut scores[n * lanes..]);
            }
        },
    );

    // Keys are taken in pairs, so an odd one out gets a partner of no weight.
    let scores = &mut scores[..keys.rows.next_multiple_of(2) * width];
    scores[keys.rows * width..].fill(f32::MIN);
    // Weights are relative to the block's own peak, so that integers keep their digits in every block.
    let mut block_peaks = [ops.splat(f32::MIN); N];
    for pair in scores.chunks_exact(2 * width) {
        let pair = load_batch::<M, N>(machine, pair);
        for n in 0..N {
            block_peaks[n] = ops.max(block_peaks[n], ops.max(pair[0][n], pair[1][n]));
        }
    }

    // Weights replace the scores, as words for the second product.
    let mut totals = [ops.zero(); N];
    let boost = if M::INTEGER { WEIGHT_BITS } else { 0.0 };
    for key in (0..keys.rows).step_by(2) {
        let [first, second] =
            weights(machine, load_batch(machine, &scores[key * width..]), block_peaks, boost);
        let words = &mut scores[key / M::PER_WORD * width..][..2 * width];
        for n in 0..N {
            totals[n] = ops.add(totals[n], ops.add(first[n], second[n]));
            if M::PER_WORD == 2 {
                ops.store(machine.pair(first[n], second[n]), &mut words[n * lanes..]);
            } else {
                ops.store(first[n], &mut words[n * lanes..]);
                ops.store(second[n], &mut words[width + n * lanes..]);
            }
        }
    }

    let (mut earlier_peaks, mut peaks) = (block_peaks, block_peaks);
    for n in 0..N {
        earlier_peaks[n] = ops.load(&state.peaks[n * lanes..]);
        peaks[n] = ops.max(earlier_peaks[n], block_peaks[n]);
        ops.store(peaks[n], &mut state.peaks[n * lanes..]);
    }
    let [earlier_share, block_share] = weights(machine, [earlier_peaks, block_peaks], peaks, 0.0);
    for n in 0..N {
        let total = &mut state.totals[n * lanes..];
        ops.store(ops.mul_add(ops.load(total), earlier_share[n], ops.mul(totals[n], block_share[n])), total);
    }
    multiply::<M, N>(
        machine,
        values,
        scores,
        #[inline(always)]
        |channel, block_sums| {
            let sums = &mut state.sums[channel * width..][..width];
            for n in 0..N {
                let added = ops
                    .mul(machine.read_sums(block_sums[n], ops.splat(value_units[channel])), block_share[n]);
                let sum = &mut sums[n * lanes..];
                ops.store(ops.mul_add(ops.load(sum), earlier_share[n], added), sum);
            }
        },
    );
}

#[inline(always)]
fn weights<M: Machine, const N: usize>(
    machine: M,
    mut scores: Batch<M, N>,
    peaks: [Vector<M>; N],
    boost: f32,
) -> Batch<M, N> {
    let isa = machine.isa();
    for scores in &mut scores {
        for (score, peak) in scores.iter_mut().zip(peaks) {
            *score = isa.f32().sub(*score, peak);
        }
    }
    exp2(machine, scores, boost)
}
