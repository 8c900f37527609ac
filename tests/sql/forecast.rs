//! Forecasts: the SQL, the typed form, memory, cancellation and other weights.

use datafusion_tabpfn::{ForecastOptions, Progress, forecast};

use crate::Session;
use crate::resources::until;

crate::slt::files!(forecast_calls, forecast_covariates, forecast_times);

const CALL: &str = "SELECT * FROM tabpfn_forecast(t, time => 'id', target => 'amount', series => 'colour'";

#[tokio::test]
async fn the_typed_form_gives_the_bits_of_the_sql_on_any_number_of_threads() {
    let session = Session::new().await;
    let expected = session.run(&format!("{CALL}, horizon => 5)")).await;
    assert_eq!((expected.num_rows(), session.reserved()), (15, 0));
    let (data, mut options) =
        (session.run("SELECT * FROM t").await, ForecastOptions::new("id", "amount", Some(5)));
    options.series = vec!["colour".into()];
    for threads in [1, 3] {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        assert_eq!(pool.install(|| forecast(&data, None, &options)).unwrap(), expected);
    }
}

#[tokio::test]
async fn a_regressor_checkpoint_serves_as_weights() {
    let session = Session::new().await;
    let with = |weights: &str| format!("{CALL}, horizon => 1, estimators => 1, weights => '{weights}')");
    let builtin = session.value(&with("builtin")).await;
    for file in ["v3-regressor.safetensors", "v3.5.safetensors"] {
        let other = session.value(&with(&format!("engine/fixtures/weights/{file}"))).await;
        assert!(other != builtin && other.parse::<f64>().unwrap().is_finite(), "{other}");
    }
    let classifier = with("engine/fixtures/weights/v3-classifier.ckpt");
    session.fails_with(&classifier, &["tabpfn_forecast", "expected a checkpoint for regression"]).await;
}

#[tokio::test]
async fn a_forecast_over_the_memory_limit_is_refused() {
    let session = Session::with_memory(64 << 20).await;
    let wide = "SELECT * FROM tabpfn_forecast((SELECT id, 1 AS n, x FROM t), time => 'n', target => 'x',
                series => 'id', step => 1, horizon => 10000)";
    session.fails_with(wide, &["tabpfn_forecast", "the forecast needs about", "fewer series"]).await;
    assert_eq!(session.reserved(), 0);
}

#[tokio::test]
async fn a_dropped_forecast_stops_and_returns_its_memory() {
    let session = Session::with_memory(8 << 30).await;
    // Far more work than the test waits for.
    let hour = "SELECT * FROM tabpfn_forecast((SELECT value % 100 AS id, value / 100 AS n, sin(value) AS y
                FROM range(20000)), time => 'n', target => 'y', series => 'id', horizon => 1, estimators => 256)";
    let started = || matches!(session.tabpfn.progress()[..], [Progress::Fitting(share)] if share > 0.0);
    tokio::select! {
        outcome = session.try_run(hour) => panic!("the forecast ended: {outcome:?}"),
        held = async { until(started).await; session.reserved() } => assert!(held > 1 << 20),
    }
    until(|| session.tabpfn.progress().is_empty() && session.reserved() == 0).await;
}
