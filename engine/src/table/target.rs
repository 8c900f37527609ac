//! Reads the target column: which rows have a label, the task, and the classes.

use std::collections::HashMap;

use arrow::array::{Array, ArrayRef, BooleanArray};
use arrow::compute::{cast, take};
use arrow::datatypes::Field;

use super::indices;
use super::spelling::{Spelling, number_or_answer};
use super::values::{Storage, Values, value_type};
use crate::error::refuse;
use crate::{FitOptions, Result, Task, listed};

/// An integer label classifies with at most this many values, and this many rows for each on average.
const MAX_INTEGER_CLASSES: usize = 20;
const MIN_ROWS_PER_INTEGER_CLASS: usize = 5;

pub(crate) struct Target {
    /// Which of the table's rows have a label.
    pub labelled: BooleanArray,
    /// For each labelled row: its number, or its position among the classes.
    pub values: Vec<f64>,
    pub classes: Option<Classes>,
    /// Why the task is what it is, when the type alone does not say.
    note: Option<String>,
}

pub(crate) struct Classes {
    /// In ascending order and in the target's own type.
    pub labels: ArrayRef,
    pub names: Vec<String>,
    pub positive: Option<usize>,
}

impl Target {
    pub fn read(field: &Field, column: &Values, options: &FitOptions) -> Result<Self> {
        let name = field.name();
        let is_text = column.storage == Storage::Text;
        let texts = is_text.then(|| column.texts()).transpose()?;
        let spelling = texts.as_ref().map(Spelling::of);
        let is_flag = |text: &str| text.trim().to_ascii_lowercase().parse::<bool>().is_ok();
        let spells_numbers = matches!(spelling, Some(Spelling::Numbers { .. }))
            && !texts.iter().flat_map(|texts| texts.iter().flatten()).any(is_flag);
        let numbers = match (column.numbers(0.0)?, options.task) {
            (Err(text), Some(Task::Regression)) => refuse!(
                "the target '{name}' holds '{text}', and regression needs numbers; correct it or use TRY_CAST"
            ),
            (Err(text), None) if spells_numbers => refuse!(
                "the target '{name}' is mostly numbers but holds '{text}'; correct it, make it NULL with \
                 TRY_CAST, or add task => 'classification'"
            ),
            (_, None | Some(Task::Classification)) if matches!(spelling, Some(Spelling::Words)) => None,
            (numbers, _) => numbers.ok(),
        };

        let labelled: Vec<_> = match &numbers {
            Some(numbers) => numbers.iter().map(|x| !x.is_nan()).collect(),
            None => (0..column.array.len()).map(|row| column.array.is_valid(row)).collect(),
        };
        let rows: Vec<_> = (0..labelled.len()).filter(|&row| labelled[row]).collect();
        if rows.len() < 2 {
            refuse!(
                "{} of {} rows have a value in '{name}', and at least 2 are needed",
                rows.len(),
                labelled.len()
            );
        }
        let infinite = numbers.iter().flatten().filter(|x| x.is_infinite()).count();
        if infinite > 0 {
            refuse!(
                "the target '{name}' is infinite in {infinite} of its rows; filter them out or make them NULL"
            );
        }

        let (task, note) = match (options.task_by_type(field)?, &numbers) {
            (task, Some(numbers)) if task.is_none() || (spells_numbers && options.task.is_none()) => {
                let (task, reason) = task_by_values(numbers, rows.len());
                let stored = if is_text { "is text that holds" } else { "holds" };
                (
                    task,
                    Some(format!("'{name}' {stored} {reason}, so the task is {task} (task overrides this)")),
                )
            }
            (task, _) => (task.unwrap_or(Task::Classification), None),
        };
        let (labelled, codes) = (labelled.into(), matches!(spelling, Some(Spelling::Codes)));
        match (task, numbers) {
            (Task::Regression, Some(mut numbers)) => {
                if options.positive.is_some() {
                    refuse!(
                        "positive is for classification, but the task for '{name}' is regression; set task"
                    );
                }
                numbers.retain(|x| !x.is_nan());
                Ok(Self { labelled, values: numbers, classes: None, note })
            }
            (_, numbers) => {
                let (classes, values) =
                    Classes::read(field, column, &rows, numbers.as_deref(), codes, options)?;
                Ok(Self { labelled, values, classes: Some(classes), note })
            }
        }
    }

    /// What a fit's summary says of the target.
    pub fn notes(&self) -> Vec<String> {
        let positive = self.classes.as_ref().and_then(|classes| Some(&classes.names[classes.positive?]));
        let unlabelled = self.labelled.len() - self.values.len();
        let notes = [
            self.note.clone(),
            positive.map(|label| format!("the positive label is '{label}'")),
            (unlabelled > 0).then(|| format!("rows left out for having no label: {unlabelled}")),
        ];
        notes.into_iter().flatten().collect()
    }

    pub fn task(&self) -> Task {
        if self.classes.is_some() { Task::Classification } else { Task::Regression }
    }
}

pub(crate) fn task_by_values(numbers: &[f64], rows: usize) -> (Task, String) {
    let levels = crate::stats::levels(numbers);
    if levels.iter().any(|x| x.fract() != 0.0) {
        return (Task::Regression, "fractions".into());
    }
    let few = levels.len() <= MAX_INTEGER_CLASSES && rows >= MIN_ROWS_PER_INTEGER_CLASS * levels.len();
    let task = if few { Task::Classification } else { Task::Regression };
    (task, format!("{} distinct integers in {rows} rows", levels.len()))
}

impl Classes {
    /// Also returns the class of each of `rows`.
    fn read(
        field: &Field,
        column: &Values,
        rows: &[usize],
        numbers: Option<&[f64]>,
        codes: bool,
        options: &FitOptions,
    ) -> Result<(Self, Vec<f64>)> {
        let texts = column.texts()?;
        let mut first_rows = HashMap::new();
        rows.iter().for_each(|&row| _ = first_rows.entry(texts.value(row)).or_insert(row));
        let mut examples: Vec<_> = first_rows.into_values().collect();
        let number = |row: usize| numbers.map_or(0.0, |numbers| numbers[row]);
        examples.sort_by(|&a, &b| {
            number(a).total_cmp(&number(b)).then_with(|| texts.value(a).cmp(texts.value(b)))
        });

        // 1 and 1.0, or 0 and -0, are one class, under the last spelling. Codes and integers too long
        // for an f64 go by their digits.
        let same = |a: usize, b: usize| {
            numbers.is_some() && !codes && number(a) == number(b) && number(a).abs() < 1e15
        };
        let classes: Vec<_> = examples.chunk_by(|&a, &b| same(a, b)).collect();
        let spellings =
            classes.iter().enumerate().flat_map(|(code, rows)| rows.iter().map(move |&row| (row, code)));
        let class_of: HashMap<_, _> = spellings.map(|(row, code)| (texts.value(row), code)).collect();
        let examples: Vec<_> = classes.iter().map(|rows| rows[rows.len() - 1]).collect();
        let mut counts = vec![0usize; examples.len()];
        let values = rows.iter().map(|&row| class_of[texts.value(row)]).inspect(|&code| counts[code] += 1);
        let values = values.map(|code| code as f64).collect();

        let names: Vec<_> = examples.iter().map(|&row| texts.value(row).to_owned()).collect();
        let positive = match &options.positive {
            Some(wanted) => match find_label(&names, wanted) {
                None => refuse!(
                    "positive: '{}' has no label '{wanted}'; its labels are {}",
                    field.name(),
                    listed(&names)
                ),
                found => found,
            },
            None if names.len() == 2 => {
                let usual = find_label(&names, "true");
                Some(usual.unwrap_or(usize::from(counts[1] <= counts[0])))
            }
            None => None,
        };
        let examples = indices(&examples);
        // By way of plain text, so that the labels do not hold on to the whole column's buffers.
        let mut labels = take(&column.array, &examples, None)?;
        if column.storage == Storage::Text {
            labels = cast(&labels, &arrow::datatypes::DataType::LargeUtf8)?;
        }
        Ok((Self { labels: cast(&labels, value_type(field.data_type()))?, names, positive }, values))
    }
}

/// The label that is spelled the same, else the only one of equal value or in another letter case.
pub(crate) fn find_label(names: &[String], wanted: &str) -> Option<usize> {
    let number = |text: &str| number_or_answer(text).unwrap_or(f64::NAN);
    let alike = |name: &str| name.to_lowercase() == wanted.to_lowercase() || number(name) == number(wanted);
    let mut similar = (0..names.len()).filter(|&at| alike(&names[at]));
    names
        .iter()
        .position(|name| name == wanted)
        .or_else(|| similar.next().filter(|_| similar.next().is_none()))
}
