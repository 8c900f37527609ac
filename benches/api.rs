//! The Rust API's column of `functions.py`: a name and its seconds for each call that needs no SQL.
//!
//! It takes a Parquet file with a column `target`, and the name of a column to cut into series.

use std::error::Error;
use std::time::Instant;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::concat_batches;
use datafusion::prelude::SessionContext;
use datafusion_tabpfn::{Fit, FitOptions, ForecastOptions, Job, Model, forecast};

fn timed<T>(name: &str, call: impl FnOnce() -> T) -> T {
    let started = Instant::now();
    let result = call();
    println!("{name}\t{}", started.elapsed().as_secs_f64());
    result
}

async fn read(ctx: &SessionContext, sql: &str) -> Result<RecordBatch, Box<dyn Error>> {
    let batches = ctx.sql(sql).await?.collect().await?;
    Ok(concat_batches(&batches[0].schema(), &batches)?)
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let [file, number, ..] = &Vec::from_iter(std::env::args().skip(1).filter(|a| a != "--bench"))[..] else {
        eprintln!("benches/functions.py runs this");
        return Ok(());
    };
    let ctx = SessionContext::new();
    ctx.register_parquet("t", file, Default::default()).await?;
    let table = read(&ctx, "SELECT * FROM t").await?;
    let numbered = format!("SELECT CAST(row_number() OVER () - 1 AS BIGINT) AS n, \"{number}\" AS y FROM t");
    let series = read(&ctx, &format!("SELECT n / 200 AS id, n % 200 AS step, y FROM ({numbered})")).await?;
    let (job, options) = (&Job::default(), FitOptions::new("target"));
    rayon::ThreadPoolBuilder::new().num_threads(2).build_global()?;

    let model = timed("fit", || Model::fit(&table, &options))?;
    timed("predict", || model.predict(&table, &Default::default()))?;
    let half = table.slice(0, table.num_rows() / 2);
    timed("evaluate, half the rows", || model.evaluate(job, &half, &Default::default()))?;
    timed("evaluate, by folds", || {
        Fit::plan(table.schema_ref(), std::slice::from_ref(&table), &options, job)?.cross_validate(
            5,
            &Default::default(),
            job,
        )
    })?;
    let few = table.slice(0, table.num_rows() / 500);
    timed("explain, a row in 500", || model.explain(job, &few, &Default::default()))?;
    timed("importance", || model.importance(job, &table, None))?;
    timed("neighbors", || model.neighbors(job, &table, 5, ""))?;
    timed("embed", || model.embed(job, &table))?;
    let file = timed("save", || model.to_bytes())?;
    timed("load", || Model::from_bytes(file))?;
    let (student, _) = timed("distill", || model.distill(&Default::default()))?;
    timed("predict, student", || student.predict(&table, &Default::default()))?;
    let mut options = ForecastOptions::new("step", "y", Some(12));
    options.series = vec!["id".into()];
    timed("forecast", || forecast(&series, None, &options))?;
    Ok(())
}
