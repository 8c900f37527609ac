//! How long a student takes for one row through the public API, from a `RecordBatch` to a `RecordBatch`.
//!
//! ```sh
//! cargo bench --bench distill -- TABLE.parquet...
//! ```
//!
//! Each table has a column `target`; a column `fold` is left out. Without tables it takes the penguins.

use std::error::Error;
use std::hint::black_box;
use std::time::Instant;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::concat_batches;
use datafusion::prelude::SessionContext;
use datafusion_tabpfn::{DistillOptions, FitOptions, Model, PredictOptions, StudentKind};

const CALLS: usize = 20_000;
const TEACHER_CALLS: usize = 20;
/// A student's size does not grow with its table or its lesson, so short ones will do.
const TRAINING_ROWS: usize = 1_000;
const LESSON_ROWS: usize = 2_000;

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let ctx = SessionContext::new();
    let mut tables = Vec::new();
    for path in std::env::args().skip(1).filter(|argument| !argument.starts_with("--")) {
        tables.push((ctx.read_parquet(&path, Default::default()).await?.drop_columns(&["fold"])?, path));
    }
    if tables.is_empty() {
        let penguins = ctx.read_csv("sql/penguins.csv", Default::default()).await?;
        tables.push((penguins.with_column_renamed("species", "target")?, "penguins".into()));
    }
    for (frame, name) in tables {
        let batches = frame.collect().await?;
        let table = concat_batches(&batches[0].schema(), &batches)?;
        let table = table.slice(0, table.num_rows().min(TRAINING_ROWS));
        let teacher = Model::fit(&table, &FitOptions::new("target"))?;
        let summary = teacher.summary();
        println!("{name}: {} features, {} outputs", summary.features, summary.classes.unwrap_or(1));
        report("teacher", &teacher, &table, TEACHER_CALLS)?;
        for kind in [StudentKind::Mlp, StudentKind::Trees] {
            let mut options = DistillOptions::default();
            (options.kind, options.rows) = (kind, Some(LESSON_ROWS));
            report(&kind.to_string(), &teacher.distill(&options)?.0, &table, CALLS)?;
        }
    }
    Ok(())
}

/// Each call takes another row, so that neither branches nor caches can settle on one.
fn report(name: &str, model: &Model, table: &RecordBatch, calls: usize) -> Result<(), Box<dyn Error>> {
    let (options, mut microseconds) = (PredictOptions::default(), Vec::new());
    for call in 0..calls {
        let (row, started) = (table.slice(call % table.num_rows(), 1), Instant::now());
        black_box(model.predict(&row, &options)?);
        microseconds.push(started.elapsed().as_secs_f64() * 1e6);
    }
    microseconds.sort_by(f64::total_cmp);
    let (median, slow) = (microseconds[calls / 2], microseconds[calls * 99 / 100]);
    println!("  {name:<8} median {median:8.1} us, 99th percentile {slow:8.1} us");
    Ok(())
}
