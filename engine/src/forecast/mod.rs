//! Forecasts as regression on time, after TabPFN-TS (Hoo and others, 2025).
//!
//! The rows are cut into `series`, each on a `grid` of steps. A series' `trend` is taken out, its `seasons`
//! are found, and the network is fitted on several `views` of what is left, whose quantiles are averaged.

mod clock;
mod grid;
mod options;
mod periodogram;
mod seasons;
mod series;
mod sheet;
mod single;
mod trend;
mod views;

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, RecordBatch, UInt64Array};
use arrow::compute::{cast, take};

use crate::ensemble::Ensemble;
use crate::ensemble::plan::{Request, members};
use crate::error::refuse;
use crate::predictor::in_blocks;
use crate::table::Table;
use crate::weights::Pretrained;
use crate::{Job, Result, Task, memory};
pub use grid::Step;
pub use options::{ForecastColumns, ForecastOptions};
use series::{Series, Tables};
use sheet::Sheet;

/// The most rows that a forecast returns, over all its series.
const MAX_ROWS: usize = 50_000_000;

/// Forecasts each series in `data`. `future` holds the covariates over the horizon, if there are any. This
/// blocks, and uses all of rayon's current pool; see [`Forecast`] for progress and cancellation.
pub fn forecast(
    data: &RecordBatch,
    future: Option<&RecordBatch>,
    options: &ForecastOptions,
) -> Result<RecordBatch> {
    let columns = options.select(data.schema_ref(), future.map(|future| &**future.schema_ref()))?;
    let (data, job) = (data.project(&columns.data)?, Job::default());
    let future = future.map(|future| future.project(&columns.future)).transpose()?;
    Forecast::plan(columns, &[data], future.as_slice(), options, &job)?.run(&job)
}

/// A forecast whose series are read and checked. [`Self::run`] does the network's work.
pub struct Forecast {
    options: ForecastOptions,
    tables: Tables,
    series: Vec<Series>,
    /// The target in each row of the data, with NaN where it has none.
    values: Vec<f64>,
    /// Of the result.
    rows: usize,
    context_rows: usize,
    estimators: usize,
    bytes: usize,
}

impl Forecast {
    /// `columns` come from [`ForecastOptions::select`], and the batches hold just those, in that order.
    pub fn plan(
        columns: ForecastColumns,
        data: &[RecordBatch],
        future: &[RecordBatch],
        options: &ForecastOptions,
        job: &Job,
    ) -> Result<Self> {
        let [data_schema, future_schema] = &columns.schemas;
        let mut data = Sheet::read(data_schema, data, options.series.len())?;
        let future = (!columns.future.is_empty())
            .then(|| Sheet::read(future_schema, future, columns.shared_keys.len()))
            .transpose()?;
        let values = read_target(&mut data, &options.fit.target)?;
        let tables = Tables { columns, horizon: options.horizon, data, future };
        let series = tables.series(job)?;
        let rows = series.iter().map(|series| tables.steps(series)).sum();
        if rows > MAX_ROWS {
            refuse!(
                "the forecast would have {rows} rows and the limit is {MAX_ROWS}; take fewer series or steps"
            );
        }

        let fit = &options.fit;
        let pretrained = fit.pretrained(Task::Regression)?;
        let context_rows = fit.max_context_rows.unwrap_or(pretrained.context_rows);
        let estimators = fit.estimators.unwrap_or(pretrained.recipe.members);
        let options = options.clone();
        let mut forecast = Self { options, tables, series, values, rows, context_rows, estimators, bytes: 0 };
        forecast.bytes = forecast.estimate(&pretrained, job)?;
        Ok(forecast)
    }

    /// The estimated peak of [`Self::run`], with its result but not the weights.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Forecasts as many series at a time as rayon's current pool has threads. The rows come by series and
    /// time. It refuses at once if the machine has less than [`Self::bytes`] free.
    pub fn run(&self, job: &Job) -> Result<RecordBatch> {
        self.table(&self.answers(0..self.series.len(), job)?)
    }

    /// How many series there are.
    #[doc(hidden)]
    pub fn series(&self) -> usize {
        self.series.len()
    }

    /// Tells whether another process has the same weights.
    #[doc(hidden)]
    pub fn weights_sha256(&self) -> Result<String> {
        Ok(self.options.fit.pretrained(Task::Regression)?.origin.sha256())
    }

    /// The network's part of [`Self::run`] for some of the series, row by row.
    #[doc(hidden)]
    pub fn answers(&self, series: Range<usize>, job: &Job) -> Result<Vec<f64>> {
        memory::check_free(self.bytes)?;
        let Some(series) = self.series.get(series) else { refuse!("the forecast has no such series") };
        in_blocks(series.len(), 1, |at| self.single(&series[at.start], job, 1.0 / series.len() as f64))
    }

    /// The result, from the answers for all series.
    #[doc(hidden)]
    pub fn table(&self, answers: &[f64]) -> Result<RecordBatch> {
        let Tables { columns, data, .. } = &self.tables;
        let times = self.series.iter().flat_map(|series| {
            self.tables.positions(series).into_iter().map(|at| series.grid.time(&columns.clock, at))
        });
        let times = columns.clock.write(times)?;
        let owners = UInt64Array::from_iter_values(self.series.iter().flat_map(|series| {
            std::iter::repeat_n(data.order[series.places.start] as u64, self.tables.steps(series))
        }));
        let mut arrays = Vec::new();
        for (key, field) in data.keys.iter().zip(columns.output.fields()) {
            arrays.push(cast(&take(key, &owners, None)?, field.data_type())?);
        }
        arrays.push(times);

        let width = columns.output.fields().len() - arrays.len();
        arrays.extend((0..width).map(|column| {
            Arc::new(Float64Array::from_iter_values(answers.iter().skip(column).step_by(width).copied()))
                as ArrayRef
        }));
        Ok(RecordBatch::try_new(columns.output.clone(), arrays)?)
    }

    fn estimate(&self, pretrained: &Pretrained, job: &Job) -> Result<usize> {
        const F64: usize = size_of::<f64>();
        let Tables { columns, data, .. } = &self.tables;
        let most = |count: &dyn Fn(&Series) -> usize| self.series.iter().map(count).max().unwrap_or(0);
        let context = most(&|series| series.places.len()).min(self.context_rows);
        // A date becomes four numbers.
        let width = views::MAX_MADE_FEATURES + 4 * data.others.len();
        let at_once = rayon::current_num_threads().min(self.series.len());

        // The members of all the series that run at once need what one ensemble of them would.
        let count = (at_once * self.estimators.div_ceil(views::VIEWS)).max(1);
        let request =
            Request { classes: 0, members: Some(count), least_members: 0, row_limit: context, seed: 0 };
        let blank = Table {
            columns: vec![Vec::new(); width],
            categorical: vec![false; width],
            labels: vec![0.0; context],
        };
        let (plans, _) = members(&pretrained.recipe, &blank, &Vec::from_iter(0..context), request, job)?;
        let (network, steps) = (&pretrained.network, most(&|series| self.tables.steps(series)));
        let tables = 4 * (context + steps) * width + 3 * steps * self.levels().len();
        let buckets = 3 * steps.min(network.block_rows()) * network.borders.len();

        let key =
            |series: &Series| data.key(&series.places).into_iter().flatten().map(str::len).sum::<usize>();
        let keys: usize = self.series.iter().map(|series| key(series) * self.tables.steps(series)).sum();
        Ok(Ensemble::fit_bytes(pretrained, &plans, self.options.fit.int8_cache)
            + (at_once * tables + rayon::current_num_threads() * buckets) * F64
            + keys
            + self.rows * 3 * columns.output.fields().len() * F64)
    }
}

/// Takes the target, which is the last column, out of `data`.
fn read_target(data: &mut Sheet, name: &str) -> Result<Vec<f64>> {
    let values = match data.others.pop().expect("the target is selected").numbers(0.0)? {
        Ok(values) => values,
        Err(text) => {
            refuse!("the target '{name}' holds '{text}', which is no number; correct it or use TRY_CAST")
        }
    };
    for places in &data.series {
        let own = || data.order[places.clone()].iter().map(|&row| values[row]);
        let infinite = own().filter(|value| value.is_infinite()).count();
        if infinite > 0 {
            refuse!(
                "'{name}' is infinite in {infinite} of the rows of {}; make them NULL",
                data.name(places)
            );
        }
        if own().all(f64::is_nan) {
            refuse!("{} has no value in '{name}'; filter it out", data.name(places));
        }
    }
    Ok(values)
}
