//! Free text as features.
//!
//! A text becomes a long vector: its `ngrams`, and its embedding if there is a sentence encoder (`sentences`,
//! `hub`). The network sees a few projections of that: on directions that were learnt from the labels
//! (`scores`, learnt again for each of the `folds`), and on the leading singular vectors (`components`).

mod components;
mod corpus;
mod folds;
mod hub;
mod ngrams;
mod scores;
mod sentences;
mod vector;

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{Array, StringViewArray};
use serde::{Deserialize, Serialize};

use crate::table::Split;
use crate::{Job, Result};
pub(crate) use corpus::Corpus;
pub(crate) use folds::Corpora;
pub use hub::check_text_encoder;
pub(crate) use ngrams::word_count;
pub(crate) use sentences::{Parts, SentenceEncoder};
use vector::{Vectorizer, dot, for_each_text, key_of};

/// How a column of prose becomes numbers: first its scores, then its components.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Prose {
    vectorizer: Vectorizer,
    projection: Projection,
    scores: usize,
}

#[derive(Clone, Serialize, Deserialize)]
struct Projection {
    /// One for each column of numbers.
    directions: Vec<Vec<f32>>,
    /// The numbers of the training texts, by key. The directions have seen these texts' labels, and would score
    /// them better than any new one, so their scores come from directions that have not.
    known: BTreeMap<u64, Vec<f32>>,
}

impl Prose {
    /// `split` and `labels` are those of the corpus's rows, and `classes` is 0 for regression.
    pub fn fit(corpus: &Corpus, split: &Split, labels: &[f64], classes: usize, job: &Job) -> Result<Self> {
        let mut projection = corpus.scores(&Vec::from_iter(0..labels.len()), split, labels, classes, job)?;
        let scores = projection.directions.len();
        let components = components::leading(&corpus.vectors, corpus.vectorizer.dimension(), job)?;
        for (numbers, vector) in projection.known.values_mut().zip(&corpus.vectors) {
            numbers.extend(components.iter().map(|direction| dot(vector, direction)));
        }
        projection.directions.extend(components);
        Ok(Self { vectorizer: corpus.vectorizer.clone(), projection, scores })
    }

    pub fn encode(&self, texts: &StringViewArray, job: &Job) -> Result<Vec<Vec<f64>>> {
        self.projection.apply(&self.vectorizer, texts, job)
    }

    pub fn width(&self) -> usize {
        self.projection.directions.len()
    }

    pub fn sentence_encoder(&self) -> Option<&SentenceEncoder> {
        self.vectorizer.sentences.as_deref()
    }

    /// A saved model holds its sentence encoder once, apart from its columns.
    pub fn restore(&mut self, encoder: &Arc<SentenceEncoder>) {
        self.vectorizer.sentences = Some(encoder.clone());
    }

    /// Without the sentence encoder, which columns share.
    pub fn bytes(&self) -> usize {
        let Projection { directions, known } = &self.projection;
        let numbers = directions.len() * (self.vectorizer.dimension() + known.len()) * size_of::<f32>();
        self.vectorizer.ngrams.bytes() + numbers + known.len() * size_of::<(u64, Vec<f32>)>()
    }
}

impl std::fmt::Display for Prose {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let count = |count: usize, what: &str| format!("{count} {what}{}", if count == 1 { "" } else { "s" });
        let (scores, components) =
            (count(self.scores, "score"), count(self.width() - self.scores, "component"));
        write!(f, "{scores} and {components} of {}", count(self.vectorizer.ngrams.len(), "n-gram"))?;
        self.sentence_encoder().map_or(Ok(()), |encoder| write!(f, " and '{}'", encoder.name))
    }
}

impl Projection {
    /// A column for each direction. Each text is worked out alone, so its batch cannot change a bit.
    fn apply(&self, vectorizer: &Vectorizer, texts: &StringViewArray, job: &Job) -> Result<Vec<Vec<f64>>> {
        let mut rows = Vec::from_iter((0..texts.len()).filter(|&row| texts.is_valid(row)));
        rows.sort_unstable_by_key(|&row| texts.value(row));
        let equal = Vec::from_iter(rows.chunk_by(|&a, &b| texts.value(a) == texts.value(b)));
        let project = |text: &str| match self.known.get(&key_of(text)) {
            Some(numbers) => Ok(numbers.clone()),
            None => {
                let vector = vectorizer.vector(text)?;
                Ok(self.directions.iter().map(|direction| dot(&vector, direction)).collect())
            }
        };
        let distinct = Vec::from_iter(equal.iter().map(|rows| texts.value(rows[0])));
        let mut columns = vec![vec![f64::NAN; texts.len()]; self.directions.len()];
        for (rows, numbers) in equal.iter().zip(for_each_text(&distinct, job, project)?) {
            for (column, number) in columns.iter_mut().zip(numbers) {
                rows.iter().for_each(|&row| column[row] = number.into());
            }
        }
        Ok(columns)
    }
}
