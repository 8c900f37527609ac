//! The scores in a table have seen every label, so each fold learns its own.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use super::corpus::{Corpus, score_count};
use crate::learner::Learner;
use crate::{Job, Result};

/// A table's columns of prose, in the order of its rows, each after the position of its first score.
#[derive(Clone, Default)]
pub(crate) struct Corpora(pub Arc<[(usize, Corpus)]>);

impl Corpora {
    pub fn bytes(&self) -> usize {
        self.0.iter().map(|(_, corpus)| corpus.bytes()).sum()
    }
}

impl Learner {
    /// The learner for a fold that trains on `rows`. No other row's label has a say in its features.
    pub fn within(&self, rows: &[usize], job: &Job) -> Result<Cow<'_, Self>> {
        let mut learner = Cow::Borrowed(self);
        for ((_, corpus), span) in self.corpora.0.iter().zip(self.score_spans()) {
            let scores = corpus.scores(rows, &self.split, &self.table.labels, self.request.classes, job)?;
            learner
                .to_mut()
                .table
                .columns
                .splice(span, scores.apply(&corpus.vectorizer, &corpus.texts, job)?);
        }
        Ok(learner)
    }

    /// The table's columns that were learnt from the labels.
    pub fn score_spans(&self) -> impl Iterator<Item = Range<usize>> {
        self.corpora.0.iter().map(|&(first, _)| first..first + score_count(self.request.classes))
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::{ArrayRef, Float64Array, RecordBatch, StringArray};

    use super::*;
    use crate::{Fit, FitOptions};

    #[test]
    fn held_out_labels_have_no_say() {
        let words = ["red", "green", "blue", "tall", "short", "old", "new"];
        let note = |row: usize| format!("a {} and {} thing", words[row % 7], words[row / 7 % 7]);
        let columns: [(_, ArrayRef); 3] = [
            ("x", Arc::new(Float64Array::from_iter_values((0..80).map(|row| f64::from(row % 9))))),
            ("note", Arc::new(StringArray::from_iter_values((0..80).map(note)))),
            ("y", Arc::new(Float64Array::from_iter_values((0..80).map(|row| f64::from(row * row % 11))))),
        ];
        let (table, job) = (RecordBatch::try_from_iter(columns).unwrap(), Job::default());
        let mut learner = Fit::plan(&table.schema(), &[table], &FitOptions::new("y"), &job).unwrap().learner;
        let columns =
            |learner: &Learner, rows: &[usize]| learner.within(rows, &job).unwrap().table.columns.clone();
        assert_eq!(columns(&learner, &learner.all_rows()), learner.table.columns);

        let even = Vec::from_iter((0..80).step_by(2));
        let before = columns(&learner, &even);
        assert_ne!(before[1], learner.table.columns[1]);
        (1..80).step_by(2).for_each(|row| learner.table.labels[row] *= -3.0);
        assert_eq!(columns(&learner, &even), before);
    }
}
