//! Decides from a column's values which of them are missing, and what may take their place.

use std::collections::{BTreeSet, HashSet};

use arrow::array::{Array, ArrayRef, BooleanArray};
use arrow::compute::{is_null, nullif};
use arrow::datatypes::Field;

use super::answers::Kind;
use crate::options::MAX_CLASSES;
use crate::stats::levels;
use crate::table::identifier::named_like_one;
use crate::table::spelling::Spelling;
use crate::table::target::task_by_values;
use crate::table::values::{Storage, Values};
use crate::{Result, Task};

pub(super) struct Column {
    /// The values as they came, without a dictionary or other encoding.
    pub given: ArrayRef,
    pub missing: BooleanArray,
    /// `given` with NULL for all that cannot be learnt from: also infinities, and words among numbers.
    pub labels: ArrayRef,
    pub kind: Kind,
}

/// `None` if nothing is missing. The error says why the column cannot be filled.
type Verdict = Result<Option<Column>, String>;

impl Column {
    /// A `declared` column holds categories. One that is `named` is filled even if its values seldom repeat.
    pub fn read(field: &Field, array: &ArrayRef, declared: bool, named: bool) -> Result<Verdict> {
        let values = Values::gather(field.data_type(), [array])?;
        let spelling = (values.storage == Storage::Text).then(|| values.texts()).transpose()?;
        let spelling = spelling.map(|texts| Spelling::of(&texts));
        let strays = match &spelling {
            None => Some(&BTreeSet::new()),
            Some(Spelling::Numbers { strays }) if !declared => Some(strays),
            Some(_) => None,
        };
        let numbers = strays.map(|strays| values.without(strays)).transpose()?;
        let (missing, labels, kind) = match numbers {
            Some(readable) => {
                let numbers = readable.numbers(0.0)?.unwrap_or_default();
                let is_stray = |row| readable.array.is_null(row) && values.array.is_valid(row);
                let missing = numbers.iter().enumerate().map(|(row, x)| x.is_nan() && !is_stray(row));
                let missing = Vec::from_iter(missing);
                let unusable = BooleanArray::from(Vec::from_iter(numbers.iter().map(|x| !x.is_finite())));
                let kind = if declared || !missing.contains(&true) {
                    Kind::Category
                } else {
                    kind_of_numbers(field.name(), numbers)
                };
                (missing.into(), nullif(&values.array, &unusable)?, kind)
            }
            None => (is_null(&values.array)?, values.array.clone(), Kind::Category),
        };
        let known = labels.len() - labels.logical_null_count();
        if missing.true_count() == 0 {
            return Ok(Ok(None));
        } else if known < 2 {
            return Ok(Err(format!("{known} of its values are known, and at least 2 are needed")));
        } else if matches!(spelling, Some(Spelling::Dates { .. })) && !declared {
            return Ok(
                Err("it holds dates; to fill it with those that it has, add it to categorical".into()),
            );
        }
        if matches!(kind, Kind::Category) {
            let texts = Values { array: labels.clone(), storage: values.storage }.texts()?;
            let distinct = texts.iter().flatten().collect::<HashSet<_>>().len();
            if distinct > MAX_CLASSES {
                return Ok(Err(format!(
                    "it has {distinct} categories and the limit is {MAX_CLASSES}; merge the rare ones"
                )));
            } else if 4 * distinct > 3 * known && !(named || declared) {
                return Ok(Err("its values seldom repeat".into()));
            }
        }
        Ok(Ok(Some(Self { given: values.array, missing, labels, kind })))
    }
}

/// It goes by the values and not the type, since pandas turns integers with gaps into floats.
fn kind_of_numbers(name: &str, mut numbers: Vec<f64>) -> Kind {
    numbers.retain(|x| x.is_finite());
    let levels = levels(&numbers);
    let whole = levels.iter().all(|x| x.fract() == 0.0);
    let few = task_by_values(&numbers, numbers.len()).0 == Task::Classification;
    match levels[..] {
        // A key between two others names something else, or nothing.
        _ if whole && named_like_one(name, false) => Kind::Category,
        [_, _] if whole => Kind::Level,
        [low, .., high] if !few => Kind::Amount { low, high, whole },
        _ => Kind::Level,
    }
}
