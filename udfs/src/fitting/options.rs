//! The fit options that every fitting function takes.

use std::time::Duration;

use datafusion::common::{Result, plan_err};
use datafusion::sql::sqlparser::ast::Expr;
use tabpfn_engine::{FitOptions, Gap, Metric, Task, Thinking};
use tabpfn_relational::{Instant, Span};

use crate::call::{Call, Constant, CountOrAuto, Label};

/// Also returns the name of the weights, which are opened at execution.
pub(super) fn parse(call: &mut Call, target: String) -> Result<(FitOptions, String)> {
    let mut options = FitOptions::new(target);
    parse_shared(call, &mut options)?;
    options.text = call.option("text")?.unwrap_or_default();
    options.text_encoder = call.settings().text_encoder;
    options.task =
        call.choice("task", &[("classification", Task::Classification), ("regression", Task::Regression)])?;
    options.positive = call.option("positive")?.map(|Label(label)| label);
    options.int8_cache = call.choice("cache", &[("auto", false), ("int8", true)])?.unwrap_or(false);
    options.balance = call.option("balance")?.unwrap_or(false);
    options.tune = call.choice("tune", &Metric::ALL)?;
    options.thinking = call.choice("thinking", &[("low", Thinking::Low), ("high", Thinking::High)])?;
    options.group = call.option("group")?;
    // With an entity, `time` belongs to the flattening and the gap is its horizon.
    if !call.has("entity") {
        options.time = call.option("time")?;
        options.gap = call.option("gap")?;
        if options.gap.is_some() && options.time.is_none() {
            return plan_err!("gap needs time => 'column' to count from");
        }
    }
    Ok((options, call.weights()?))
}

/// The options that a forecast takes too.
pub(crate) fn parse_shared(call: &mut Call, options: &mut FitOptions) -> Result<()> {
    let settings = call.settings();
    options.features = call.option("features")?;
    options.exclude = call.option("exclude")?.unwrap_or_default();
    options.categorical = call.option("categorical")?.unwrap_or_default();
    options.estimators = call.option("estimators")?.map_or(settings.estimators, |CountOrAuto(count)| count);
    options.seed = call.option::<usize>("seed")?.unwrap_or_default() as u64;
    options.max_context_rows = call.option("max_context_rows")?;
    (options.precision, options.device) = (settings.precision, settings.device);
    Ok(())
}

/// Months count at their longest, which errs on the side of a wider gap.
pub(super) fn gap(span: Span) -> Gap {
    let four_years = (0..48).map(|months| Instant(0).plus(Span { months: 1, nanos: 0 }, months));
    let lengths = four_years.map(|start| start.plus(span, 1).0 - start.0);
    Gap::Time(Duration::from_nanos(lengths.max().unwrap_or(0) as u64))
}

impl Constant for Gap {
    const EXPECTED: &'static str = "an interval such as INTERVAL '30 days', or a number if the time is one";

    fn read(expr: &Expr) -> Option<Self> {
        Span::read(expr).map(gap).or_else(|| crate::call::number(expr).map(Gap::Units))
    }
}

#[test]
fn months_make_a_gap_of_their_most_days() {
    for (months, days) in [(1, 31), (2, 62), (3, 92), (8, 245), (12, 366)] {
        assert_eq!(gap(Span { months, nanos: 0 }), Gap::Time(Duration::from_hours(24 * days)));
    }
}
