//! The constants that only relational options hold.

use datafusion::arrow::compute::kernels::cast_utils::{
    parse_interval_month_day_nano, string_to_timestamp_nanos,
};
use datafusion::sql::sqlparser::ast::Expr;
use tabpfn_relational::{Instant, Span};

use crate::call::{Constant, Label, items, quoted};

impl Constant for Span {
    const EXPECTED: &'static str = "a positive interval of up to 100 years, such as INTERVAL '30 days'";

    fn read(expr: &Expr) -> Option<Self> {
        let text = match expr {
            Expr::Interval(interval) if interval.last_field.is_none() => {
                let unit = interval.leading_field.as_ref().map(ToString::to_string).unwrap_or_default();
                format!("{} {unit}", Label::read(&interval.value)?.0)
            }
            other => quoted(other)?,
        };
        // A bare number is months to Arrow and seconds to DataFusion.
        let text = Some(text.trim()).filter(|text| text.ends_with(char::is_alphabetic))?;
        let interval = parse_interval_month_day_nano(text).ok()?;
        Span::new(interval.months, interval.days, interval.nanoseconds)
    }
}

/// `None` for `false`.
pub(crate) struct SpanOrOff(pub Option<Span>);

impl Constant for SpanOrOff {
    const EXPECTED: &'static str = "a positive interval such as INTERVAL '90 days', or false";

    fn read(expr: &Expr) -> Option<Self> {
        if bool::read(expr) == Some(false) { Some(Self(None)) } else { Span::read(expr).map(Some).map(Self) }
    }
}

impl Constant for Instant {
    const EXPECTED: &'static str = "a date or time such as '2024-06-30' or TIMESTAMP '2024-06-30 12:00:00'";

    fn read(expr: &Expr) -> Option<Self> {
        let text = match expr {
            Expr::TypedString(typed) => typed.value.value.clone().into_string()?,
            Expr::Cast { expr, .. } => quoted(expr)?,
            other => quoted(other)?,
        };
        Some(Instant(string_to_timestamp_nanos(&text).ok()?.into()))
    }
}

/// `{'name': value, ...}`, in the order written.
pub(crate) struct Map<T>(pub Vec<(String, T)>);

impl<T> Default for Map<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

fn entries<T>(expr: &Expr, read: impl Fn(&Expr) -> Option<T>) -> Option<Map<T>> {
    let entries: Option<_> = match expr {
        Expr::Dictionary(fields) => {
            fields.iter().map(|field| Some((field.key.value.clone(), read(&field.value)?))).collect()
        }
        Expr::Map(map) => {
            map.entries.iter().map(|e| Some((String::read(&e.key)?, read(&e.value)?))).collect()
        }
        _ => None,
    };
    entries.map(Map)
}

impl Constant for Map<String> {
    const EXPECTED: &'static str = "a map from columns to tables such as {'customer_id': 'customers'}";

    fn read(expr: &Expr) -> Option<Self> {
        entries(expr, String::read)
    }
}

impl Constant for Map<Vec<String>> {
    const EXPECTED: &'static str = "a map from columns to values such as {'status': ['paid', 'returned']}";

    fn read(expr: &Expr) -> Option<Self> {
        entries(expr, |list| items(list).iter().map(|item| Some(Label::read(item)?.0)).collect())
    }
}
