//! `tabpfn_forecast`: the next steps of one time series or of many.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use datafusion::sql::sqlparser::ast::Expr;
use tabpfn_engine::{Forecast, ForecastColumns, ForecastOptions, Step};
use tabpfn_relational::Span;

use super::Function;
use super::predict::POINTS;
use crate::call::{Call, Constant, number};
use crate::compute::compute;
use crate::errors::at_planning;
use crate::fitting::parse_shared;
use crate::memory::reserve_advising;
use crate::plan::{Command, command};
use crate::rows::collect;
use crate::session::TabPfn;
use crate::spread;

pub(super) const FORECAST: Function = Function {
    name: "tabpfn_forecast",
    usage: "tabpfn_forecast(data, time => 'column', target => 'column', horizon => 12)",
    plan,
};

#[derive(Debug)]
struct Forecasting {
    tabpfn: Arc<TabPfn>,
    /// Its weights are filled in at execution, when files may be read.
    options: ForecastOptions,
    weights: String,
    columns: ForecastColumns,
    /// Those of the data and of any future, with all their columns.
    schemas: Vec<SchemaRef>,
}

fn plan(mut call: Call, tabpfn: &Arc<TabPfn>) -> Result<LogicalPlan> {
    let (data, options) = (call.table()?, options(&mut call)?);
    let future = call.table_option("future")?;
    let weights = call.weights()?;
    call.finish()?;

    let ahead = future.as_ref().map(|future| future.schema().as_arrow());
    let columns = options.select(data.schema().as_arrow(), ahead).map_err(at_planning)?;
    let tables = Vec::from_iter(std::iter::once(data).chain(future));
    let schemas = tables.iter().map(|table| table.schema().inner().clone()).collect();
    let tables = tables.into_iter().zip([&columns.data, &columns.future]);
    let inputs = tables.map(|(table, read)| LogicalPlanBuilder::from(table).select(read.clone())?.build());
    let (inputs, schema) = (inputs.collect::<Result<_>>()?, columns.output.clone());
    command(Forecasting { tabpfn: tabpfn.clone(), options, weights, columns, schemas }, schema, inputs)
}

fn options(call: &mut Call) -> Result<ForecastOptions> {
    let Some(time) = call.option::<String>("time")? else { return call.missing("time") };
    let Some(target) = call.option::<String>("target")? else { return call.missing("target") };
    let mut options = ForecastOptions::new(time, target, call.option("horizon")?);
    options.series = call.option("series")?.unwrap_or_default();
    options.step = call.option("step")?;
    options.seasons = call.option("seasons")?.unwrap_or_default();

    let output = &mut options.output;
    output.quantiles = call.option("quantiles")?.unwrap_or(output.quantiles.clone());
    output.point = call.choice("point", &POINTS)?;
    output.prefix = call.option("prefix")?.unwrap_or_default();

    parse_shared(call, &mut options.fit)?;
    Ok(options)
}

#[async_trait]
impl Command for Forecasting {
    fn function(&self) -> &'static str {
        FORECAST.name
    }

    fn arguments(&self) -> String {
        let ForecastOptions { time, horizon, fit, .. } = &self.options;
        let horizon = horizon.map_or("future".into(), |steps| steps.to_string());
        format!("time={time}, target={}, horizon={horizon}, weights={}", fit.target, self.weights)
    }

    async fn run(
        &self,
        inputs: Vec<SendableRecordBatchStream>,
        context: &TaskContext,
    ) -> Result<RecordBatch> {
        let (mut options, columns) = (self.options.clone(), self.columns.clone());
        options.fit.weights = self.tabpfn.weights.open(&self.weights, context).await?;
        let (mut tables, mut held) = ([Vec::new(), Vec::new()], Vec::new());
        for (rows, batches) in inputs.into_iter().zip(&mut tables) {
            let memory = MemoryConsumer::new("TabPFN series").register(context.memory_pool());
            *batches = collect(rows, &memory, context).await?;
            held.push(memory);
        }

        // Reservations travel with the work, which may outlive a dropped query by a moment.
        let running = self.tabpfn.start();
        let (forecast, held, tables, options) = compute(&running, move |job| {
            Ok((Forecast::plan(columns, &tables[0], &tables[1], &options, job)?, held, tables, options))
        })
        .await?;
        let advice = "lower max_context_rows, estimators or horizon, take fewer series, use fewer threads";
        let memory = reserve_advising("the forecast", forecast.bytes(), advice, context)?;
        let forecast = Arc::new(forecast);
        let answers = match self.tabpfn.workers.get().filter(|_| forecast.series() > 1) {
            Some(workers) => {
                let (call, tables) = ((options, self.weights.clone()), (self.schemas.clone(), tables));
                Some(spread::forecast(workers, forecast.clone(), call, tables, &running, context).await?)
            }
            None => {
                drop(tables);
                None
            }
        };
        compute(&running, move |job| {
            let _held = (held, memory);
            answers.map_or_else(|| forecast.run(job), |answers| forecast.table(&answers))
        })
        .await
    }
}

impl Constant for Step {
    const EXPECTED: &'static str = "an interval of either months or time, such as INTERVAL '1 day', or a whole \
                                    number if the time is one";

    fn read(expr: &Expr) -> Option<Self> {
        match Span::read(expr).map(|span| (span.months, span.nanos)) {
            Some((0, nanos)) => Some(Self::Time(Duration::from_nanos(nanos))),
            Some((months, 0)) => Some(Self::Months(months.into())),
            _ => number(expr).map(Self::Units),
        }
    }
}
