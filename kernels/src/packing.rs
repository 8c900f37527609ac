//! Exact copies between the words that attention reads and plain numbers, for saved models.

use crate::Format;

/// How one head's `count` keys or values, of `size` numbers each, lie in words.
#[derive(Clone, Copy)]
pub struct Packing {
    pub format: Format,
    pub of_keys: bool,
    pub count: usize,
    pub size: usize,
}

impl Packing {
    /// The rows and columns of one head's words.
    pub fn shape(self) -> (usize, usize) {
        let words =
            |numbers: usize| numbers.div_ceil(self.per_word()) + usize::from(self.format == Format::I16);
        if self.of_keys { (self.count, words(self.size)) } else { (words(self.count), self.size) }
    }

    /// From whole heads to numbers of `[heads, count, size]` and, for integers, the unit of each key or
    /// of each channel of the values.
    pub fn unpack(self, words: &[f32]) -> (Vec<f32>, Vec<f32>) {
        let (places, (rows, columns)) = (self.places(), self.shape());
        let (mut numbers, mut units) = (Vec::new(), Vec::new());
        for head in words.chunks(rows * columns) {
            numbers.extend(places.iter().map(|&(word, shift)| match self.format {
                Format::F32 => head[word],
                Format::Bf16 => f32::from_bits(head[word].to_bits() >> shift << 16),
                Format::I16 => f32::from((head[word].to_bits() >> shift) as i16),
            }));
            units.extend(self.unit_places().map(|word| head[word]));
        }
        (numbers, units)
    }

    /// The inverse of [`Self::unpack`].
    pub fn pack(self, numbers: &[f32], units: &[f32]) -> Vec<f32> {
        let (places, (rows, columns)) = (self.places(), self.shape());
        let (mut words, mut units) = (vec![0; numbers.len() / places.len() * rows * columns], units.iter());
        for (head, numbers) in words.chunks_mut(rows * columns).zip(numbers.chunks(places.len())) {
            for (&(word, shift), number) in places.iter().zip(numbers) {
                head[word] |= match self.format {
                    Format::F32 => number.to_bits(),
                    Format::Bf16 => number.to_bits() >> 16 << shift,
                    Format::I16 => u32::from(*number as i16 as u16) << shift,
                };
            }
            self.unit_places().zip(&mut units).for_each(|(word, unit)| head[word] = unit.to_bits());
        }
        words.into_iter().map(f32::from_bits).collect()
    }

    fn per_word(self) -> usize {
        if self.format == Format::F32 { 1 } else { 2 }
    }

    /// The word of each number, and its first bit there.
    fn places(self) -> Vec<(usize, usize)> {
        let (columns, per_word) = (self.shape().1, self.per_word());
        let half = self.size.div_ceil(per_word);
        let mut places = Vec::with_capacity(self.count * self.size);
        for key in 0..self.count {
            let (row, shift) = (key / per_word, key % per_word * 16);
            places.extend((0..self.size).map(|channel| match self.of_keys {
                true if channel < half => (key * columns + channel, 0),
                true => (key * columns + channel - half, 16),
                false => (row * columns + channel, shift),
            }));
        }
        places
    }

    /// Units are the last column of keys, and the last row of values.
    fn unit_places(self) -> impl Iterator<Item = usize> {
        let (rows, columns) = self.shape();
        let (first, step) = if self.of_keys { (columns - 1, columns) } else { ((rows - 1) * columns, 1) };
        (first..if self.format == Format::I16 { rows * columns } else { 0 }).step_by(step)
    }
}
