//! What a caller can choose about a forecast, and which columns that selects.

use std::sync::Arc;

use arrow::datatypes::{Field, Schema, SchemaRef};
use serde::{Deserialize, Serialize};

use super::clock::Clock;
use super::grid::{Pace, Step};
use crate::error::refuse;
use crate::table::values::{Storage, value_type};
use crate::{ColumnIndex, FitOptions, PredictOptions, Result, Task, listed};

/// The most steps that a series is forecast for.
pub(super) const MAX_HORIZON: usize = 10_000;
const MAX_COVARIATES: usize = 100;
const MAX_GIVEN_SEASONS: usize = 4;

/// The options of a forecast. Start from [`ForecastOptions::new`] and set the fields that you need.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ForecastOptions {
    /// The column of dates, timestamps or whole numbers.
    pub time: String,
    /// How many steps to forecast. With `None`, the times of the future's rows are forecast.
    pub horizon: Option<usize>,
    /// The columns that tell one series from another.
    pub series: Vec<String>,
    /// By default it is inferred for each series.
    pub step: Option<Step>,
    /// Periods in steps, beside those of the calendar and those found in the data.
    pub seasons: Vec<f64>,
    /// The target, and how each series is fitted. `features` and `exclude` choose among the covariates, and
    /// `max_context_rows` keeps the newest rows.
    pub fit: FitOptions,
    /// The columns that follow the time. Unless `point` says otherwise, `prediction` is the median.
    pub output: PredictOptions,
}

/// The columns that a forecast reads and returns.
#[derive(Clone, Debug)]
pub struct ForecastColumns {
    /// Positions in the data of the time, the series columns, the covariates and the target.
    pub data: Vec<usize>,
    /// Positions in the future of the time, the series columns that it has, and the covariates.
    pub future: Vec<usize>,
    /// The series columns, the time, the prediction and its quantiles.
    pub output: SchemaRef,
    /// Which of the series columns the future has.
    pub(super) shared_keys: Vec<usize>,
    /// The types of what `data` and `future` select.
    pub(super) schemas: [Schema; 2],
    pub(super) clock: Clock,
    pub(super) pace: Option<Pace>,
}

impl ForecastOptions {
    /// The defaults for forecasting `target` by `horizon` steps of `time`, with an 80% interval.
    pub fn new(time: impl Into<String>, target: impl Into<String>, horizon: Option<usize>) -> Self {
        Self {
            time: time.into(),
            horizon,
            series: Vec::new(),
            step: None,
            seasons: Vec::new(),
            fit: FitOptions::new(target),
            output: PredictOptions { quantiles: vec![0.1, 0.9], ..PredictOptions::default() },
        }
    }

    /// Checks all that can be checked without the rows.
    pub fn select(&self, data: &Schema, future: Option<&Schema>) -> Result<ForecastColumns> {
        self.check_numbers(future.is_some())?;
        let index = ColumnIndex::new(data.fields());
        let mut own = vec![index.require("time", &self.time)?];
        for name in &self.series {
            own.push(index.require("series", name)?);
        }
        let target = index.require("target", &self.fit.target)?;
        if let Some(at) = (0..own.len()).find(|&at| own[at] == target || own[..at].contains(&own[at])) {
            refuse!("'{}' is named twice in time, target and series", data.field(own[at]).name());
        }
        let clock = Clock::new(data.field(own[0]))?;
        let pace = self.step.map(|step| Pace::given(step, &clock)).transpose()?;
        let output = self.output_schema(own[1..].iter().map(|&column| data.field(column)), &clock)?;

        let (mut ahead, mut shared_keys) = (Vec::new(), Vec::new());
        if let Some(future) = future {
            let index = ColumnIndex::new(future.fields());
            ahead.push(index.require("future", &clock.name)?);
            check_comparable(&clock, future.field(ahead[0]))?;
            for (key, &column) in own[1..].iter().enumerate() {
                if let Some(found) = index.find(data.field(column).name())? {
                    check_key(future.field(found))?;
                    ahead.push(found);
                    shared_keys.push(key);
                }
            }
            for (column, found) in self.covariates(data, future, &[&own[..], &[target]].concat())? {
                own.push(column);
                ahead.push(found);
            }
        } else if self.fit.features.iter().flatten().chain(&self.fit.categorical).next().is_some() {
            refuse!("covariates need their values over the horizon; add future => a table that holds them");
        }
        own.push(target);
        let schemas = [data.project(&own)?, future.unwrap_or(data).project(&ahead)?];
        // The time stands in for the features that are made from it.
        let fields = schemas[0].fields();
        let features = [&fields[..1], &fields[1 + self.series.len()..own.len() - 1]].concat();
        self.fit_options(&features).select(&schemas[0])?;
        Ok(ForecastColumns { data: own, future: ahead, output, shared_keys, schemas, clock, pace })
    }

    /// The options of one fit, on these columns.
    pub(super) fn fit_options(&self, features: &[Arc<Field>]) -> FitOptions {
        let features = features.iter().map(|field| field.name().clone());
        let mut options = self.fit.clone();
        (options.features, options.exclude) = (Some(features.collect()), Vec::new());
        (options.task, options.time, options.group) = (Some(Task::Regression), None, None);
        options
    }

    fn check_numbers(&self, has_future: bool) -> Result<()> {
        match self.horizon {
            None if !has_future => refuse!("the option horizon is missing; give the number of steps"),
            Some(steps) if !(1..=MAX_HORIZON).contains(&steps) => {
                refuse!("horizon must be from 1 to {MAX_HORIZON} steps")
            }
            _ => {}
        }
        if self.seasons.len() > MAX_GIVEN_SEASONS
            || !self.seasons.iter().all(|steps| (2.0..1e9).contains(steps))
        {
            refuse!(
                "seasons takes up to {MAX_GIVEN_SEASONS} periods of 2 steps or more, such as [7, 365.25]"
            );
        }
        Ok(())
    }

    fn output_schema<'a>(&self, keys: impl Iterator<Item = &'a Field>, clock: &Clock) -> Result<SchemaRef> {
        let mut fields = Vec::new();
        for key in keys {
            check_key(key)?;
            fields.push(Field::new(key.name(), value_type(key.data_type()).clone(), true));
        }
        fields.push(Field::new(&clock.name, clock.data_type.clone(), false));
        for own in &self.output.fields(None)? {
            if fields.iter().any(|field| field.name() == own.name()) {
                refuse!("the data already has a column '{}'; add prefix => 'p_' or rename it", own.name());
            }
            fields.push(own.as_ref().clone());
        }
        Ok(Arc::new(Schema::new(fields)))
    }

    /// The positions in both tables of the columns that they share, other than `taken`.
    fn covariates(&self, data: &Schema, future: &Schema, taken: &[usize]) -> Result<Vec<(usize, usize)>> {
        let (index, ahead) = (ColumnIndex::new(data.fields()), ColumnIndex::new(future.fields()));
        let chosen =
            self.fit.features.as_ref().map(|names| index.require_all("features", names)).transpose()?;
        let (excluded, mut pairs) = (index.require_all("exclude", &self.fit.exclude)?, Vec::new());
        for (column, field) in data.fields().iter().enumerate() {
            let found = match &chosen {
                _ if taken.contains(&column) || excluded.contains(&column) => None,
                Some(chosen) if chosen.contains(&column) => Some(ahead.require("future", field.name())?),
                Some(_) => None,
                None => ahead.find(field.name())?,
            };
            if let Some(other) = found.map(|at| future.field(at).data_type())
                && Storage::of(other).is_none()
            {
                refuse!("future: '{}' is {other}, which cannot be a covariate; exclude it", field.name());
            }
            pairs.extend(found.map(|found| (column, found)));
        }
        if pairs.len() > MAX_COVARIATES {
            refuse!("there are {} covariates and the limit is {MAX_COVARIATES}; use features", pairs.len());
        }
        if pairs.is_empty() && self.horizon.is_some() && chosen.is_none() && excluded.is_empty() {
            refuse!(
                "future shares no covariate with the data; its columns are {}, and the data's are {}",
                listed(future.fields().iter().map(|field| field.name())),
                index.names()
            );
        }
        Ok(pairs)
    }
}

fn check_key(key: &Field) -> Result<()> {
    if Storage::of(key.data_type()).is_none() {
        refuse!("series: '{}' is {}; cast it to text or a number", key.name(), key.data_type());
    }
    Ok(())
}

/// A time with no zone could be local or UTC, and a wrong guess would shift every covariate.
fn check_comparable(clock: &Clock, future: &Field) -> Result<()> {
    let kind = |clock: &Clock| (clock.has_calendar(), clock.zone.is_some());
    if kind(clock) != kind(&Clock::new(future)?) {
        refuse!(
            "the time '{}' is {} in the data but {} in future; cast both to one type",
            clock.name,
            clock.data_type,
            future.data_type()
        );
    }
    Ok(())
}
