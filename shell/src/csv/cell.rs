//! What the text of one cell can be read as.

use std::borrow::Cow;
use std::sync::LazyLock;

use datafusion::arrow::array::timezone::Tz;
use datafusion::arrow::compute::kernels::cast_utils::{Parser, string_to_datetime};
use datafusion::arrow::datatypes::{DataType, Date32Type, TimeUnit};

/// Whether the cell is a usual way to write a missing value, other than leaving it empty.
pub fn is_marker(cell: &str) -> bool {
    !cell.is_empty() && datafusion_tabpfn::is_missing_marker(cell)
}

/// Whether the cell is a number with a currency or per cent sign.
pub fn is_amount(cell: &str) -> bool {
    let bare = cell.trim_matches(['$', '€', '£', '¥', '%']);
    bare.len() < cell.len() && DecimalMark::BOTH.iter().any(|&mark| number(bare.trim(), mark).is_some())
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DecimalMark {
    Point,
    Comma,
}

impl DecimalMark {
    pub const BOTH: [Self; 2] = [Self::Point, Self::Comma];

    fn is_decimal(self, c: char) -> bool {
        c == if self == Self::Point { '.' } else { ',' }
    }

    fn is_thousands(self, c: char) -> bool {
        matches!(c, '.' | ',' | ' ' | '\u{a0}' | '\u{202f}' | '\u{2009}' | '\'' | '’') && !self.is_decimal(c)
    }

    /// The number as Arrow parses it. Any other text becomes empty, which Arrow refuses: `1.5` must
    /// not pass where the mark is a comma.
    pub fn plain(self, cell: &str) -> Cow<'_, str> {
        let is_plain = |b: u8| b.is_ascii_digit() || b == b'-' || b == b'.' && self == Self::Point;
        if cell.bytes().all(is_plain) || cell.eq_ignore_ascii_case("nan") {
            return cell.into();
        }
        if number(cell, self).is_none() {
            return "".into();
        }
        let kept = cell.chars().filter(|&c| !self.is_thousands(c));
        kept.map(|c| {
            if c == ',' {
                '.'
            } else if c == '−' {
                '-'
            } else {
                c
            }
        })
        .collect()
    }
}

bitflags::bitflags! {
    /// The kind of a cell, or all kinds met in a column.
    #[derive(Clone, Copy, Default, PartialEq)]
    pub struct Kinds: u16 {
        const INTEGER = 1;
        /// `555 123 456`, which may as well be a telephone number.
        const SPACED_INTEGER = 1 << 1;
        const FLOAT = 1 << 2;
        /// An integer that a DOUBLE would round.
        const OVER_DOUBLE = 1 << 3;
        const OVER_BIGINT = 1 << 4;
        /// Digits that would lose a leading zero or a dialling prefix as a number.
        const CODE = 1 << 5;
        const BOOLEAN = 1 << 6;
        const DATE = 1 << 7;
        const SECONDS = 1 << 8;
        const MILLIS = 1 << 9;
        const MICROS = 1 << 10;
        const NANOS = 1 << 11;
        const MARKER = 1 << 12;
        const TEXT = 1 << 13;
    }
}

impl Kinds {
    /// The kind of a cell that is neither empty nor a marker.
    pub fn of(cell: &str, mark: DecimalMark) -> Self {
        let is_boolean = || cell.eq_ignore_ascii_case("true") || cell.eq_ignore_ascii_case("false");
        let kind = number(cell, mark).or_else(|| is_boolean().then_some(Self::BOOLEAN));
        kind.or_else(|| instant(cell)).unwrap_or(Self::TEXT)
    }

    /// The type that holds every cell of these kinds without loss.
    pub fn data_type(self) -> DataType {
        let values = self - Self::MARKER;
        let integers = Self::INTEGER | Self::SPACED_INTEGER;
        let instants = Self::DATE | Self::SECONDS | Self::MILLIS | Self::MICROS | Self::NANOS;
        let timestamp = |unit| DataType::Timestamp(unit, None);
        match values {
            _ if self.is_empty() => DataType::Null,
            _ if values.is_empty() => DataType::Utf8,
            Self::BOOLEAN => DataType::Boolean,
            Self::DATE => DataType::Date32,
            _ if (integers | Self::OVER_DOUBLE).contains(values) => DataType::Int64,
            _ if values.contains(Self::FLOAT)
                && (integers | Self::FLOAT | Self::OVER_BIGINT).contains(values) =>
            {
                DataType::Float64
            }
            _ if !instants.contains(values) => DataType::Utf8,
            _ if values.contains(Self::NANOS) => timestamp(TimeUnit::Nanosecond),
            _ if values.contains(Self::MICROS) => timestamp(TimeUnit::Microsecond),
            _ if values.contains(Self::MILLIS) => timestamp(TimeUnit::Millisecond),
            _ => timestamp(TimeUnit::Second),
        }
    }
}

/// The number of leading digits, and what follows them.
fn digits(text: &str) -> (usize, &str) {
    let count = text.bytes().take_while(u8::is_ascii_digit).count();
    (count, &text[count..])
}

fn number(cell: &str, mark: DecimalMark) -> Option<Kinds> {
    let unsigned = cell.strip_prefix(['-', '+', '−']).unwrap_or(cell);
    let (leading, mut rest) = digits(unsigned);
    let starts_with_zero = unsigned.starts_with('0');
    let mut whole_digits = leading;
    while (1..=3).contains(&leading)
        && !starts_with_zero
        && let Some((3, after)) = rest.strip_prefix(|c| mark.is_thousands(c)).map(digits)
    {
        (whole_digits, rest) = (whole_digits + 3, after);
    }
    let (grouped, is_integer) = (whole_digits > leading, rest.is_empty());
    let mut decimals = 0;
    if let Some(fraction) = rest.strip_prefix(|c| mark.is_decimal(c)).filter(|_| rest != ",") {
        (decimals, rest) = digits(fraction);
    }
    if whole_digits + decimals == 0 {
        let is_infinite = unsigned.eq_ignore_ascii_case("inf") || unsigned.eq_ignore_ascii_case("infinity");
        return is_infinite.then_some(Kinds::FLOAT);
    }
    if let Some(exponent) = rest.strip_prefix(['e', 'E']).filter(|_| !grouped)
        && let (1..=3, after) = digits(exponent.strip_prefix(['-', '+']).unwrap_or(exponent))
    {
        rest = after;
    }

    rest.is_empty().then(|| match whole_digits {
        2.. if starts_with_zero => Kinds::CODE,
        _ if !is_integer => Kinds::FLOAT,
        7.. if cell.starts_with('+') => Kinds::CODE,
        16.. => long_integer(cell),
        _ if grouped && cell.contains(' ') => Kinds::SPACED_INTEGER,
        _ => Kinds::INTEGER,
    })
}

fn long_integer(cell: &str) -> Kinds {
    let digits: String = cell.chars().filter(char::is_ascii_digit).collect();
    let mut kinds = Kinds::INTEGER;
    kinds.set(Kinds::OVER_BIGINT, digits.parse::<i64>().is_err() && cell.parse::<i64>().is_err());
    kinds.set(Kinds::OVER_DOUBLE, digits.trim_end_matches('0').len() > f64::DIGITS as usize);
    kinds
}

/// An ISO 8601 date or timestamp.
fn instant(cell: &str) -> Option<Kinds> {
    let (date, time) = cell.split_at_checked(10)?;
    if !matches!(date.as_bytes(), [b'0'..=b'9', _, _, _, b'-', _, _, b'-', _, _]) {
        return None;
    }
    if time.is_empty() {
        return Date32Type::parse(date).map(|_| Kinds::DATE);
    }
    static UTC: LazyLock<Tz> = LazyLock::new(|| "+00:00".parse().expect("a valid offset"));
    let instant = string_to_datetime(&*UTC, cell).ok()?;
    match time.split_once('.').map_or(0, |(_, fraction)| digits(fraction).0) {
        0 => Some(Kinds::SECONDS),
        1..=3 => Some(Kinds::MILLIS),
        4..=6 => Some(Kinds::MICROS),
        _ => instant.timestamp_nanos_opt().map(|_| Kinds::NANOS),
    }
}
