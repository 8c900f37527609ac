//! Reads which rows were treated, and refuses arms that cannot be compared.

use std::collections::HashSet;

use arrow::array::RecordBatch;
use arrow::compute::take;
use arrow::datatypes::Schema;
use rayon::prelude::*;

use crate::error::refuse;
use crate::table::target::{Target, find_label};
use crate::table::{Encoder, Table, gather, indices};
use crate::{FitOptions, Result, Task, listed};

/// A flag with such a name may well be true for the rows that were not treated.
const CONTROL_WORDS: [&str; 7] =
    ["control", "ctrl", "holdout", "heldout", "placebo", "untreated", "nottreated"];
/// In smaller arms a feature can part the rows by chance.
const OVERLAP_ROWS: usize = 15;

/// Whether each of the rows at `origins` was treated.
pub(super) fn read(
    schema: &Schema,
    batches: &[RecordBatch],
    position: usize,
    origins: &[usize],
    treated: Option<&str>,
) -> Result<Vec<bool>> {
    let (field, mut values) = (schema.field(position), gather(schema, batches, position)?);
    let (name, rows) = (field.name(), indices(origins));
    values.array = take(&values.array, &rows, None)?;
    let as_labels = FitOptions { task: Some(Task::Classification), ..FitOptions::new(name) };
    let arms = Target::read(field, &values, &as_labels)?;
    if let missing @ 1.. = arms.labelled.false_count() {
        refuse!(
            "the treatment '{name}' is missing in {missing} rows that have an outcome; filter them out, or if \
             they were not treated say so with coalesce"
        );
    }
    let names = arms.classes.map(|classes| classes.names).unwrap_or_default();
    if names.len() != 2 {
        refuse!(
            "the treatment '{name}' holds {}, and an effect needs exactly two arms; give the rows of one treated \
             arm and of its control",
            listed(&names)
        );
    }
    let arm = treated_arm(name, &names, treated)?;
    Ok(arms.values.iter().map(|&class| class == arm as f64).collect())
}

fn treated_arm(column: &str, arms: &[String], wanted: Option<&str>) -> Result<usize> {
    let letters = column.to_lowercase().replace(|letter: char| !letter.is_alphabetic(), "");
    let names_control = CONTROL_WORDS.iter().any(|word| letters.contains(word));
    let found = match wanted {
        Some(wanted) => find_label(arms, wanted),
        None => true_of_two(arms).filter(|_| !names_control),
    };
    match (found, wanted, listed(arms)) {
        (Some(arm), ..) => Ok(arm),
        (None, Some(wanted), arms) => {
            refuse!("treated: '{column}' has no arm '{wanted}'; its arms are {arms}")
        }
        (None, None, arms) => {
            refuse!(
                "the treatment '{column}' holds {arms}; add treated => 'value' to say which arm was treated"
            )
        }
    }
}

/// The label that means true, if there is just one other and it means false.
pub(super) fn true_of_two(labels: &[String]) -> Option<usize> {
    find_label(labels, "true").filter(|_| labels.len() == 2 && find_label(labels, "false").is_some())
}

/// A feature that gives the arm away, such as its name or a date of delivery, would take the credit for the
/// effect, and no row would have a like one in the other arm.
pub(super) fn check_overlap(table: &Table, encoder: &Encoder, treated: &[bool]) -> Result<()> {
    let count = treated.iter().filter(|&&arm| arm).count();
    if count.min(treated.len() - count) < OVERLAP_ROWS {
        return Ok(());
    }
    let parts = |(column, &categorical): (&Vec<f64>, &bool)| {
        let [control, treated] = [false, true].map(|arm| {
            let own = column.iter().zip(treated).filter(move |(_, of)| **of == arm);
            own.map(|(&x, _)| if x.is_nan() { f64::INFINITY } else { x })
        });
        if categorical {
            let [control, treated] = [control, treated].map(|x| x.map(f64::to_bits).collect::<HashSet<_>>());
            return control.is_disjoint(&treated);
        }
        let [control, treated] = [control, treated]
            .map(|x| x.fold((f64::INFINITY, f64::NEG_INFINITY), |(min, max), x| (min.min(x), max.max(x))));
        control.1 < treated.0 || treated.1 < control.0
    };
    let parting: Vec<_> = table.columns.par_iter().zip(&table.categorical).map(parts).collect();
    let names = encoder.names_where(&parting);
    if !names.is_empty() {
        refuse!(
            "the arms have no values in common in {}, so their rows cannot be compared; if that only records \
             the treatment, leave it out with exclude",
            listed(names)
        );
    }
    Ok(())
}
