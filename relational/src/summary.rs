//! Aggregates over a range of one parent's rows, from summaries of blocks of 16, 256, 4,096... rows.
//!
//! Blocks count from the parent's first row and merge in a fixed order. A result therefore depends on
//! the values in its range alone, to the last bit, and on no other parent, later row or cutoff.

use std::ops::Range;

use hashbrown::HashMap;

use crate::groups::Groups;
use crate::recipe::Function;

const BITS: u32 = 4;
pub(crate) const BLOCK: usize = 1 << BITS;

/// Of the values that are not NaN.
#[derive(Clone, Copy)]
pub(crate) struct Summary {
    count: f64,
    sum: f64,
    /// Of the differences from the mean.
    squares: f64,
    min: f64,
    max: f64,
}

impl Summary {
    const EMPTY: Self =
        Self { count: 0.0, sum: 0.0, squares: 0.0, min: f64::INFINITY, max: f64::NEG_INFINITY };

    fn of(values: &[f64]) -> Self {
        let (present, mut all) = (|| values.iter().filter(|value| !value.is_nan()), Self::EMPTY);
        for &value in present() {
            all.count += 1.0;
            all.sum += value;
            all.min = if value < all.min { value } else { all.min };
            all.max = if value > all.max { value } else { all.max };
        }
        let mean = all.sum / all.count;
        Self { squares: present().fold(0.0, |sum, value| sum + (value - mean) * (value - mean)), ..all }
    }

    fn merge(self, next: Self) -> Self {
        if self.count == 0.0 || next.count == 0.0 {
            return if self.count == 0.0 { next } else { self };
        }
        let (count, apart) = (self.count + next.count, next.sum * self.count - self.sum * next.count);
        Self {
            count,
            sum: self.sum + next.sum,
            squares: self.squares + next.squares + apart * apart / (self.count * next.count * count),
            min: if next.min < self.min { next.min } else { self.min },
            max: if next.max > self.max { next.max } else { self.max },
        }
    }

    pub fn get(&self, function: Function) -> f64 {
        match function {
            Function::Sum => self.sum,
            _ if self.count == 0.0 => f64::NAN,
            Function::Mean => self.sum / self.count,
            Function::Min => self.min,
            Function::Max => self.max,
            // Rounding must not make equal values look as if they varied.
            _ if self.count > 1.0 && self.min == self.max => 0.0,
            _ => (self.squares / (self.count - 1.0)).sqrt(),
        }
    }
}

/// How often the categories have come so far.
#[derive(Clone, Copy, Default)]
pub(crate) struct Tally {
    /// Of equally common ones, the first in alphabetical order.
    mode: u32,
    most: u32,
    distinct: u32,
    present: u32,
}

impl Tally {
    /// The tally after each of the values.
    fn running(values: impl Iterator<Item = f64>) -> impl Iterator<Item = Self> {
        let (mut counts, mut tally) = (HashMap::<u32, u32>::new(), Self::default());
        values.map(move |value| {
            if !value.is_nan() {
                let (code, count) = (value as u32, counts.entry(value as u32).or_default());
                *count += 1;
                if *count > tally.most || (*count == tally.most && code < tally.mode) {
                    (tally.mode, tally.most) = (code, *count);
                }
                (tally.distinct, tally.present) = (counts.len() as u32, tally.present + 1);
            }
            tally
        })
    }

    pub fn get(&self, function: Function) -> f64 {
        match function {
            Function::Distinct => self.distinct.into(),
            _ if self.present == 0 => f64::NAN,
            Function::Mode => self.mode.into(),
            _ => f64::from(self.most) / f64::from(self.present),
        }
    }
}

/// The values of a child table's rows in the order of its [`Groups`], once they no longer change.
#[derive(Default)]
pub(crate) struct Stored {
    values: Vec<f64>,
    /// For each size of block, by the block's start divided by the size.
    blocks: Vec<Vec<Summary>>,
    tallies: Vec<Tally>,
}

impl Stored {
    /// What a row's value and its share of the blocks take.
    pub const ROW_BYTES: usize = size_of::<f64>() + size_of::<Summary>().div_ceil(BLOCK - 1);

    pub fn new(values: Vec<f64>, groups: &Groups, summaries: bool, tallies: bool) -> Self {
        let (mut stored, each) =
            (Self { values, ..Self::default() }, (0..groups.parents()).map(|at| groups.of(at)));
        let longest = each.clone().map(|group| group.len()).max().filter(|_| summaries).unwrap_or(0);
        for level in (1..).take_while(|&level| size(level) <= longest) {
            let mut blocks = vec![Summary::EMPTY; stored.values.len() / size(level) + 1];
            for group in each.clone() {
                let history = History::settled(&stored, group.clone());
                for from in (0..group.len() / size(level)).map(|block| block * size(level)) {
                    blocks[(group.start + from) / size(level)] = history.make_block(level, from);
                }
            }
            stored.blocks.push(blocks);
        }
        if tallies {
            stored.tallies =
                each.flat_map(|group| Tally::running(stored.values[group].iter().copied())).collect();
        }
        stored
    }
}

fn size(level: u32) -> usize {
    1 << (BITS * level)
}

/// The values of one parent's rows before a cutoff. Positions count from its first row.
pub(crate) struct History<'a> {
    pub stored: &'a Stored,
    /// Where the parent's rows start in `stored`.
    pub start: usize,
    /// How many stored values hold at the cutoff: all, or a multiple of [`BLOCK`].
    pub settled: usize,
    /// The newest rows' values as of the cutoff, as far back as they are needed and not settled.
    pub fresh: &'a [f64],
    pub len: usize,
}

impl<'a> History<'a> {
    fn settled(stored: &'a Stored, group: Range<usize>) -> Self {
        Self { stored, start: group.start, settled: group.len(), fresh: &[], len: group.len() }
    }

    /// `range` lies within one smallest block.
    fn values(&self, range: Range<usize>) -> &[f64] {
        match range.start < self.settled {
            true => &self.stored.values[self.start + range.start..][..range.len()],
            false => &self.fresh[self.fresh.len() - (self.len - range.start)..][..range.len()],
        }
    }

    pub fn last(&self) -> f64 {
        self.len.checked_sub(1).map_or(f64::NAN, |last| self.values(last..self.len)[0])
    }

    pub fn tally(&self) -> Tally {
        if self.settled == self.len && self.len > 0 {
            return self.stored.tallies[self.start + self.len - 1];
        }
        Tally::running((0..self.len).map(|at| self.values(at..at + 1)[0])).last().unwrap_or_default()
    }

    /// Of the rows from this position on.
    pub fn summary(&self, mut from: usize) -> Summary {
        let mut all = Summary::EMPTY;
        while from < self.len {
            let level = from.trailing_zeros().min((self.len - from).ilog2()) / BITS;
            let to = if level == 0 {
                self.len.min((from + 1).next_multiple_of(BLOCK))
            } else {
                from + size(level)
            };
            all = all.merge(if level == 0 {
                Summary::of(self.values(from..to))
            } else {
                self.block(level, from)
            });
            from = to;
        }
        all
    }

    fn block(&self, level: u32, from: usize) -> Summary {
        match from + size(level) <= self.settled {
            true => self.stored.blocks[level as usize - 1][(self.start + from) >> (BITS * level)],
            false => self.make_block(level, from),
        }
    }

    fn make_block(&self, level: u32, from: usize) -> Summary {
        if level == 1 {
            return Summary::of(self.values(from..from + BLOCK));
        }
        let parts = (0..BLOCK).map(|part| self.block(level - 1, from + part * size(level - 1)));
        parts.fold(Summary::EMPTY, Summary::merge)
    }
}
