//! Forecasts one series.

use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, RecordBatch};
use arrow::compute::take;
use statrs::distribution::{ContinuousCDF, Normal};

use super::Forecast;
use super::seasons::{self, Season};
use super::series::{Series, Tables};
use super::sheet::Sheet;
use super::trend::Trend;
use super::views::{History, View};
use crate::stats::{Moments, levels, varies};
use crate::table::{indices, pick};
use crate::{Error, Fit, Job, Point, Result};

/// A mean does not survive the logarithm, so it is taken over this many evenly spaced quantiles.
const MEAN_LEVELS: usize = 200;
/// The most categories of one covariate, and the most numbers in all, that the trend is corrected for.
const MOST_CATEGORIES: usize = 32;
const MOST_CORRECTIONS: usize = 100;

impl Forecast {
    /// The quantile levels to ask for: the median, those that are returned, and any for the mean.
    pub(super) fn levels(&self) -> Vec<f64> {
        let output = &self.options.output;
        let count = if output.point == Some(Point::Mean) { MEAN_LEVELS } else { 0 };
        let spaced = (0..count).map(|level| (level as f64 + 0.5) / count as f64);
        [0.5].into_iter().chain(output.quantiles.iter().copied()).chain(spaced).collect()
    }

    /// The prediction and the quantiles, step after step. Advances `job` by `share`.
    pub(super) fn single(&self, series: &Series, job: &Job, share: f64) -> Result<Vec<f64>> {
        let Tables { data, columns, .. } = &self.tables;
        let has_value = |&place: &usize| !self.values[data.order[place]].is_nan();
        let mut places: Vec<_> =
            series.places.clone().rev().filter(has_value).take(self.context_rows).collect();
        places.reverse();
        let (rows, ahead) = (pick(&data.order, &places), self.tables.positions(series));
        let (values, returned) = (pick(&self.values, &rows), 1 + self.options.output.quantiles.len());
        if ahead.is_empty() || !varies(&values) {
            job.advance(share)?;
            return Ok(vec![values[0]; ahead.len() * returned]);
        }

        let known = series.positions(&columns.clock, &pick(&data.times, &places));
        let blame = |error: Error| error.within(format_args!("in {},", data.name(&series.places)));
        let covariates = self.covariates(&rows, &values, job).map_err(blame)?;
        let (trend, history) = self.history(series, &known, &values, &covariates, &ahead);
        let mut quantiles = self.average(&history, series, &rows, job, share).map_err(blame)?;
        quantiles.iter_mut().flatten().for_each(|quantile| *quantile = quantile.min(trend.ceiling));

        let normal = Vec::from_iter(self.levels().iter().map(|&level| Normal::standard().inverse_cdf(level)));
        let never_negative = values.iter().all(|&value| value >= 0.0);
        let zeros = values.iter().filter(|&&value| value == 0.0).count();
        let usual = Moments::of(&history.values).mean;
        let mut result = Vec::with_capacity(ahead.len() * returned);
        for (quantiles, &position) in quantiles.iter().zip(&ahead) {
            // What was never negative stays so, unless its trend leads through a zero that never held it.
            let stays = never_negative && (zeros > 1 || trend.restore(position, usual) >= 0.0);
            // The network never saw the slope, so the doubt about it is added to each quantile's distance.
            let (median, doubt) = (quantiles[0], trend.doubt * (position - known[known.len() - 1]) as f64);
            let restore = |(quantile, normal): (&f64, &f64)| {
                let rest = median + (quantile - median).hypot(doubt * normal).copysign(*normal);
                trend.restore(position, rest).max(if stays { 0.0 } else { f64::MIN })
            };
            let mut row: Vec<_> = quantiles.iter().zip(&normal).map(restore).collect();
            if row.len() > returned {
                row[0] = Moments::of(&row[returned..]).mean;
            }
            result.extend_from_slice(&row[..returned]);
        }
        Ok(result)
    }

    /// Each step's quantiles, without the trend. The views share the members, and weigh as many as they get.
    fn average(
        &self,
        history: &History,
        series: &Series,
        rows: &[usize],
        job: &Job,
        share: f64,
    ) -> Result<Vec<Vec<f64>>> {
        let mut sums = vec![vec![0.0; self.levels().len()]; self.tables.steps(series)];
        let views = history.views();
        for (number, view) in views.iter().enumerate().take(self.estimators) {
            let members = (self.estimators - number).div_ceil(views.len());
            let weight = members as f64 / self.estimators as f64;
            let answers = self.ask(view, series, rows, members, job, share * weight)?;
            for ((sums, answers), (base, unit)) in
                sums.iter_mut().zip(answers).zip(&view.scales[view.target.len()..])
            {
                sums.iter_mut()
                    .zip(answers)
                    .for_each(|(sum, answer)| *sum += weight * (base + unit * answer));
            }
        }
        Ok(sums)
    }

    fn history(
        &self,
        series: &Series,
        known: &[i64],
        values: &[f64],
        covariates: &[Vec<f64>],
        ahead: &[i64],
    ) -> (Trend, History) {
        let (clock, grid) = (&self.tables.columns.clock, &series.grid);
        let main = |seasons: &[Season]| seasons.first().map_or(1, |season| season.steps.round() as i64);
        let mut seasons = seasons::known(&self.options.seasons, clock, grid, known);
        let (_, rest) = Trend::fit(known, values, covariates, main(&seasons));
        seasons::find(&mut seasons, clock, grid, known, &rest);
        let (trend, values) = Trend::fit(known, values, covariates, main(&seasons));

        let positions = [known, ahead].concat();
        let phases = |season: Season| positions.iter().map(|&at| season.phase(clock, grid, at)).collect();
        let seasons = seasons.into_iter().map(|season| (season.steps, phases(season))).collect();
        (trend, History { positions, values, seasons, has_covariates: !self.tables.data.others.is_empty() })
    }

    /// Fits on a view, with the covariates of the data's `rows`, and returns each step's target at each level.
    fn ask(
        &self,
        view: &View,
        series: &Series,
        rows: &[usize],
        members: usize,
        job: &Job,
        share: f64,
    ) -> Result<Vec<Vec<f64>>> {
        let (Tables { data, future, .. }, context) = (&self.tables, view.target.len());
        let (known, ahead): (Vec<_>, Vec<_>) =
            view.features.iter().map(|made| made.split_at(context)).unzip();
        let (Fit { learner, training, plan, .. }, _) =
            self.plan_fit(&known, &pick(rows, &view.rows[..context]), &view.target, members, job)?;
        // With no future there are no covariates to take.
        let future = future.as_ref().unwrap_or(data);
        let test = self.features(&ahead, future, &future.order[series.ahead.clone()])?;
        let test = training.encoder.encode_as(job, &RecordBatch::try_from_iter(test)?)?;
        let mut answers = learner.learn(plan, job, share)?.0.answers(
            &test,
            &Vec::from_iter(self.levels().into_iter().map(Some)),
            job,
        )?;
        answers.iter_mut().flatten().for_each(|answer| *answer = training.labelling.restore(*answer));
        Ok(answers)
    }

    /// The covariates of the data's `rows` as a fit reads them, with a column for each category.
    fn covariates(&self, rows: &[usize], values: &[f64], job: &Job) -> Result<Vec<Vec<f64>>> {
        if self.tables.data.others.is_empty() {
            return Ok(Vec::new());
        }
        // A fit needs one feature that varies.
        let count = Vec::from_iter((0..rows.len()).map(|row| row as f64));
        let (fit, table) = self.plan_fit(&[&count], rows, values, 1, job)?;
        let columns =
            fit.training.encoder.encode_as(job, &table)?.into_iter().zip(fit.learner.table.categorical);
        let spread = |(column, categorical): (Vec<f64>, bool)| {
            let indicator = |level: f64| column.iter().map(|&x| f64::from(x == level)).collect();
            match levels(&column) {
                levels if categorical && levels.len() <= MOST_CATEGORIES => {
                    levels.into_iter().map(indicator).collect()
                }
                _ => vec![column],
            }
        };
        Ok(columns.skip(1).flat_map(spread).take(MOST_CORRECTIONS).collect())
    }

    /// Also returns the table that it read.
    fn plan_fit(
        &self,
        made: &[&[f64]],
        rows: &[usize],
        target: &[f64],
        members: usize,
        job: &Job,
    ) -> Result<(Fit, RecordBatch)> {
        let mut table = self.features(made, &self.tables.data, rows)?;
        let fields = self.tables.columns.schemas[0].fields();
        table.push((fields[fields.len() - 1].name().clone(), numbers(target)));
        let table = RecordBatch::try_from_iter(table)?;
        let mut options = self.options.fit_options(&table.schema_ref().fields()[..table.num_columns() - 1]);
        (options.estimators, options.max_context_rows) = (Some(members), Some(target.len()));
        Ok((Fit::plan_with(table.schema_ref(), std::slice::from_ref(&table), &options, false, job)?, table))
    }

    /// Columns that were `made` of the time, then the covariates of a sheet's `rows`.
    fn features(&self, made: &[&[f64]], sheet: &Sheet, rows: &[usize]) -> Result<Vec<(String, ArrayRef)>> {
        let Tables { data, columns, .. } = &self.tables;
        let named = |(at, made): (usize, &&[f64])| (format!("{} #{at}", columns.clock.name), numbers(made));
        let mut table = Vec::from_iter(made.iter().enumerate().map(named));
        let rows = indices(rows);
        for (field, covariate) in columns.schemas[0].fields()[1 + data.keys.len()..].iter().zip(&sheet.others)
        {
            table.push((field.name().clone(), take(&covariate.array, &rows, None)?));
        }
        Ok(table)
    }
}

fn numbers(values: &[f64]) -> ArrayRef {
    Arc::new(Float64Array::from(values.to_vec()))
}
