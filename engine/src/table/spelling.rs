//! What a column of text spells: numbers, dates, codes or just words.

use std::collections::{BTreeSet, HashSet};

use arrow::array::StringViewArray;

use super::dates;

/// A few unreadable values, such as `unknown`, do not make a column text: there must be this many
/// readable values for each, counting distinct ones.
const VALUES_PER_STRAY: usize = 10;
const MAX_STRAYS: usize = 100;

pub(crate) enum Spelling {
    Numbers {
        strays: BTreeSet<String>,
    },
    Dates {
        strays: BTreeSet<String>,
    },
    /// Digits whose leading zeros matter.
    Codes,
    Words,
}

impl Spelling {
    pub fn of(texts: &StringViewArray) -> Self {
        let values: HashSet<_> = texts.iter().flatten().filter(|text| !is_missing_marker(text)).collect();
        let allowed = (values.len() / (VALUES_PER_STRAY + 1)).min(MAX_STRAYS);
        let strays = |readable: fn(&str) -> bool| {
            let unreadable = values.iter().filter(|text| !readable(text)).take(allowed + 1);
            Some(unreadable.map(|&text| text.to_owned()).collect::<BTreeSet<_>>())
                .filter(|all| all.len() <= allowed)
        };
        if values.is_empty() {
            Self::Words
        } else if let Some(strays) = strays(|text| parse_number(text, 0.0).is_some()) {
            let numbers: Vec<_> =
                values.iter().filter(|text| !strays.contains(**text)).map(|text| text.trim()).collect();
            if are_codes(&numbers) { Self::Codes } else { Self::Numbers { strays } }
        } else {
            strays(dates::is_date).map_or(Self::Words, |strays| Self::Dates { strays })
        }
    }
}

/// One `05` among amounts is a slip; in codes the zeros are common, or pad all to one width.
fn are_codes(numbers: &[&str]) -> bool {
    let is_padded =
        |text: &&&str| text.len() > 1 && text.starts_with('0') && text.bytes().all(|b| b.is_ascii_digit());
    let padded = numbers.iter().filter(is_padded).count();
    padded > 0
        && (VALUES_PER_STRAY * padded >= numbers.len()
            || numbers.iter().all(|text| text.len() == numbers[0].len()))
}

/// Whether the text is what spreadsheets, R, pandas or people write for "no value".
pub fn is_missing_marker(text: &str) -> bool {
    const IN_ANY_CASE: [&str; 19] = [
        "", "NA", "N/A", "N.A.", "<NA>", "NaN", "NaT", "null", "\\N", "?", "-", "--", "–", "—", ".", "#N/A",
        "#DIV/0!", "#VALUE!", "#NUM!",
    ];
    let text = text.trim();
    // Python's None is a marker, whereas "none" is an answer.
    !text.ends_with(|last: char| last.is_ascii_digit())
        && (text == "None" || IN_ANY_CASE.iter().any(|marker| text.eq_ignore_ascii_case(marker)))
}

/// The number less `origin`; NaN for a missing marker. `true` and `false` are 1 and 0, and the sign of
/// an amount such as `$1,200` or `5%` is dropped.
pub(super) fn parse_number(text: &str, origin: f64) -> Option<f64> {
    let text = text.trim();
    if is_missing_marker(text) {
        return Some(f64::NAN);
    }
    if origin != 0.0
        && let Ok(integer) = text.parse::<i128>()
    {
        return Some(integer.saturating_sub(origin as i128) as f64);
    }
    let number =
        text.parse::<f64>().ok().or_else(|| flag(text, [["false", "true"]])).or_else(|| amount(text));
    number.map(|x| if x.is_nan() { f64::NAN } else { x - origin + 0.0 })
}

/// 0 or 1 for the first or second word of one of the pairs.
fn flag<const N: usize>(text: &str, pairs: [[&str; 2]; N]) -> Option<f64> {
    pairs
        .iter()
        .find_map(|pair| pair.iter().position(|word| text.eq_ignore_ascii_case(word)))
        .map(|bit| bit as f64)
}

/// [`parse_number`], and 0 or 1 for the words that stand for booleans.
pub(super) fn number_or_answer(text: &str) -> Option<f64> {
    parse_number(text, 0.0)
        .or_else(|| flag(text.trim(), [["no", "yes"], ["n", "y"], ["f", "t"]]))
        .filter(|x| !x.is_nan())
}

fn amount(text: &str) -> Option<f64> {
    let (sign, unsigned) = text.strip_prefix('-').map_or((1.0, text), |unsigned| (-1.0, unsigned));
    let digits = unsigned.trim_matches(['$', '€', '£', '¥', '%']).trim();
    // Only beside these signs is a comma sure to mark thousands.
    let whole = digits.split('.').next()?;
    let grouped =
        unsigned.starts_with(['$', '£', '¥']) && whole.split(',').skip(1).all(|group| group.len() == 3);
    let digits = if grouped { whole.replace(',', "") + &digits[whole.len()..] } else { digits.to_owned() };
    digits.parse::<f64>().ok().filter(|x| x.is_finite() && digits.len() < unsigned.len()).map(|x| sign * x)
}
