//! TF-IDF of a text's words and pairs of words, and of the runs of characters in it.
//!
//! Saved models know terms by their hashes alone, so what is hashed is part of the saved format.

use std::collections::HashMap;
use std::hash::Hasher;

use fnv::FnvHasher;
use serde::{Deserialize, Serialize};
use unicode_segmentation::UnicodeSegmentation;

use super::vector::Vector;
use crate::{Job, Result};

/// Of each kind, the commonest.
const MAX_TERMS: usize = 40_000;
const MIN_ROWS: usize = 2;
const RUN_LENGTHS: [usize; 2] = [3, 4];

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Ngrams {
    words: Vocabulary,
    characters: Vocabulary,
}

/// Each term's hash, in ascending order, with its inverse document frequency.
#[derive(Clone, Serialize, Deserialize)]
struct Vocabulary(Vec<(u64, f32)>);

impl Ngrams {
    /// From distinct texts, each with the number of rows that hold it.
    pub fn fit(texts: &[(&str, usize)], job: &Job) -> Result<Self> {
        let (words, characters) =
            rayon::join(|| Vocabulary::fit(texts, words, job), || Vocabulary::fit(texts, characters, job));
        Ok(Self { words: words?, characters: characters? })
    }

    pub fn len(&self) -> usize {
        self.words.0.len() + self.characters.0.len()
    }

    pub fn bytes(&self) -> usize {
        self.len() * size_of::<(u64, f32)>()
    }

    /// Words and characters have a length of 1 each, unless none of them is known.
    pub fn vector(&self, text: &str) -> Vector {
        let mut vector = self.words.vector(&words(text), 0);
        vector.extend(self.characters.vector(&characters(text), self.words.0.len()));
        vector
    }
}

impl Vocabulary {
    fn fit(texts: &[(&str, usize)], terms_of: fn(&str) -> Vec<u64>, job: &Job) -> Result<Self> {
        let mut counts = HashMap::<u64, (usize, usize)>::new();
        for &(text, rows) in texts {
            job.check()?;
            for repeats in terms_of(text).chunk_by(|a, b| a == b) {
                let (in_rows, in_texts) = counts.entry(repeats[0]).or_default();
                (*in_rows, *in_texts) = (*in_rows + rows, *in_texts + 1);
            }
        }
        let mut terms = Vec::from_iter(counts.into_iter().filter(|(_, (rows, _))| *rows >= MIN_ROWS));
        terms.sort_unstable_by_key(|&(term, (rows, _))| (std::cmp::Reverse(rows), term));
        terms.truncate(MAX_TERMS);
        terms.sort_unstable();
        let rarity = |in_texts: usize| 1.0 + ((1 + texts.len()) as f32 / (1 + in_texts) as f32).ln();
        Ok(Self(terms.into_iter().map(|(term, (_, in_texts))| (term, rarity(in_texts))).collect()))
    }

    fn vector(&self, terms: &[u64], offset: usize) -> Vector {
        let entry = |repeats: &[u64]| {
            let at = self.0.binary_search_by_key(&repeats[0], |&(term, _)| term).ok()?;
            Some(((offset + at) as u32, (1.0 + (repeats.len() as f32).ln()) * self.0[at].1))
        };
        let mut vector = Vec::from_iter(terms.chunk_by(|a, b| a == b).filter_map(entry));
        let length = vector.iter().map(|(_, x)| x * x).sum::<f32>().sqrt();
        vector.iter_mut().for_each(|(_, x)| *x /= length);
        vector
    }
}

/// How many words without digits a text has. In Chinese and the like, each character is one.
pub(crate) fn word_count(text: &str) -> usize {
    super::vector::start_of(text).unicode_words().filter(|word| !word.contains(char::is_numeric)).count()
}

fn words(text: &str) -> Vec<u64> {
    let text = text.to_lowercase();
    let words = Vec::from_iter(text.unicode_words());
    hashes(words.windows(1).chain(words.windows(2)).map(|words| words.join(" ")))
}

/// Runs do not cross white space, but show where it is. They hold the punctuation and the emoji that words lack.
fn characters(text: &str) -> Vec<u64> {
    let pieces = Vec::from_iter(text.to_lowercase().split_whitespace().map(|piece| format!(" {piece} ")));
    let mut runs = Vec::new();
    for piece in &pieces {
        let edges = Vec::from_iter(piece.char_indices().map(|(at, _)| at).chain([piece.len()]));
        for length in RUN_LENGTHS {
            runs.extend(edges.windows(length + 1).map(|edges| &piece[edges[0]..edges[length]]));
        }
    }
    hashes(runs)
}

/// In ascending order.
fn hashes(terms: impl IntoIterator<Item = impl AsRef<str>>) -> Vec<u64> {
    let hash = |term: &str| {
        let mut hasher = FnvHasher::default();
        hasher.write(term.as_bytes());
        hasher.finish()
    };
    let mut hashes = Vec::from_iter(terms.into_iter().map(|term| hash(term.as_ref())));
    hashes.sort_unstable();
    hashes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn terms_are_words_pairs_and_runs_in_lower_case() {
        assert_eq!(
            words("Don't GO, 好吃"),
            hashes(["don't", "go", "好", "吃", "don't go", "go 好", "好 吃"])
        );
        assert_eq!(characters("É\tok!"), hashes([" é ", " ok", "ok!", "k! ", " ok!", "ok! "]));
        // FNV-1a's published value.
        assert_eq!(words("A"), [0xaf63_dc4c_8601_ec8c]);
    }

    #[test]
    fn weights_match_a_worked_example() {
        // `c` is in one text but two rows, and `d` in one row only.
        let texts = [("a b", 1), ("a", 1), ("c", 2), ("b a d", 1)];
        let vocabulary = Vocabulary::fit(&texts, words, &Job::default()).unwrap();
        assert_eq!(Vec::from_iter(vocabulary.0.iter().map(|&(term, _)| term)), hashes(["a", "b", "c"]));
        let (a, c) = ((1.0 + 2f32.ln()) * (1.0 + 1.25f32.ln()), 1.0 + 2.5f32.ln());
        let vector = vocabulary.vector(&words("a d c a"), 0);
        assert_eq!(vector.len(), 2);
        for expected in [a, c].map(|x| x / a.hypot(c)) {
            assert!(vector.iter().any(|(_, x)| (x - expected).abs() < 1e-6), "{vector:?}");
        }
    }
}
