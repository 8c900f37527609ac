//! Memory, streaming and cancellation.

use std::time::Duration;

use datafusion_tabpfn::Progress;
use futures::{StreamExt, TryStreamExt};

use crate::{FIT_LABEL, Session};

const ENDLESS: &str =
    "(SELECT value % 100 AS x, 1 AS noise, 'red' AS colour FROM generate_series(1, 1000000000000))";
const ONE_PARTITION: &str = "SET datafusion.execution.target_partitions = 1";

pub async fn until(condition: impl Fn() -> bool) {
    let poll = async {
        while !condition() {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(120), poll).await.expect("it never came about");
}

#[tokio::test]
async fn a_model_holds_its_listed_size_until_it_is_dropped() {
    let session = Session::new().await;
    for _ in 0..3 {
        session.run(FIT_LABEL).await;
        session.run("SELECT count(prediction) FROM tabpfn_predict('m', t)").await;
        assert_eq!(
            session.value("SELECT cache_bytes FROM tabpfn_models()").await,
            session.reserved().to_string()
        );
    }
    assert!(session.reserved() > 200 * 4 * 1000, "four members cache over 1 kB for each row");
    session.run("DROP MODEL m").await;
    session.run("SELECT count(prediction) FROM tabpfn_predict(t, t, target => 'label')").await;
    assert_eq!(session.reserved(), 0);
}

#[tokio::test]
async fn a_fit_over_the_limit_is_refused_and_leaves_the_earlier_model() {
    let session = Session::with_memory((20 + 2 * rayon::current_num_threads()) << 20).await;
    session.run(FIT_LABEL).await;
    let held = session.reserved();
    let many_members = "SELECT * FROM tabpfn_fit('m', (SELECT a.x, b.label FROM t a, t b), target => 'label', estimators => 256)";
    session
        .fails_with(
            many_members,
            &["tabpfn_fit", "GiB of memory", "MiB is available", "max_context_rows", "estimators"],
        )
        .await;
    let many_rows = format!("SELECT * FROM tabpfn_fit('m', {ENDLESS}, target => 'x')");
    session.fails_with(&many_rows, &["tabpfn_fit", "rows need about", "sample the rows"]).await;
    until(|| session.reserved() == held).await;
    assert_eq!(session.value("SELECT prediction FROM tabpfn_predict('m', t) WHERE x = 3").await, "low");
}

#[tokio::test]
async fn endless_rows_stream_in_flat_memory_and_stop_when_dropped() {
    let session = Session::new().await;
    session.run(ONE_PARTITION).await;
    session.run(FIT_LABEL).await;
    let held = session.reserved();
    let frame =
        session.ctx.sql(&format!("SELECT prediction FROM tabpfn_predict('m', {ENDLESS})")).await.unwrap();
    let mut stream = frame.execute_stream().await.unwrap();
    let mut rows = 0;
    for _ in 0..4 {
        rows += stream.try_next().await.unwrap().unwrap().num_rows();
        assert_eq!((session.reserved(), session.tabpfn.progress()), (held, vec![Progress::Predicting(rows)]));
    }
    assert!(futures::poll!(stream.next()).is_pending());
    drop(stream);
    until(|| session.tabpfn.progress().is_empty() && session.reserved() == held).await;

    let first =
        format!("SELECT prediction FROM tabpfn_predict('m', {ENDLESS}) WHERE prediction = 'high' LIMIT 1");
    assert_eq!(session.value(&first).await, "high");
}

#[tokio::test]
async fn a_dropped_fit_stops_and_replaces_nothing() {
    let session = Session::with_memory(8 << 30).await;
    session.run(FIT_LABEL).await;
    let held = session.reserved();
    // Far more work than the test waits for.
    let hours =
        "SELECT * FROM tabpfn_fit('m', (SELECT value AS x, sin(value) AS y FROM generate_series(1, 300000)),
                 target => 'y', estimators => 1, max_context_rows => 300000)";
    tokio::select! {
        outcome = session.try_run(hours) => panic!("the fit ended: {outcome:?}"),
        () = until(|| matches!(session.tabpfn.progress()[..], [Progress::Fitting(share)] if share > 0.0)) => {}
    }
    until(|| session.tabpfn.progress().is_empty() && session.reserved() == held).await;
    assert_eq!(session.value("SELECT rows FROM tabpfn_models()").await, "200");
}

#[tokio::test]
async fn a_running_query_keeps_the_model_that_it_started_with() {
    let session = Session::new().await;
    session.run(ONE_PARTITION).await;
    session.run(FIT_LABEL).await;
    let frame =
        session.ctx.sql(&format!("SELECT prediction FROM tabpfn_predict('m', {ENDLESS})")).await.unwrap();
    let mut stream = frame.execute_stream().await.unwrap();
    let before = stream.try_next().await.unwrap().unwrap();
    session.run("CREATE OR REPLACE MODEL m OPTIONS (target = 'colour') AS SELECT x, colour FROM t").await;
    session.run("DROP MODEL m").await;
    let after = stream.try_next().await.unwrap().unwrap();
    // The rows repeat every 100.
    assert_eq!(after.slice(0, 100), before.slice(before.num_rows() % 100, 100));
    assert!(session.reserved() > 0);
    drop(stream);
    assert_eq!(session.reserved(), 0);
}

#[tokio::test]
async fn explain_analyze_counts_only_the_rows_that_were_predicted() {
    let session = Session::new().await;
    session.run(FIT_LABEL).await;
    let plan = session
        .value("EXPLAIN ANALYZE SELECT prediction FROM tabpfn_predict('m', t) WHERE x > 50 LIMIT 7")
        .await;
    let line = plan.lines().find(|line| line.contains("TabPfnScoreExec")).unwrap();
    let parts = [
        "tabpfn_predict(model=m, context_rows=200, estimators=4, device=cpu",
        "output_rows=7,",
        "elapsed_compute=",
        "peak_mem_used=",
    ];
    assert!(parts.iter().all(|part| line.contains(part)), "{line}");
}
