//! Reads the column that keeps rows together or apart: a group, or a time.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::spelling::Spelling;
use super::values::Storage;
use super::{Reader, gather, pick, read_dates};
use crate::Result;
use crate::error::refuse;
use crate::stats::sorted;

/// How long after its time a row's label is known.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Gap {
    /// For a column of dates or timestamps.
    Time(Duration),
    /// For a column of numbers, in their own unit.
    Units(f64),
}

/// What keeps rows together or apart, with an entry for each of the table's rows.
#[derive(Clone)]
pub(crate) enum Split {
    Stratified,
    Groups(Vec<usize>),
    /// A label is known `gap` after its row's time.
    Forward {
        times: Vec<f64>,
        gap: f64,
    },
}

impl Split {
    /// For each of `rows`, which of `count` parts it must be in: its group's, or that of its stretch of time.
    pub fn parts(&self, rows: &[usize], count: usize) -> Vec<Option<usize>> {
        match self {
            Self::Stratified => vec![None; rows.len()],
            Self::Groups(groups) => rows.iter().map(|&row| Some(groups[row] % count)).collect(),
            Self::Forward { times, .. } => {
                let ordered = sorted(&pick(times, rows));
                let earlier = |row: usize| ordered.partition_point(|&time| time < times[row]);
                rows.iter().map(|&row| Some(earlier(row) * count / rows.len())).collect()
            }
        }
    }

    pub fn read(reader: &Reader, origins: &[usize]) -> Result<Self> {
        let read = |column| gather(reader.schema, reader.batches, column);
        if let Some(column) = reader.selection.group {
            let texts = read(column)?.texts()?;
            let texts: Vec<_> = texts.iter().collect();
            let mut codes: BTreeMap<_, _> = origins.iter().map(|&row| (texts[row], 0)).collect();
            codes.values_mut().zip(0..).for_each(|(code, rank)| *code = rank);
            return Ok(Self::Groups(origins.iter().map(|&row| codes[&texts[row]]).collect()));
        }
        let Some(column) = reader.selection.time else { return Ok(Self::Stratified) };
        let (name, values) = (reader.schema.field(column).name(), read(column)?);
        let gap = reader.options.gap;
        let spells_numbers = || {
            values
                .texts()
                .map(|texts| matches!(Spelling::of(&texts), Spelling::Numbers { .. } | Spelling::Codes))
        };
        let dated = match values.storage {
            Storage::Text => matches!(gap, Some(Gap::Time(_))) || !spells_numbers()?,
            storage => matches!(storage, Storage::Instant | Storage::Span),
        };
        let gap = match gap {
            Some(Gap::Time(_)) if !dated => refuse!(
                "the time '{name}' holds numbers, whose unit is unknown; give gap as a number in that unit, or \
                 convert the column with to_timestamp"
            ),
            Some(Gap::Units(_)) if dated => refuse!("the time '{name}' holds dates; give gap as an INTERVAL"),
            Some(Gap::Time(gap)) => gap.as_secs_f64(),
            Some(Gap::Units(gap)) if gap >= 0.0 => gap,
            Some(Gap::Units(_)) => refuse!("gap cannot be negative"),
            None => 0.0,
        };
        let times = match values.numbers(0.0)? {
            Ok(numbers) if !(dated && values.storage == Storage::Text) => numbers,
            Err(text) if !dated => {
                refuse!("the time '{name}' is mostly numbers but holds '{text}'; correct it or filter it out")
            }
            _ => read_dates(name, &values.array)?,
        };
        let times = pick(&times, origins);
        match times.iter().filter(|time| !time.is_finite()).count() {
            0 => Ok(Self::Forward { times, gap }),
            missing => refuse!("the time '{name}' is missing in {missing} labelled rows; filter them out"),
        }
    }
}
