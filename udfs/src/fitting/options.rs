//! The fit options that every fitting function takes.

use datafusion::common::{Result, plan_err};
use tabpfn_engine::{FitOptions, Metric, Task};
use tabpfn_relational::Span;

use crate::call::{Call, CountOrAuto, Label};

/// Also returns the name of the weights, which are opened at execution.
pub(super) fn parse(call: &mut Call) -> Result<(FitOptions, String)> {
    let settings = call.settings();
    let Some(target) = call.option::<String>("target")? else { return call.missing("target") };
    let mut options = FitOptions::new(target);
    options.features = call.option("features")?;
    options.exclude = call.option("exclude")?.unwrap_or_default();
    options.categorical = call.option("categorical")?.unwrap_or_default();
    options.text = call.option("text")?.unwrap_or_default();
    options.task =
        call.choice("task", &[("classification", Task::Classification), ("regression", Task::Regression)])?;
    options.positive = call.option("positive")?.map(|Label(label)| label);
    options.estimators = call.option("estimators")?.map_or(settings.estimators, |CountOrAuto(count)| count);
    options.seed = call.option::<usize>("seed")?.unwrap_or_default() as u64;
    options.max_context_rows = call.option("max_context_rows")?;
    options.precision = settings.precision;
    options.int8_cache = call.choice("cache", &[("auto", false), ("int8", true)])?.unwrap_or(false);
    options.balance = call.option("balance")?.unwrap_or(false);
    options.tune = call.choice("tune", &Metric::ALL)?;
    options.group = call.option("group")?;
    // With an entity, `time` belongs to the flattening and the gap is its horizon.
    if !call.has("entity") {
        options.time = call.option("time")?;
        match call.option::<Span>("gap")? {
            Some(_) if options.time.is_none() => {
                return plan_err!("gap needs time => 'column' to count from");
            }
            gap => options.gap = gap.map(super::related::duration).unwrap_or_default(),
        }
    }
    Ok((options, call.option("weights")?.unwrap_or(settings.weights)))
}
