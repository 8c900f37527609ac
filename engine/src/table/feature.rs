//! How one input column becomes numbers, as `typing` decided from the training rows.

use std::collections::{BTreeSet, HashMap};

use arrow::datatypes::Field;
use serde::{Deserialize, Serialize};

use super::dates::{self, Order, Part, Unreadable};
use super::spelling::{is_missing_marker, number_or_answer};
use super::values::{Storage, Values};
use crate::error::refuse;
use crate::text::Prose;
use crate::{Error, Job, Result, listed};

/// The code of every value that training did not see.
const UNSEEN: f64 = -1.0;

/// A column that the model uses.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Feature {
    pub name: String,
    pub(super) storage: Storage,
    pub(super) reading: Reading,
    /// The few training texts that were no number or date, and count as missing.
    pub(super) strays: BTreeSet<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Reading {
    /// Infinities take the ends of the training range.
    Number {
        origin: f64,
        range: (f64, f64),
    },
    NumberCategory {
        origin: f64,
        levels: Vec<f64>,
        declared: bool,
    },
    /// The rank among the training texts. With too many of them to be a category, it counts as a number.
    Text {
        ranks: HashMap<String, usize>,
        categorical: bool,
        by_number: HashMap<u64, usize>,
        /// The rank of the one text, such as NA, that stood for a missing value.
        marker: Option<usize>,
    },
    Instant {
        origin: f64,
        order: Order,
        parts: Vec<Part>,
    },
    Prose(Prose),
}

impl Feature {
    /// Refuses a column whose type could never be read as this feature.
    pub fn check(&self, field: &Field) -> Result<()> {
        let fits = Storage::of(field.data_type()).is_some_and(|given| match (&self.reading, given) {
            (_, Storage::Null) => true,
            (Reading::Text { by_number, .. }, Storage::Boolean) => !by_number.is_empty(),
            (Reading::Text { .. } | Reading::Prose(_), Storage::Instant | Storage::Span) => {
                given == self.storage
            }
            (Reading::Text { .. } | Reading::Prose(_), _) => true,
            (Reading::Instant { .. }, _) => matches!(given, Storage::Instant | Storage::Text),
            _ if matches!(self.storage, Storage::Instant | Storage::Span) => given == self.storage,
            _ => !matches!(given, Storage::Instant | Storage::Span),
        });
        if !fits {
            let (name, kind) = (field.name(), self.kind());
            refuse!(
                "the column '{name}' is {} but was fitted as {kind}; cast it to its training type",
                field.data_type()
            );
        }
        Ok(())
    }

    /// One column of numbers, or several for a date or prose.
    pub fn encode(&self, values: &Values, job: &Job) -> Result<Vec<Vec<f64>>> {
        let (name, values) = (&self.name, &values.without(&self.strays)?);
        Ok(vec![match &self.reading {
            &Reading::Number { origin, range: (min, max) } => {
                let finite = |x: f64| compress(if x.is_infinite() { x.clamp(min, max) } else { x });
                numbers(name, values, origin)?.into_iter().map(finite).collect()
            }
            Reading::NumberCategory { origin, levels, declared } => {
                let code = |x: f64| {
                    if x.is_nan() {
                        x
                    } else {
                        category_of(levels, x, *declared).map_or(UNSEEN, |at| at as f64)
                    }
                };
                numbers(name, values, *origin)?.into_iter().map(code).collect()
            }
            Reading::Text { ranks, .. } if values.storage == Storage::Text => {
                let code = |text| ranks.get(text).map_or(UNSEEN, |&rank| rank as f64);
                values.texts()?.iter().map(|text| text.map_or(f64::NAN, code)).collect()
            }
            // A file that holds only some of the categories may come with them as numbers or booleans,
            // with 007 as 7 and a category such as NA as NULL.
            Reading::Text { ranks, by_number, marker, .. } => {
                let missing =
                    marker.filter(|_| values.storage != Storage::Null).map_or(f64::NAN, |rank| rank as f64);
                let code = |text: &str| {
                    let rank = ranks.get(text).or_else(|| by_number.get(&number_or_answer(text)?.to_bits()));
                    if is_missing_marker(text) { missing } else { rank.map_or(UNSEEN, |&rank| rank as f64) }
                };
                values.texts()?.iter().map(|text| text.map_or(missing, code)).collect()
            }
            Reading::Instant { origin, order, parts } => {
                let seconds = match values.storage {
                    Storage::Text => {
                        let dates = dates::parse_all(&values.texts()?, *order)
                            .map_err(|why| unreadable(name, why))?;
                        dates.into_iter().map(|seconds| seconds - origin).collect()
                    }
                    _ => numbers(name, values, *origin)?,
                };
                return Ok(parts
                    .iter()
                    .map(|part| seconds.iter().map(|&s| part.of(s, *origin)).collect())
                    .collect());
            }
            Reading::Prose(prose) => return prose.encode(&values.texts()?, job),
        }])
    }

    /// The number of columns that [`Self::encode`] returns.
    pub fn width(&self) -> usize {
        match &self.reading {
            Reading::Instant { parts, .. } => parts.len(),
            Reading::Prose(prose) => prose.width(),
            _ => 1,
        }
    }

    pub fn prose(&self) -> Option<&Prose> {
        if let Reading::Prose(prose) = &self.reading { Some(prose) } else { None }
    }

    pub fn is_categorical(&self) -> bool {
        matches!(self.reading, Reading::NumberCategory { .. } | Reading::Text { categorical: true, .. })
    }

    pub fn kind(&self) -> &'static str {
        match self.reading {
            _ if self.is_categorical() => "category",
            Reading::Text { .. } => "text",
            Reading::Instant { .. } => "date",
            Reading::Prose(_) => "prose",
            _ if self.storage == Storage::Span => "duration",
            _ => "number",
        }
    }

    /// Whether the column is text that turned out to spell numbers or dates.
    pub fn is_parsed(&self) -> bool {
        self.storage == Storage::Text && !matches!(self.reading, Reading::Text { .. } | Reading::Prose(_))
    }

    pub fn note_on_strays(&self) -> Option<String> {
        (!self.strays.is_empty())
            .then(|| format!("read as missing in '{}': {}", self.name, listed(&self.strays)))
    }

    pub fn detail(&self) -> Option<String> {
        Some(match &self.reading {
            Reading::Number { .. } => return (self.storage == Storage::Span).then(|| "in seconds".into()),
            Reading::NumberCategory { levels, .. } => format!("{} values", levels.len()),
            Reading::Text { ranks, categorical: true, .. } => format!("{} values", ranks.len()),
            Reading::Text { ranks, .. } => format!("{} values, by alphabetical rank", ranks.len()),
            Reading::Instant { order, parts, .. } => {
                let order = match order {
                    Order::DayFirst => "; day before month",
                    Order::MonthFirst => "; month before day",
                    Order::Unknown => "",
                };
                parts.iter().map(|part| part.name()).collect::<Vec<_>>().join(", ") + order
            }
            Reading::Prose(prose) => prose.to_string(),
        })
    }

    pub fn bytes(&self) -> usize {
        match &self.reading {
            Reading::NumberCategory { levels, .. } => size_of_val(&**levels),
            Reading::Text { ranks, .. } => {
                ranks.keys().map(|text| text.len() + size_of::<(String, usize)>()).sum()
            }
            Reading::Prose(prose) => prose.bytes(),
            _ => 0,
        }
    }
}

/// A value between or beyond few numbers counts as the nearest. If they were declared categories, it
/// must be one of them, though a fraction such as 0.1 may come as REAL or as DOUBLE.
fn category_of(levels: &[f64], x: f64, declared: bool) -> Option<usize> {
    let above = levels.partition_point(|&level| level < x).min(levels.len() - 1);
    let nearest = above - usize::from(above > 0 && x - levels[above - 1] < levels[above] - x);
    let level = levels[nearest];
    (!declared || level == x || (x.fract() != 0.0 && level as f32 == x as f32)).then_some(nearest)
}

/// Keeps astronomical values in order while leaving room to square them.
fn compress(x: f64) -> f64 {
    const LIMIT: f64 = 1e100;
    if x.abs() > LIMIT { (LIMIT * (1.0 + (x.abs() / LIMIT).ln())).copysign(x) } else { x }
}

pub(super) fn numbers(name: &str, values: &Values, origin: f64) -> Result<Vec<f64>> {
    values.numbers(origin)?.or_else(|text| {
        refuse!("the column '{name}' was fitted as numbers but holds '{text}'; correct it, or make it NULL with TRY_CAST")
    })
}

pub(super) fn unreadable(name: &str, why: Unreadable) -> Error {
    Error::Input(match why {
        Unreadable::NotADate(text) => format!(
            "the column '{name}' was fitted as dates but holds '{text}', which is no date in the training rows' \
             order of day and month; convert the column with to_date(column, 'format')"
        ),
        Unreadable::Ambiguous(text) => format!(
            "the column '{name}' holds dates such as '{text}', and the day cannot be told from the month; convert it \
             with to_date(column, '%d/%m/%Y') or to_date(column, '%m/%d/%Y')"
        ),
    })
}
