//! Decides from a column's training rows how it is read, or that it is left out.

use std::collections::BTreeSet;

use arrow::array::Array;

use super::dates::{self, Order, Part};
use super::feature::{Feature, Reading, numbers, unreadable};
use super::identifier::named_like_one;
use super::prose;
use super::spelling::{Spelling, is_missing_marker, number_or_answer};
use super::values::{DAY_SECONDS, Storage, Values};
use crate::Result;
use crate::preprocess::recipe::Typing;
use crate::stats::{sorted, varies};

/// From here on an f64 cannot hold every integer, and up to there an i128 can.
const INEXACT_INTEGERS: std::ops::Range<f64> = (1u64 << 53) as f64..1e38;

const CONSTANT: &str = "constant";
const IDENTIFIER: &str = "an identifier";
/// Prose cannot be read without the labels, so it is left out until [`prose::read`] takes it up.
pub(super) const PROSE: &str = "prose";

/// What the caller said about a column.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Declared {
    Nothing,
    Feature,
    Categorical,
    Text,
}

/// The error says why the column is left out.
pub(super) type Verdict<T> = Result<T, &'static str>;

#[derive(Clone, Copy)]
pub(super) struct Column<'a> {
    pub name: &'a str,
    pub values: &'a Values,
    pub declared: Declared,
    pub typing: Typing,
    /// Whether it is one of many generated features.
    pub generated: bool,
}

impl Column<'_> {
    pub fn decide(self) -> Result<Verdict<Feature>> {
        let Self { name, values, declared, .. } = self;
        let mut ignored = BTreeSet::new();
        let reading = match values.storage {
            _ if values.array.logical_null_count() == values.array.len() => Err("always missing"),
            _ if declared == Declared::Text => self.as_text(false)?,
            Storage::Text => match Spelling::of(&values.texts()?) {
                Spelling::Numbers { strays } if strays.is_empty() || declared != Declared::Categorical => {
                    ignored = strays;
                    Column { values: &values.without(&ignored)?, ..self }.as_numbers()?
                }
                Spelling::Dates { strays } if declared != Declared::Categorical => {
                    ignored = strays;
                    let dates = dates::detect(&values.without(&ignored)?.texts()?);
                    let (order, seconds) = dates.map_err(|why| unreadable(name, why))?;
                    let origin = midnight_before(&seconds);
                    as_instants(&seconds.iter().map(|s| s - origin).collect::<Vec<_>>(), origin, order)
                }
                spelling => {
                    self.as_text(matches!(spelling, Spelling::Codes) || declared == Declared::Categorical)?
                }
            },
            Storage::Instant if declared != Declared::Categorical => {
                let origin = midnight_before(&numbers(name, values, 0.0)?);
                as_instants(&numbers(name, values, origin)?, origin, Order::Unknown)
            }
            _ => self.as_numbers()?,
        };
        Ok(reading.map(|reading| Feature {
            name: name.to_owned(),
            storage: values.storage,
            reading,
            strays: ignored,
        }))
    }

    fn as_numbers(self) -> Result<Verdict<Reading>> {
        let mut values = numbers(self.name, self.values, 0.0)?;
        let mut levels = sorted(&values);
        let present = levels.len();
        let median = levels.get(present / 2).filter(|median| INEXACT_INTEGERS.contains(&median.abs()));
        let origin = median.copied().unwrap_or(0.0);
        if origin != 0.0 {
            values = numbers(self.name, self.values, origin)?;
            levels = sorted(&values);
        }
        levels.dedup();
        levels.shrink_to_fit();
        let range = finite_range(&levels);
        let distinct = levels.len() + usize::from(present < values.len());
        let unique = self.never_repeats(levels.len(), present) && levels.iter().all(|x| x.fract() == 0.0);
        let few = distinct < self.typing.min_numeric_levels && values.len() > self.typing.small_table_rows;
        // With no range to clamp to, an infinity is a category of its own.
        let unbounded = range.0 >= range.1 && levels.iter().any(|x| x.is_infinite());
        let declared = self.declared == Declared::Categorical;
        Ok(if distinct < 2 {
            Err(CONSTANT)
        } else if unique && self.is_identifier(range.1 - range.0 < 4.0 * values.len() as f64) {
            Err(IDENTIFIER)
        } else if few || unbounded || declared {
            Ok(Reading::NumberCategory { origin, levels, declared })
        } else {
            Ok(Reading::Number { origin, range })
        })
    }

    fn as_text(self, categorical: bool) -> Result<Verdict<Reading>> {
        let texts = self.values.texts()?;
        let levels: BTreeSet<_> = texts.iter().flatten().collect();
        let distinct = levels.len() + usize::from(texts.null_count() > 0);
        let few = distinct <= self.typing.max_text_levels;
        let unique = self.never_repeats(levels.len(), texts.len() - texts.null_count());
        let ranks = levels.iter().enumerate();
        let markers: Vec<_> = ranks.clone().filter(|(_, text)| is_missing_marker(text)).collect();
        let number = |(rank, text): (usize, &&str)| Some((number_or_answer(text)?.to_bits(), rank));
        Ok(if distinct < 2 {
            Err(CONSTANT)
        } else if unique && self.is_identifier(false) {
            Err(IDENTIFIER)
        } else if self.declared == Declared::Text
            || (!few && !categorical && prose::is_wordy(&levels, self.generated))
        {
            Err(PROSE)
        } else if unique && !few && self.declared == Declared::Nothing {
            Err("text that never repeats")
        } else {
            Ok(Reading::Text {
                marker: (markers.len() == 1 && texts.null_count() == 0).then(|| markers[0].0),
                by_number: ranks.clone().filter_map(number).collect(),
                ranks: ranks.map(|(rank, &text)| (text.to_owned(), rank)).collect(),
                categorical: categorical || few,
            })
        })
    }

    /// In a column with many gaps, having a value at all says something, so it does not count.
    fn never_repeats(self, distinct: usize, present: usize) -> bool {
        distinct == present && 10 * present >= 9 * self.values.array.len()
    }

    fn is_identifier(self, dense: bool) -> bool {
        self.declared == Declared::Nothing && named_like_one(self.name, dense)
    }
}

fn as_instants(seconds: &[f64], origin: f64, order: Order) -> Verdict<Reading> {
    let differs = |part: &Part| {
        let present = seconds.iter().filter(|s| !s.is_nan() || matches!(part, Part::Elapsed));
        varies(&present.map(|&s| part.of(s, origin)).collect::<Vec<_>>())
    };
    let parts: Vec<_> = Part::ALL.into_iter().filter(differs).collect();
    if parts.is_empty() { Err(CONSTANT) } else { Ok(Reading::Instant { origin, order, parts }) }
}

fn midnight_before(seconds: &[f64]) -> f64 {
    (finite_range(seconds).0 / DAY_SECONDS as f64).floor() * DAY_SECONDS as f64
}

fn finite_range(values: &[f64]) -> (f64, f64) {
    let finite = values.iter().filter(|x| x.is_finite());
    finite.fold((f64::INFINITY, f64::NEG_INFINITY), |(min, max), &x| (min.min(x), max.max(x)))
}
