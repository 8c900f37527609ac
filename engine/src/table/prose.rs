//! Recognises columns of prose, and reads them.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::Split;
use super::feature::{Feature, Reading};
use super::target::Target;
use super::typing::Verdict;
use super::values::Values;
use crate::text::{Corpus, Prose, SentenceEncoder, word_count};
use crate::{Job, Result};

/// Words in the average text. Names of people, firms and places mostly have fewer.
const MIN_WORDS: f64 = 2.5;
/// Generated features repeat each title of the related tables many times, so there it takes sentences.
const MIN_GENERATED_WORDS: f64 = 6.0;

pub(super) fn is_wordy(distinct: &BTreeSet<&str>, generated: bool) -> bool {
    let least = if generated { MIN_GENERATED_WORDS } else { MIN_WORDS } * distinct.len() as f64;
    let mut words = 0;
    distinct.iter().any(|text| {
        words += word_count(text);
        words as f64 >= least
    })
}

/// `values` and `split` are those of the labelled rows.
pub(super) fn read(
    name: &str,
    values: &Values,
    target: &Target,
    split: &Split,
    sentences: Option<Arc<SentenceEncoder>>,
    job: &Job,
) -> Result<Verdict<(Feature, Corpus)>> {
    let Some(corpus) = Corpus::new(values.texts()?, sentences, job)? else {
        return Ok(Err("text whose words never repeat"));
    };
    let classes = target.classes.as_ref().map_or(0, |classes| classes.names.len());
    let reading = Reading::Prose(Prose::fit(&corpus, split, &target.values, classes, job)?);
    Ok(Ok((
        Feature { name: name.to_owned(), storage: values.storage, reading, strays: BTreeSet::new() },
        corpus,
    )))
}
