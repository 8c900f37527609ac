//! Reads a training table: decides how each column is read, and encodes and sorts the labelled rows.

use std::cmp::Ordering;
use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch, make_comparator};
use arrow::compute::{concat, filter, take};
use arrow::datatypes::{FieldRef, Schema};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::feature::Feature;
use super::target::Target;
use super::typing::{Column, Declared, PROSE, Verdict};
use super::values::Values;
use super::{Encoder, Split, Table, compare_rows, digest, gather, indices, pick, prose};
use crate::error::refuse;
use crate::preprocess::recipe::Typing;
use crate::stats::levels;
use crate::text::{Corpora, Corpus, SentenceEncoder};
use crate::{FitOptions, Job, Result, Selection, listed};

/// How a column of the training table was read.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ColumnReport {
    /// Its name in the training table.
    pub name: String,
    /// Its Arrow type, such as `Int64`.
    pub data_type: String,
    /// `target`, `feature` or `left out`.
    pub role: String,
    /// For a feature: `number`, `category`, `text`, `prose`, `date` or `duration`.
    pub read_as: Option<String>,
    /// More on how it was read, or why it was left out.
    pub detail: Option<String>,
}

pub(crate) struct Reader<'a> {
    pub schema: &'a Schema,
    pub batches: &'a [RecordBatch],
    pub options: &'a FitOptions,
    pub selection: &'a Selection,
}

pub(crate) struct Typed {
    pub encoder: Encoder,
    pub table: Table,
    pub corpora: Corpora,
    /// For each of the table's rows, its number in the batches.
    pub origins: Vec<usize>,
    pub reports: Vec<ColumnReport>,
    pub notes: Vec<String>,
}

type Encoded = (Feature, Vec<Vec<f64>>, Option<Corpus>);

impl Reader<'_> {
    pub fn check_types(&self) -> Result<()> {
        let fits = |batch: &RecordBatch| {
            let mut columns = batch.columns().iter().zip(self.batches[0].columns()).enumerate();
            batch.num_columns() == self.schema.fields().len()
                && columns.all(|(at, (column, first))| {
                    let unread = !self.selection.reads(at) && first.data_type().is_null();
                    column.data_type()
                        == if unread { first.data_type() } else { self.schema.field(at).data_type() }
                })
        };
        if !self.batches.iter().all(fits) {
            refuse!("the training batches differ in their columns' types; give them all one schema");
        }
        Ok(())
    }

    pub fn read(&self, target: &Target, typing: Typing, job: &Job) -> Result<Typed> {
        let read = |&column: &usize| self.read_column(column, target, typing, job);
        // Collected whole first, so that of several faults the same one is always reported.
        let verdicts: Vec<Result<_>> = self.selection.features.par_iter().map(read).collect();
        let mut verdicts = verdicts.into_iter().collect::<Result<Vec<_>>>()?;
        self.read_prose(&mut verdicts, target, job)?;
        if self.options.tidy {
            tidy(&mut verdicts);
        }

        let (mut reports, mut corpora) = (self.blank_reports(target), Vec::new());
        let (mut features, mut columns, mut left_out) =
            (Vec::new(), Vec::new(), BTreeMap::<_, Vec<_>>::new());
        for (&column, verdict) in self.selection.features.iter().zip(verdicts) {
            let report = &mut reports[column];
            match verdict {
                Ok((feature, encoded, corpus)) => {
                    (report.role, report.read_as, report.detail) =
                        ("feature".into(), Some(feature.kind().into()), feature.detail());
                    corpora.extend(corpus.map(|corpus| (columns.len(), corpus)));
                    columns.extend(encoded);
                    features.push(feature);
                }
                Err(reason) => {
                    report.detail = Some(reason.into());
                    left_out.entry(reason).or_default().push(self.schema.field(column).name());
                }
            }
        }
        let mut notes: Vec<_> =
            left_out.iter().map(|(why, names)| format!("left out as {why}: {}", listed(names))).collect();
        if features.is_empty() {
            refuse!("there is nothing to learn from, since every feature was {}", notes.join("; "));
        }
        let encoder = Encoder::new(features);
        notes.extend(encoder.notes());

        let labelled: Vec<_> = target.labelled.values().set_indices().collect();
        let order = self.order(&target.values, &columns, &labelled, &reports);
        columns.par_iter_mut().for_each(|column| *column = pick(column, &order));
        let table =
            Table { columns, categorical: encoder.categorical(), labels: pick(&target.values, &order) };
        for (_, corpus) in &mut corpora {
            let order = indices(&order);
            corpus.texts = take(&corpus.texts, &order, None)?.as_string_view().clone();
        }
        let corpora = Corpora(corpora.into());
        Ok(Typed { encoder, table, corpora, origins: pick(&labelled, &order), reports, notes })
    }

    fn labelled(&self, column: usize, target: &Target) -> Result<Values> {
        let values = gather(self.schema, self.batches, column)?;
        Ok(Values { array: filter(&values.array, &target.labelled)?, ..values })
    }

    fn read_column(
        &self,
        column: usize,
        target: &Target,
        typing: Typing,
        job: &Job,
    ) -> Result<Verdict<Encoded>> {
        job.check()?;
        let values = self.labelled(column, target)?;
        let declared = match self.options.features {
            _ if self.selection.text.binary_search(&column).is_ok() => Declared::Text,
            _ if self.selection.categorical.binary_search(&column).is_ok() => Declared::Categorical,
            Some(_) => Declared::Feature,
            None => Declared::Nothing,
        };
        let name = self.schema.field(column).name();
        match (Column { name, values: &values, declared, typing, generated: self.options.tidy }).decide()? {
            Ok(feature) => feature.encode(&values, job).map(|encoded| Ok((feature, encoded, None))),
            Err(reason) => Ok(Err(reason)),
        }
    }

    /// A table with no prose never opens the sentence encoder.
    fn read_prose(&self, verdicts: &mut [Verdict<Encoded>], target: &Target, job: &Job) -> Result<()> {
        let columns = self.selection.features.iter().zip(verdicts);
        let waiting = Vec::from_iter(columns.filter(|(_, verdict)| matches!(verdict, Err(PROSE))));
        if waiting.is_empty() {
            return Ok(());
        }
        let split = Split::read(self, &Vec::from_iter(target.labelled.values().set_indices()))?;
        let name = self.options.text_encoder.as_ref();
        let sentences = name.map(|name| SentenceEncoder::open(name, job)).transpose()?.map(Arc::new);
        for (&column, verdict) in waiting {
            let (name, values) = (self.schema.field(column).name(), self.labelled(column, target)?);
            *verdict = match prose::read(name, &values, target, &split, sentences.clone(), job)? {
                Ok((feature, corpus)) => {
                    let encoded = feature.encode(&values, job)?;
                    Ok((feature, encoded, Some(corpus)))
                }
                Err(reason) => Err(reason),
            };
        }
        Ok(())
    }

    fn blank_reports(&self, target: &Target) -> Vec<ColumnReport> {
        let report = |(column, field): (usize, &FieldRef)| {
            let (role, detail) = match column == self.selection.target {
                true => ("target", target.task().to_string()),
                false => ("left out", "by features or exclude".into()),
            };
            let (name, data_type) = (field.name().clone(), field.data_type().to_string());
            ColumnReport { name, data_type, role: role.into(), read_as: None, detail: Some(detail) }
        };
        self.schema.fields().iter().enumerate().map(report).collect()
    }

    /// By label, then by feature, then by prose and the columns left out, so that the order of arrival cannot matter.
    fn order(
        &self,
        labels: &[f64],
        columns: &[Vec<f64>],
        labelled: &[usize],
        reports: &[ColumnReport],
    ) -> Vec<usize> {
        let keys = || std::iter::once(labels).chain(columns.iter().map(Vec::as_slice));
        let by_numbers = |&a: &usize, &b: &usize| compare_rows(keys(), a, b);
        let mut order: Vec<_> = (0..labels.len()).collect();
        order.par_sort_unstable_by(by_numbers);
        if order.windows(2).all(|pair| by_numbers(&pair[0], &pair[1]).is_ne()) {
            return order;
        }
        // A type that has no order cannot break a tie.
        let comparator = |column: usize| {
            let whole =
                concat(&Vec::from_iter(self.batches.iter().map(|b| b.column(column).as_ref()))).ok()?;
            make_comparator(&whole, &whole, Default::default()).ok()
        };
        let others = (0..reports.len()).filter(|&column| {
            reports[column].role == "left out" || reports[column].read_as.as_deref() == Some("prose")
        });
        // Folds must not depend on columns that only some callers read.
        let (first, last): (Vec<_>, Vec<_>) = others.partition(|&column| self.selection.reads(column));
        let comparators: Vec<_> = first.into_iter().chain(last).filter_map(comparator).collect();
        for ties in order.chunk_by_mut(|a, b| by_numbers(a, b).is_eq()) {
            ties.sort_unstable_by(|&a, &b| {
                let mut orders = comparators.iter().map(|compare| compare(labelled[a], labelled[b]));
                orders.find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
            });
        }
        order
    }
}

/// Leaves out names and the like, which would only tell entities apart, and repeats of earlier features.
fn tidy(verdicts: &mut [Verdict<Encoded>]) {
    const MAX_TEXT_LEVELS: usize = 100;
    let mut seen = HashSet::new();
    for verdict in verdicts {
        match verdict {
            Ok((feature, columns, _))
                if feature.kind() == "text" && levels(&columns[0]).len() > MAX_TEXT_LEVELS =>
            {
                *verdict = Err("text with too many values");
            }
            Ok((_, columns, _)) if !seen.insert(digest(columns.iter().flatten())) => {
                *verdict = Err("a copy of another column");
            }
            _ => {}
        }
    }
}
