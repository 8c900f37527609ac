//! An HTTP service that fits one model at start-up and shares it among all requests.
//!
//! ```sh
//! cargo run --example service
//! curl localhost:8080 -H 'content-type: application/json' -d '[{"island": "Dream", "bill_length_mm": 50}]'
//! ```

use std::error::Error;
use std::sync::Arc;

use axum::http::StatusCode;
use axum::{Json, Router, extract::State, routing::post};
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::arrow::json::{ArrayWriter, ReaderBuilder};
use datafusion::prelude::{CsvReadOptions, SessionContext};
use datafusion_tabpfn::{Model, PredictOptions};
use serde_json::Value;

type Failure = Box<dyn Error + Send + Sync>;

#[tokio::main]
async fn main() -> Result<(), Failure> {
    let ctx = SessionContext::new();
    let tabpfn = datafusion_tabpfn::register(&ctx);
    ctx.register_csv("penguins", "sql/penguins.csv", CsvReadOptions::new()).await?;
    let fit = "CREATE MODEL kind OPTIONS (target = 'species') AS
               SELECT species, island, bill_length_mm, body_mass_g FROM penguins";
    datafusion_tabpfn::sql(&ctx, fit).await?.show().await?;

    // A model is immutable, so requests share it without a lock.
    let model = tabpfn.model("kind").ok_or("the fit left no model")?;
    let address = std::env::args().nth(1).unwrap_or("127.0.0.1:8080".into());
    let listener = tokio::net::TcpListener::bind(address).await?;
    println!("listening on http://{}", listener.local_addr()?);
    Ok(axum::serve(listener, Router::new().route("/", post(answer)).with_state(model)).await?)
}

async fn answer(
    State(model): State<Arc<Model>>,
    Json(birds): Json<Vec<Value>>,
) -> Result<Json<Value>, (StatusCode, String)> {
    // Predicting blocks, so it stays off the threads that serve requests.
    match tokio::task::spawn_blocking(move || predict(&model, &birds)).await {
        Ok(Ok(answers)) => Ok(Json(answers)),
        Ok(Err(mistake)) => Err((StatusCode::BAD_REQUEST, mistake.to_string())),
        Err(fault) => Err((StatusCode::INTERNAL_SERVER_ERROR, fault.to_string())),
    }
}

/// A field that a request leaves out is a missing value.
fn predict(model: &Model, birds: &[Value]) -> Result<Value, Failure> {
    let schema = Arc::new(Schema::new(vec![
        Field::new("island", DataType::Utf8, true),
        Field::new("bill_length_mm", DataType::Float64, true),
        Field::new("body_mass_g", DataType::Float64, true),
    ]));
    let mut decoder = ReaderBuilder::new(schema.clone()).with_strict_mode(true).build_decoder()?;
    decoder.serialize(birds)?;
    let rows = decoder.flush()?.unwrap_or_else(|| RecordBatch::new_empty(schema));

    let mut writer = ArrayWriter::new(Vec::new());
    writer.write(&model.predict(&rows, &PredictOptions::default())?)?;
    writer.finish()?;
    Ok(serde_json::from_slice(&writer.into_inner())?)
}
