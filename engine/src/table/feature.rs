//! How one input column becomes numbers: decided from the training rows, then fixed.

use std::collections::{BTreeSet, HashMap};

use arrow::array::{Array, StringViewArray};
use arrow::datatypes::Field;

use super::dates::{self, Order, Part, Unreadable};
use super::identifier::named_like_one;
use super::values::{DAY_SECONDS, Storage, Values, is_code, is_missing_marker, parse_number};
use crate::error::refuse;
use crate::preprocess::recipe::Typing;
use crate::stats::{level_of, levels, varies};
use crate::{Error, Result};

/// The code of every value that training did not see.
const UNSEEN: f64 = -1.0;
/// From here on, an f64 cannot hold every integer.
const EXACT_LIMIT: f64 = (1u64 << 53) as f64;

/// What the caller said about a column.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Declared {
    Nothing,
    Feature,
    Categorical,
    Text,
}

/// A column that the model uses.
pub(crate) struct Feature {
    pub name: String,
    storage: Storage,
    reading: Reading,
}

enum Reading {
    /// Infinities take the ends of the training range.
    Number {
        origin: f64,
        range: (f64, f64),
    },
    NumberCategory {
        origin: f64,
        levels: Vec<f64>,
    },
    /// The rank among the training texts. With too many of them to be a category, it counts as a number.
    Text {
        ranks: HashMap<String, usize>,
        categorical: bool,
        by_number: HashMap<u64, usize>,
    },
    Instant {
        origin: f64,
        order: Order,
        parts: Vec<Part>,
    },
}

/// A feature, or why the column is left out.
pub(super) type Verdict = Result<Feature, &'static str>;

const CONSTANT: &str = "constant";
const IDENTIFIER: &str = "an identifier";

impl Feature {
    pub(super) fn fit(name: &str, values: &Values, declared: Declared, typing: Typing) -> Result<Verdict> {
        let column = Training { name, values, declared, typing };
        let reading = match values.storage {
            _ if values.array.logical_null_count() == values.array.len() => Err("always missing"),
            _ if declared == Declared::Text => column.as_text(&values.texts()?, false),
            Storage::Text => column.as_whatever_it_spells()?,
            Storage::Instant if declared != Declared::Categorical => {
                let origin = midnight_before(&numbers(name, values, 0.0)?);
                as_instants(&numbers(name, values, origin)?, origin, Order::Unknown)
            }
            _ => column.as_numbers(numbers(name, values, 0.0)?)?,
        };
        Ok(reading.map(|reading| Self { name: name.to_owned(), storage: values.storage, reading }))
    }

    /// Refuses a column whose type could never be read as this feature.
    pub fn check(&self, field: &Field) -> Result<()> {
        let fits = Storage::of(field.data_type()).is_some_and(|given| match (&self.reading, given) {
            (Reading::Text { .. }, _) | (_, Storage::Null) => true,
            (Reading::Instant { .. }, _) => matches!(given, Storage::Instant | Storage::Text),
            _ if matches!(self.storage, Storage::Instant | Storage::Span) => given == self.storage,
            _ => !matches!(given, Storage::Instant | Storage::Span),
        });
        if !fits {
            let (name, kind) = (field.name(), self.kind());
            refuse!(
                "the column '{name}' is {} but was fitted as a {kind}; cast it to its training type",
                field.data_type()
            );
        }
        Ok(())
    }

    /// One column of numbers, or one for each part of a date.
    pub fn encode(&self, values: &Values) -> Result<Vec<Vec<f64>>> {
        let name = &self.name;
        Ok(vec![match &self.reading {
            &Reading::Number { origin, range: (min, max) } => {
                let finite = |x: f64| compress(if x.is_infinite() { x.clamp(min, max) } else { x });
                numbers(name, values, origin)?.into_iter().map(finite).collect()
            }
            Reading::NumberCategory { origin, levels } => {
                let code = |x: f64| {
                    if x.is_nan() { x } else { category_of(levels, x).map_or(UNSEEN, |at| at as f64) }
                };
                numbers(name, values, *origin)?.into_iter().map(code).collect()
            }
            Reading::Text { ranks, by_number, .. } => {
                // A file of codes such as 007 may come back with them as numbers.
                let numeric =
                    matches!(values.storage, Storage::Boolean | Storage::Integer | Storage::Fraction);
                let code = |text: &str| {
                    let number = || parse_number(text, 0.0).filter(|_| numeric);
                    match ranks.get(text).or_else(|| by_number.get(&number()?.to_bits())) {
                        Some(&rank) => rank as f64,
                        None => number().filter(|x| x.is_nan()).unwrap_or(UNSEEN),
                    }
                };
                values.texts()?.iter().map(|text| text.map_or(f64::NAN, code)).collect()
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
        }])
    }

    pub fn is_categorical(&self) -> bool {
        matches!(self.reading, Reading::NumberCategory { .. } | Reading::Text { categorical: true, .. })
    }

    pub fn kind(&self) -> &'static str {
        match self.reading {
            _ if self.is_categorical() => "category",
            Reading::Text { .. } => "text",
            Reading::Instant { .. } => "date",
            _ if self.storage == Storage::Span => "duration",
            _ => "number",
        }
    }

    /// Whether the column is text that turned out to spell numbers or dates.
    pub fn is_parsed(&self) -> bool {
        self.storage == Storage::Text && !matches!(self.reading, Reading::Text { .. })
    }

    /// Whether the column is text of many values, most of which are numbers.
    pub fn stray_text(&self) -> Option<&str> {
        let Reading::Text { ranks, categorical: false, by_number } = &self.reading else { return None };
        let strays = ranks.keys().filter(|text| parse_number(text, 0.0).is_none());
        strays.min().filter(|_| 2 * by_number.len() > ranks.len()).map(String::as_str)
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
        })
    }

    pub fn bytes(&self) -> usize {
        match &self.reading {
            Reading::NumberCategory { levels, .. } => size_of_val(&**levels),
            Reading::Text { ranks, .. } => {
                ranks.keys().map(|text| text.len() + size_of::<(String, usize)>()).sum()
            }
            _ => 0,
        }
    }
}

/// A column's training values.
struct Training<'a> {
    name: &'a str,
    values: &'a Values,
    declared: Declared,
    typing: Typing,
}

impl Training<'_> {
    fn as_whatever_it_spells(&self) -> Result<Result<Reading, &'static str>> {
        let texts = self.values.texts()?;
        if texts.iter().flatten().all(is_missing_marker) {
            return Ok(self.as_text(&texts, false));
        }
        if let Ok(numbers) = self.values.numbers(0.0)? {
            let codes = texts.iter().flatten().any(is_code);
            return if codes { Ok(self.as_text(&texts, true)) } else { self.as_numbers(numbers) };
        }
        if self.declared == Declared::Categorical {
            return Ok(self.as_text(&texts, true));
        }
        match dates::detect(&texts) {
            Ok((order, seconds)) => {
                let origin = midnight_before(&seconds);
                Ok(as_instants(&seconds.iter().map(|s| s - origin).collect::<Vec<_>>(), origin, order))
            }
            Err(Unreadable::NotADate(_)) => Ok(self.as_text(&texts, false)),
            Err(ambiguous) => Err(unreadable(self.name, ambiguous)),
        }
    }

    fn as_numbers(&self, mut values: Vec<f64>) -> Result<Result<Reading, &'static str>> {
        let (min, max) = finite_range(&values);
        let huge =
            (min >= EXACT_LIMIT || max <= -EXACT_LIMIT) && min <= max && min.abs().max(max.abs()) < 1e38;
        let origin = if huge { min } else { 0.0 };
        if huge {
            values = numbers(self.name, self.values, origin)?;
        }
        let (levels, range) = (levels(&values), finite_range(&values));
        let distinct = levels.len() + usize::from(values.iter().any(|x| x.is_nan()));
        let unique = levels.len() == values.len() && levels.iter().all(|x| x.fract() == 0.0);
        let few = distinct < self.typing.min_numeric_levels && values.len() > self.typing.small_table_rows;
        // With no range to clamp to, an infinity is a category of its own.
        let unbounded = range.0 >= range.1 && levels.iter().any(|x| x.is_infinite());
        Ok(if distinct < 2 {
            Err(CONSTANT)
        } else if unique && self.is_identifier(range.1 - range.0 < 4.0 * values.len() as f64) {
            Err(IDENTIFIER)
        } else if few || unbounded || self.declared == Declared::Categorical {
            Ok(Reading::NumberCategory { origin, levels })
        } else {
            Ok(Reading::Number { origin, range })
        })
    }

    fn as_text(&self, texts: &StringViewArray, categorical: bool) -> Result<Reading, &'static str> {
        let levels: BTreeSet<_> = texts.iter().flatten().collect();
        let distinct = levels.len() + usize::from(texts.null_count() > 0);
        let few = distinct <= self.typing.max_text_levels;
        if distinct < 2 {
            return Err(CONSTANT);
        }
        if levels.len() == texts.len() && self.is_identifier(false) {
            return Err(IDENTIFIER);
        }
        if levels.len() == texts.len() && !few && self.declared == Declared::Nothing {
            return Err("text that never repeats");
        }
        let ranks = levels.iter().enumerate();
        let number = |(rank, text): (usize, &&str)| {
            Some((parse_number(text, 0.0).filter(|x| !x.is_nan())?.to_bits(), rank))
        };
        Ok(Reading::Text {
            by_number: ranks.clone().filter_map(number).collect(),
            ranks: ranks.map(|(rank, &text)| (text.to_owned(), rank)).collect(),
            categorical: categorical || few,
        })
    }

    fn is_identifier(&self, dense: bool) -> bool {
        self.declared == Declared::Nothing && named_like_one(self.name, dense)
    }
}

fn as_instants(seconds: &[f64], origin: f64, order: Order) -> Result<Reading, &'static str> {
    let differs = |part: &Part| {
        let present = seconds.iter().filter(|s| !s.is_nan() || matches!(part, Part::Elapsed));
        varies(&present.map(|&s| part.of(s, origin)).collect::<Vec<_>>())
    };
    let parts: Vec<_> = Part::ALL.into_iter().filter(differs).collect();
    if parts.is_empty() { Err(CONSTANT) } else { Ok(Reading::Instant { origin, order, parts }) }
}

/// A fraction such as 0.1 is the same category whether it comes as REAL or as DOUBLE.
fn category_of(levels: &[f64], x: f64) -> Option<usize> {
    let narrowed = |x: f64| f64::from(x as f32);
    level_of(levels, x).or_else(|| {
        let near = levels.partition_point(|&level| narrowed(level) < narrowed(x));
        let same = |&level: &f64| x.fract() != 0.0 && (narrowed(level) == x || level == narrowed(x));
        levels.get(near).filter(|level| same(level)).map(|_| near)
    })
}

fn midnight_before(seconds: &[f64]) -> f64 {
    (finite_range(seconds).0 / DAY_SECONDS as f64).floor() * DAY_SECONDS as f64
}

fn finite_range(values: &[f64]) -> (f64, f64) {
    let finite = values.iter().filter(|x| x.is_finite());
    finite.fold((f64::INFINITY, f64::NEG_INFINITY), |(min, max), &x| (min.min(x), max.max(x)))
}

/// Keeps astronomical values in order while leaving room to square them.
fn compress(x: f64) -> f64 {
    const LIMIT: f64 = 1e100;
    if x.abs() > LIMIT { (LIMIT * (1.0 + (x.abs() / LIMIT).ln())).copysign(x) } else { x }
}

fn numbers(name: &str, values: &Values, origin: f64) -> Result<Vec<f64>> {
    values.numbers(origin)?.or_else(|text| {
        refuse!("the column '{name}' was fitted as numbers but holds '{text}'; correct it, or make it NULL with TRY_CAST")
    })
}

fn unreadable(name: &str, why: Unreadable) -> Error {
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
