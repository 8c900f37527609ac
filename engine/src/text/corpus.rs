//! A training column of prose, with the vectors of the texts that are learnt from.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use arrow::array::{Array, StringViewArray};
use rayon::prelude::*;

use super::ngrams::Ngrams;
use super::vector::{Vector, Vectorizer, dot, for_each_text, key_of, start_of};
use super::{Projection, SentenceEncoder, scores};
use crate::stats::sorted;
use crate::table::Split;
use crate::{Job, Result};

/// These bound the distinct texts that are learnt from. The others count as new ones.
const MAX_TEXTS: usize = 50_000;
const MAX_BYTES: usize = 8 << 20;
/// With more classes than this, each score sets a random half of them against the others.
const MAX_SCORES: usize = 16;

pub(crate) struct Corpus {
    /// One for each row.
    pub texts: StringViewArray,
    pub(super) vectorizer: Vectorizer,
    /// Ascending. That order is random, and yet the same whatever the order of the rows.
    keys: Vec<u64>,
    /// One for each key.
    pub(super) vectors: Vec<Vector>,
}

impl Corpus {
    /// `None` if there would be nothing in the vectors.
    pub fn new(
        texts: StringViewArray,
        sentences: Option<Arc<SentenceEncoder>>,
        job: &Job,
    ) -> Result<Option<Self>> {
        let mut distinct = BTreeMap::new();
        for text in texts.iter().flatten() {
            distinct.entry(key_of(text)).or_insert((start_of(text), 0)).1 += 1;
        }
        let mut bytes = 0;
        let has_room = |(_, (text, _)): &(_, (&str, _))| {
            bytes += text.len();
            bytes <= MAX_BYTES
        };
        let (keys, sample): (_, Vec<_>) = distinct.into_iter().take(MAX_TEXTS).take_while(has_room).unzip();
        let vectorizer = Vectorizer { ngrams: Ngrams::fit(&sample, job)?, sentences };
        if vectorizer.dimension() == 0 {
            return Ok(None);
        }
        let sample = Vec::from_iter(sample.into_iter().map(|(text, _)| text));
        let vectors = for_each_text(&sample, job, |text| vectorizer.vector(text))?;
        Ok(Some(Self { texts, vectorizer, keys, vectors }))
    }

    pub fn bytes(&self) -> usize {
        let vectors: usize =
            self.vectors.iter().map(|vector| size_of_val(&**vector) + size_of::<(u64, Vector)>()).sum();
        vectors
            + self.vectorizer.ngrams.bytes()
            + self.texts.total_buffer_bytes_used()
            + size_of::<u128>() * self.texts.len()
    }

    /// Learns from the labels of `rows` alone. Rows of one text count once, with their mean label, so that none
    /// of them is scored by another's. Nor is a text scored by those of its group, or of its stretch of time.
    pub(super) fn scores(
        &self,
        rows: &[usize],
        split: &Split,
        labels: &[f64],
        classes: usize,
        job: &Job,
    ) -> Result<Projection> {
        let (mut by_text, mut parts) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::new());
        for (&row, part) in
            rows.iter().zip(split.parts(rows, scores::PARTS)).filter(|&(&row, _)| self.texts.is_valid(row))
        {
            if let Ok(text) = self.keys.binary_search(&key_of(self.texts.value(row))) {
                by_text.entry(text).or_default().push(labels[row]);
                parts.entry(text).and_modify(|lowest| *lowest = part.min(*lowest)).or_insert(part);
            }
        }
        // The texts' order is random, so those that are free to go anywhere are dealt in turn.
        let parts = Vec::from_iter(
            parts.into_values().zip(0..).map(|(part, turn)| part.unwrap_or(turn % scores::PARTS)),
        );
        let vectors = Vec::from_iter(by_text.keys().map(|&text| &self.vectors[text]));
        let learn =
            |targets: Vec<f32>| scores::learn(&vectors, &parts, &targets, self.vectorizer.dimension(), job);
        let scores = targets(&Vec::from_iter(by_text.values()), classes).into_par_iter().map(learn);
        let scores = scores.collect::<Result<Vec<_>>>()?;

        let places: HashMap<_, _> = by_text.keys().zip(0..).collect();
        let numbers = |text: usize| match places.get(&text) {
            Some(&place) => scores.iter().map(|score| score.held_out[place]).collect(),
            None => scores.iter().map(|score| dot(&self.vectors[text], &score.direction)).collect(),
        };
        let known = self.keys.iter().enumerate().map(|(text, &key)| (key, numbers(text))).collect();
        Ok(Projection { directions: scores.into_iter().map(|score| score.direction).collect(), known })
    }
}

pub(super) fn score_count(classes: usize) -> usize {
    if classes > 2 { classes.min(MAX_SCORES) } else { 1 }
}

/// For each score, what it should say of each text: the share of its rows in a class, or their mean rank among
/// the numbers, which no outlier can sway. The sums are of integers, so the rows' order cannot matter.
fn targets(labels: &[&Vec<f64>], classes: usize) -> Vec<Vec<f32>> {
    let ordered = sorted(&Vec::from_iter(labels.iter().copied().flatten().copied()));
    let means = |value: &dyn Fn(f64) -> usize, unit: usize| {
        let mean =
            |own: &&Vec<f64>| own.iter().map(|&y| value(y)).sum::<usize>() as f32 / (own.len() * unit) as f32;
        labels.iter().map(mean).collect()
    };
    let rank = |y: f64| ordered.partition_point(|&x| x < y) + ordered.partition_point(|&x| x <= y);
    let code = |class: usize| if classes > MAX_SCORES { key_of(&class.to_string()) } else { 1 << class };
    let codes = Vec::from_iter((0..classes).map(code));
    let target = |score: usize| match classes {
        0 => means(&rank, 2 * ordered.len()),
        _ => means(&|class| (codes[class as usize] >> score & 1) as usize, 1),
    };
    (0..score_count(classes)).map(target).collect()
}
